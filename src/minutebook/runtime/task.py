"""`Task`: a handle on one coding task, with its follow-ups."""

import json
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from msgspec.structs import replace

from minutebook.agent import entries as e
from minutebook.engine.feed import Follower
from minutebook.engine.view import View, pages
from minutebook.errors import (
    ConfigError,
    InvalidInput,
    MinutebookError,
    RunFailed,
    SessionNotFound,
    StoreError,
)
from minutebook.journal.entry import Entry, Row, stamped, to_body
from minutebook.journal.store import NewSession, SessionInfo, Stale
from minutebook.runtime import accounts, requests
from minutebook.runtime.host import Host
from minutebook.runtime.live_task import LiveTask, session_of, site_of
from minutebook.runtime.names import check_name, new_uid
from minutebook.runtime.session import Session
from minutebook.team import entries as t
from minutebook.team import report
from minutebook.team.options import TeamSetup
from minutebook.team.report import Report
from minutebook.team.snapshots.changes import Diff, Rollback
from minutebook.team.state import TaskState
from minutebook.team.status import TaskStatus, to_status
from minutebook.team.team import Team

MAX_REQUEST = 200_000  # characters


class Task(requests.Answering):
    """It holds nothing but names. Without a team it can do all but `send`, `run` and `resume`."""

    def __init__(
        self, host: Host, team: Team | None, id: str, owner: str | None, metadata: dict[str, Any]
    ) -> None:
        self.id = id
        self.team = team
        self.owner = owner
        self._metadata = metadata
        self._host = host

    def __repr__(self) -> str:
        return f"<Task {self.id}>"

    # Working.

    async def send(self, text: str, id: str | None = None, steer: bool = False) -> int:
        """Store a request and return its seq. The same `id` again stores nothing.

        It waits its turn, or with `steer` goes to the roles that work on the current request.
        """
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput("the request is empty; say what to change")
        if len(text) > MAX_REQUEST:
            raise InvalidInput(f"a request may have {MAX_REQUEST:,} characters, not {len(text):,}")
        asked = t.Asked(text, None if id is None else check_name("a request id", id), bool(steer))
        if self.team and not await self._host.store.get(self.id) and await self._create(asked):
            return 2
        view = await self._own_view()
        if not steer:
            self._check_team(view)
        return await self._host.add(view.session, asked, "queued", ["running", "waiting"], id)

    async def run(self, text: str, id: str | None = None, *, wait: bool = False) -> Report:
        """Send a request, and see it to its end or until it needs a person.

        With `wait` it also waits for the answers, which may come from any process.
        """
        return await self._see_through(await self.send(text, id), wait)

    async def resume(self, *, wait: bool = False) -> Report:
        """Carry on every unfinished request, and report on the last that was reached."""
        return await self._see_through(None, wait)

    async def cancel(self, reason: str | None = None, *, keep: bool = False) -> bool:
        """End the current request, and roll it back unless it or the team says to `keep` it.

        Returns once that is done, or with False if there was nothing to cancel.
        """
        while True:
            view = await self._own_view()
            state = view.state
            if not (seq := state.work.seq if state.work else next(iter(state.queue), 0)):
                return False
            with suppress(Stale):
                entry = t.Concluded(seq, "cancelled", reason or "it was cancelled", keep)
                await self._host.add(view.session, entry, "queued", ["running"], if_head=view.head)
                break
        with self._hold() as live, live.attended():
            await live.driver.reach(view.head + 1)
            await live.driver.until(lambda: live.view.state.is_over(seq))
        return True

    async def rollback(self, to: int = 0) -> Rollback:
        """Put back what the task has changed since step `to`, and by default all of it.

        Files that the user has changed since are left alone. The rollback is itself a step.
        """
        return await self._roll_back(lambda state: to)

    async def undo_rollback(self) -> Rollback:
        """Take back the rollback that was the task's last step."""

        def before_it(state: TaskState) -> int:
            if not state.steps[-1].is_rollback:
                raise InvalidInput(f"the last step of task {self.id!r} was no rollback")
            return len(state.steps) - 2

        return await self._roll_back(before_it)

    # Reading.

    async def events(
        self, after: int = 0, follow: bool = True, *, drive: bool = False
    ) -> AsyncGenerator[object, None]:
        """Stored entries later than seq `after`, then with `follow` all events, for ever.

        A role's events come as `SubagentEvent`, with its seat as the `call`, and the tests' output
        as `CommandOutput`. With `drive` the task runs in this process meanwhile.
        """
        if not follow:
            info = await self.info()
            async for entries in pages(self._host.store, t.CODEC, info, max(after, 0), info.head):
                for entry in entries:
                    yield entry
            return
        if await self._host.store.get(self.id):
            await self._view()
        with self._hold() as live:
            await live.driver.loaded()
            live.driver.followers.add(follower := Follower(live.view, max(after, 0)))
            try:
                with await self._attending(live) if drive else nullcontext():
                    async for event in follower.events():
                        self._own(live.view.info)
                        yield event
            except RunFailed as error:
                if error.kind != "shutdown":
                    raise
            finally:
                live.driver.followers.discard(follower)

    async def info(self) -> SessionInfo:
        return self._own(await self._host.store.get(self.id))

    async def status(self) -> TaskStatus:
        return to_status(self.id, (await self._view()).state)

    async def report(self, request: int | None = None) -> Report | None:
        """Of one request, by default the latest. None if none has begun."""
        entries = [each async for each in self.events(follow=False) if isinstance(each, Entry)]
        made = report.of_journal(self.id, entries, request)
        if made and not made.final_state:
            with suppress(MinutebookError):  # as when the snapshots are on another host
                diff = await self.diff()
                touched = [each.path for each in diff.files]
                return replace(made, touched_files=touched, uncovered_files=list(diff.uncovered))
        return made

    async def diff(self) -> Diff:
        """What the task has changed so far. If it rolled itself back, what it had changed."""
        view = await self._own_view()
        site = site_of(self._host, view)
        if view.state.has_snapshots:
            site.snapshots.check_kept()
        return await site.diff(0, view.state.undone_at)

    async def preview(self, request: e.Requested) -> str | None:
        """The diff that approving this request would make, if it is for an edit."""
        files = site_of(self._host, await self._own_view()).workspace.files
        if request.tool not in files.tools:
            return None
        return await files.preview(request.tool, json.loads(request.arguments))

    async def pending(self) -> list[e.Requested]:
        """The requests that wait for an answer. Each has a seat as its `call`."""
        return (await self._view()).state.pending

    async def sessions(self) -> dict[str, Session[Any]]:
        """The roles' own sessions, by seat, to read."""
        view = await self._view()
        ids = {seat: session_of(view, seat) for seat in view.state.seats}
        known = {seat: id for seat, id in ids.items() if await self._host.store.get(id)}
        return {seat: Session(self._host, None, id, self.owner, {}) for seat, id in known.items()}

    async def usage(self) -> list[accounts.UsageRow]:
        return await accounts.usage_rows(self._host.store, await self.info())

    async def setup(self) -> TeamSetup:
        """What is recorded of the team, from which it can be made again."""
        setup = (await self._own_view()).state.setup
        assert setup
        return setup

    async def _create(self, asked: t.Asked) -> bool:
        assert self.team
        now = time.time()
        info = SessionInfo(id=self.id, uid=new_uid(), kind=t.KIND, owner=self.owner)
        info = replace(
            info, metadata=self._metadata, agent=self.team.listed_as, created_at=now, updated_at=now
        )
        entries = [stamped(t.TeamChanged(self.team.setup), 1, now), stamped(asked, 2, now)]
        rows = [Row(entry.seq, now, to_body(entry)) for entry in entries]
        new = NewSession(info, rows, {asked.id: 2} if asked.id else {}, wake_at=0)
        return await self._host.insert(new, entries)

    async def _see_through(self, request: int | None, wait: bool) -> Report:
        head = (await self._own_view()).head
        with self._hold() as live:

            def is_at_rest() -> bool:
                state = live.view.state
                is_over = state.is_over(request) if request else not (state.work or state.queue)
                is_stuck = state.is_waiting and not wait and not live.has_work()
                return live.view.head >= head and (is_over or is_stuck)

            with await self._attending(live):
                await live.driver.until(is_at_rest)
            await live.let_go()
        made = await self.report(request)
        assert made
        return made

    async def _attending(self, live: LiveTask) -> AbstractContextManager[None]:
        if await self._host.store.get(self.id):
            self._check_team(await self._own_view())
        live.given = self.team
        return live.attended()

    async def _roll_back(self, choose: Callable[[TaskState], int]) -> Rollback:
        def step_in(state: TaskState) -> int:
            if not 0 <= (step := choose(state)) < len(state.steps):
                raise InvalidInput(
                    f"task {self.id!r} has steps 0 to {len(state.steps) - 1}, not {step}"
                )
            return step

        view = await self._own_view()
        if view.session.status == "running":
            raise InvalidInput(f"task {self.id!r} is running; cancel it first")
        step_in(view.state)
        while await self.cancel("it was rolled back", keep=True):  # one that a crash left open
            pass
        if not (state := (await self._view()).state).has_snapshots:
            return Rollback()
        site = site_of(self._host, view)
        try:
            try:
                await site.lock(state)
            except StoreError as error:
                return Rollback(error=str(error))
            view = await self._view()
            done = await site.roll_back(view.state, step_in(view.state))
            await self._host.add(view.session, done)
            return done.result
        finally:
            await site.close()

    async def _answer(self, answer: e.Answered) -> None:
        view = await self._own_view()
        request, _ = await requests.find(view, answer.request)
        if answer.arguments and request.call == t.TESTER:
            raise InvalidInput("the test command cannot be edited here; deny it, and give another")
        answer = await requests.vet(view.session, None, None, request, answer)
        await requests.submit(self._host, view, answer)

    def _check_team(self, view: View[TaskState]) -> None:
        team = self.team or self._host.teams.get(view.session.agent)
        if team is None:
            raise ConfigError(f"task {self.id!r} needs its team; pass it to runtime.task")
        if (recorded := view.state.options.workspace) != team.options.workspace:
            raise ConfigError(f"task {self.id!r} works in {recorded}, not {team.options.workspace}")
        self.team = team

    @contextmanager
    def _hold(self) -> Iterator[LiveTask]:
        with self._host.hold_as(t.KIND, self.id) as live:
            yield live

    def _own(self, info: SessionInfo | None) -> SessionInfo:
        if info is None or self.owner not in (None, info.owner):
            raise SessionNotFound(self.id)
        return info

    async def _view(self) -> View[TaskState]:
        await self.info()
        view = View(self._host.store, t.CODEC, TaskState(), self.id)
        await view.load()
        self._own(view.info)
        return view

    async def _own_view(self) -> View[TaskState]:
        """A file names a folder and commands of its own choosing, and brings no snapshots."""
        view = await self._view()
        if view.session.imported:
            raise InvalidInput(f"task {self.id!r} came by import, so it can only be read")
        return view
