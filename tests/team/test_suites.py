"""Finding a project's test command, and reading real runs of it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minutebook.team.suites import detect, read

PYTEST = "python3 -m pytest --continue-on-collection-errors"
CARGO = "cargo test --offline --workspace --no-fail-fast"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): {}\n"
PLAIN = "def test_a(): pass\n"
NPM = '{"scripts": {"test": "node --test"}}'
NODE_TEST = "const {test, describe, it} = require('node:test');\n"


def lay(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def run(tmp_path):
    def run(files, command=None):
        lay(tmp_path, files)
        command = command or detect(tmp_path)
        env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "npm_config_update_notifier": "false",
        }
        done = subprocess.run(
            command,
            shell=True,
            cwd=tmp_path,
            env=env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return read(command, done.returncode, done.stdout)

    return run


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"main.py": ""}, None),
        ({"pyproject.toml": "", "uv.lock": "", "tests/test_a.py": PLAIN}, PYTEST),
        ({"pyproject.toml": "[tool.pytest.ini_options]"}, PYTEST),
        ({"test_a.py": CASE}, "python3 -m unittest"),
        ({"tests/test_a.py": CASE}, "python3 -m unittest discover -s tests"),
        ({"tests/test_a.py": CASE, "tests/__init__.py": ""}, "python3 -m unittest"),
        ({"tests/test_a.py": CASE, "tests/deep/test_b.py": CASE}, PYTEST),
        ({"test_a.py": CASE, "test_b.py": PLAIN}, PYTEST),
        ({"env/pyvenv.cfg": "", "env/lib/test_a.py": PLAIN}, None),
        ({"package.json": "\ufeff" + NPM, "tools/test_a.py": PLAIN}, "npm test"),
        ({"package.json": NPM, "pyproject.toml": "", "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"packageManager": "yarn@4", ' + NPM[1:]}, "yarn test"),
        ({"package.json": NPM.replace("node --test", "echo Error: no test specified")}, None),
        ({"package.json": "[]"}, None),
        ({"go.mod": ""}, "go test ./..."),
        ({"Cargo.toml": ""}, CARGO),
        ({"Makefile": "all:\r\nlint test: all\r\n"}, "make test"),
        ({"Makefile": "test := 1\n.PHONY: test\ncheck:\n"}, "make check"),
    ],
)
def test_the_command_is_detected(tmp_path, files, command):
    lay(tmp_path, files)
    assert detect(tmp_path) == command


def test_pytest_failures_have_names_whatever_they_print(run):
    source = (
        "import pytest\n@pytest.mark.parametrize('x', ['a - b', 'c'])\n"
        "def test_p(x):\n    print('/bin/python3: No module named pytest')\n    assert x == 'c'\n"
    )
    before = run({"test_a.py": source})
    assert (before.outcome, before.summary) == ("failed", "1 failed, 1 passed")
    assert before.failures == ("test_a.py::test_p[a - b]",)
    assert run({}, "python3 -m pytest -q | cat").failures == before.failures
    for command in ("python3 -m pytest -x", "python3 -m pytest -rN"):
        assert not set(run({}, command).failures) <= set(before.failures)
    assert set(run({"test_b.py": "import absent\n" + PLAIN}).failures) > set(before.failures)


@pytest.mark.parametrize("command", [PYTEST, "python3 -m unittest"])
def test_a_file_that_cannot_be_loaded_is_the_same_failure_until_its_cause_changes(run, command):
    before = run({"test_a.py": "import absent\n", "test_b.py": CASE.format("pass")}, command)
    assert before.summary == "1 failed, 1 passed, and some tests did not run"
    assert run({"test_c.py": CASE.format("pass")}, command).failures == before.failures
    assert not set(run({"test_a.py": "bad ("}, command).failures) <= set(before.failures)


@pytest.mark.parametrize("flags", ["", "-q"])
def test_a_runner_that_exits_halfway_has_not_passed(run, flags):
    files = {"test_a.py": "import os\ndef test_a(): os._exit(0)\n"}
    assert run(files, f"python3 -m pytest {flags}").outcome == "failed"


def test_unittest(run):
    assert run({"tests/test_a.py": CASE.format("pass")}).summary == "1 passed"
    assert run({"tests/test_a.py": CASE.format("self.skipTest('')")}).outcome == "no_tests"
    [name] = run({"tests/test_a.py": CASE.format("self.fail()")}).failures
    assert name.startswith("test_a (test_a.T")


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("python3 -m pytest", "no_tests"),
        ("python3 -m unittest", "no_tests"),
        ("python3 -S -m pytest", "no_runner"),
        ("no-such-runner --all", "no_runner"),
        ("echo No module named pytest; exit 1", "failed"),
        ("echo 'sh: 1: jest: not found'", "passed"),
        ("echo '3 passed in 0.1s'; exit 1", "failed"),
    ],
)
def test_outcomes(run, command, outcome):
    assert run({}, command).outcome == outcome


def test_an_unnamed_failure_is_known_by_its_output_less_its_timings():
    first, again = (read("./t", 1, f"sum is wrong\ntook {n}s") for n in (0.5, 12.25))
    assert first.failures == again.failures != read("./t", 1, "mean is wrong").failures
    assert read("./t", None, "").outcome == "timeout"


@needs("make")
def test_make(run):
    assert run({"Makefile": "test:\n"}).outcome == "no_tests"
    assert run({"Makefile": "test:\n\tpython3 -m pytest\n"}).outcome == "no_tests"
    assert run({"Makefile": "test:\n\tno-such-runner\n"}).outcome == "no_runner"
    assert run({"Makefile": "test:\n\tfalse\n"}).outcome == "failed"
    assert run({"Makefile": "test:\n\ttrue\n"}).outcome == "passed"


@needs("node")
@pytest.mark.parametrize("reporter", ["tap", "spec"])
def test_node(run, reporter):
    command = f"node --test --test-reporter={reporter}"
    assert run({}, command).outcome == "no_tests"
    source = NODE_TEST + (
        "describe('g', () => { it('bad', () => { throw Error() }); it('good', () => {}) });\n"
        "test('bad', () => { throw Error() }); test('later', {todo: true}, () => { throw Error() })"
    )
    before = run({"a.test.js": source}, command)
    assert (before.summary, before.failures) == ("2 failed, 1 passed", ("bad", "bad (2)"))
    assert set(run({"b.test.js": "bad ("}, command).failures) > set(before.failures)
