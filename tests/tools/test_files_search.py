import os

from tools.test_files import Desk, desk  # noqa: F401
from tools.test_files_patch import git
from tools.workspaces import repository, write

from minutebook.testing import call
from minutebook.tools.files import search

# ruff: noqa: F811


def glob(pattern, **options):
    return call("glob", pattern=pattern, **options)


def grep(pattern, **options):
    return call("grep", pattern=pattern, **options)


async def test_glob_patterns(desk):
    desk.put(dict.fromkeys(["a.py", ".b.py", "src/c.py", "src/[id]/d.ts", "private/e.py"], ""))
    desk.put({os.fsdecode(b"caf\xe9\n.txt"): ""})
    cases = [
        (glob("*.py"), ".b.py\na.py\nsrc/c.py"),
        (glob("./*.py"), ".b.py\na.py"),
        (glob("src/*"), "src/c.py"),
        (glob("src/**/*.{py,ts}"), "src/[id]/d.ts\nsrc/c.py"),
        (glob("*", path="src/[id]"), "src/[id]/d.ts"),
        (glob(f"{desk.root}/src/*.py"), "src/c.py"),
        (glob("!*.{py,txt}"), "src/[id]/d.ts"),
        (glob("*.txt"), "caf\\udce9\\n.txt"),
    ]
    assert await desk.do(*[each for each, _ in cases]) == [told for _, told in cases]
    cases = {
        "cannot start with /": glob("../*"),
        "outside the workspace": glob("*", path=".."),
        "does not exist": glob("*", path="absent"),
        "is private": glob("*", path="private"),
        "at most 64": glob("{a,b}" * 30),
        "no NUL": glob("\0"),
        "No file matches": glob("*.rs"),
    }
    for why, told in zip(cases, await desk.do(*cases.values()), strict=True):
        assert why in told


async def test_grep_patterns(desk):
    desk.put(
        {"a.py": "one\nTwo(2)\nthree\n", "b.txt": b"\xef\xbb\xbfone\r\ncaf\xe9 x\r\nCAF\xc3\x89"}
    )
    desk.put({"binary": b"one\0", "min.js": "x" * 100_000 + "needle" + "y" * 100_000 + "\n-v\n"})
    desk.put({".gitattributes": "*.py binary\n"})
    cases = [
        (grep("^one$"), "a.py:1:one\nb.txt:1:one"),
        (grep(r"two\(\d", ignore_case=True, context=1), "a.py-1-one\na.py:2:Two(2)\na.py-3-three"),
        (grep("o(2", literal=True), "a.py:2:Two(2)"),
        (grep("café", ignore_case=True), "b.txt:3:CAFÉ"),
        (grep(" x$"), "b.txt:2:caf\ufffd x"),
        (grep("one", output="files"), "a.py\nb.txt"),
        (grep("one", glob="*.txt"), "b.txt:1:one"),
        (grep("one", path="a.py"), "a.py:1:one"),
        (grep("needle|-v"), f"min.js:1:[…]{'x' * 99}needle{'y' * 295}[…]\nmin.js:2:-v"),
        (grep(r"\w+ree|\d+x"), "a.py:3:three"),
        (grep(r".*Two\("), "a.py:2:Two(2)"),
        (grep("-v"), "min.js:2:-v"),
    ]
    assert await desk.do(*[each for each, _ in cases]) == [told for _, told in cases]
    invalid, lines = await desk.do(grep("Two("), grep("one\nTwo"))
    assert "missing closing parenthesis" in invalid and "within each line" in lines
    assert "within each line" in await desk.do(grep(r"one\nTwo", path="a.py"))


