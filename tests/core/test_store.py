import random
import sqlite3
import stat
import time
from contextlib import closing

import pytest
from support import echo

import minutebook as mb
from minutebook import Agent, Runtime, StoreError
from minutebook.journal.entry import FORMAT_VERSION
from minutebook.journal.sqlite import schema
from minutebook.testing import ScriptedModel, ScriptedServer, call


def sql(store, statement):
    with closing(sqlite3.connect(store)) as db, db:
        return db.execute(statement).fetchall()


def all_bytes(store):
    return b"".join(
        path.read_bytes() for path in store.parent.glob("sessions.db*") if path.is_file()
    )


def chatty():
    return Agent("a", ScriptedModel(echo))


async def test_the_store_is_private_and_holds_no_key(runtime, store):
    with ScriptedServer("Hello.") as server:
        url = server.url.replace("//", "//user:url-secret@")
        await runtime.session(Agent("a", server.model(api_key="sk-secret")), "s").run("hi")
        await runtime.session(Agent("a", mb.Model("m", base_url=url))).send("hi")
    assert "sk-secret" in server.headers[0]["Authorization"]
    assert all(stat.S_IMODE(p.stat().st_mode) & 0o77 == 0 for p in store.parent.rglob("*"))
    setup = await runtime.session(id="s").setup()
    assert (setup.name, setup.models[0].base_url, setup.max_rounds) == ("a", server.url, 50)
    assert b"Hello." in all_bytes(store) and b"secret" not in all_bytes(store)


async def test_a_newer_format_is_refused_by_name(store):
    async with Runtime(store):
        pass
    sql(store, "PRAGMA user_version = 99")
    with pytest.raises(StoreError, match=f"version 99.*version {FORMAT_VERSION}; upgrade"):
        await Runtime(store).__aenter__()


async def test_an_older_format_is_migrated(store, monkeypatch):
    assert len(schema.MIGRATIONS) == FORMAT_VERSION
    async with Runtime(store) as runtime:
        await runtime.session(chatty(), "s").run("hi")
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["CREATE TABLE next (x)"]])
    monkeypatch.setattr(schema, "FORMAT_VERSION", FORMAT_VERSION + 1)
    async with Runtime(store) as runtime:
        assert len(await runtime.session(id="s").history()) == 2
    assert sql(store, "SELECT * FROM next") == []
    assert sql(store, "PRAGMA user_version") == [(FORMAT_VERSION + 1,)]


@pytest.mark.parametrize("kind", ["database", "text", "folder"])
async def test_someone_elses_file_is_refused_and_left_alone(tmp_path, kind):
    path = tmp_path / "theirs"
    if kind == "database":
        sql(path, "CREATE TABLE theirs (x)")
    else:
        path.mkdir() if kind == "folder" else path.write_text("Notes.\n" * 100)
    before = path.is_file() and (path.read_bytes(), path.stat().st_mode)
    with pytest.raises(StoreError, match="theirs"):
        await Runtime(path).__aenter__()
    assert before == (path.is_file() and (path.read_bytes(), path.stat().st_mode))


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET body = CAST(replace(body, 'hi', 'ho') AS BLOB)",
        "DELETE FROM entries WHERE place & 255 = 4",
        "DELETE FROM entries WHERE place = (SELECT max(place) FROM entries)",
    ],
)
async def test_a_damaged_session_is_an_error_and_spares_the_others(runtime, other, store, damage):
    await runtime.session(chatty(), "s").run("hi")
    sql(store, damage)
    with pytest.raises(mb.MinutebookError, match="damaged"):
        await other.session(chatty(), "s").run("again")
    assert (await runtime.session(chatty(), "t").run("hi")).status == "completed"


async def test_random_damage_gives_the_truth_or_a_store_error(store):
    async with Runtime(store) as runtime:
        for n in range(30):
            await runtime.session(chatty(), "s").run(f"message {n} " * 20)
        truth = await runtime.session(id="s").history()
    pristine, rng, errors = store.read_bytes(), random.Random(1), 0
    for _ in range(60):
        data, at = bytearray(pristine), rng.randrange(len(pristine) - 300)
        data[at : at + 300] = rng.randbytes(300)
        store.write_bytes(data)
        try:
            async with Runtime(store) as runtime:
                assert await runtime.session(id="s").history() == truth
        except (StoreError, mb.SessionNotFound):
            errors += 1
    assert errors > 10


async def test_a_long_session_opens_from_its_checkpoint_or_without_it(runtime, store):
    session = runtime.session(chatty(), "s")
    for n in range(40):
        await session.run(f"m{n}")
    [(seq,)] = sql(store, "SELECT seq FROM checkpoints")
    assert seq > 200
    [(crc,)] = sql(store, "SELECT crc FROM entries WHERE place & 4095 = 2")
    sql(store, "UPDATE entries SET crc = 0 WHERE place & 4095 = 2")
    assert (await session.resume()).text == "re: m39"  # so the early entries were not read
    sql(store, f"UPDATE entries SET crc = {crc} WHERE place & 4095 = 2")
    for damage in "version = 0", "version = 1, body = x'00'":
        sql(store, f"UPDATE checkpoints SET {damage}")
        assert (await session.resume()).text == "re: m39"


async def test_each_message_is_stored_once(store):
    def big(text: str) -> str:
        return "result-marker"

    async with Runtime(store) as runtime:
        model = ScriptedModel(call("big", text="argument-marker"), "reply-marker", echo)
        session = runtime.session(Agent("a", model, instructions="rule-marker", tools=[big]), "s")
        for text in "prompt-marker", "two", "three":
            await session.run(text)
        exported = "".join([line async for line in runtime.export("s")])
    for word in "prompt", "argument", "result", "reply", "rule":
        assert exported.count(f"{word}-marker") == 1


async def test_deleting_leaves_no_byte(runtime, other, store):
    rng = random.Random(2)
    for _ in range(400):  # interleaved, so that pages split and rows move
        who = rng.randrange(9)
        tag = "DOOMED" if who % 3 else "kept"
        session = runtime.session(
            chatty(), f"{tag}-{who}", owner=f"{tag}{who % 3}", metadata={tag: 1}
        )
        await session.run(f"{tag} " * rng.randrange(1, 900), id=f"{tag}{rng.random()}")
    assert sorted(await runtime.delete(owner="DOOMED1")) == ["DOOMED-1", "DOOMED-4", "DOOMED-7"]
    assert len(await other.delete("DOOMED-2", "DOOMED-5", "DOOMED-8", "absent")) == 3
    assert b"kept" in all_bytes(store) and b"DOOMED" not in all_bytes(store)
    with pytest.raises(mb.InvalidInput):
        await runtime.delete()


async def test_prune_takes_only_old_finished_sessions(runtime, store):
    for id in "old", "new", "reopened":
        await runtime.session(chatty(), id).run("hi")
    for id in "unfinished", "reopened":
        await runtime.session(chatty(), id).send("hi")
    sql(store, f"UPDATE sessions SET updated_at = {time.time() - 7200} WHERE id != 'new'")
    assert await runtime.prune(3600) == ["old"]


@pytest.mark.parametrize("id", ["", " ", "a\nb", "a\0", "\ud800", "x" * 300, 7])
async def test_a_bad_id_is_refused(runtime, id):
    with pytest.raises(mb.InvalidInput, match="session id"):
        runtime.session(chatty(), id)
