"""One call of `run`, `stream` or `resume`, from its input to its result or its leaving."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from minutebook.agent.agent import Agent
from minutebook.agent.caller import Caller
from minutebook.agent.entries import Interrupted, Replied, Resumed, RunEnded, RunErrored
from minutebook.agent.events import Event, Result, to_result
from minutebook.agent.live import LiveSession
from minutebook.agent.output import output_of
from minutebook.agent.state import AgentState
from minutebook.engine.view import View
from minutebook.errors import MinutebookError, RunFailed, SessionNotFound, StoreError
from minutebook.runtime.host import Host


class Sent(NamedTuple):
    seq: int
    since: int  # the last seq from before it was sent

    @property
    def is_new(self) -> bool:
        return self.seq > self.since


class Attendance:
    def __init__(
        self, host: Host, live: LiveSession, agent: Agent[Any] | None, streams: bool
    ) -> None:
        self._host = host
        self._live = live
        self._view = live.view
        self._caller = Caller(agent, streams)
        self._runs: list[int] = []
        self._after = 0
        self._owns_run = False
        if host.tap:
            host.tap.attend(live, self._caller)

    async def send(self, store_message: Coroutine[Any, Any, Sent]) -> bool:
        """Returns whether the message is new."""
        sending = self._host.spawn(store_message)
        try:
            sent = await asyncio.shield(sending)
        except asyncio.CancelledError:
            await asyncio.shield(self._host.spawn(self._interrupt_once_sent(sending)))
            raise
        self._runs, self._after, self._owns_run = [sent.seq], sent.seq, sent.is_new
        self._caller.since = sent.since
        self._caller.asked_at = sent.seq
        return sent.is_new

    async def resume(self, view: View[AgentState]) -> None:
        state, caller = view.state, self._caller
        if not state.queue and not state.last:
            raise SessionNotFound(view.id)
        self._start_at(view, list(state.queue))
        caller.outcome = None if state.queue else state.last
        # Without workers it would be the driver, whose leaving interrupts the run.
        is_going = view.session.status == "running" or (state.run and state.run.awaiting_until)
        self._owns_run = bool(self._host.temporal and (state.halted or not is_going))
        if state.halted or state.paused or (state.rest and self._may_differ(view)):
            # In one entry, or lifting a later halt would cancel an earlier run.
            resumed = Resumed(tuple(state.halted), unpause=state.paused)
            status = "queued" if state.queue else state.last.status if state.last else None
            caller.asked_at = await self._host.add(view.session, resumed, status, ["running"])

    def find_outcome(self, view: View[AgentState]) -> bool:
        """Take the outcome of a session that has come to rest elsewhere, if it has."""
        state = view.state
        halt = state.halted.get(state.current or 0)
        resting = state.run.resting if state.run and state.rest else None
        failed = halt if isinstance(halt, RunErrored) else None
        self._view, self._caller.outcome = view, (failed or resting) if state.queue else state.last
        return self._caller.outcome is not None

    async def see_out(self, view: View[AgentState], runs: Sequence[int], seq: int) -> None:
        """Drive to their end the runs that the entry at `seq` cancelled."""
        self._start_at(view, list(runs))
        self._caller.asked_at = seq
        async for _ in self.events():
            pass

    def _start_at(self, view: View[AgentState], runs: list[int]) -> None:
        self._view, self._runs = view, runs
        self._after = self._caller.since = self._caller.asked_at = view.head

    def _may_differ(self, view: View[AgentState]) -> bool:
        """Whether a session at rest might go on, given this agent or its parent's new state."""
        lead = self._caller.agent
        agent = lead and lead.member(view.state.in_charge)
        return bool(view.session.parent or (agent and agent.setup != view.state.setup))

    async def events(self) -> AsyncGenerator[Event, None]:
        """The events of each run in turn, until the last has an outcome or one fails."""
        caller, live = self._caller, self._live
        events = caller.events
        for run in self._runs:
            if run in caller.joined:
                continue
            caller.turn_to(run)
            try:
                await live.attach(caller, self._after)
                while events or not caller.outcome:
                    while events:
                        yield events.popleft()
                    if not caller.outcome:
                        await live.review(caller)
                        await caller.signal.wait()
            finally:
                if not caller.outcome and self._host.is_open:
                    await self._leave()
            if not isinstance(caller.outcome, RunEnded):
                return
            self._after = caller.outcome.seq

    async def result(self) -> Result[Any]:
        end, reply, id = self._caller.outcome, self._caller.reply, self._view.id
        if isinstance(end, StoreError):
            raise RunFailed(str(end), "store", id) from end
        if isinstance(end, Exception):
            raise end
        if isinstance(end, RunErrored):
            raise RunFailed(end.message, end.kind, id)
        assert end
        if end.reply and not reply:
            reply = cast(Replied, await self._view.entry(end.reply))
        text, agent = reply.text if reply else "", self._caller.agent
        output = output_of(agent.output_format if agent else None, text)
        state = max(self._view, self._live.view, key=lambda view: view.head).state
        return to_result(id, end, text, output, state.pending)

    async def _leave(self) -> None:
        is_own = self._caller.run in self._runs  # and not one that its message steered
        if entry := self._live.detach(self._caller, self._owns_run and is_own):
            await asyncio.shield(self._host.spawn(self._interrupt(entry)))

    async def _interrupt_once_sent(self, sending: asyncio.Task[Sent]) -> None:
        with suppress(MinutebookError):
            if (sent := await sending).is_new:
                await self._interrupt(Interrupted((sent.seq,)))

    async def _interrupt(self, entry: Interrupted) -> None:
        with suppress(MinutebookError):  # then it stays as a crash would leave it
            await self._live.interrupt(entry)