async def test_ignored_files_with_or_without_a_repository(desk):
    names = ["a", "a.log", "keep.log", "deps/x/b", "sub/c", "sub/d", "sub/inner/e", "local"]
    desk.put(dict.fromkeys(names, "text"))
    desk.put({".gitignore": "*.log\r\n!keep.log\r\ndeps/\r\n", "sub/.gitignore": "/d\n"})

    async def found(desk, **options):
        listed, searched = await desk.do(
            glob("[a-z]*", **options), grep("text", output="files", **options)
        )
        assert listed == searched
        return listed.split()

    kept = ["a", "keep.log", "local", "sub/c", "sub/inner/e"]
    assert await found(desk) == kept
    assert await found(desk, include_ignored=True) == sorted(names)
    assert await found(desk, path="deps/x") == ["deps/x/b"]
    for folder in ".", "sub", "sub/inner":
        git(desk.root, "init", "-q", folder)
    desk.put({".git/info/exclude": "local\n", "pkg/f": "text", "pkg/g.log": "text"})
    assert await found(desk) == ["a", "keep.log", "pkg/f", "sub/c", "sub/inner/e"]
    assert await found(desk, path="sub") == ["sub/c", "sub/inner/e"]
    (desk.root / "pkg/.git").mkdir()  # as the sandbox keeps one while a command runs
    assert await found(Desk(desk.runtime, desk.root / "pkg")) == ["f"]
    assert await found(Desk(desk.runtime, desk.root / "deps")) == ["x/b"]


async def test_a_linked_worktree_ignores_what_its_repository_excludes(desk, tmp_path):
    main = repository(tmp_path / "main", {"a": ""})
    git(main, "worktree", "add", "-q", desk.root)
    write(main, {".git/info/exclude": "local\n"})
    desk.put({"local": ""})
    assert await desk.do(glob("*")) == "a"


async def test_grep_gives_nothing_of_a_secret_away(desk, tmp_path):
    (tmp_path / "outside").write_text("KEY=aaa")
    desk.put({".env": f"KEY={'a' * 60}!", "private/key": "KEY=aaa"})
    (desk.root / "link").symlink_to(tmp_path / "outside")
    (desk.root / "up").symlink_to(tmp_path)
    os.mkfifo(desk.root / "pipe")
    told = await desk.do(
        grep("KEY=a"), grep("KEY=b"), grep("KEY=(a+)+$"), grep("K", output="files")
    )
    assert len(set(told)) == 1 and "secrets are never searched" in told[0]
    assert "may hold secrets" in await desk.do(grep("KEY", path=".env"))


async def test_output_and_time_are_bounded(desk, monkeypatch):
    desk.put({f"{n:03}": "match\n" for n in range(501)} | {"slow": "a" * 60 + "!"})
    desk.put({"wide": ("w" * 500 + "\n") * 199})
    paths, files, lines, wide, slow = await desk.do(
        glob("*"), grep("match", output="files"), grep("match"), grep("w"), grep("(a+)+$")
    )
    assert [each.count("\n") for each in (paths, files, lines)] == [500, 500, 200]
    assert all("narrower" in each for each in (paths, files, lines, wide)) and len(wide) < 41_000
    assert "backtracks too much" in slow
    monkeypatch.setattr(search, "SECONDS", 0.1)
    os.mkfifo(desk.root / ".gitignore")  # which git waits on for ever
    assert all("was stopped after" in each for each in await desk.do(glob("*"), grep("a")))


async def test_nothing_in_the_workspace_makes_a_search_run_a_program(desk, monkeypatch, tmp_path):
    program = desk.root / "bin/git"
    desk.put({"bin/git": f"#!/bin/sh\n: > {tmp_path}/ran\n", ".gitattributes": "* diff=x filter=x"})
    program.chmod(0o755)
    git(desk.root, "init", "-q")
    for key in "core.fsmonitor", "core.pager", "diff.x.textconv", "filter.x.clean":
        git(desk.root, "config", key, str(program))
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    told = await desk.do(glob("git"), grep("/sh"))
    assert told == ["bin/git", "bin/git:1:#!/bin/sh"] and not (tmp_path / "ran").exists()
    monkeypatch.setenv("PATH", str(program.parent))
    monkeypatch.setattr(os, "defpath", str(tmp_path))
    assert "need git, which is not installed" in await desk.do(grep("x"))
