"""A coding task in the real sandbox that is right in the end, or is rejected and undone."""

import asyncio

from faults import promises
from faults.cast import watched
from team.playing import Cast, brief, plan, review, step, write

import minutebook as mb
from minutebook.testing import call

BEFORE = {"app.txt": (0o644, "bad\n"), "old.sh": (0o755, "true\n")}
AFTER = {
    "app.txt": (0o644, "good\n"),
    "new": (0o755, None),
    "new/b.txt": (0o644, "b\n"),
    "new/moved.sh": (0o755, "true\n"),
}
# The daemon must not outlive the command. A line twice in ran.log is a command that ran twice.
COMMAND = (
    "echo '{}' >> ran.log; (setsid sleep 600 &) >/dev/null 2>&1; mkdir -p new; sleep 0.03;"
    " echo b > new/b.txt; test ! -e old.sh || mv old.sh new/moved.sh"
)


def files(project):
    return {
        str(path.relative_to(project)): (
            path.stat().st_mode & 0o777,
            path.read_text() if path.is_file() else None,
        )
        for path in project.rglob("*")
    }


class TaskPlay:
    def __init__(self, cast, folder, seed):
        self.cast, self.project, self.is_accepted = cast, folder / "project", seed % 2 == 0
        roles = Cast()
        for role, script in {
            "leader": lambda request: plan(step("a", "app.txt"), step("b", "new/b.txt")),
            "coder": self.code,
            "reviewer": lambda request: review("accept" if self.is_accepted else "revise"),
        }.items():
            roles.models[role] = watched(self.heard(script), cast.note, name=role)
        self.project.mkdir(exist_ok=True)
        self.team = roles.team(self.project, max_retries=0)

    def heard(self, script):
        def turn(request):
            self.cast.note("request")
            return script(request)

        return turn

    def code(self, request):
        last = request.messages[-1]
        if last.call and "unknown" not in last.text:
            return "Done."
        if "Do step 2" in brief(request):
            return call("shell", command=COMMAND.format(self.cast.unique("command")))
        return write("app.txt", "good\n")

    async def open(self, runtime):
        for name, (mode, text) in BEFORE.items():
            (self.project / name).write_text(text)
            (self.project / name).chmod(mode)
        await runtime.task(self.team, "it").send("Go", id="1")
        self.cast.note("sent")

    async def finish(self, runtime):
        async def tick(events):  # so that kills spread over the task, however busy the machine
            async for _, event in events:
                if isinstance(event, mb.Replied | mb.ToolStarted) or "team" in event.__module__:
                    self.cast.note("tick")

        ticking = asyncio.create_task(tick(runtime.events()))
        self.report = await runtime.task(self.team, "it").resume()
        ticking.cancel()

    async def start(self, runtime):
        """A task has one request, and no users who interfere."""

    act = probe = start

    async def check(self, runtime, store, notes):
        assert notes.count(("sent",)) <= 1, "promise 1: the acknowledged request was lost"
        assert self.report.exit_code == (0 if self.is_accepted else 2), self.report
        for info in await store.descendants(await store.get("it")):
            promises.pairs(log := await promises.journal(runtime, info.id))
            assert not log[mb.RunErrored]
        task = runtime.task(self.team, "it")
        if not self.is_accepted:
            assert files(self.project) == BEFORE, f"not restored: {files(self.project)}"
            await task.undo_rollback()
        found = files(self.project)
        ran = found.pop("ran.log")[1].splitlines()
        assert len(ran) == len(set(ran)), f"promise 2: a command ran twice: {ran}"
        assert found == AFTER, f"the workspace is wrong: {found}"
        if self.is_accepted:
            await task.rollback()
            assert files(self.project) == BEFORE, f"not restored: {files(self.project)}"
