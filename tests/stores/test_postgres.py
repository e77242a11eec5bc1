"""What only PostgreSQL has: addresses, migrations, neighbours, outages and frozen processes."""

import asyncio
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pytest
from databases import PASSWORD
from journals import bodies, created, draft, step
from support import Latch, echo, eventually, relay

import minutebook as mb
from minutebook import Agent, Runtime, StoreError
from minutebook.journal.entry import FORMAT_VERSION
from minutebook.journal.postgres import schema
from minutebook.journal.store import ClaimLost, NewFact
from minutebook.journal.stores import open_store, shown
from minutebook.testing import ScriptedModel, call
from minutebook.tools import StoreMemory


@pytest.fixture
def neighbour(stack):
    """A connection of the application's own, which finds the store's tables by name."""

    async def neighbour(url):
        connection = await asyncpg.connect(url.replace("schema=", "search_path="))
        stack.callback(connection.terminate)
        return connection

    return neighbour


class Wire:
    """A proxy that can lose the answer to the next write, or refuse all connections."""

    def __init__(self, url):
        self.url, self.port = url, urlsplit(url).port
        self.loses = self.lost = 0
        self.is_cut = False
        self._ends = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self.url.replace(f":{self.port}/", f":{port}/")
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()

    def cut(self):
        self.is_cut = True
        for end in self._ends:
            end.close()

    async def _serve(self, near, to_near):
        if self.is_cut:
            return to_near.close()
        far, to_far = await asyncio.open_connection("127.0.0.1", self.port)
        self._ends += [to_near, to_far]

        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    if source is far and self.loses and b"[[" in data:
                        self.loses, self.lost = self.loses - 1, self.lost + 1
                        break
                    sink.write(data)
            sink.close()

        await asyncio.gather(copy(near, to_far), copy(far, to_near))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("secret@", "secret-not@", "refused the login"),
        ("/app?", "/absent?", "no such database"),
        ("/app?", "/postgres?", "grant CREATE"),
        ("secret@", "se/cret@", "%2F"),
        ("secret@", "se@cret@", "%40"),
        ("secret@", "se#cret@", "%23"),
        ("secret@", "se?cret@", "%3F"),
        ("schema=", 'schema=x";', "lower-case letters"),
        ("schema=", "pool_size=0&schema=", "pool_size"),
        ("schema=", f"password={PASSWORD}&pool=1&schema=", '"pool"'),
        ("schema=", "sslmode=always&schema=", "sslmode"),
    ],
)
async def test_a_wrong_address_is_named_without_its_password(postgres_url, old, new, words):
    url = postgres_url.replace(old, new)
    with pytest.raises(mb.MinutebookError, match=words) as caught:
        await Runtime(url).__aenter__()
    told = "".join(traceback.format_exception(caught.value)) + shown(url)
    assert "hunter2" not in told and "cret" not in told.replace("secret = ", "")


def test_a_url_is_never_taken_for_a_file(postgres_url):
    with pytest.raises(mb.ConfigError, match="a store is"):
        open_store(Path(postgres_url))


async def test_many_may_start_at_once_and_migrate_once(
    postgres_url, opened, neighbour, monkeypatch
):
    assert len(schema.MIGRATIONS) == FORMAT_VERSION
    first, *_ = await asyncio.gather(*(opened(postgres_url) for _ in range(6)))
    await created(first)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE mb.next ()"])
        patch.setattr(schema, "FORMAT_VERSION", FORMAT_VERSION + 1)
        for store in await asyncio.gather(*(opened(postgres_url) for _ in range(6))):
            assert await bodies(store) == [b"first"]
    assert await (await neighbour(postgres_url)).fetch("SELECT FROM next") == []
    with pytest.raises(StoreError, match=f"version {FORMAT_VERSION + 1}.*upgrade"):
        await opened(postgres_url)


async def test_it_keeps_to_a_schema_of_its_own(postgres, opened):
    postgres.admin(
        "CREATE DATABASE shop ENCODING LATIN1 TEMPLATE template0",
        "ALTER DATABASE shop SET default_transaction_isolation = serializable",
    )
    postgres.admin(
        "CREATE TABLE sessions (x int)", "CREATE SCHEMA given AUTHORIZATION app", database="shop"
    )
    with pytest.raises(StoreError, match="another program's tables"):
        await opened(postgres.url("shop", schema="public"))
    store = await opened(postgres.url("shop", schema="given", pool_size=2))
    odd = "\0 \ud83d \\x41 字 mb."
    info = await created(store, odd, owner=odd, agent=odd, status=odd, kind=odd)
    await asyncio.gather(*(store.add(info, b"x", input_id=odd) for _ in range(20)))
    assert await store.sessions(odd, odd, None, 9, odd) == [await store.find(f"u{odd}")]
    assert await store.due([odd], 0, 9) == [odd] and await bodies(store, odd) == [b"first", b"x"]
    fact = await store.remember(odd, NewFact(odd, b"\0", [odd]), info)
    assert await asyncio.gather(*(store.facts(odd, [odd], 9) for _ in range(20))) == [[fact]] * 20
    assert postgres.admin(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = 'shop' AND usename = 'app'",
        "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace",
        database="shop",
    ).split() == ["3", "sessions"]


