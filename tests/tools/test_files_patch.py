import errno
import itertools
import os
import random
import shutil
import subprocess

from tools.test_files import desk, read  # noqa: F401

from minutebook.testing import call

# ruff: noqa: F811

APP = "class A:\n    def run():\n        pass\n\nclass B:\n    def run():\n        pass\n"
EVERYTHING = """\
*** Begin Patch
*** Add File: docs/new.md
+# Title
+
*** Update File: app.py
*** Move to: src/main.py
@@ class B:
@@     def run():
-        pass
+        return 1
*** Delete File: old.txt
*** Update File: list.txt
 a
-b
+B
@@
 a
+z
*** End of File
*** End Patch
"""
UNIFIED = """\
diff --git a/list.txt b/list.txt
index 0ff3bbb..d00491f 100644
--- a/list.txt
+++ b/list.txt
@@ -1,3 +1,3 @@
 a
-b
+B
 a
\\ No newline at end of file
diff --git a/app.py b/main.py
rename from app.py
rename to main.py
"""
FILES = {"app.py": APP.encode(), "old.txt": b"x\n", "list.txt": b"a\r\nb\r\na"}


def patch(text):
    return call("apply_patch", patch=text)


def sections(*lines):
    return patch("\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True).stdout


async def test_a_patch_adds_changes_moves_and_deletes_however_it_is_wrapped(desk):
    forms = [
        EVERYTHING,
        "\ufeff" + EVERYTHING.replace("\n", "\r\n"),
        f"apply_patch <<'EOF'\n{EVERYTHING}EOF\n",
        f"```\n{EVERYTHING}```",
    ]
    for n, form in enumerate(forms):
        shutil.rmtree(desk.root)
        desk.put(FILES)
        (desk.root / "app.py").chmod(0o700)
        assert await desk.do(patch(form), session=str(n)) == (
            "Created docs/new.md\nMoved app.py to src/main.py\nDeleted old.txt\nEdited list.txt"
        )
        assert desk.contents() == {
            "docs/new.md": b"# Title\n\n",
            "src/main.py": APP.encode()[:-5] + b"return 1\n",
            "list.txt": b"a\r\nB\r\na\r\nz",
        }
        assert (desk.root / "src/main.py").stat().st_mode == 0o100700
    names = ["docs/new.md", "app.py", "src/main.py", "old.txt", "list.txt"]
    assert desk.files.touches("apply_patch", {"patch": EVERYTHING}) == (names, names)


async def test_diffs_as_models_write_them(desk):
    desk.put({"a": "one  \n\ntwo\nthree\n", "b": "x\ny\nx\n", "c": "1\n2\n3\n"})
    await desk.do(
        patch("Here:\n```diff\n--- a\n+++ a\n@@ -40,2 +40,9 @@\n one\n\n-two\n+2\n\n```\n"),
        patch("--- b.orig\t2020-01-01\n+++ b\t2020-01-02\n@@ -3 +3 @@\n-x\n+z\n-- \n2.39.5\n"),
        sections("*** Update File: c", "@@", "-3", "+c", "@@", "-1", "+a", "@@ 2", "+b"),
    )
    assert desk.contents() == {"a": b"one  \n\n2\nthree\n", "b": b"x\ny\nz\n", "c": b"a\n2\nb\nc\n"}


async def test_a_patch_that_fails_anywhere_changes_nothing_and_says_why(desk):
    desk.put(FILES)
    (desk.root / "link").symlink_to("old.txt")
    before, update = desk.contents(), "*** Update File: app.py"
    cases = {
        "closest is at line 5": [update, " class B:", "-    def ran():"],
        "fits at lines 3, 7": [update, "-        pass"],
        "after the @@ of hunk 1": [update, "@@ class C:", "-        pass"],
        "overlaps": [update, "-class A:", "@@", "-class A:"],
        "line 6 of the patch is 'class A:'": [update, "class A:"],
        "a + before each line": ["*** Add File: b", "text"],
        "does not exist": ["*** Delete File: absent"],
        "exists already": [update, "*** Move to: old.txt"],
        "is a link": ["*** Delete File: link"],
        "outside the workspace": [update, "*** Move to: ../out"],
        "is protected": ["*** Add File: .git/hooks/pre-commit", "+x"],
        "both a file and a folder": ["*** Add File: z", "*** Add File: z/a"],
    }
    start = ["*** Add File: new/file", "+x"]
    calls = {why: sections(*start, "", *lines) for why, lines in cases.items()} | {
        "Was it cut short": patch(EVERYTHING.removesuffix("*** End Patch\n")),
        "names no file": patch("-a\n+b"),
        "to follow": sections("*** Remove File: app.py", *start),
        "changes nothing": sections(update, " class A:"),
        "more lines": patch("--- a/app.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-class A:"),
        "Links, submodules": patch("diff --git a/l b/l\nnew file mode 120000"),
    }
    for why, told in zip(calls, await desk.do(*calls.values()), strict=True):
        assert why in told and "nothing was changed" in told
    assert desk.contents() == before and not (desk.root / "new").exists()


async def test_a_disk_that_fails_at_any_step_leaves_the_files_as_they_were(desk, monkeypatch):
    def failing(function):
        def step(*arguments, **options):
            if next(steps) == fatal:
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*arguments, **options)

        return step

    desk.put(FILES)
    for name in "fsync", "rename", "unlink":
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    for fatal in itertools.count():  # noqa: B007
        steps = itertools.count()
        if "No space left" not in await desk.do(patch(EVERYTHING)):
            break
        assert desk.contents() == FILES and len(os.listdir(desk.root)) == len(FILES)
    assert fatal == 3 + 5 + 3  # files synced, names changed, folders synced


