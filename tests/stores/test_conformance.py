"""What every store does alike. `one` and `two` are the same store, as two processes have it."""

import asyncio
import random

import pytest
from journals import bodies, created, draft, step
from msgspec.structs import replace
from support import Latch, echo, entries, eventually

import minutebook as mb
from minutebook import Agent, Runtime
from minutebook.journal.store import Checkpoint, Claim, ClaimLost, NewFact, Stale, Standing
from minutebook.journal.stores import open_store
from minutebook.testing import ScriptedModel, call

ODD = "nul \0 half \ud83d slash \\u0041 quote ' é 字 😀"


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def store(request, store):
    return store if request.param == "sqlite" else request.getfixturevalue(request.param).url()


@pytest.fixture
async def one(opened, store):
    return await opened(store)


@pytest.fixture
async def two(opened, store):
    return await opened(store)


def chatty():
    return Agent("a", ScriptedModel(echo))


async def test_sessions_are_created_all_or_none(one, two):
    fields = {"owner": "o\\é", "metadata": {ODD: [ODD, 1.5, 2**70]}, "imported": 1, "kind": "room"}
    root = await created(one, "s", created_at=0.1 + 0.2, **fields)
    assert root == replace(draft(created_at=0.1 + 0.2, **fields).info, key=root.key, head=1)
    assert await two.get("s") == await two.find("us") == root
    assert await two.get("S") is await two.find("s") is None
    for taken in [draft("s", uid="x")], [draft("t", uid="us")], [draft("t"), draft("s")]:
        assert await two.create(taken) == []
    assert await two.get("t") is None
    below = [draft("z", uid="us-2", parent="s"), draft("y", uid="us-2-1", parent="z")]
    *below, _ = await two.create([*below, draft("s2")])
    assert await one.descendants(root) == below


async def test_input_is_added_once(one, two):
    info = await created(one, input_ids={"opening": 1}, wake_at=None, status="completed")
    assert await two.add(info, b"x", input_id="opening") == (1, None)
    seq, at = await two.add(replace(info, agent="b"), b"two", status="queued", input_id="m\0")
    assert await one.add(info, b"x", input_id="m\0", if_head=-1) == (2, None)
    with pytest.raises(Stale):
        await one.add(info, b"x", if_head=1)
    await one.add(info, b"three", status="paused", unless=["queued"], if_head=2)
    now = await one.get("s")
    assert (seq, now.head, now.status, now.agent) == (2, 3, "queued", "b")
    assert [(row.at, row.body) for row in await one.read(info, 1, 2)] == [(at, b"two")]
    assert await one.due(["b"], 0, 9) == ["s"]


async def test_a_former_drivers_writes_are_refused(one, store):
    info, second = await created(one), open_store(store)
    await second.open()
    epoch = (await one.claim(info)).epoch
    assert await second.claim(info) is None
    await second.add(info, b"input")
    with pytest.raises(Stale):
        await one.commit(info, step(epoch, 1, b"x"))
    await one.abandon(info, epoch)
    later = (await second.claim(info)).epoch
    with pytest.raises(ClaimLost):
        await one.commit(info, step(epoch, 2, b"x"))
    await one.abandon(info, epoch)
    await second.commit(info, step(later, 2, b"third"))
    assert await one.due(["a"], 9, 9) == []
    assert [each.id for each in await one.sessions(None, "running", None, 9)] == ["s"]
    assert await one.sessions(None, "unfinished", None, 9) == []
    await second.close()
    assert await one.due(["a"], 9, 9) == ["s"]
    assert await one.sessions(None, "unfinished", None, 9) == [await one.get("s")]
    assert await one.claim(info) == Claim(later + 1, 3)
    assert await bodies(one) == [b"first", b"input", b"third"]


async def test_force_takes_the_claim_from_a_live_holder(one, two):
    info = await created(one)
    old, new = await one.claim(info), await two.claim(info, force=True)
    with pytest.raises(ClaimLost):
        await one.commit(info, step(old.epoch, 1, b"x"))
    assert await one.claim(info) is None
    await two.commit(info, step(new.epoch, 1, standing=Standing("waiting", 50, "b"), release=True))
    with pytest.raises(ClaimLost):
        await two.commit(info, step(new.epoch, 1, b"x"))
    due = [await one.due([agent], now, 9) for agent, now in [("b", 49), ("b", 50), ("a", 50)]]
    assert due == [[], ["s"], []] and await bodies(one) == [b"first"]


async def test_a_watcher_can_claim_at_once_what_another_has_released(one, two):
    info, heard = await created(one), []
    claim = await one.claim(info)
    stop = two.watch("s", heard.append)
    await one.commit(info, step(claim.epoch, 1, b"second"))
    await eventually(lambda: (info.key, 2) in heard)
    await one.abandon(info, claim.epoch)
    assert await two.claim(info)
    stop()


async def test_entries_and_checkpoints_come_back_byte_for_byte(one, two):
    info, rng = await created(one), random.Random(1)
    written = [rng.randbytes(size) for size in [0, 1, *[9] * 1100, 3_000_000, 3_000_000, 5]]
    epoch, point = (await one.claim(info)).epoch, Checkpoint(7, 2, b"\0\xff")
    assert await two.checkpoint(info) is None
    await one.commit(info, step(epoch, 1, checkpoint=Checkpoint(1, 1, b"old")))
    await one.commit(info, step(epoch, 1, *written, standing=None, checkpoint=point))
    assert await bodies(two) == [b"first", *written] and await two.checkpoint(info) == point
    assert (await two.get("s")).status == "running"
    assert len(await two.read(info, 1103, 1106)) == 2  # a page is bounded in bytes


