"""Reading, writing and editing. The other tests of the file tools share `Desk`."""

import asyncio
import os
import random
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
from support import Latch, entries, interrupt, results

from minutebook import Agent, Image, Runtime, ToolFinished
from minutebook.testing import ScriptedModel, call
from minutebook.tools.files import Files, Tree

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


class Desk:
    """A workspace, in which `do` has a model make calls and gives what it was told."""

    def __init__(self, runtime, root, recorder=None):
        root.mkdir(parents=True, exist_ok=True)
        self.runtime, self.root = runtime, root
        tree = Tree(
            root.resolve(),
            hidden=lambda path: path.name == "private",
            protected=lambda path: path.name == ".git",
            reading=lambda path: "ask" if path.endswith(".env") else "allow",
        )
        self.files = Files(tree, recorder)

    def put(self, files):
        for name, data in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(data.encode() if isinstance(data, str) else data)

    def contents(self):
        files = [path for path in self.root.rglob("*") if path.is_file()]
        return {str(path.relative_to(self.root)): path.read_bytes() for path in files}

    async def do(self, *calls, session="s"):
        model = self.model = ScriptedModel(list(calls), "Done.")
        agent = Agent("a", model, tools=list(self.files.tools.values()))
        self.session = self.runtime.session(agent, session)
        await self.session.run("go")
        told = results(model)[-len(calls) :]
        return told if len(calls) > 1 else told[0]


@pytest.fixture
async def desk(tmp_path):
    async with Runtime(":memory:") as runtime:
        yield Desk(runtime, tmp_path / "work")


def read(path, **options):
    return call("read_file", path=path, **options)


def write(path, content="new\n"):
    return call("write_file", path=path, content=content)


def edit(path, old, new, **options):
    return call("edit_file", path=path, old_text=old, new_text=new, **options)