async def test_it_leaves_nothing_on_a_poolers_connections(pgbouncer):
    async with Runtime(url := pgbouncer.url()) as runtime:
        agent = Agent("a", ScriptedModel(echo), memory=StoreMemory())
        await asyncio.gather(*(runtime.session(agent).run("hi") for _ in range(8)))
    app = await asyncpg.connect(url.partition("?")[0], statement_cache_size=0)
    left = """
        SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
        UNION SELECT name FROM pg_prepared_statements UNION SELECT pg_listening_channels()
        UNION SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    """
    found = {name for _ in range(20) for (name,) in await app.fetch(left)}
    await app.close()
    assert found <= {"client_encoding", "transaction_isolation"}  # which any client has


async def test_commits_are_durable_where_the_default_is_not(postgres, opened, neighbour):
    store = await opened(url := postgres.url(synchronous_commit="off"))
    await (await neighbour(url)).execute("""
        CREATE FUNCTION check_it() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'committing with %', current_setting('synchronous_commit'); END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON entries INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION check_it()
    """)
    with pytest.raises(StoreError, match="committing with on"):
        await created(store)


async def test_a_bad_or_locked_session_spares_its_batch(postgres_url, opened, neighbour):
    store, app = await opened(postgres_url), await neighbour(postgres_url)
    bad, locked, good = [await created(store, id) for id in ("bad", "locked", "good")]
    await app.execute("ALTER TABLE entries ADD CHECK (body <> 'poison')")
    await app.execute("BEGIN; SELECT FROM sessions WHERE id = 'locked' FOR UPDATE")
    writes = [(bad, b"poison"), (locked, b"late"), (good, b"fine")]
    failing, waiting, passing = [asyncio.create_task(store.add(*each)) for each in writes]
    assert (await passing)[0] == 2
    with pytest.raises(StoreError, match="check constraint"):
        await failing
    assert (await store.add(good, b"more"))[0] == 3 and not waiting.done()
    await app.execute("COMMIT")
    assert (await waiting)[0] == 2 and await bodies(store, "bad") == [b"first"]


async def test_batches_of_several_processes_never_deadlock(postgres, opened):
    url = postgres.url()
    stores = [await opened(url) for _ in range(3)]

    async def write(store, ids):
        for turn in range(5):
            await asyncio.gather(*(store.create([draft(f"{id}.{turn}")]) for id in ids))
            infos = await asyncio.gather(*(store.get(f"{id}.{turn}") for id in ids))
            await asyncio.gather(*(store.add(info, b"x") for info in infos))

    ids, before = list(range(100)), len((postgres.folder / "log").read_text())
    await asyncio.gather(*map(write, stores, [ids, ids[::-1], ids[50:] + ids[:50]]))
    assert {info.head for info in await stores[0].sessions(None, None, None, 999)} == {4}
    assert "ERROR" not in (postgres.folder / "log").read_text()[before:]


async def test_damage_and_lost_entries_are_errors(postgres_url, opened, neighbour):
    store, app = await opened(postgres_url), await neighbour(postgres_url)
    info = await created(store)
    with pytest.raises(StoreError, match="replica that lagged"):
        await store.commit(info, step((await store.claim(info)).epoch, 5, b"x"))
    for damage in "UPDATE entries SET body = 'worst'", "DELETE FROM entries":
        await app.execute(damage)
        with pytest.raises(StoreError, match="damaged"):
            await bodies(store)


async def test_a_write_whose_answer_is_lost_is_made_and_reported_once(postgres_url, stack, opened):
    wire = await stack.enter_async_context(Wire(postgres_url))
    store = await opened(wire.url)

    async def unanswered(write):
        wire.loses = 1
        return await write

    info = await unanswered(created(store))
    assert (await unanswered(store.add(info, b"input")))[0] == 2
    epoch = (await unanswered(store.claim(info))).epoch
    await unanswered(store.commit(info, step(epoch, 2, b"last", release=True)))
    assert epoch == 1 and await bodies(store) == [b"first", b"input", b"last"]
    assert await unanswered(store.delete(ids=["s"])) == ["s"] and wire.lost == 5


