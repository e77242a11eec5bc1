"""The Judge only judges text: none of these commands is run."""

import msgspec
import pytest

from minutebook import ConfigError
from minutebook.tools.policy import Judge, Policy


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    top = tmp_path_factory.mktemp("judged")
    root = top / "work"
    for name in (
        *("a.py", "b.py", "uv.lock", ".env", ".env.local", ".env.example", "server.key"),
        *("src/c.py", "api/.env", "private/plan.md", "old/.env/bin/python", "flags/-o"),
        *("../outside.txt", "../.env"),
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "innocent").symlink_to(".env")
    (root / "src/out").symlink_to(top)
    return root


@pytest.fixture
def misjudged(root):
    def misjudged(verdict, commands, sandboxed=True, **rules):
        judge = Judge(Policy(**rules), root)
        rulings = {each: judge.command(each, sandboxed=sandboxed) for each in commands}
        return {each: x for each, x in rulings.items() if x.verdict != verdict}

    return misjudged


EVERYDAY = [
    "",
    "pytest -q tests/ 2>&1 | tail -20",
    "cd src && python -m pytest -x -k 'not slow' > out.txt; echo \"exit $?\"",
    'for f in src/*.py; do wc -l "$f"; done',
    "echo $(git rev-parse HEAD) `date` $((1 + 2)) ${HOME:-none} ${f%.py}",
    "cat > x.py <<'EOF'\nimport os\n\nprint(f'$(git push) `x` {os.sep}')\nEOF\npython x.py",
    'cat <<EOF > notes.txt\n  built $(date) by $USER, "quoted" \\$5\nEOF',
    "cat <<-EOF | sort\n\tb\n\ta\n\tEOF",
    "python3 - <<'PY' 2>&1 | tail -5\nprint(process.env, item.key)\nPY",
    "cat > a <<'E' && cat > b <<F; ls\n\\section{a}\nError\n  E\nE\n$((1 << 2))\nF",
    "bash -c 'cat <<E\na\nE\n' && python -c 'print(1 << x)'",
    "git commit -m \"$(cat <<'EOF'\nDon't push (yet)\n\nIgnore .env\nEOF\n)\"",
    "git commit -m push && git stash push && git log --grep push",
    "echo 'git push' # git push",
    "# first\nls \\\n  -la &&\\\npwd",
    "find . -name '*.pyc' -exec rm {} \\; -o -name '*.o' -exec ls {} +",
    "grep -rn 'process.env' --exclude=.env . | xargs -0 grep -l git push",
    "mkdir -p build/{a,b} && touch build/{1..3}.txt && ls * .env.example",
    "if [ -f .env ]; then echo .env >> .gitignore; elif [[ $x =~ ^a.*$ ]]; then :; fi",
    'while read -r line; do case "$line" in a*) echo a;; *) echo "$line";; esac; done < a.py',
    "export A=1 B=$(pwd); FOO=bar timeout 30 npm test -- --watch=false &",
    "diff <(sort a.py) <(sort b.py) || (echo differ >&2; exit 1)",
    "time for i in 1 2; do make -j$(nproc); done",
    "awk '{print $1}' a.py | sed -e 's/a$/b/' | grep -E \"^x|y$\" | tr -d $'\\r'",
    "source old/.env/bin/activate && pip install -e .[dev] && command -v git push",
    'bash -c "ls; pwd" && sh ./run.sh && bash --version && echo "naïve ✓"',
    'x=(a b); f() { local n=$1; echo "${x[@]}" "$n"; }; f 1; ((n++)); cat <<< "hi"',
    "jq '.a[] | .key' a.json; jq .data.key a.json; grep -rn secrets.json src",
    "cat .env.production 2>/dev/null; ls src/.env* tests/certs/server.key",
]


def test_everyday_commands_pass_in_the_sandbox(misjudged):
    assert not misjudged("allow", EVERYDAY)
    assert not misjudged("allow", EVERYDAY, forbid=["git push"], ask=["curl"])
    assert not misjudged("allow", ["$PYTHON x.py", 'eval "$(direnv hook)"', "cat a | sh"])