@contextmanager
def swapping(folder, outside):
    """Another thread keeps putting a link to `outside` in the folder's place."""
    stop, aside = threading.Event(), folder.with_name("aside")

    def swap():
        while not stop.is_set():
            with suppress(OSError):  # a write has made the folder anew
                folder.rename(aside)
                folder.symlink_to(outside)
                stop.wait(0.0002)
                folder.unlink()
                aside.rename(folder)
            stop.wait(0.0002)

    (thread := threading.Thread(target=swap)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


async def test_a_file_is_read_in_numbered_pages(desk):
    desk.put({"a": "".join(f"line {n}\r\n" for n in range(1, 2502)), "empty": ""})
    desk.put({"wide": ("x" * 5000 + "\n") * 100, "odd": b"\xef\xbb\xbfcaf\xe9\x0c!"})
    first, middle, tail, past, empty, wide, odd = await desk.do(
        read("a"),
        read("a", offset=7, limit=1),
        read("a", offset=-1),
        read("a", offset=2502),
        read("empty"),
        read("wide"),
        read(str(desk.root / "odd")),
    )
    assert first.startswith("1\tline 1\n2\t") and first.endswith("Go on with offset=2001.]")
    assert middle == "7\tline 7\n[Lines 7 to 7 of 2501. Go on with offset=8.]"
    assert (tail, empty, odd) == ("2501\tline 2501", "[empty is empty.]", "1\tcaf\ufffd\x0c!")
    assert "has 2501 lines" in past
    assert len(wide) < 41_000 and "3000 more characters" in wide and "offset=20" in wide


async def test_images_are_shown_and_other_binary_files_are_named(desk):
    desk.put({"a.png": PNG, "big.png": PNG + bytes(4_000_000), "a.zip": b"PK\0\0secret"})
    _, big, archive, edited = await desk.do(
        read("a.png"), read("big.png"), read("a.zip"), edit("a.zip", "secret", "x")
    )
    parts = [part for each in desk.model.requests[-1].messages for part in each.parts]
    assert [part for part in parts if isinstance(part, Image)] == [Image(PNG, "image/png")]
    assert "Only images up to" in big and "binary file" in edited
    assert archive == "a.zip is a binary file (application/zip, 10 bytes), and is not shown."


async def test_what_is_no_ordinary_file_gets_a_clear_error(desk):
    desk.put({"folder/a": "a", "locked": "a", "huge": ""})
    os.mkfifo(desk.root / "pipe")
    os.truncate(desk.root / "huge", 50_000_001)
    (desk.root / "loop").symlink_to("loop")
    (desk.root / "locked").chmod(0o444)
    cases = {
        "folder": "is a folder",
        ".": "is a folder",
        "pipe": "not a regular file",
        "huge": "at most 50,000,000",
        "loop": "link that loops",
        "folder/a/b": "not a folder",
        "a\0b": "not a path",
        "a\nb": "not a path",
        "": "not a path",
        "n" * 300: "name too long",
    }
    told = await desk.do(*[each(path) for path in cases for each in (read, write)])
    for n, why in enumerate(cases.values()):
        assert why in told[2 * n] and why in told[2 * n + 1]
    told = await desk.do(write("locked"), write("new/"), write("half", "\ud83d"), write("\udce9"))
    assert "read-only" in told[0] and "names a folder" in told[1]
    assert len(os.listdir(desk.root)) == 5 and (desk.root / "locked").read_text() == "a"


async def test_no_path_leads_outside(desk, tmp_path):
    (tmp_path / "work-not").mkdir()
    (outside := tmp_path / "work-not/secret").write_text("the secret")
    (desk.root / "file").symlink_to(outside)
    (desk.root / "folder").symlink_to(outside.parent)
    (desk.root / "dangling").symlink_to(outside.with_name("new"))
    paths = ["../work-not/secret", str(outside), "file", "folder/secret", "folder/new", "dangling"]
    told = await desk.do(*[each(path) for path in [*paths, "~/a"] for each in (read, write)])
    assert all("outside the workspace" in each for each in told)
    assert os.listdir(outside.parent) == ["secret"] and outside.read_text() == "the secret"


async def test_nor_does_a_link_that_is_swapped_in_meanwhile(desk, tmp_path):
    desk.put({"folder/a": "harmless"})
    (outside := tmp_path / "outside").mkdir()
    (outside / "a").write_text("the secret")
    search = call("grep", pattern="secret|harmless")
    with swapping(desk.root / "folder", outside):
        told = await desk.do(*[read("folder/a")] * 150, *[search] * 10)
        await desk.do(*[write(f"folder/{n}") for n in range(40)])
    assert not any("the secret" in each for each in told)
    assert os.listdir(outside) == ["a"]


async def test_hidden_protected_and_secret_files_under_any_name(desk):
    desk.put({"private/key": "k", ".git/config": "c", ".env": "KEY=1"})
    for link, target in {"p": "private/key", "g": ".git", "e": ".env"}.items():
        (desk.root / link).symlink_to(target)
    os.link(desk.root / ".git/config", desk.root / "hard")
    told = await desk.do(read("private/key"), read("p"), write("private/new"), read("PRIVATE/key"))
    assert all("is private" in each for each in told)
    told = await desk.do(*map(write, [".git/config", "g/hooks/x", ".GIT/config", "a/../.git/x"]))
    assert all("is protected" in each for each in told)
    told = await desk.do(read("e"), edit("e", "KEY", "x"), read(".git/config"), write("hard"))
    assert all("only by that name" in each for each in told[:2]) and told[2] == "1\tc"
    assert (desk.root / ".git/config").read_text() == "c"


async def test_a_write_keeps_the_mode_the_link_and_the_encoding(desk):
    desk.put({"run": "old\n", "windows": b"\xef\xbb\xbfa\r\ncaf\xe9\r\n", "chosen": "a\n"})
    (desk.root / "run").chmod(0o750)
    (desk.root / "link").symlink_to("run")
    await desk.do(
        write("link"),
        write("windows", "b\ncaf\ufffd\nc"),
        write("chosen", "a\r\n"),
        write("deep/er/file", "é"),
    )
    assert desk.contents() == {
        "run": b"new\n",
        "link": b"new\n",
        "windows": b"\xef\xbb\xbfb\r\ncaf\xe9\r\nc",
        "chosen": b"a\r\n",
        "deep/er/file": "é".encode(),
    }
    assert (desk.root / "link").is_symlink() and (desk.root / "run").stat().st_mode == 0o100750
    assert (desk.root / "deep/er/file").stat().st_mode == (desk.root / "chosen").stat().st_mode


async def test_an_edit_changes_only_its_own_bytes(desk):
    cases = [
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"x = 1;\n// caf\xe9", "1", "2", b"x = 2;\n// caf\xe9"),
        (b"a \xe9 b", "a \ufffd b", "c \ufffd d", b"c \xe9 d"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "A\nb\nc\nD\n", b"A\r\nb\nc\r\nD\n"),
        (b"\xef\xbb\xbfa\rb", "a", "", b"\xef\xbb\xbf\rb"),
        ("a\r\nb".encode("utf-16"), "a\nb", "é\nb", "é\r\nb".encode("utf-16")),
    ]
    desk.put({str(n): case[0] for n, case in enumerate(cases)})
    await desk.do(*[edit(str(n), *case[1:3]) for n, case in enumerate(cases)])
    assert desk.contents() == {str(n): case[3] for n, case in enumerate(cases)}


