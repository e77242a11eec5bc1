"""The workspace while one process works in it for a task: its lock, snapshots and commands."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from minutebook import threads
from minutebook.agent.agent import Agent
from minutebook.agent.limits import Spend
from minutebook.errors import ConfigError, StoreError
from minutebook.journal.entry import Entry
from minutebook.team import briefs, setting
from minutebook.team import entries as t
from minutebook.team.kit import kit
from minutebook.team.options import TeamOptions
from minutebook.team.snapshots import Snapshots
from minutebook.team.snapshots.changes import Diff
from minutebook.team.snapshots.folders import task_folder
from minutebook.team.state import Job, TaskState
from minutebook.team.team import Team
from minutebook.tools import Workspace
from minutebook.tools.policy.judge import Judge


class Site:
    def __init__(self, options: TeamOptions, uid: str, store_files: Sequence[Path]) -> None:
        self.options = options
        self.root = Path(options.workspace)
        if not self.root.is_dir():
            raise ConfigError(f"there is no folder {self.root} to work in")
        private = [*store_files, *map(Path, options.private)]
        self.snapshots = Snapshots(self.root, uid, exclude=private)
        self.workspace = Workspace(
            self.root,
            sandbox=options.sandbox,
            policy=options.policy,
            hidden=private,
            recorder=self.snapshots,
        )
        self._may_read = Judge(options.policy, self.root).may_read
        self._folder = task_folder(uid)
        self._setting = ""
        self._is_locked = False

    async def open(self, team: Team, state: TaskState) -> t.Opened:
        """Raises `ConfigError` for all that can be known to be wrong before a model is called."""
        self.workspace.judge("true")  # which needs the `code` extra
        isolation = await self.workspace.probe()
        if isolation.kind == "none" and not self.options.attended:
            raise ConfigError(
                f"commands cannot be sandboxed here: {isolation.problem}. In a disposable"
                " container, pass --sandbox external"
            )
        for role, chain in team.chains.items():
            await Agent(role, chain).check_budget(self.options.budget_usd is not None)
        self._setting = await threads.call(setting.describe, self.root, self._may_read)
        await self.lock(state)
        return t.Opened(isolation.kind, isolation.problem)

    async def lock(self, state: TaskState) -> None:
        if not self._is_locked:
            if state.has_snapshots and not self._folder.exists():
                raise StoreError(
                    f"the task's snapshots are gone, or on another host: {self._folder}"
                )
            await self.snapshots.open()
            self._is_locked = True

    async def close(self) -> None:
        try:
            await self.workspace.aclose()
        finally:
            self._is_locked = False
            await self.snapshots.close()

    async def diff(self, since: int = 0, until: int | None = None) -> Diff:
        return await self.snapshots.diff(since, until, readable=self._may_read)

    def agent(self, team: Team, state: TaskState, job: Job) -> Agent[Any]:
        role, diff = t.ROLE_OF[job.duty], self._diff_of_request(state)
        tools = kit(role, job.duty, self.workspace, self.snapshots, team.tools, diff)
        return team.agent(role, job.duty, tools, self._setting)

    async def brief(self, state: TaskState, job: Job) -> str:
        diff = await self._diff_of_request(state)() if briefs.needs_diff(state, job) else None
        is_new_here = job.duty in briefs.NEEDS_LAYOUT and state.seats[job.seat].spend == Spend()
        layout = await threads.call(setting.layout, self.root) if is_new_here else None
        return briefs.brief(state, job, diff, layout)

    async def mark(self, state: TaskState) -> t.Marked:
        await self.lock(state)
        await self.workspace.aclose()  # or a background command could change what is then judged
        mark = await self.snapshots.mark()
        changed = await self.diff(state.steps[-1].mark, mark)
        return t.Marked("; ".join(state.unmarked) or "changes", mark, _paths(changed))

    async def finish(self, state: TaskState) -> list[Entry]:
        """Keep the request's changes or undo them. All of it may be repeated after a crash."""
        work = state.work
        assert work and work.ending
        await self.lock(state)
        changed = await self.diff(0, state.mark)
        finished = t.Finished(work.seq, state.mark, _paths(changed), changed.uncovered)
        if (
            work.ending.cause == "done"
            or work.ending.keep
            or self.options.keep
            or self.options.attended
        ):
            return [finished]
        return [await self.roll_back(state, work.from_step), finished]

    async def roll_back(self, state: TaskState, step: int) -> t.RolledBack:
        result = await self.snapshots.rollback(state.steps[step].mark)
        return t.RolledBack(step, await self.snapshots.mark(), result)

    def _diff_of_request(self, state: TaskState) -> Callable[[], Awaitable[Diff]]:
        assert state.work
        since = state.steps[state.work.from_step].mark
        return lambda: self.diff(since)


def _paths(diff: Diff) -> tuple[str, ...]:
    return tuple(each.path for each in diff.files)
