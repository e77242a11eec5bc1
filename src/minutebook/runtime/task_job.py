"""One job of a coding task: what the role's session is sent, and what the task hears back."""

import asyncio
from collections.abc import Callable
from typing import Any

from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.events import Event, Result, SubagentEvent
from minutebook.agent.live import LiveSession
from minutebook.engine.signal import Signal
from minutebook.engine.view import View
from minutebook.errors import RunFailed
from minutebook.journal.entry import Entry
from minutebook.messages import Text
from minutebook.runtime.children import Child, Tie
from minutebook.runtime.host import Host
from minutebook.team import briefs
from minutebook.team import entries as t
from minutebook.team.state import TaskState
from minutebook.team.work import Job


class TaskJob:
    def __init__(
        self,
        host: Host,
        view: View[TaskState],
        job: Job,
        live: LiveSession,
        record: Callable[[Entry], None],
        show: Callable[[Event], None],
    ) -> None:
        state, seat = view.state, view.state.seats[job.seat]
        assert state.work
        self._host = host
        self._id = live.view.id
        self._work = state.work
        self._job = job
        self._show = show
        self._heard = max((seq for seq in state.work.notes if seq < job.seq), default=0)
        self._noted = Signal()
        self._is_under_way = False
        place = (job.seq, job.seat)
        tie = Tie(
            view.session, *place, seat.spend, state.requests, seat.relayed, record, self._take
        )
        self.child = Child(host, live, tie)

    def notify(self) -> None:
        """Hear of an answer or a note."""
        self.child.notify()
        if self._is_under_way:  # before then, a message would cancel an interrupted run
            self._noted.set()

    async def perform(self, agent: Agent[Any], brief: str) -> list[Entry]:
        await self.child.send(agent, e.MessageSent((Text(brief),), agent.name, str(self._job.seq)))
        if self._job.parked:  # a note may be why it goes on
            await self._pass_notes_on(agent)
        while True:
            relay = asyncio.create_task(self._relay(agent))
            try:
                result = await self.child.run(agent)
            finally:
                relay.cancel()
            if not _has_spoken(result):
                return self._conclude(agent, result)
            await self._pass_notes_on(agent)  # one that just missed the run gets another
            if not (await self._host.view(self._id)).state.queue:
                return self._conclude(agent, result)

    async def dismiss(self) -> list[Entry]:
        await self.child.cancel(None, "the task ended")
        return [t.JobEnded(self._job.seq)]

    def _conclude(self, agent: Agent[Any], result: Result[Any]) -> list[Entry]:
        job = self._job
        if result.status == "waiting":
            return [e.SubagentParked(job.seq, job.seat, tuple(each.id for each in result.pending))]
        if result.limit == "usd":
            return [t.Concluded(self._work.seq, "budget", result.reason or "")]
        if not _has_spoken(result) or result.output is None:
            raise RunFailed(f"it gave no answer: {result.reason}")
        if agent.output:
            return [result.output.entry(), t.JobEnded(job.seq, heard=self._heard)]
        cut = "" if result.status == "completed" else f"[It was cut short: {result.reason}.]\n"
        return [t.JobEnded(job.seq, cut + result.text, self._heard)]

    async def _relay(self, agent: Agent[Any]) -> None:
        while True:
            await self._noted.wait()
            await self._pass_notes_on(agent)

    async def _pass_notes_on(self, agent: Agent[Any]) -> None:
        for seq, text in list(self._work.notes.items()):
            if seq > self._heard:
                note = e.MessageSent((Text(briefs.note(text)),), agent.name, str(seq), steer=True)
                await self.child.send(agent, note)
                self._heard = seq

    def _take(self, agent: str, event: Event) -> None:
        if not self._is_under_way and isinstance(event, e.RoundStarted | e.ToolStarted):
            self._is_under_way = True
            self._noted.set()
        self._show(SubagentEvent(self._job.seat, agent, event))


def _has_spoken(result: Result[Any]) -> bool:
    """A role that ran out of rounds has summed up, and the tests and the review judge the rest."""
    return result.status == "completed" or result.limit in ("rounds", "output")