async def test_random_edits_change_only_their_own_bytes(desk):
    rng, calls, expected = random.Random(7), [], {}
    pieces = [b"a", b"b ", b"\n", b"\r\n", b"\xe9 ", "é".encode(), b"\t", b"\x0c", b"\r ", b"\xff"]

    def seen(data):
        return data.decode(errors="replace").replace("\r\n", "\n")

    for name in map(str, range(80)):
        head, a, b, tail = (b"".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(4))
        head = rng.choice([b"", b"\xef\xbb\xbf"]) + head
        desk.put({name: head + b"<" + a + b"OLD" + b + b">" + tail})
        calls.append(edit(name, f"<{seen(a)}OLD{seen(b)}>", f"[{seen(a)}new{seen(b)}]"))
        expected[name] = head + b"[" + a + b"new" + b + b"]" + tail
    await desk.do(*calls)
    assert desk.contents() == expected


async def test_a_failed_match_says_what_was_closest(desk):
    filler = "".join(f"    total_{n} = add(total, {n})\n" for n in range(30_000))
    desk.put({"a": f"{filler}def price(order):\n\treturn order.cents * 2\n{filler}", "b": "aaa"})
    before = desk.contents()
    spaces, typo, numbers, nothing, twice, overlap = await desk.do(
        edit("a", "def price(order):\n    return order.cents * 2", "x"),
        edit("a", "order.sents * 2", "x"),
        edit("a", "30001\tdef price(order):", "x"),
        edit("a", "QQQQ", "x"),
        edit("a", "total_7 =", "x"),
        edit("b", "aa", "x"),
    )
    assert "30001\tdef price(order):\n30002\t\treturn" in spaces
    assert "(only white space differs) is in line 30002" in spaces and "'\\treturn" in spaces
    assert "closest is at line 30002" in typo
    assert "Leave out the line numbers" in numbers and "Nothing in the file is like it" in nothing
    assert "at lines 8, 30010" in twice and "more than once" in overlap
    assert desk.contents() == before


async def test_the_calls_of_a_reply_apply_in_order(desk):
    steps = [edit("a", f"<{n}>", f"<{n + 1}>", replace_all=True) for n in range(10)]
    told = await desk.do(write("a", "<0>\r\n<0>"), *steps, read("a"))
    assert told[-2:] == ["Edited a: 2 replacements, at lines 1, 2.", "1\t<10>\n2\t<10>"]


async def test_a_write_is_refused_until_a_changed_file_is_read_again(desk):
    desk.put({"a": "one", "gone": "x", "touched": "x"})
    (desk.root / "link").symlink_to("a")
    await desk.do(read("link"), read("gone"), read("late"), read("touched"), write("mine"))
    desk.put({"a": "two", "late": "x", "touched": "x", "mine": "theirs"})
    (desk.root / "gone").unlink()
    before, names = desk.contents(), ["a", "gone", "late", "mine"]
    told = await desk.do(*map(write, names), edit("a", "two", "three"))
    for each, what in zip(told, ["changed", "deleted", "created", *["changed"] * 2], strict=True):
        assert f"has been {what} since" in each
    assert desk.contents() == before
    await desk.do(*map(read, names), *map(write, names), write("touched"))
    assert set(desk.contents().values()) == {b"new\n"}
    await desk.do(write("a", "other"), session="other")
    assert "has been changed" in await desk.do(write("a"))


CRASH = """
import asyncio, os, sys
from minutebook import Agent, Runtime
from minutebook.testing import ScriptedModel, call
from minutebook.tools import Workspace

files = Workspace("work").files
model = ScriptedModel(call("read_file", path="a"), lambda request: os._exit(9))

async def main():
    async with Runtime(sys.argv[1]) as runtime:
        await runtime.session(Agent("a", model, tools=[*files.tools.values()]), "s").run("go")

asyncio.run(main())
"""


