"""A child session as its parent works with it, whether it is a subagent or a bot in a room.

Its requests and its spend are copied up to the parent, and answers are passed down. Every step
may be repeated after a crash.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.events import Event, Result
from minutebook.agent.limits import Spend
from minutebook.agent.live import LiveSession
from minutebook.engine.driver import ABORT_GRACE_SECONDS
from minutebook.engine.signal import Signal
from minutebook.errors import AlreadyAnswered, InvalidInput
from minutebook.journal.entry import Entry
from minutebook.journal.store import SessionInfo
from minutebook.runtime import requests
from minutebook.runtime.attendance import Attendance, Sent
from minutebook.runtime.host import Host

# Failures that trying again cannot mend, which the parent works around. Any other halts it too.
FINAL_FAILURES = (
    "context_overflow",
    "content_filter",
    "empty_reply",
    "invalid_output",
    "invalid_request",
)


class Tie(NamedTuple):
    """The parent's side: how its journal names the child's work, and what it knows of it."""

    parent: SessionInfo
    run: int
    call: str
    spend: Spend
    requests: Collection[str]  # those that are open
    answers: Mapping[str, e.Answered]  # it grows as the parent's state does
    record: Callable[[Entry], None]
    emit: Callable[[str, Event], None]


class Child:
    def __init__(self, host: Host, live: LiveSession, tie: Tie) -> None:
        self._host = host
        self._live = live
        self._tie = tie
        self._reported = tie.spend
        self._raised = {*tie.requests, *tie.answers}
        self._answers = Signal()

    def notify(self) -> None:
        self._answers.set()

    def spend(self) -> Spend:
        return self._live.runner.spend() if self._live.view.head else self._reported

    async def send(self, agent: Agent[Any], message: e.MessageSent) -> Sent:
        """A message with no id is the child's only one."""
        id, parent = self._live.view.id, self._tie.parent
        if not (info := await self._host.store.get(id)):
            draft = replace(parent, id=id, uid=id, parent=parent.id)
            await self._host.create(draft, agent, message)
            return Sent(2, 0)
        if info.parent != parent.id:
            raise InvalidInput(f"another session has the subagent's id {id!r}")
        if message.id is None:
            return Sent(2, info.head)
        seq = await self._host.add(replace(info, agent=agent.name), message, input_id=message.id)
        return Sent(seq, info.head)

    async def tell(self, agent: Agent[Any], message: e.MessageSent, why: str) -> None:
        """Add a message to the child's history that is not to be answered."""
        run = (await self.send(agent, message)).seq
        session = (await self._host.view(self._live.view.id)).session
        await self._host.add(session, e.CancelRequested((run,), why), input_id=f"{message.id}!")

    async def run(self, agent: Agent[Any], message: e.MessageSent | None = None) -> Result[Any]:
        """Drive the child to its rest, having sent it the message unless that was done before."""
        await self._pass_answers_down()
        relay = asyncio.create_task(self._relay()) if agent.tools or agent.handoffs else None
        try:
            with self._here(force_after=0):
                return await self._attend(agent, message)
        finally:
            if relay:
                relay.cancel()

    async def look(self, agent: Agent[Any], is_away: bool) -> Result[Any] | None:
        """Like `run`, but leave the driving to a worker, and give None until that is done."""
        await self._pass_answers_down()
        attendance = Attendance(self._host, self._live, agent, streams=False)
        view = await self._host.view(self._live.view.id)
        await self._live.driver.reach(view.head)
        self.report()
        if (is_away or not view.state.queue) and attendance.find_outcome(view):
            return await attendance.result()
        await attendance.resume(view)
        if not is_away and view.state.run and any(c.away for c in view.state.run.calls.values()):
            await self._host.add(view.session, e.Resumed(()))  # for its own children's sake
        assert self._host.fleet
        await self._host.fleet.waker.insist(view.session)
        return None

    async def has(self, id: str) -> bool:
        """Whether the message of an unfinished run, or of the last finished one, has this id."""
        view = await self._host.view(self._live.view.id)
        last = view.state.last
        sent = [await view.entry(run) for run in [*view.state.queue, *([last.run] if last else ())]]
        return any(isinstance(each, e.MessageSent) and each.id == id for each in sent)

    async def cancel(self, agent: Agent[Any] | None, reason: str) -> None:
        view = await self._host.view(self._live.view.id)
        if view.info and view.info.parent == self._tie.parent.id and view.state.queue:
            await self._host.add(view.info, e.CancelRequested(tuple(view.state.queue), reason))
            with self._here(force_after=2 * ABORT_GRACE_SECONDS):  # a worker may be winding it down
                await self._attend(agent)

    def report(self) -> None:
        """Copy up what the parent does not know yet."""
        tie = self._tie
        for request in self._live.view.state.pending:
            if request.id not in self._raised:
                self._raised.add(request.id)
                tie.record(replace(request, run=tie.run, call=tie.call))
        if (spend := self.spend()) != self._reported:
            self._reported = spend
            tie.record(e.SubagentSpent(tie.run, tie.call, spend))

    @contextmanager
    def _here(self, force_after: float) -> Iterator[None]:
        """In a fleet, let this process drive the child: whoever has the parent has that right."""
        driver, is_fleet = self._live.driver, bool(self._host.temporal)
        if is_fleet:
            driver.may_claim, driver.force_at = True, time.monotonic() + force_after
        try:
            yield
        finally:
            driver.may_claim, driver.force_at = not is_fleet, math.inf

    async def _attend(
        self, agent: Agent[Any] | None, message: e.MessageSent | None = None
    ) -> Result[Any]:
        attendance = Attendance(self._host, self._live, agent, streams=True)
        if not (agent and message and await attendance.send(self.send(agent, message))):
            await attendance.resume(await self._host.view(self._live.view.id))
            await self._live.driver.loaded()
            self.report()
        async with aclosing(attendance.events()) as events:
            async for event in events:
                if isinstance(event, e.Requested | e.Attempt | e.SubagentSpent | e.SubagentStarted):
                    self.report()
                self._tie.emit(agent.name if agent else "", event)
        return await attendance.result()

    async def _relay(self) -> None:
        """Only for speed: a child that rests first is started again with the answers."""
        while True:
            await self._answers.wait()
            with suppress(Exception):
                await self._pass_answers_down()

    async def _pass_answers_down(self) -> None:
        if self._tie.answers:
            view = await self._host.view(self._live.view.id)
            for answer in list(self._tie.answers.values()):
                if answer.request in view.state.requests:
                    with suppress(AlreadyAnswered):
                        await requests.submit(self._host, view, answer, in_time=True)
                    await view.catch_up()