async def test_writers_to_many_sessions_lose_and_double_nothing(one, two):
    infos, rng = [await created(one, f"s{n}") for n in range(12)], random.Random(3)

    async def write(store, name):
        added = []
        for n in range(15):
            info, body = rng.choice(infos), f"{name} {n}".encode()
            added.append((info.id, (await store.add(info, body))[0], body))
        return added

    done = await asyncio.gather(*(write([one, two][n % 2], n) for n in range(30)))
    stored = {info.id: await bodies(one, info.id) for info in infos}
    assert all(stored[id][seq - 1] == body for added in done for id, seq, body in added)
    assert sum(map(len, stored.values())) == 12 + 30 * 15


async def test_a_watcher_hears_of_creation_input_commits_and_deletion(one, two):
    heard = []
    stop = one.watch("s", heard.append)
    info = await created(two)
    await eventually(lambda: heard[-1:] == [(info.key, 1)])
    await two.add(info, b"input")
    await eventually(lambda: heard[-1] == (info.key, 2))
    await two.commit(info, step((await two.claim(info)).epoch, 2, b"third"))
    await eventually(lambda: heard[-1] == (info.key, 3))
    await two.delete(ids=["s"])
    await eventually(lambda: heard[-1] is None)
    stop()


async def test_deleting_takes_the_trees_that_match_every_filter(one, two):
    root = await created(one, "s", owner="o", status="completed", updated_at=5)
    await created(one, "child", uid="us-1", parent="s")
    await created(one, "s2", owner="o", status="completed", updated_at=7)
    await created(one, "busy", owner="o", updated_at=1)
    assert await two.delete(ids=["child", "s"], owner="else") == []
    assert await two.delete(owner="o", statuses=["completed"], idle_since=5) == ["s"]
    assert await one.get("child") is None and await bodies(one, "s2") == [b"first"]
    assert (await created(one, "s")).key != root.key
    for late in one.add(root, b"x"), one.read(root, 0, 1), one.claim(root):
        with pytest.raises(mb.SessionNotFound):
            await late
    with pytest.raises(mb.SessionNotFound):
        await one.remember("o", NewFact("x", b"x", ["x"]), root)
    await one.create([draft(f"many{n}", owner="many") for n in range(250)])
    assert len(await two.delete(owner="many")) == 250


async def test_memories_are_ranked_scoped_and_forgotten(runtime, one):
    mine, facts = runtime.memories("o"), ["Likes green tea", "Likes running", "Likes 東京 trains"]
    first, *_ = [await mine.add(fact) for fact in facts]
    await runtime.memories("else").add("Runs a tea shop")
    again = await mine.add("likes GREEN tea.")
    assert (again.id, again.text) == (first.id, first.text)

    async def found(query):
        return [fact.text for fact in await mine.search(query)]

    assert await found("who runs?") == ["Likes running"] and await found("東京") == facts[2:]
    assert (await found("liked train"))[0] == facts[2] and await found("shop") == []
    assert [fact.text for fact in await mine.list(2)] == [facts[0], facts[2]]
    assert await runtime.memories("else").forget(first.id) == 0
    assert await mine.forget(first.id, 2**70) == 1 and await mine.clear() == 2

    s, t = await created(one, "s", owner="o"), await created(one, "t", owner="o")
    for text, source in ("both", s), ("both", t), ("only", s):
        await one.remember("o", NewFact(text, text.encode(), [text]), source)
    await runtime.delete("s")
    assert [fact.text for fact in await mine.list()] == ["both"]
    await runtime.delete(owner="o")
    assert await mine.list() == [] and len(await runtime.memories("else").list()) == 1


async def test_odd_text_survives_a_run_and_a_move_there_and_back(runtime, other):
    def look(text: str) -> str:
        return ODD

    agent = Agent("a", ScriptedModel(call("look", text="\0"), ODD), instructions=ODD, tools=[look])
    lead = Agent("lead", ScriptedModel(call("a", task="go"), ODD), tools=[agent])
    await runtime.session(lead, "s", metadata={ODD: ODD}).run(ODD)
    lines = [line async for line in other.export("s")]
    async with Runtime(":memory:") as elsewhere:
        await elsewhere.import_sessions(lines)
        await other.import_sessions([line async for line in elsewhere.export("s")], id="back")
    history = await other.session(id="s").history()
    assert history[0].text == history[-1].text == ODD
    assert await runtime.session(id="back").history() == history
    assert (await runtime.session(id="back").info()).metadata == {ODD: ODD}
    assert len([line async for line in runtime.export("back")]) == len(lines)


async def test_listing_is_paged_and_scoped(runtime):
    for n in range(7):
        await runtime.session(chatty(), f"s{n}", owner=f"o{n % 2}").send("hi")
    first = await runtime.sessions(limit=4)
    await runtime.delete(first[-1].id)
    second = await runtime.sessions(limit=4, cursor=first.cursor)
    assert [info.id for info in first + second] == [f"s{n}" for n in range(6, -1, -1)]
    assert second.cursor is None
    assert [info.id for info in await runtime.sessions(owner="o1")] == ["s5", "s1"]


async def test_deleting_a_running_session_stops_it(runtime, other):
    latch = Latch()
    task = asyncio.create_task(
        runtime.session(Agent("a", ScriptedModel(latch.turn)), "s").run("hi")
    )
    await latch.reached()
    await other.delete("s")
    with pytest.raises(mb.SessionNotFound):
        await task
    assert latch.cancelled and await runtime.sessions() == []


async def test_ids_are_only_text(runtime):
    id = "'; DROP TABLE sessions; -- ../%"
    await runtime.session(chatty(), id, owner=id).run("hi", id=id)
    assert await entries(runtime.session(id=id), mb.RunEnded)
    assert await runtime.delete(owner=id) == [id]
