import json
import os
import subprocess

import pytest

from minutebook import Agent, run_sync
from minutebook.cli.verbs import stored
from minutebook.runtime import runtime
from minutebook.testing import ScriptedModel

CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "héllo\u2028there"},
    {"role": "assistant", "content": "hi"},
]
LINES = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in CHAT)


def add(cli, count=1, *options):
    return cli(
        "import", *options, input=f"{json.dumps({'messages': CHAT})}\n" * count
    ).stdout.split()


def ids(page):
    return [each["id"] for each in page["sessions"]]


def test_reading_creates_no_store(cli):
    assert cli.json("sessions") == {"sessions": [], "cursor": None}
    cli("prune", "--older-than", "1d")
    for verb in ("show", "export", "resume", "cancel", "delete"):
        assert "no session 'x'" in cli(verb, "x", code=1).stderr
    assert not cli.store.parent.exists()


def test_help_and_listing_load_nothing_heavy(cli):
    def loaded(*arguments):
        log = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    heavy = {"aiohttp", "pydantic", "rich", "genai_prices"}
    assert not loaded("--help") & {*heavy, "asyncio", "msgspec"}
    cli("init", *cli.serve("Hello.").flags)
    assert not loaded("show", *add(cli)) & heavy
    assert loaded("sessions") & {*heavy, "minutebook.runtime", "sqlite3"} == {"sqlite3"}
    assert loaded("ask", "hi") & heavy == {"aiohttp"}


def test_the_listing_agrees_with_the_library(cli, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", cli.env["XDG_DATA_HOME"])
    done = run_sync(Agent("a", ScriptedModel("Hello.")), "hi", store=runtime.default_store())
    assert ids(cli.json("sessions")) == [done.session]
    assert set(stored.STATUSES) == set(runtime.STATUSES)


def test_paging_and_filters(cli):
    anns, bobs = add(cli, 3, "--owner", "ann"), add(cli, 1, "--owner", "bob")
    first = cli.json("sessions", "--limit", 2)
    second = cli.json("sessions", "--limit", 2, "--cursor", first["cursor"])
    assert ids(first) + ids(second) == [*anns, *bobs][::-1] and second["cursor"] is None
    table = cli("sessions", "--owner", "ann", "--status", "Completed", "--limit", 2)
    assert [line.split()[0] for line in table.stdout.splitlines()] == ["ID", anns[2], anns[1]]
    assert "--cursor" in table.stderr


def test_delete_and_prune(cli):
    (one, two), anns = add(cli, 2), add(cli, 2, "--owner", "ann")
    unfinished = cli("import", input='[{"role": "user", "content": "hi"}]').stdout.split()
    assert sorted(cli("delete", "--owner", "ann").stdout.split()) == sorted(anns)
    assert cli("delete", one, "absent", code=1).stdout.split() == [one]
    assert cli("prune", "--older-than", "30 days").stdout == ""
    assert cli("prune", "--older-than", "0s").stdout.split() == [two]
    assert ids(cli.json("sessions")) == unfinished


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CHAT, indent=2),
        json.dumps({"model": "m", "messages": CHAT}, indent=2),
        LINES,
        "\ufeff\n" + LINES.replace("\n", "\r\n\r\n"),
    ],
    ids=["list", "object", "lines", "windows"],
)
def test_a_chat_is_known_by_its_content_and_can_be_continued(cli, text):
    server = cli.serve("again")
    assert cli("import", cli.write("chat.txt", text), "--id", "old").stdout == "old\n"
    assert cli("ask", "more", "-s", "old", *server.flags).stdout == "again\n"
    assert server.bodies[0]["messages"] == [*CHAT, {"role": "user", "content": "more"}]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "empty"),
        (LINES + "{oops\n", "line 4"),
        ('{"a": 1}', "neither"),
        ("[" * 100_000, "cannot be imported"),
        (json.dumps(CHAT) + '\n[{"role": "robot"}]', "chat 2: message 1"),
        ('{"type": "session", "format": 99}', "upgrade"),
    ],
    ids=range(6),
)
def test_a_bad_file_imports_nothing(cli, text, named):
    assert named in cli.error("import", input=text)
    assert ids(cli.json("sessions")) == []


def test_stored_text_stays_text_and_survives_an_export(cli):
    text = "a\x1b[2Jb\x9b1mc\rd\u202ee\x7f [bold]f[/]"
    cli("import", "--id", "s", input=json.dumps([{"role": "user", "content": text}]))
    cli("export", "s", "-o", "s.jsonl")
    file = cli.folder / "s.jsonl"
    assert file.stat().st_mode & 0o777 == 0o600
    cli("import", file, "--store", "b.db")
    shown, copy = cli("show", "s").stdout, cli("show", "s", "--json", "--store", "b.db").stdout
    assert r"a\x1b[2Jb\x9b1mc\rd\u202ee\x7f [bold]f[/]" in shown
    assert json.loads(copy)["entries"][0]["parts"][0]["text"] == text
    assert (shown + copy + file.read_text()).replace("\n", "").isprintable()

    whole = file.read_text()
    cli.error("export", "absent", "-o", file, code=1)
    assert "store itself" in cli.error("export", "s", "-o", cli.store)
    assert file.read_text() == whole == cli("export", "s").stdout


def test_a_closed_pipe_is_quiet(cli):
    server, (id,) = cli.serve("unheard", "heard"), add(cli)
    for arguments in (["export", id], ["show", id], ["--help"], ["ask", "hi", *server.flags]):
        reader, writer = os.pipe()
        os.close(reader)
        process = cli.start(*arguments, stdout=writer)
        os.close(writer)
        assert all(line.startswith("session ") for line in process.stderr)
        assert process.wait() == 1
    process = cli.start("ask", "hi", *server.flags, stdin=subprocess.DEVNULL)
    process.stderr.close()
    assert (process.stdout.read(), process.wait()) == ("heard\n", 0)


def test_a_damaged_store_is_named(cli):
    assert "junk.db" in cli.error("sessions", "--store", cli.write("junk.db", "x" * 5000), code=1)
