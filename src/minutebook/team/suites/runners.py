"""What each test runner prints. One command may use several, so the output alone tells which."""

import re
from collections.abc import Callable

from msgspec import Struct


class Tally(Struct, frozen=True):
    """One runner's account of a run. Skipped tests count for nothing."""

    passed: int
    failed: int
    names: list[str]
    """Of the failures. Where they do not add up to `failed`, they are not the whole story."""
    broke_off: bool = False
    """It crashed or stopped early, so nobody knows what else fails."""
    unloaded: list[str] = []
    """For each part that it could not load and went on without, the cause or else its name."""


def _all(pattern: str, text: str) -> list[str]:
    return re.findall(pattern, text, re.MULTILINE)


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.MULTILINE) is not None


def _count(pattern: str, text: str) -> int:
    return sum(map(int, _all(pattern, text)))


def _totals(lines: list[str]) -> tuple[int, int]:
    text = "\n".join(lines)
    passed = _count(r"(\d+) (?:passed|xpassed|xfailed)", text)
    return passed, _count(r"(\d+) (?:subtests? )?(?:failed|errors?)", text)


def pytest(text: str) -> Tally | None:
    ends = _all(r"^(?:=+ )?(no tests ran|\d+ \w+(?:, \d+ [\w ]+)*) in [\d.]+s\b", text)
    starts = _all(r"^=+ test session starts =+$", text)
    if not ends and not starts:
        return None
    # A parameter may hold the dash that comes before the message.
    names = _all(r"^(?:FAILED|SUBFAILED\S*|ERROR) ([^\s\[]+(?:\[.*?\])?)(?: - .*)?$", text)
    broke_off = _has(r"^!{3,} .* !{3,}$|^INTERNALERROR>", text) or len(starts) > len(ends)
    sections = _all(r"^_+ ERROR collecting .*\n((?:(?!_+ |=).*\n)*)", text)
    causes = [" ".join(_all(r"^E +(\w+: .*)", section)) for section in sections]
    return Tally(*_totals(ends), names, broke_off, causes)


def unittest(text: str) -> Tally | None:
    if not _has(r"^Ran \d+ tests? in [\d.]+s$", text):
        return None
    ends = "\n".join(_all(r"^(?:OK|FAILED|NO TESTS RAN) \((.*)\)$", text))
    failed = _count(r"(?<!expected )(?:failures|errors|successes)=(\d+)", ends)
    ran = _count(r"^Ran (\d+) tests? in ", text) - _count(r"skipped=(\d+)", ends)
    names = _all(r"^={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (.+)$", text)
    causes = _all(r"^ImportError: Failed to import test module: .*\n(?:.+\n)*(.+)", text)
    return Tally(max(ran - failed, 0), failed, names, unloaded=causes)


def node(text: str) -> Tally | None:
    if not _has(r"^[#\u2139] pass \d+$", text):
        return None
    if "\n✖ failing tests:" in text:
        names = _all(r"^test at .*\n✖ (.+?)(?: \([\d.]+ms\))?$", text)
    else:
        tap = r"^ *not ok \d+ - (.+)\n(?!.*\n.*\n *type: 'suite')"
        names = _all(tap, text)
    names = [name for name in names if not _has(r"(?<!\\)# TODO", name)]
    failed = _count(r"^[#\u2139] (?:fail|cancelled) (\d+)$", text)
    # A file that cannot be loaded is reported as one test, with the file's name.
    files = [name for name in names if name.endswith((".js", ".mjs", ".cjs", ".ts"))]
    return Tally(_count(r"^[#\u2139] pass (\d+)$", text), failed, names, unloaded=files)


def jest(text: str) -> Tally | None:
    ends = _all(r"^Tests: +(.*\d+ total)$", text)
    if not ends:
        return None
    names, file, once = [], "", text.partition("\nSummary of all failing tests")[0]
    for line in once.splitlines():
        if line.startswith(("FAIL ", "PASS ")):
            file = re.sub(r" \([\d.]+ m?s.*\)$", "", line[5:]).strip()
        elif line.startswith("  ● ") and line != "  ● Console":
            names.append(f"{file}: {line[4:]}")
    broke_off = _has(r"^Test Suites: .* of \d+ total", text)
    causes = _all(r"^  ● Test suite failed to run\n\s*(.*)", once)
    # A test that fails in a hook as well is headed twice.
    return Tally(*_totals(ends), list(dict.fromkeys(names)), broke_off, causes)


def vitest(text: str) -> Tally | None:
    ends = _all(r"^ +Tests  (no tests|.* \(\d+\))$", text)
    if not ends:
        return None
    names, files = _all(r"^ FAIL  (.+)$", text), "\n".join(_all(r"^ Test Files  (.*)", text))
    is_short = _count(r"(\d+) [a-z]", files) < _count(r"\((\d+)\)", files)
    broke_off = is_short or "⎯ Unhandled Errors ⎯" in text
    suites = text.partition("⎯ Failed Suites ")[2].partition("⎯ Failed Tests ")[0]
    return Tally(*_totals(ends), names, broke_off, _all(r"^ FAIL  .+\n(?! FAIL)(.*)", suites))


def mocha(text: str) -> Tally | None:
    if not _has(r"^  \d+ passing \(", text):
        return None
    listed = _all(r"^  \d+\) ((?:.*\n){0,20}?.*):$", text.partition(" passing (")[2])
    passed, failed = _count(r"^  (\d+) passing \(", text), _count(r"^  (\d+) failing$", text)
    names = [" ".join(name.split()) for name in listed]
    return Tally(passed, failed, names, unloaded=[name for name in names if '" hook' in name])


def go(text: str) -> Tally | None:
    """Go does not count its tests, so what passed is a number of packages."""
    passed, names, held, seen = 0, [], [], False
    for line in text.splitlines():
        if failure := re.match(r" *--- FAIL: (\S+)", line):
            held.append(failure[1])
        elif package := re.match(r"(ok  |FAIL|\?   )\t(\S+)", line):
            passed += package[1] == "ok  " and "[no tests to run]" not in line
            if package[1] == "FAIL" and not held:
                held = [line.partition("[")[2].rstrip("]") or "crashed"]
            names += [f"{package[2]}: {name}" for name in held]
            held, seen = [], True
    broke_off = _has(r"^(panic|fatal error): ", text) or any(x.endswith(": crashed") for x in names)
    unbuilt = _all(r"^FAIL\t(\S+) \[", text)
    return Tally(passed, len(names), names, broke_off, unbuilt) if seen else None


def cargo(text: str) -> Tally | None:
    ends = _all(r"^test result: \w+\. (.*)$", text)
    starts = _all(r"^running \d+ tests?$", text)
    if not ends and not starts:
        return None
    # The line of a documentation test moves with any edit above it.
    names = _all(r"^(?=.*FAILED$)(?:test )?(.+?)(?: \(line \d+\).*)? (?:\.\.\.|---) FAILED$", text)
    # Without --no-fail-fast, which ends with a list, the targets after a failure are not run.
    early = "to rerun pass" in text and not _has(r"^error: \d+ targets? failed", text)
    broke_off = early or len(starts) > len(ends) or "error: could not compile" in text
    return Tally(*_totals(ends), names, broke_off)


RUNNERS: tuple[Callable[[str], Tally | None], ...] = (
    pytest,
    unittest,
    node,
    jest,
    vitest,
    mocha,
    go,
    cargo,
)
