"""A coding task while this process has to do with it: its machine on a driver, and its roles."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from minutebook import threads
from minutebook.agent import entries as e
from minutebook.agent.limits import Spend
from minutebook.engine.driver import Driver
from minutebook.engine.machine import Step, Work
from minutebook.engine.view import View
from minutebook.errors import ConfigError, RunFailed, SessionNotFound, StoreError, describe
from minutebook.journal.entry import Entry
from minutebook.runtime.attended import Attended
from minutebook.runtime.host import Host
from minutebook.runtime.task_job import TaskJob
from minutebook.team import entries as t
from minutebook.team.options import TeamSetup
from minutebook.team.site import Site
from minutebook.team.snapshots import TaskBusy
from minutebook.team.state import TaskState
from minutebook.team.steps import Do, Here, next_step
from minutebook.team.team import Team
from minutebook.team.tester import Tester
from minutebook.team.work import Job

logger = logging.getLogger("minutebook")
STAND_BACK_SECONDS = 0.1
Perform = Callable[[], Awaitable[list[Entry]]]


class LiveTask(Attended):
    def __init__(self, host: Host, id: str) -> None:
        super().__init__()
        self.view = View(host.store, t.CODEC, TaskState(), id)
        self.driver: Driver[TaskState] = Driver(self.view, self)
        self.given: Team | None = None  # by whoever attends
        self._host = host
        self._site: Site | None = None
        self._opened_for = 0  # a request
        self._jobs: dict[str, TaskJob] = {}
        self._recorded: TeamSetup | None = None  # our team, once the journal has had it
        self._stands_back = False

    def has_work(self) -> bool:
        return next_step(self.view.state, self._here(self.view.state, ())) is not None

    async def let_go(self) -> None:
        """Free the workspace of a task that waits, unless someone here stays with it."""
        if self.view.state.is_waiting and not self._is_in_charge():
            await self._leave()

    # For the driver.

    def wanted(self, state: TaskState) -> bool:
        due, self.due = self.due, False
        timer = state.timer() if self._attending else None
        self._set_alarm(timer if timer and timer > time.time() else None)
        if not (self._is_in_charge() and state.work):
            self._leave_soon()
        return self._is_in_charge() and (due or self.has_work())

    def decide(self, state: TaskState, busy: Collection[str]) -> Step | None:
        if not self._is_in_charge():
            return Step(abort=True) if busy else None
        step = next_step(state, self._here(state, busy))
        if not isinstance(step, Do):
            return step
        work: dict[str, Perform]
        if state.work and state.work.ending:
            work = {step.action: partial(self._wind_down, step.action)}
        else:
            team = self._team()
            assert team
            jobs = {str(seq): partial(self._perform, team, seq) for seq in step.jobs}
            acts = jobs or {step.action: partial(self._do, team, step.action)}
            work = {key: partial(self._or_end, each) for key, each in acts.items()}
        return Step(work=[Work(k, partial(self._or_stand_back, each)) for k, each in work.items()])

    def observe(self, entries: Sequence[Entry], own: bool) -> None:
        if any(isinstance(entry, e.Answered | t.Asked) for entry in entries):
            for job in self._jobs.values():
                job.notify()
        if own:
            self._host.broadcast.publish(self.view.session, entries)

    def fail(self, error: Exception) -> None:
        self._set_alarm(None)
        self._leave_soon()

    # For the roles' sessions.

    def is_paused(self) -> bool:
        return False

    def overspent(self) -> str | None:
        state = self.view.state
        spends = {name: seat.spend for name, seat in state.seats.items()}
        spends |= {name: job.child.spend() for name, job in self._jobs.items()}
        spend = sum(spends.values(), Spend())
        exceeded = state.options.budget.exceeded(spend, spend)
        return exceeded[1] if exceeded else None

    # The work.

    async def _or_stand_back(self, perform: Perform) -> list[Entry]:
        """A process keeps the workspace while it waits for a person, so let that one go on."""

        def step_up() -> None:
            self._stands_back = False
            self.driver.poke()

        try:
            return await perform()
        except TaskBusy:
            self._stands_back = True
            asyncio.get_running_loop().call_later(STAND_BACK_SECONDS, step_up)
            return []

    async def _or_end(self, perform: Perform) -> list[Entry]:
        work = self.view.state.work
        assert work
        try:
            return await perform()
        except (StoreError, SessionNotFound, TaskBusy):
            raise
        except Exception as error:
            kind = error.kind if isinstance(error, RunFailed) else None
            if kind == "store":
                raise StoreError(str(error)) from error
            if kind == "shutdown" or threads.is_aborted():
                raise asyncio.CancelledError from error
            if work.opened and self._opened_for != work.seq:
                raise  # what a resumed request has done is not given up over a busy workspace
            logger.info("the task cannot go on", exc_info=True)
            is_config = isinstance(error, ConfigError) or kind == "config"
            return [t.Concluded(work.seq, "config" if is_config else "error", describe(error))]

    async def _do(self, team: Team, action: str) -> list[Entry]:
        state, site = self.view.state, await self._enter()
        assert state.work
        tester = Tester(site, self.driver.record, self._show)
        try:
            if action == "open":
                opened = await site.open(team, state)
                self._opened_for = state.work.seq
                return [opened]
            if action == "mark":
                return [await site.mark(state)]
            if action == "setup":
                return await tester.set_up()
            return await tester.test(state.work, self.view.session.uid, action == "baseline")
        except StoreError as error:  # of the snapshots, so the journal can still record the end
            raise RunFailed(str(error)) from error

    async def _perform(self, team: Team, seq: int) -> list[Entry]:
        state, site = self.view.state, await self._enter()
        job = state.jobs[seq]
        with self._job(job) as running:
            try:
                return await running.perform(
                    site.agent(team, state, job), await site.brief(state, job)
                )
            except RunFailed as failure:
                raise RunFailed(f"{job.seat}: {failure}", failure.kind) from failure

    async def _wind_down(self, action: str) -> list[Entry]:
        if action == "dismiss":
            return await self._dismiss()
        state, site = self.view.state, await self._enter()
        if action == "mark":
            return [await site.last_mark(state)]
        try:
            return await site.finish(state)
        finally:
            await self._leave()

    async def _dismiss(self) -> list[Entry]:
        entries = []
        for job in list(self.view.state.jobs.values()):
            with self._job(job) as running:
                try:
                    entries += await running.dismiss()
                except RunFailed as failure:
                    if failure.kind != "shutdown":
                        raise
        return entries

    @contextmanager
    def _job(self, job: Job) -> Iterator[TaskJob]:
        with self._host.hold(session_of(self.view, job.seat)) as live:
            running = TaskJob(self._host, self.view, job, live, self.driver.record, self._show)
            live.overseer, self._jobs[job.seat] = self, running
            try:
                yield running
            finally:
                running.child.report()
                del self._jobs[job.seat]

    async def _enter(self) -> Site:
        if self._site and self._site.options != self.view.state.options:
            await self._leave()
        self._site = self._site or site_of(self._host, self.view)
        return self._site

    async def _leave(self) -> None:
        if leaving := self._leave_soon():
            await asyncio.shield(leaving)

    def _leave_soon(self) -> asyncio.Task[None] | None:
        site, self._site, self._opened_for = self._site, None, 0
        return self._host.spawn(site.close()) if site else None

    def _show(self, event: object) -> None:
        self.driver.publish((event,))
        self._host.broadcast.publish(self.view.session, (event,))

    def _team(self) -> Team | None:
        if self._attending and self.given:
            return self.given
        return self._host.teams.get(self.view.session.agent) if self._host.background else None

    def _is_in_charge(self) -> bool:
        is_wanted = bool(self._attending or self._team())
        return is_wanted and not (self.view.session.imported or self._stands_back)

    def _here(self, state: TaskState, busy: Collection[str]) -> Here:
        team, site = self._team(), self._site
        setup = team.setup if team else None
        if setup == self.view.state.setup:
            self._recorded = setup
        elif setup and setup == self._recorded and state.is_waiting:
            setup = state.setup  # or two who wait with different teams would take turns for ever
        is_ours = state.work and state.work.seq == self._opened_for
        is_open = bool(is_ours and site and site.options == state.options)
        return Here(busy, time.time(), setup, is_open)


def session_of(view: View[TaskState], seat: str) -> str:
    return f"{view.session.uid}-{view.state.seats[seat].number}"


def site_of(host: Host, view: View[TaskState]) -> Site:
    store = Path(getattr(host.store, "path", ""))
    return Site(view.state.options, view.session.uid, [store] if store.is_absolute() else [])
