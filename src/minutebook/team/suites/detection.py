"""Find a project's test command. Each runs offline, and goes on past a failure where it can."""

import json
import os
import re
from fnmatch import fnmatch
from pathlib import Path

# No `uv run`, which would sync: the project's virtualenv is first on PATH.
PYTEST = "python3 -m pytest --continue-on-collection-errors"
PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "requirements*.txt")
PYTEST_FILES = ("pytest.ini", "pytest.toml", ".pytest.ini", "conftest.py", "tests/conftest.py")
NOT_SOURCE = {"node_modules", "site-packages", "build", "dist", "target", "vendor", "__pycache__"}
NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn"}


def detect(root: Path) -> str | None:
    """The command that runs the tests under `root`, or None if there seem to be none."""
    manifests = [path for pattern in PYTHON_MANIFESTS for path in root.glob(pattern)]
    if manifests:
        return _python(root, manifests) or _node(root) or _compiled(root) or _make(root)
    return _node(root) or _compiled(root) or _make(root) or _python(root, manifests)


def _python(root: Path, manifests: list[Path]) -> str | None:
    tests = _python_tests(root)
    configured = any((root / name).is_file() for name in PYTEST_FILES)
    if configured or any("[tool.pytest" in _text(path) for path in manifests):
        return PYTEST
    if not tests:
        return None
    if any("pytest" in _text(path) for path in manifests) or not all(map(_is_unittest, tests)):
        return PYTEST
    # unittest passes over folders that are not packages without a word.
    for start in (root, *(root / name for name in ("tests", "test"))):
        if all(_in_package(path, start) for path in tests):
            where = "" if start == root else f" discover -s {start.name}"
            return f"python3 -m unittest{where}"
    return PYTEST


def _python_tests(root: Path) -> list[Path]:
    found: list[Path] = []
    for folder, folders, names in os.walk(root):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name[0] != "." and name not in NOT_SOURCE]
        found += [
            Path(folder, name)
            for name in names
            if name in ("test.py", "tests.py")
            or fnmatch(name, "test_*.py")
            or name.endswith("_test.py")
        ]
    return [path for path in found if re.search(r"def test|TestCase", _text(path))]


def _is_unittest(path: Path) -> bool:
    for_pytest = r"^(async def test|def test|import pytest|from pytest|class Test\w*:)"
    return path.name.startswith("test") and not re.search(for_pytest, _text(path), re.MULTILINE)


def _in_package(path: Path, start: Path) -> bool:
    return path.is_relative_to(start) and all(
        (start / folder / "__init__.py").is_file()
        for folder in path.relative_to(start).parents[:-1]
    )


def _node(root: Path) -> str | None:
    try:
        package = json.loads(_text(root / "package.json"))
        script = package["scripts"]["test"]
    except (ValueError, LookupError, TypeError):
        return None
    if not isinstance(script, str) or not script.strip() or "no test specified" in script:
        return None
    named = str(package.get("packageManager")).partition("@")[0]
    locked = (manager for lock, manager in NODE_LOCKS.items() if (root / lock).is_file())
    return f"{named if named in ('npm', 'pnpm', 'yarn') else next(locked, 'npm')} test"


def _compiled(root: Path) -> str | None:
    if (root / "go.mod").is_file():
        return "go test ./..."
    if (root / "Cargo.toml").is_file():
        return "cargo test --offline --workspace --no-fail-fast"
    return None


def _make(root: Path) -> str | None:
    rules = next(
        filter(None, (_text(root / n) for n in ("GNUmakefile", "makefile", "Makefile"))), ""
    )
    heads = re.findall(r"^([^\s:=#][^:=#\n]*)::?(?![:=])", rules, re.MULTILINE)
    targets = " ".join(heads).split()
    return next((f"make {name}" for name in ("test", "tests", "check") if name in targets), None)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError:
        return ""
