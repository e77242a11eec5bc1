"""Showing a viewer the events of subagents in a fleet, where no parent is there to pass them on."""

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from minutebook.agent import entries as e
from minutebook.agent.caller import Caller
from minutebook.agent.events import SubagentEvent
from minutebook.agent.live import LiveSession
from minutebook.agent.state import FINISHED
from minutebook.runtime.host import Host

_OWN = ""  # in place of a call: the session's own events


async def with_subagents(
    host: Host, live: LiveSession, events: AsyncIterator[Any], joins: bool
) -> AsyncGenerator[Any, None]:
    """`events`, with those of each child. One who `joins` gets the children's only from now on."""
    await live.driver.loaded()
    since, run = (live.view.head, live.view.state.run) if joins else (0, None)
    below: dict[str, AsyncGenerator[Any, None]] = {}
    # No event is asked for before the last was taken, as a caller may answer from its stream.
    asked: dict[str, asyncio.Future[Any]] = {}

    def follow(ref: str, from_start: bool) -> None:
        below[ref] = _child_events(host, f"{live.view.session.uid}-{ref}", ref, from_start)

    def ask(ref: str) -> asyncio.Future[Any]:
        if ref not in asked:
            asked[ref] = asyncio.ensure_future(anext(below.get(ref, events), None))
        return asked[ref]

    for ref in [ref for ref, call in run.calls.items() if call.child] if run else ():
        follow(ref, from_start=False)
    try:
        while True:
            if below or asked:
                await asyncio.wait(map(ask, [*below, _OWN]), return_when=asyncio.FIRST_COMPLETED)
                ref = next(ref for ref, future in asked.items() if future.done())
                event = asked.pop(ref).result()
            else:
                ref, event = _OWN, await anext(events, None)
            if event is None and ref == _OWN:
                return
            if event is None:
                del below[ref]
                continue
            if isinstance(event, e.SubagentStarted) and event.seq > since:
                follow(event.call, from_start=True)
            elif isinstance(event, e.SubagentFinished) and event.call in below:
                child = await host.store.get(f"{live.view.session.uid}-{event.call}")
                while child and child.status in FINISHED and (last := await ask(event.call)):
                    del asked[event.call]
                    yield last
                await _stop(asked.pop(event.call, None), below.pop(event.call))
            if ref != _OWN or not isinstance(event, SubagentEvent):
                yield event
    finally:
        for ref in [*below, _OWN]:
            await _stop(asked.get(ref), below.get(ref, events))


async def _stop(asked: asyncio.Future[Any] | None, events: Any) -> None:
    if asked:
        asked.cancel()
        await asyncio.gather(asked, return_exceptions=True)
    await events.aclose()


async def _child_events(
    host: Host, id: str, ref: str, from_start: bool
) -> AsyncGenerator[SubagentEvent, None]:
    with host.hold(id) as live:
        events = _run_events(live, from_start)
        async with aclosing(with_subagents(host, live, events, not from_start)) as merged:
            async for event in merged:
                yield SubagentEvent(ref, live.view.session.agent, event)


async def _run_events(live: LiveSession, from_start: bool) -> AsyncGenerator[Any, None]:
    """Those of a child's only run, through any failures, up to its end."""
    caller = Caller(None, streams=True)
    caller.run, caller.since = 2, sys.maxsize
    if live.view.state.last and not from_start:
        return
    try:
        await live.attach(caller, 0 if from_start else live.view.head)
        while caller.events or not caller.outcome:
            if caller.events:
                yield caller.events.popleft()
            else:
                await caller.signal.wait()
    finally:
        live.detach(caller, interrupt=False)
