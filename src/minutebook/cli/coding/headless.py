"""Seeing a task through with nobody there: progress, signals and the files that it writes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from minutebook.agent.entries import Answered, Requested
from minutebook.agent.events import SubagentEvent
from minutebook.cli.coding import task_lines
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, one_line
from minutebook.cli.owed import STOP_SIGNALS
from minutebook.cli.talking import activity, requests
from minutebook.cli.talking.viewers import ACTIVITY_WIDTH
from minutebook.errors import SessionNotFound
from minutebook.journal.entry import Entry
from minutebook.runtime.names import new_id
from minutebook.runtime.task import Task
from minutebook.team import Report

# One stop often comes as several signals: to the process, to its group, and from a wrapper.
PATIENCE_SECONDS = 5.0


async def see_through(task: Task, text: str | None, flags: Flags) -> Report:
    """A signal cancels the task, which rolls it back. A later one gives up waiting for that."""
    assert task.team
    waits = task.team.options.approvals.timeout is not None  # or it could never pass
    stop = _stop_request()
    if text:
        await task.send(text, id := new_id())
    flags.report.task_id = task.id
    note(f"task {task.id}")
    work = task.run(text, id, wait=waits) if text else task.resume(wait=waits)
    running = asyncio.create_task(work)
    try:
        await asyncio.wait(
            list[asyncio.Future[Any]]([running, stop]), return_when=asyncio.FIRST_COMPLETED
        )
        while stop.done() and await task.cancel(stop.result()):
            pass
        report = await running
        return report if report.final_state or not stop.done() else await task.resume()
    finally:
        running.cancel()


def tell(event: object, flags: Flags, is_asking: bool) -> None:
    if isinstance(event, Requested):
        return requests.announce(event, flags) if is_asking else note(requests.described(event))
    if not isinstance(event, SubagentEvent):
        told = list(task_lines.lines(event))
    elif isinstance(event.event, Answered):  # the task tells of that itself
        told = []
    else:
        told = [f"{event.call}: {line}" for line in activity.lines(event.event)]
    for line in told:
        note(one_line(line, ACTIVITY_WIDTH) if isinstance(event, SubagentEvent) else line)


@asynccontextmanager
async def following(task: Task, take: Callable[[object], None]) -> AsyncIterator[None]:
    """Hand over each event from now on, up to the last entry that is stored by the block's end."""
    seen, last = await _head(task), None

    async def follow() -> None:
        nonlocal seen
        async with aclosing(task.events(seen)) as events:
            async for event in events:
                take(event)
                seen = event.seq if isinstance(event, Entry) else seen
                if last is not None and seen >= last:
                    return

    follower = asyncio.create_task(follow())
    try:
        yield
        if seen < (last := await _head(task)):
            await follower
    finally:
        follower.cancel()
        await asyncio.gather(follower, return_exceptions=True)


async def _head(task: Task) -> int:
    with suppress(SessionNotFound):
        return (await task.info()).head
    return 0


def _stop_request() -> asyncio.Future[str]:
    loop, waiter, first = asyncio.get_running_loop(), asyncio.current_task(), 0.0
    stop: asyncio.Future[str] = loop.create_future()

    def take(name: str) -> None:
        nonlocal first
        if not stop.done():
            first = time.monotonic()
            stop.set_result(f"it was stopped by {name}")
        elif waiter and time.monotonic() - first > PATIENCE_SECONDS:
            waiter.cancel()

    # They stay for as long as the loop, so that no signal comes between the end and its report.
    for each in STOP_SIGNALS:
        loop.add_signal_handler(each, take, each.name)
    return stop