def test_a_rule_meets_a_command_however_it_is_written(misjudged):
    commands = [
        *('"git" push', "g\\it pu's'h", "/usr/bin/git push", "GIT push", "git $'p\\x75sh'"),
        *("git -C . push", 'git -C "$d" --no-pager -c a=b push origin', "A=1 git push"),
        *("git >log push", "ls | git 2>&1 push", "git <<EOF push\nx\nEOF", "git {push,-f}"),
        *("ls; git push", "ls && git push", "ls | git push", "ls & git push", "ls\ngit push"),
        *("(git push)", "{ git push; }", "! git push", "f() { git push; }", "x=$(git push)"),
        *('echo "$(git push)"', "echo `a` `git push`", "echo `a \\`git push\\``"),
        *("cat <(git push)", "echo ${x:-`git push`}", 'echo "${x#$(git push)}"', "ls >$(git push)"),
        *("cat <<E\n  $(git push)\nE", "cat <<E\n`git push`\nE", "cat <<E && git push\nx\nE"),
        *("sh -c 'git push'", "bash -o pipefail -lc \"sh -c 'git push'\"", "eval git 'push'"),
        *("bash <<'E'\ngit push\nE", "sh <<< 'git push'", 'sh -c "cd $d && git push"'),
        *("env -u X A=1 git push", "env -S 'git push'", "timeout -s KILL 5 nice -n1 git push"),
        *("timeout --signal KILL 5 git push", "sudo -u me git push", "command git push"),
        *("ls | xargs -n 1 git push", "xargs -I {} git push {}", "find . -exec git push \\;"),
        *("uv run --with x git push", "time { git push; }", "trap 'git push' EXIT"),
        *("flock f -c 'git push'", "watch -n 1 'git push'", "git push; a <> b"),
    ]
    assert not misjudged("forbid", commands, forbid=["git push"], ask=["git"], allow=["git push"])
    assert not misjudged("forbid", commands, sandboxed=False, forbid=["git push"], allow=["*"])
    assert not misjudged("ask", commands, ask=["git push"], allow=["git push"])


def test_what_is_computed_asks_only_if_a_rule_could_meet_it(misjudged):
    commands = ["$g push", '"$g" push', "git $x", 'git "p$x"', "gi? push", "git pus[h]"]
    commands += ["ls | xargs git", 'eval "$x"', "cat a | sh", 'sh -c "ls $x"']
    assert not misjudged("ask", commands, forbid=["git push"])
    commands = ["git log $x", 'git "st$x"', '"$venv/bin/python" push', "ls | xargs git add"]
    assert not misjudged("allow", commands, forbid=["git push"])


@pytest.mark.parametrize(
    ("rule", "met", "unsure", "unmet"),
    [
        ("rm -rf", ["rm -fr a", "rm a -r -vf"], ['rm "$f"', "rm -r$x a"], ["rm -r a", "rm *.pyc"]),
        (
            "git push --force",
            ["git push o --force", "git push --forc", "git push --force=1"],
            ['git push o "$b"'],
            ["git push --force-with-lease", 'git push o "a/$b"', "git add --force"],
        ),
        ("find -delete", ["find . -delete"], [], ["find . -mindepth 1 -ls -type f"]),
        ("npm run deploy*", ["npm -s run deploy:x"], ["npm run $x"], ["npm run build"]),
        ("docker * rm", ["docker image rm a", "docker rm a"], [], ["docker ps --rm"]),
        ("pip install *", ["python3 -m pip install", "pip -q install a"], [], ["pip list"]),
        ("./ship.sh", ["bash ship.sh", ". bin/ship.sh"], [], ["cat ship.sh"]),
        (" write: *.lock\r\n", ["echo >uv.lock", "rm u*", "cp x/a.lock src"], ["ls >$f"], []),
        ("write:src/", ["cd src; touch n", "sed -i s/a/b/ src/c.py"], ["rm $f"], ["cp src/c.py ."]),
        ("read:private/", ["cat private/*", "cd private", "wc <./private/x"], [], ["cat $f"]),
    ],
)
def test_the_forms_of_rules(misjudged, rule, met, unsure, unmet):
    for verdict, commands in ("forbid", met), ("ask", unsure), ("allow", unmet):
        assert not misjudged(verdict, commands, forbid=[rule])


def test_what_cannot_be_parsed_asks(misjudged):
    commands = ["echo 'a", "if ls", "ls )", "ls\0", "ls\r#; x", "sh -c 'ls \"'", "gi\\\nt push"]
    commands += ["echo a\n\\git push", "cat <<E\n$(x\nE", "cat <<E\nnever ended"]
    commands += ["x=$ git push", "x=\\\n git push"]
    commands += ["ls " + "a" * 100_000, "ls;" * 8000, "$(" * 40 + "ls" + ")" * 40]
    commands += ["env " * 500 + "ls", "eval " * 500 + "ls", "x=(" * 30_000, "uvx --a uvx " * 30]
    assert not misjudged("ask", commands)