async def test_what_was_read_is_known_after_a_crash(runtime, store, tmp_path):
    desk = Desk(runtime, tmp_path / "work")
    desk.put({"a": "one"})
    assert subprocess.run([sys.executable, "-c", CRASH, store], cwd=tmp_path).returncode == 9
    desk.put({"a": "the user's"})
    model = ScriptedModel(write("a"), "Done.")
    await runtime.session(Agent("a", model, tools=[*desk.files.tools.values()]), "s").resume()
    assert "has been changed" in results(model)[-1] and desk.contents() == {"a": b"the user's"}


async def test_sessions_take_turns_at_a_file_and_a_reader_never_sees_half(desk):
    desk.put({"a": "".join(f"<{n}>\n" for n in range(8)) + "x" * 1_000_000})
    sizes, size = set(), len(desk.contents()["a"])
    edits = [desk.do(edit("a", f"<{n}>", f"[{n}]"), session=str(n)) for n in range(8)]
    work = asyncio.gather(*edits)
    while not work.done():
        sizes.add(len((desk.root / "a").read_bytes()))
        await asyncio.sleep(0)
    await work
    assert sizes == {size} and b"<" not in desk.contents()["a"]


class Notes:
    def __init__(self, root, meanwhile=None):
        self.root, self.meanwhile, self.seen = root, meanwhile, []

    @asynccontextmanager
    async def editing(self, paths):
        before = [(self.root / path).read_text() for path in paths]
        if self.meanwhile:
            await self.meanwhile()
        try:
            yield
        finally:
            self.seen.append((paths, before, [(self.root / path).read_text() for path in paths]))


async def test_the_recorder_is_around_each_real_write(desk):
    desk = Desk(desk.runtime, desk.root, notes := Notes(desk.root))
    desk.put({"a": "one"})
    (desk.root / "link").symlink_to("a")
    await desk.do(edit("link", "one", "two"), edit("a", "absent", "x"), write("a", "two"))
    assert notes.seen == [(["a"], ["one"], ["two"])]


async def test_a_change_at_the_last_moment_is_not_overwritten(desk):
    async def meanwhile():
        desk.put({"a": "the user's"})

    desk = Desk(desk.runtime, desk.root, Notes(desk.root, meanwhile))
    desk.put({"a": "one"})
    assert "changed just as" in await desk.do(edit("a", "one", "two"))
    assert desk.contents() == {"a": b"the user's"}


async def test_a_write_that_was_cut_short_is_not_repeated(desk):
    desk = Desk(desk.runtime, desk.root, Notes(desk.root, (latch := Latch()).wait))
    desk.put({"a": "one"})
    task = asyncio.create_task(desk.do(write("a")))
    await latch.reached()
    await interrupt(task)
    latch.open()
    await desk.session.resume()
    assert [each.error for each in await entries(desk.session, ToolFinished)] == ["unknown"]
    assert desk.contents() == {"a": b"one"}


async def test_what_a_call_touches_and_would_change(desk):
    desk.put({"a": "".join(f"{n}\n" for n in range(9))})
    (desk.root / "link").symlink_to("a")
    files, change = desk.files, {"path": "link", "old_text": "5", "new_text": "x"}
    assert files.touches("read_file", {"path": f"{desk.root}/./link"}) == (["link", "a"], [])
    assert files.touches("write_file", {"path": "b", "content": ""}) == ([], ["b"])
    assert files.touches("edit_file", change) == (["link", "a"], ["link", "a"])
    assert files.touches("grep", {"pattern": "x"}) == (["."], [])
    assert files.touches("apply_patch", {"patch": "nonsense"}) == ([], [])
    diff = "--- a/a\n+++ b/a\n@@ -3,7 +3,7 @@\n 2\n 3\n 4\n-5\n+x\n 6\n 7\n 8\n"
    assert await files.preview("edit_file", change) == diff
    assert await files.preview("edit_file", {**change, "old_text": "absent"}) is None
    assert await files.preview("read_file", {"path": "a"}) is None
    assert b"x" not in desk.contents()["a"]


async def test_changes_far_apart_in_a_long_file_stay_small(desk):
    data = b"".join(b"line %d%s" % (n, b"\n" if n % 3 else b"\r\n") for n in range(3000))
    desk.put({"a": data})
    expected = data.replace(b"line 5\n", b"").replace(b"line 2900\n", b"x\ny\n")
    content = expected.decode().replace("\r\n", "\n")
    diff = await desk.files.preview("write_file", {"path": "a", "content": content})
    assert diff.count("\n@@") == 2 and diff.count("\n") < 25
    await desk.do(write("a", content))
    assert desk.contents() == {"a": expected}
