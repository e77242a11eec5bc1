"""A task whose process dies at any write ends as it would have, or is undone exactly."""

import contextlib
import itertools
import os

import pytest
from team.playing import Cast, brief, plan, review, step, write

from minutebook import MinutebookError, Runtime
from minutebook.testing.trials import MortalStore

STRIDE = int(os.environ.get("MINUTEBOOK_TEST_TASK_STRIDE", 7))


def coder(request):
    last = request.messages[-1]
    if last.call and "unknown" not in last.text:
        return "Done."
    if "Do step 2" in brief(request):
        return write("new/b.txt", "b")
    return write("app.txt", "ugly" if "Do step 1" in brief(request) else "good")


def files(project):
    return {str(p.relative_to(project)): p.is_file() and p.read_text() for p in project.rglob("*")}


@pytest.mark.parametrize(("verdict", "first"), [("accept", 1), ("revise", 4)])
async def test_a_crash_at_any_write(tmp_path, verdict, first):
    for life in itertools.count(first, STRIDE):
        (project := tmp_path / str(life)).mkdir()
        (project / "app.txt").write_text("bad")
        cast = Cast(
            leader=[lambda request: plan(step("a", "app.txt"), step("b", "new/b.txt"))],
            coder=[coder],
            reviewer=[lambda request: review(verdict)],
        )
        team = cast.quick(project, max_retries=1, baseline=True)
        store = MortalStore(tmp_path / f"{life}.db", life, lands=life % 2)
        async with Runtime(store) as runtime:
            with contextlib.suppress(MinutebookError):
                await runtime.task(team, "t").run("Go", id="1")
        async with Runtime(MortalStore(tmp_path / f"{life}.db")) as runtime:
            report = await runtime.task(team, "t").run("Go", id="1")

        built = {"app.txt": "good", "new": False, "new/b.txt": "b"}
        expected = (0, built) if verdict == "accept" else (2, {"app.txt": "bad"})
        assert (report.exit_code, files(project)) == expected, (life, report)
        assert report.touched_files == ["app.txt", "new/b.txt"], life
        assert report.retry_telemetry.phase_retries["test"] == 1, life
        if not store.died.is_set():
            break
    assert life > 40