async def test_a_patch_is_refused_if_any_of_its_files_has_changed(desk):
    desk.put(FILES)
    await desk.do(read("old.txt"))
    desk.put(changed := {**FILES, "old.txt": b"the user's"})
    assert "old.txt has been changed" in await desk.do(patch(EVERYTHING))
    assert desk.contents() == changed


async def test_what_git_diff_prints_gives_gits_result(desk, tmp_path):
    rng, words = random.Random(3), ["a", "b", "", " c", "-- d", "@@", "+e", "\\ f", "index 1..2"]

    def text(lines):
        return ("\n".join(lines) + rng.choice(["\n", "\n", ""])).encode()

    old, new = {"moved": APP.encode(), "same": b"1\n"}, {"café 2": APP.encode(), "same": b"1\n"}
    for name in [*map(str, range(60)), "with space", 'quo"te', "é"]:
        lines = rng.choices(words, k=rng.randrange(30))
        old[name] = text(lines)
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = rng.choices(words, k=rng.randrange(3))
        new[name] = text(lines)
        if rng.random() < 0.2:
            del rng.choice([old, new])[name]
    git(tmp_path, "init", "-q", "--bare", "repository")
    options = f"--git-dir={tmp_path}/repository", "--work-tree=."
    trees = []
    for files in new, old:
        shutil.rmtree(desk.root)
        desk.put(files)
        (desk.root / "same").chmod(0o755 if files is new else 0o644)
        git(desk.root, *options, "add", "-A")
        trees.insert(0, git(desk.root, *options, "write-tree").strip())
    for context in "-U0", "-U3":
        shutil.rmtree(desk.root)
        desk.put(old)
        diff = git(desk.root, *options, "diff", "-M", context, *trees).decode()
        preview = await desk.files.preview("apply_patch", {"patch": diff})
        told = await desk.do(patch(diff), session=context)
        assert desk.contents() == new, told
        assert (desk.root / "same").stat().st_mode & 0o100
    assert "same becomes executable" in preview and "+++ b/café 2" in preview


async def test_a_mangled_patch_gives_a_clear_error_or_all_that_it_says(desk):
    rng = random.Random(11)
    junk = [
        "",
        "@@",
        "@@ -0,0 +1 @@",
        "@@ -9 +9 @@",
        "\\ x",
        "+",
        "-",
        "--- ",
        "+++ ",
        '"\\7"',
        "\0",
    ]
    junk += [*EVERYTHING.split("\n"), *UNIFIED.split("\n")]
    outcomes = []
    for n in range(200):
        lines = rng.choice([EVERYTHING, UNIFIED]).split("\n")
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(lines)), rng.choice(junk)
            cut = lines[at][: rng.randrange(len(lines[at]) + 1)]
            lines[at : at + 1] = rng.choice([[], [other], [other, lines[at]], [cut], [cut + other]])
        if not outcomes or outcomes[-1]:
            shutil.rmtree(desk.root)
            desk.put(FILES)
        told = await desk.do(patch("\n".join(lines)), session=str(n))
        outcomes.append(applied := not told.startswith("Error"))
        if not applied:
            assert told.startswith("Error: nothing was changed: "), lines
            assert desk.contents() == FILES, lines
        for line in told.split("\n") * applied:
            if line.startswith(("Created", "Moved")):
                assert line.partition(" ")[2].rpartition(" to ")[2] in desk.contents(), lines
    assert 20 < sum(outcomes) < 180