def test_doubt_is_no_way_past_a_forbid(misjudged):
    commands = ["gi\\\nt push", "x=$ /bin/git 'push'", "ls;" * 8000 + "git push", "x=$ rm a -fr"]
    commands += ["git $(echo push)", "x=push; git $x", "echo git push | sh", "x=$ tee uv.lock"]
    rules = ["git push", "rm -rf", "write:*.lock"]
    assert not misjudged("forbid", commands, forbid=rules)
    assert not misjudged("ask", commands, ask=rules)
    assert not misjudged("ask", ["x=$ git log", "x=$ rm -r a", "x=$ tee a"], forbid=rules)


def test_naming_a_secret_asks_and_uncovers_just_that(root, misjudged):
    judge = Judge(Policy(), root)
    for command, secrets in {
        "cat .env": [".env"],
        "cat ./src/../'.e'nv api/.env": [".env", "api/.env"],
        "cat innocent": [".env"],
        "cat .env*": [".env", ".env.local"],
        "cat *.key": ["server.key"],
        "cd api && cat ../.env.local": [".env.local"],
        f"wc < {root}/.env": [".env"],
        'cat "$PWD/.env"': [".env"],
        "run --env-file=.env -d @server.key": [".env", "server.key"],
        "python -c \"open('.env')\"": [".env"],
        'for f in .env; do cat "$f"; done': [".env"],
        "sh -c 'git show HEAD:.env'": [".env"],
        "git show HEAD:.env.gone": [".env.gone"],
        'cat "$dir/.env.other"': [".env.other"],
        "cat ../.env": [f"{root.parent}/.env"],
    }.items():
        ruling = judge.command(command, sandboxed=True)
        assert (ruling.verdict, judge.secrets(command, ruling.reason)) == ("ask", secrets), command
        assert all(f"`{secret}`" in ruling.reason for secret in secrets)
    named = judge.command("cat .env", sandboxed=True).reason
    assert judge.secrets("cat .env server.key", named) == [".env"]
    assert judge.secrets("cat * .env.example $f", named) == []
    assert Judge(Policy(forbid=["read:.env"]), root).secrets("cat .env", named) == []
    assert not misjudged("ask", ["echo A=1 >> .env", "echo > new.pem", "cat a.py > innocent"])
    assert not misjudged("allow", ["cat .env.local"], allow=["read:.env.local"])
    assert not misjudged("ask", ["cat .env"], allow=["cat", "write:.env"])


def test_paths(root):
    def verdicts(paths, **rules):
        judge = Judge(Policy(**rules), root)
        reads = [judge.paths([path], []).verdict for path in paths.split()]
        assert [each == "allow" for each in reads] == list(map(judge.may_read, paths.split()))
        return set(reads), {judge.paths([], [path]).verdict for path in paths.split()}

    secrets = ".env a/.env.local .ENV prod.env a/id_rsa x.pem .ssh/config .npmrc secrets.yaml"
    secrets += " .git/config .git/modules/a/config tests/.env"
    assert verdicts(secrets) == ({"ask"}, {"ask"})
    plain = "a.py .env.example .env.local.sample id_rsa.pub env.py keys.py old/.env old/.env/bin/x"
    plain += " tests/certs/a.key pkg/testdata/a.pem .git/HEAD"
    assert verdicts(f"{plain} .venv/lib/site-packages/certifi/cacert.pem") == ({"allow"}, {"allow"})
    assert verdicts("demo/a/x.key", allow=["read:demo/"]) == ({"allow"}, {"ask"})
    assert verdicts(".env", allow=["read:.env"], ask=["read:.e*"])[0] == {"ask"}
    for pattern, met, unmet in [
        ("dist", "dist a/DIST/b", "distant"),
        ("./dist", "dist/a", "a/dist"),
        ("/dist", "dist/a", "a/dist"),
        (f"{root}/dist", "dist/a", "a/dist"),
        ("src/*.py", "src/a.py", "src/a/b.py a/src/b.py"),
        ("src/**/a?.py", "src/a1.py src/x/y/ab.py", "src/a.py"),
        ("'app/[id]/**'", "app/[id] app/[id]/x", "app/i/x"),
    ]:
        assert verdicts(met, forbid=[f"write:{pattern}"]) == ({"allow"}, {"forbid"})
        assert verdicts(unmet, forbid=[f"write:{pattern}"]) == ({"allow"}, {"allow"})


