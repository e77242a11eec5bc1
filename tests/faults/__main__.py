"""Tries to break the product. docs/faults.md says what each command checks."""

import argparse
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path

USER_SETTING = re.compile(r"MINUTEBOOK_(?!RECORDINGS$).*|XDG_.*|OTEL_.*|(?i:.*_proxy)")

parser = argparse.ArgumentParser("scripts/faults", description=__doc__)
commands = parser.add_subparsers(dest="command", required=True)
for name, job in {
    "schedules": "simulate this many schedules of users and crashes",
    "kills": "kill real processes this many times",
    "fuzz": "give each parser this many damaged inputs",
    "soak": "keep a server under load for this many minutes",
}.items():
    command = commands.add_parser(name, help=job)
    command.add_argument("amount", type=float if name == "soak" else int, help=job)
    command.add_argument("--seed", type=int, default=0, help="the first seed")
limits = commands.add_parser("limits", help="try each limit, from under it and from far past it")
limits.add_argument("names", nargs="*", help="only the limits whose names hold one of these")
options = vars(parser.parse_args())

name = options.pop("command")
in_memory = "/dev/shm" if name == "schedules" and os.path.isdir("/dev/shm") else None
with tempfile.TemporaryDirectory(prefix="minutebook-faults-", dir=in_memory) as folder:
    for variable in filter(USER_SETTING.fullmatch, list(os.environ)):
        del os.environ[variable]
    os.environ["HOME"] = tempfile.mkdtemp(dir=folder)
    sys.stdout.reconfigure(line_buffering=True)
    passed = importlib.import_module(f"faults.{name}").main(Path(folder).resolve(), **options)
sys.exit(not passed)
