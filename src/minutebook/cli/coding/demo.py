"""`code --mock`: the real team and sandbox on a throwaway project, with a script for a model."""

import asyncio
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from minutebook.cli import stores
from minutebook.cli.building import teams
from minutebook.cli.coding import tasks
from minutebook.cli.flags import Flags
from minutebook.cli.output import note
from minutebook.cli.settings.config import Config
from minutebook.messages import ToolCall
from minutebook.models.protocol import Request
from minutebook.models.settings import Prices
from minutebook.team import Team
from minutebook.team.options import Role
from minutebook.testing import ScriptedModel, call
from minutebook.tools import Workspace

BANNER = "Scripted demo: no model is called, and only a throwaway sample project is changed"
REQUEST = "Add a median function to stats.py, with tests."
PAUSE_SECONDS = 0.7  # for each reply, so that a person can follow

_MEAN = "    return sum(values) / len(values)\n"
_SORT = "    ordered = sorted(values)\n"
_MIDDLE = "    return ordered[len(ordered) // 2]\n"
_EVEN = "    half = len(ordered) // 2\n    return (ordered[half] + ordered[~half]) / 2\n"
_EMPTY = '    if not values:\n        raise ValueError("the median of no values is undefined")\n'
_TEST_MEAN = "        self.assertEqual(stats.mean([1, 2, 6]), 3)\n"
_TEST_MEDIAN = """
    def test_median(self):
        self.assertEqual(stats.median([5, 1, 3]), 3)
        self.assertEqual(stats.median([4, 1, 3, 2]), 2.5)
"""
_TEST_EMPTY = """
    def test_median_of_nothing(self):
        self.assertRaises(ValueError, stats.median, [])
"""
_PROJECT = {
    "stats.py": f"def mean(values):\n{_MEAN}",
    "test_stats.py": "import unittest\n\nimport stats\n\n\nclass Stats(unittest.TestCase):\n"
    f"    def test_mean(self):\n{_TEST_MEAN}",
}


def demo(flags: Flags) -> int:
    note(f"{BANNER}. Its task is: {REQUEST}")
    source = teams.source_for(flags, None, False)
    with tempfile.TemporaryDirectory(prefix="minutebook-demo-") as folder:
        (project := Path(folder, "sample")).mkdir()
        for name, text in _PROJECT.items():
            (project / name).write_text(text)
        # Snapshots, locks and caches are kept under these.
        os.environ["HOME"] = home = os.path.join(folder, "home")
        for kind in "DATA", "STATE", "CACHE", "CONFIG":
            os.environ[f"XDG_{kind}_HOME"] = os.path.join(home, kind.lower())
        flags.store, flags.config, flags.workspace = (
            os.path.join(home, "demo.db"),
            None,
            str(project),
        )
        flags.test_command = f"{shlex.quote(os.path.realpath(sys.executable))} -B -m unittest"
        flags.setup_command, flags.solo = None, False
        with stores.opened(flags, create=True) as store:
            if store.wait(Workspace(project).probe()).kind == "none":
                flags.mode = "external"  # the one command is ours
            options = teams.options(flags, Config([]), None, not flags.report.is_owed)
            models = _models(PAUSE_SECONDS if options.attended else 0)
            team = Team(models["coder"], options, models=models, source=str(source))
            task = store.runtime.task(team, "scripted-demo")
            return tasks.attend(store, task, REQUEST, flags, BANNER)


def _models(pause: float) -> dict[Role, ScriptedModel]:
    def playing(*turns: Any) -> ScriptedModel:
        """The last turn repeats, for whatever the user adds."""
        left = list(turns)

        async def reply(request: Request) -> Any:
            await asyncio.sleep(pause)
            turn = left.pop(0) if len(left) > 1 else left[0]
            turn = turn(request) if callable(turn) else turn
            return json.dumps(turn) if isinstance(turn, dict) else turn

        return ScriptedModel(reply, name="scripted-demo", prices=Prices(0, 0))

    step = {"title": "Add median", "instructions": REQUEST, "files": list(_PROJECT)}
    return {
        "liaison": playing(_liaison),
        "leader": playing({"decision": "build", "message": "One small step.", "steps": [step]}),
        "coder": playing(
            [call("read_file", path=name) for name in _PROJECT],
            [
                _edit("stats.py", _MEAN, f"{_MEAN}\n\ndef median(values):\n{_SORT}{_MIDDLE}"),
                _edit("test_stats.py", _TEST_MEAN, _TEST_MEAN + _TEST_MEDIAN),
            ],
            "I added median and its test.",
            _edit("stats.py", _MIDDLE, _EVEN),
            "It now takes the mean of the two middle values.",
            [
                _edit("stats.py", _SORT, _EMPTY + _SORT),
                _edit("test_stats.py", _TEST_MEDIAN, _TEST_MEDIAN + _TEST_EMPTY),
            ],
            "An empty list now raises ValueError, and a test shows it.",
        ),
        "debugger": playing(
            call("read_file", path="stats.py"),
            "With an even count, median gives the upper middle value. It must average the two.",
        ),
        "reviewer": playing(
            {"decision": "revise", "feedback": "median([]) raises IndexError. Make it ValueError."},
            {"decision": "accept", "feedback": "Odd, even and empty lists are right and tested."},
        ),
    }


def _liaison(request: Request) -> Any:
    brief = request.messages[-1].text
    if "<diff>" in brief:
        return "Scripted demo: stats.py now has median, with tests for odd, even and empty lists."
    if "<earlier_in_this_task>" not in brief:
        return {"decision": "work", "message": ""}
    return {"decision": "reply", "message": "The script ends here. Leave out --mock for real work."}


def _edit(path: str, old: str, new: str) -> ToolCall:
    return call("edit_file", path=path, old_text=old, new_text=new)
