"""Read the verdict of a test run from its exit code and its output."""

import hashlib
import re
from collections import Counter
from typing import Literal

from msgspec import Struct

from minutebook.team.entries import BROKE_OFF
from minutebook.team.suites import runners

LONGEST_LINE = 1000
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
NO_RUNNER = re.compile(
    r"^\S*python[\d.]*: No module named .*"
    r"|^error: Failed to spawn: .*"
    r"|^npm (?:error|ERR!) Missing script: .*"
    r"|^make\S*: \*\*\* (?:No rule to make target '\w+'\.|.* Error 127$).*",
    re.MULTILINE,
)
NOT_FOUND = re.compile(r"^.*: (?:(?:command )?not found|No such file or directory)$", re.MULTILINE)
NO_TESTS = re.compile(
    r"^(?:No test(?:s| files) found|Error: No test files found|Error: no test specified$"
    r"|make: (?:Nothing to be done for|'\w+' is up to date)|no packages to test$)",
    re.MULTILINE,
)
# What differs between two runs of the same code.
NOISE = re.compile(
    r"(?<![\d.])[\d.]++ ?(?:[mµn]?s|seconds?)\b|\d\d?:\d\d:\d\d\S*"
    r"|duration_ms.*|\(cached\)|0x[0-9a-f]+"
    r"|/tmp/\S+|pytest-\d+|goroutine \d+|' \(\d+\) panicked|seed\W+\d+|^ *Compiling .*"
)


class Verdict(Struct, frozen=True):
    outcome: Literal["passed", "failed", "no_tests", "timeout", "no_runner"]
    summary: str
    failures: tuple[str, ...] = ()
    """Names that are the same from run to run. Whatever has no name gets a digest of the output."""


def read(command: str, exit_code: int | None, output: str) -> Verdict:
    """Judge a run of `command`. An exit code of None means that it timed out."""
    lines = [line[:LONGEST_LINE].rstrip() for line in COLOUR.sub("", output).splitlines()]
    text = "\n".join(lines)
    tallies = [tally for runner in runners.RUNNERS if (tally := runner(text))]
    names = _numbered([name for tally in tallies for name in tally.names])
    if exit_code is None:
        return Verdict("timeout", "The tests timed out", (*names, BROKE_OFF))
    if not tallies:
        return _untallied(command, exit_code, lines)
    passed, failed = sum(t.passed for t in tallies), sum(t.failed for t in tallies)
    broke_off = any(tally.broke_off for tally in tallies)
    unloaded = [f"not run: {NOISE.sub('', why)}" for tally in tallies for why in tally.unloaded]
    broken = broke_off or unloaded
    if not (passed or failed or broken) and exit_code in _nothing_ran(text):
        return Verdict("no_tests", "No tests ran")
    unit = "" if not runners.go(text) else " package" if passed == 1 else " packages"
    if not (exit_code or failed or broken):
        return Verdict("passed", f"{passed}{unit} passed")
    summary = f"{failed} failed, {passed}{unit} passed"
    if broken:
        summary += ", and some tests did not run"
    elif not failed:
        summary += f", but the command exited with {exit_code}"
    if broke_off or not 0 <= exit_code < 126:
        names.append(BROKE_OFF)
    elif not (failed or unloaded) or len(names) < failed:
        names.append(_unnamed(lines))
    return Verdict("failed", summary, (*names, *_numbered(unloaded)))


def _nothing_ran(text: str) -> tuple[int, ...]:
    """The exit codes of a run with no tests: Python's runners use 5, which make turns into 2."""
    return (0, 5, 2) if text.endswith("Error 5") else (0, 5)


def _untallied(command: str, exit_code: int, lines: list[str]) -> Verdict:
    """No runner that we know gave an account, so the exit code and the last words decide."""
    said = [line for line in lines if line]
    ending = "\n".join(said[-12:])
    missing = NO_RUNNER.search(ending) if exit_code else None
    if missing or exit_code in (126, 127):
        cause = NOT_FOUND.search(ending) or missing
        return Verdict("no_runner", cause[0] if cause else f"`{command}` could not be started")
    if NO_TESTS.search(ending):
        return Verdict("no_tests", "No tests ran")
    if exit_code:
        summary = f"The command exited with {exit_code}"
        return Verdict("failed", summary, (_unnamed(lines),))
    if re.match(r"(\S*python[\d.]* -m )?(pytest|unittest)\b[^>|]*$", command) and (
        "[100%]" not in ending
    ):
        return Verdict("failed", "The runner exited before it finished", (BROKE_OFF,))
    return Verdict("passed", "The command succeeded")


def _numbered(names: list[str]) -> list[str]:
    """Tests may share a name, and a second of them that fails is a new failure."""
    return [
        name if nth == 1 else f"{name} ({nth})"
        for name, count in Counter(names).items()
        for nth in range(1, count + 1)
    ]


def _unnamed(lines: list[str]) -> str:
    # Sorted, since tests that run side by side finish in any order.
    steady = sorted(filter(None, (NOISE.sub("", line).strip("=_ ") for line in lines)))
    digest = hashlib.sha256("\n".join(steady).encode(errors="replace")).hexdigest()
    return f"unnamed failure [{digest[:8]}]"
