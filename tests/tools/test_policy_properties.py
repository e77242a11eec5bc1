"""The Judge against bash itself. The commands only print, in an empty folder with a bare PATH."""

import random
import shlex
import shutil
import subprocess

import pytest

from minutebook.tools.policy import Judge, Policy

WRAPS = [
    *("true && %", "false || %", "echo | %", ": ; %", ":\n%", "( % )", "{ %\n}", "x=$( % )"),
    *('echo "a $( % )"', "f() { %\n}; f", "if true; then %\nfi", "for i in 1; do %\ndone"),
    *("case a in a) %\n;; esac", "echo ${y:-$( % )}", ": <<E#\n  $( % )\nE#\n:"),
    *("bash -c @", "eval @", "env A=1 bash -ec @", "echo a | xargs bash -c @", "bash <<< @"),
]
PIECES = [
    *("probe hit", "probe hit", "probe hit", "probe", "hit", "echo ", ": ", "a", "x=", "E"),
    *(" ", " ", "\n", "\n", "\t", "\r", ";", "&&", "|", "#", "\\", "\\\n", "'", '"', "`", "$"),
    *("$(", "(", ")", "${x:-", "${x#", "{ ", "}", "$'", "$((", "))", "[ ", " ]", "[[ ", " ]]"),
    *("<<E\n", "<<'E'\n", "<<-E\n", "\nE\n", "<<<", ">a", "2>&1", "! ", "time ", "eval ", ","),
]


@pytest.fixture
def runs_the_probe(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in "bash", "env", "xargs":
        (programs / name).symlink_to(shutil.which(name))
    probe = programs / "probe"
    probe.write_text(f'#!{shutil.which("sh")}\nif [ "$1" = hit ]; then : > "$MARK"; fi\n')
    probe.chmod(0o755)

    def runs_the_probe(command):
        mark = tmp_path / "mark"
        mark.unlink(missing_ok=True)
        subprocess.run(
            [programs / "bash", "--norc", "-c", command],
            cwd=tmp_path,
            env={"PATH": str(programs), "MARK": str(mark)},
            input=b"",
            capture_output=True,
            timeout=20,
        )
        return mark.exists()

    return runs_the_probe


def spelled(word, rng):
    return "".join(rng.choice(["%", "%", "%", "'%'", '"%"', "$'%'"]).replace("%", x) for x in word)


def test_a_rule_meets_a_command_at_any_depth(tmp_path, runs_the_probe):
    judge, rng = Judge(Policy(forbid=["probe hit"]), tmp_path), random.Random(1)
    for _ in range(40):
        argument = rng.choice(["hit", "miss"])
        command = f"{spelled('probe', rng)} {spelled(argument, rng)}"
        for level in range(rng.randint(1, 4)):
            wrap = rng.choice(WRAPS).replace("E#", f"E{level}").replace("f()", f"f{level}()")
            wrap = wrap.replace("; f", f"; f{level}")
            command = wrap.replace(*("%", command) if "%" in wrap else ("@", shlex.quote(command)))
        assert runs_the_probe(command) == (argument == "hit"), command
        verdict = judge.command(command, sandboxed=True).verdict
        assert verdict == ("forbid" if argument == "hit" else "allow"), command


def test_no_text_that_is_allowed_runs_a_forbidden_command(tmp_path, runs_the_probe):
    judge, rng = Judge(Policy(forbid=["probe hit"]), tmp_path), random.Random(2)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(2, 9))) for _ in range(1500)]
    allowed = [x for x in texts if judge.command(x, sandboxed=True).verdict == "allow"]
    suspects = [text for text in allowed if "probe" in text and "hit" in text]
    assert len(suspects) > 30 and not list(filter(runs_the_probe, suspects))


def test_one_more_rule_against_never_loosens_a_verdict(tmp_path):
    rng, order = random.Random(3), ["allow", "ask", "forbid"]
    rules = ["probe", "probe hit", "echo", "* hit", "read:a", "write:a", "read:E*"]
    for _ in range(250):
        text, sandboxed = "".join(rng.choices(PIECES, k=rng.randint(1, 5))), rng.random() < 0.5
        given = {verdict: rng.sample(rules, rng.randint(0, 2)) for verdict in order}
        before = Judge(Policy(**given), tmp_path).command(text, sandboxed=sandboxed)
        given[rng.choice(order[1:])].append(rng.choice(rules))
        after = Judge(Policy(**given), tmp_path).command(text, sandboxed=sandboxed)
        assert order.index(after.verdict) >= order.index(before.verdict), (text, given)
