"""The workspace while one process works in it for a task: its lock, snapshots and commands."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from minutebook import threads
from minutebook.agent.agent import Agent
from minutebook.agent.limits import Spend
from minutebook.errors import ConfigError, StoreError, describe
from minutebook.journal.entry import Entry
from minutebook.team import briefs, setting, suites
from minutebook.team import entries as t
from minutebook.team.kit import kit, trusted_paths
from minutebook.team.options import TeamOptions
from minutebook.team.snapshots import Diff, Rollback, Snapshots, WorkspaceBusy
from minutebook.team.state import TaskState
from minutebook.team.team import Team
from minutebook.team.work import Job
from minutebook.tools import Workspace
from minutebook.tools.policy.judge import Judge


class Site:
    def __init__(self, options: TeamOptions, uid: str, store: Sequence[Path]) -> None:
        self.options = options
        self.root = Path(options.workspace)
        self._private = [*store, *map(Path, options.private)]
        self.snapshots = Snapshots(self.root, uid, exclude=self._private)
        self._may_read = Judge(options.policy, self.root).may_read
        self._trusted: list[Path] = []

    @cached_property
    def workspace(self) -> Workspace:
        """Made only for work, so that no setting of the sandbox can stand in a rollback's way."""
        return Workspace(
            self.root,
            sandbox=self.options.sandbox,
            policy=self.options.policy,
            hidden=self._private,
            protected=self._trusted,
            recorder=self.snapshots,
        )

    async def open(self, team: Team, state: TaskState) -> t.Opened:
        """Raises `ConfigError` for all that can be known to be wrong before a model is called."""
        assert state.work
        if not self.root.is_dir():
            raise ConfigError(f"there is no folder {self.root} to work in")
        self._trusted = await threads.call(trusted_paths, team.tools, self.root)
        self.workspace.judge("true")  # which needs the `code` extra
        isolation = await self.workspace.probe()
        if isolation.kind == "none" and not self.options.attended:
            raise ConfigError(
                f"commands cannot be sandboxed here: {isolation.problem}. In a disposable"
                " container, pass --sandbox external"
            )
        for role, chain in team.chains.items():
            await Agent(role, chain).check_budget(self.options.budget_usd is not None)
        await self.lock(state)
        if state.work.opened:
            return t.Opened(isolation.kind, isolation.problem)
        told = await threads.call(setting.describe, self.root, self._may_read)
        found = None if self.options.test_command else await threads.call(suites.detect, self.root)
        return t.Opened(isolation.kind, isolation.problem, told, found)

    async def lock(self, state: TaskState) -> None:
        """Raises `WorkspaceBusy`, or `StoreError` if the workspace or its snapshots are gone."""
        if not self.root.is_dir():
            raise StoreError(f"there is no folder {self.root}. If it was moved, move it back")
        if state.has_snapshots:
            self.snapshots.check_kept()
        await self.snapshots.open()

    async def close(self) -> None:
        try:
            await self._end_commands()
        finally:
            await self.snapshots.close()

    # For the roles.

    def agent(self, team: Team, state: TaskState, job: Job) -> Agent[Any]:
        assert state.work
        role, diff = t.ROLE_OF[job.duty], self._diff_of_request(state)
        tools = kit(role, job.duty, self.workspace, self.snapshots, team.tools, diff)
        return team.agent(role, job.duty, tools, state.work.setting)

    async def brief(self, state: TaskState, job: Job) -> str:
        diff = await self._diff_of_request(state)() if briefs.needs_diff(state, job) else None
        is_new_here = job.duty in briefs.NEEDS_LAYOUT and state.seats[job.seat].spend == Spend()
        layout = await threads.call(setting.layout, self.root) if is_new_here else None
        return briefs.brief(state, job, diff, layout)

    def _diff_of_request(self, state: TaskState) -> Callable[[], Awaitable[Diff]]:
        assert state.work
        since = state.steps[state.work.from_step].mark
        return lambda: self.diff(since)

    # Steps. Each of these may be repeated after a crash.

    async def diff(self, since: int = 0, until: int | None = None) -> Diff:
        return await self.snapshots.diff(since, until, readable=self._may_read)

    async def mark(self, state: TaskState) -> t.Marked:
        assert state.work
        await self._end_commands()  # or a background command could change what is then judged
        await self.lock(state)
        if state.by_a_role:  # no diff shows it, so the tests must not rest on it
            await self.snapshots.drop_bytecode(state.work.started_at)
        mark = await self.snapshots.mark()
        return t.Marked("; ".join(state.unmarked), mark, await self.snapshots.changed(state.mark))

    async def last_mark(self, state: TaskState) -> t.Marked:
        """A request that has ended must be able to finish, whatever has become of its files."""
        try:
            return await self.mark(state)
        except WorkspaceBusy:
            raise
        except (ConfigError, StoreError):
            return t.Marked("", state.mark)

    async def finish(self, state: TaskState) -> list[Entry]:
        """Keep the request's changes or undo them."""
        work, options, problem = state.work, self.options, None
        assert work and work.ending
        try:
            if work.opened:
                await self.lock(state)
        except WorkspaceBusy:
            raise
        except (ConfigError, StoreError) as error:
            problem = describe(error)
        changed = Diff()
        with suppress(ConfigError, StoreError):  # without the lock, the last mark failed too
            changed = await self.diff(0, None if problem else state.mark)
        touched = tuple(each.path for each in changed.files)
        finished = t.Finished(work.seq, state.mark, touched, changed.uncovered)
        keeps = work.ending.cause == "done" or work.ending.keep or options.keep or options.attended
        if keeps or not work.opened:
            return [finished]
        if problem:
            return [t.RolledBack(work.from_step, state.mark, Rollback(error=problem)), finished]
        return [await self.roll_back(state, work.from_step), finished]

    async def roll_back(self, state: TaskState, step: int) -> t.RolledBack:
        try:
            was_cut_short = await self.snapshots.mark() > state.mark
            result = await self.snapshots.rollback(state.steps[step].mark)
            mark = await self.snapshots.mark()
            if was_cut_short:  # what the first try put back belongs to this step too
                restored = {*result.restored, *await self.snapshots.changed(state.mark)}
                result = replace(result, restored=tuple(sorted(restored)))
        except (ConfigError, StoreError) as error:
            return t.RolledBack(step, state.mark, Rollback(error=describe(error)))
        return t.RolledBack(step, mark, result)

    async def _end_commands(self) -> None:
        if "workspace" in vars(self):
            await self.workspace.aclose()
