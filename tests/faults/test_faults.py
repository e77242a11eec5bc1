"""A quick, seeded share of `scripts/faults`. Each command needs an interpreter of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("schedules 300", "300 of 300 schedules passed"),
        ("kills 12", "12 kills hit unfinished work"),
        ("fuzz 50", "gemini streams"),
        ("limits _id _name nesting skill_size config_agents task_", "10 of 10 limits hold"),
    ],
)
def test_a_share(command, says):
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "faults", *command.split()],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONHASHSEED": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0 and says in done.stdout, done.stdout