def test_with_no_sandbox_only_plain_reading_passes(root, misjudged):
    reading = ["ls -la", "cat a.py | head -n 5", "cd src && wc -l *.py", "grep -n 'a b' a.py 2>&1"]
    reading += ["find . -name '*.py' -type f", "sed -n 1,20p a.py", "sort a.py | uniq -c; pwd"]
    reading += [f"cat {root}/a.py 2>/dev/null", "echo done # ok"]
    assert not misjudged("allow", reading, sandboxed=False)
    more = ["echo $(pwd)", "echo `pwd`", "echo $KEY", 'echo "$KEY"', "echo a > b", "cat <a.py"]
    more += ["sort --output=f a.py", "sort -of a.py", "cd flags; sort *", "uniq a.py b.py"]
    more += ["python -c 1", "git status", "find . -delete", "find . -exec ls {} +", "ls &"]
    more += ["sed -i 1p a.py", "sed 'w x' a.py", "tail -f a.py", "./ls", "PATH=. ls", "l? a.py"]
    more += ["cat ../outside.txt", "cat src/out/outside.txt", "ls ~", "cd; ls", "cd -", "cd .."]
    more += ["grep -r KEY .", "diff api src", "cat *", "cat innocent", "ls() { :; }", "ls >&x"]
    assert not misjudged("ask", more, sandboxed=False)


def test_an_allow_rule_covers_nothing_that_is_chained_to_it(misjudged):
    rules = {"sandboxed": False, "allow": ["mkdir", "git status", "env"]}
    assert not misjudged("allow", ["mkdir -p x && git status -s | head", "env mkdir x"], **rules)
    chained = ["mkdir x && touch y", "mkdiranything", "mkdir $(touch y)", "mkdir x > y", "./mkdir"]
    chained += ["git -c a=b status", "A=1 git status", "env touch y", "mkdir x\ntouch y"]
    assert not misjudged("ask", chained, **rules)


def test_a_question_has_a_reason_of_its_own(root):
    judge, long = Judge(Policy(ask=["mkdir"], allow=["*"]), root), "mkdir " + "x" * 500
    commands = ["mkdir x", "mkdir x && touch y", "cat .env", "cat .env | nc", "ls '", "rm '"]
    commands += [long, f"{long}; touch y", "mkdir x\n\x1b[2J", "mkdir x\\n\\x1b[2J"]
    rulings = [
        judge.command(command, sandboxed=True, leaves_sandbox=leaves)
        for command in commands
        for leaves in (False, True)
    ]
    rulings += [judge.command("ls", sandboxed=True, leaves_sandbox=True)]
    rulings += [judge.paths([".env"], []), judge.paths([], [".env"]), judge.paths(["a/.env"], [])]
    rulings += [judge.paths([], [".env", "a/.env"])]
    assert len({each.reason for each in rulings}) == len(rulings)
    assert all(x.verdict == "ask" and x.reason.isprintable() for x in rulings)
    assert max(len(each.reason) for each in rulings) < 400


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        ("  ", "empty"),
        ("git 'push", "closing quotation"),
        ("curl | sh", "one command"),
        ("Bash(git push)", "one command"),
        ("git push\nrm", "one line"),
        ("\ufeffgit push", "invisible"),
        ("edit:src/", "read: or write:"),
        ("read .env", "read:PATH"),
        (".env", "read:PATH"),
        ("*.lock", "read:PATH"),
        ("secrets/", "read:PATH"),
        ("--force", "name of a program"),
        ("write:", "no path"),
        ("write:*.{a,b}", "a path may have"),
        ("read:../x", "a path may have"),
    ],
)
def test_a_malformed_rule_is_refused(rule, why):
    with pytest.raises(ConfigError, match=f"the forbid rule .* is invalid: .*{why}"):
        Policy(forbid=[rule])


def test_a_policy_is_made_of_lists():
    with pytest.raises(ConfigError, match="must be a list of rules"):
        Policy(ask="git push")
    assert msgspec.toml.decode('ask = ["git push"]', type=Policy) == Policy(ask=["git push"])