async def test_a_write_that_outlasts_its_connection_is_made_once(
    postgres_url, stack, opened, neighbour
):
    wire = await stack.enter_async_context(Wire(postgres_url))
    store, app = await opened(wire.url), await neighbour(postgres_url)
    info = await created(store)
    await app.execute("ALTER TABLE entries ADD CHECK (pg_sleep(1.5)::text = '') NOT VALID")
    adding = asyncio.create_task(store.add(info, b"slow"))
    await eventually(lambda: app.fetch("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    wire.cut()
    wire.is_cut = False
    assert (await adding)[0] == 2 and await bodies(store) == [b"first", b"slow"]


async def test_a_long_outage_is_an_error_and_leaves_the_session_free(postgres, stack):
    url, latch = postgres.url(timeout=0.5), Latch()
    wire = await stack.enter_async_context(Wire(url))
    agent = Agent("a", relay(call("wait")), tools=[latch.wait])
    async with Runtime(wire.url) as runtime, Runtime(url) as other:
        running = asyncio.create_task(runtime.session(agent, "s").run("go"))
        await latch.reached()
        wire.cut()
        latch.open()
        with pytest.raises(mb.RunFailed, match="cannot be reached") as caught:
            await running
        assert caught.value.kind == "store" and PASSWORD not in str(caught.value)
        wire.is_cut = False
        await runtime.session(Agent("b", ScriptedModel(echo))).run("it is alive again")
        assert "unknown" in (await other.session(agent, "s").resume()).text
        assert latch.entered == 1


async def test_a_restart_costs_no_result_and_no_claim(own_postgres, stack):
    url, latch = own_postgres.url(), Latch()
    wire = await stack.enter_async_context(Wire(url))
    agent = Agent("a", relay(call("wait")), tools=[latch.wait])
    async with Runtime(wire.url) as runtime:
        running = asyncio.create_task(runtime.session(agent, "s").run("go"))
        await latch.reached()
        async with Runtime(url, [agent], background=True) as eager:
            wire.cut()  # so that the other is back first
            await asyncio.to_thread(own_postgres.stop, crash=True)
            latch.open()
            sending = asyncio.create_task(eager.session(agent, "t").send("meanwhile"))
            await asyncio.to_thread(own_postgres.start)
            await sending
            await latch.reached(2)
            async with Runtime(url, [agent], background=True) as newcomer:
                await asyncio.sleep(0.3)
                assert (await newcomer.session(id="s").info()).status == "running"
                wire.is_cut = False
                assert (await running).text == "released"


WRITER = """
import asyncio, sys
from journals import step
from minutebook.journal.store import ClaimLost, Stale
from minutebook.journal.stores import open_store

async def main():
    await (store := open_store(sys.argv[1])).open()
    claim = await store.claim(info := await store.get("s"))
    print("driving", flush=True)
    while True:
        try:
            await store.commit(info, step(claim.epoch, (await store.get("s")).head, b"old"))
        except Stale:
            pass
        except ClaimLost:
            print("refused", flush=True)
            await store.claim(info, force=True)
            print("driving", flush=True)
            await asyncio.Future()

asyncio.run(main())
"""


@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
async def test_a_frozen_process_blocks_nobody_and_a_dead_one_is_replaced(
    request, server, postgres, opened, stack
):
    store = await opened(url := request.getfixturevalue(server).url(timeout=5))
    info = await created(store)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WRITER, url, cwd=Path(__file__).parents[1], stdout=-1
    )
    stack.push_async_callback(process.wait)
    stack.callback(lambda: process.returncode is None and process.kill())
    assert await process.stdout.readline() == b"driving\n"
    for _ in range(20):
        process.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.003)
        process.send_signal(signal.SIGSTOP)
        await store.add(info, b"input")
    assert await store.claim(info) is None
    claim = await store.claim(info, force=True)
    await store.commit(info, step(claim.epoch, claim.head, b"new"))
    pinned = "SELECT backend_xmin, backend_xid FROM pg_stat_activity WHERE query ~ 'xact_loc[k]'"
    assert set(postgres.admin(pinned).split()) <= {"|"}  # so vacuum is not held up
    process.send_signal(signal.SIGCONT)
    assert await process.stdout.readline() == b"refused\n"
    assert await process.stdout.readline() == b"driving\n"
    assert (await bodies(store))[-1] == b"new"
    with pytest.raises(ClaimLost):
        await store.commit(info, step(claim.epoch, claim.head + 1, b"x"))
    process.kill()
    await eventually(lambda: store.claim(info))
