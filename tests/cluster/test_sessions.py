"""Sessions behave through workers as they do in one process."""

import asyncio
import sys
from contextlib import aclosing

import pytest
from cluster.helpers import refund, stand_in, status
from support import Latch, echo, entries, eventually, interrupt, relay, reply, results, said

from minutebook import (
    Agent,
    Approvals,
    ConfigError,
    Interrupted,
    Limits,
    ModelError,
    RunEnded,
    RunFailed,
    Runtime,
    TextDelta,
    ToolCall,
    ToolFinished,
    tool,
)
from minutebook.rooms import Bot, RoomConfig
from minutebook.testing import ScriptedModel, call


async def test_a_client_follows_the_worker_that_has_its_agent(join, client):
    ann, bob = Agent("ann", ScriptedModel(echo)), Agent("bob", ScriptedModel("I am Bob"))
    await join(ann)
    await join(bob)
    session = client.session(stand_in(ann))
    *events, result = [event async for event in session.stream("one two")]
    assert result.text == "re: one two"
    assert "".join(each.text for each in events if isinstance(each, TextDelta)) == result.text
    await session.send("three")
    assert (await client.session(stand_in(bob), session.id).run("Who?")).text == "I am Bob"
    assert [end.status for end in await entries(session, RunEnded)] == ["completed"] * 3


async def test_an_answer_from_a_process_without_temporal_is_picked_up(join, client, postgres_url):
    agent = Agent("shop", relay(call("refund")), tools=[refund])
    await join(agent)
    sessions = [client.session(stand_in(agent)) for _ in range(2)]
    [first], [second] = [(await session.run("Go")).pending for session in sessions]
    await sessions[0].approve(first.id)
    assert (await sessions[0].resume()).text == "refunded"
    async with Runtime(postgres_url) as outsider:
        await outsider.session(id=sessions[1].id).approve(second.id)
    await status(sessions[1], "completed")


async def test_a_worker_leaves_a_run_to_a_process_without_temporal(join, client, postgres_url):
    latch = Latch()
    agent = Agent("a", ScriptedModel(call("wait"), "done", echo), tools=[latch.wait])
    await join(agent)
    async with Runtime(postgres_url) as outsider:
        running = asyncio.create_task(outsider.session(agent, "s").run("First"))
        await latch.reached()
        second = asyncio.create_task(client.session(stand_in(agent), "s").run("Second"))
        await asyncio.sleep(0.3)
        latch.open()
        assert (await running).text == "done"
    assert (await second).text == "re: Second"
    assert (latch.entered, latch.cancelled) == (1, 0)


async def test_a_cancelled_run_of_an_agent_that_no_worker_has_blocks_nothing(join, client):
    await join(agent := Agent("a", ScriptedModel(echo)))
    await client.session(Agent("retired", ScriptedModel()), "s").send("Hello")
    await asyncio.sleep(0.5)  # until it is on that agent's queue
    assert await client.session(id="s").cancel()
    assert (await client.session(stand_in(agent), "s").run("Again")).text == "re: Again"


async def test_a_worker_leaves_its_program_and_store_as_they_were(join, client, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", print)
    await join(agent := Agent("a", ScriptedModel(echo)))
    await client.session(stand_in(agent), "s").run("Hello")
    assert sys.breakpointhook is print
    assert [info.id for info in await client.sessions()] == await client.prune(0) == ["s"]
    assert not await client.sessions(status="idle")
    # The store has kept its name, or a newcomer would wake nobody whom this worker hears.
    assert (await (await join()).session(stand_in(agent)).run("Hi")).text == "re: Hi"


async def test_workflows_hold_the_timers(join, client):
    timed = Agent("timed", relay(call("refund")), tools=[refund], approvals=Approvals(timeout=1))
    late = Agent("late", relay(call("refund")), tools=[refund], limits=Limits(seconds=1))
    await join(timed, late)
    sessions = [client.session(stand_in(agent)) for agent in (timed, late)]
    for session in sessions:
        await session.send("Go")
    await status(sessions[0], "completed")
    await status(sessions[1], "limit")
    assert "nobody answered in time" in (await sessions[0].resume()).text


async def test_steer_pause_interrupt_and_cancel_reach_the_worker(join, client):
    latch, stuck = Latch(), Latch()
    model = ScriptedModel(call("wait"), call("hang"), call("hang"))
    agent = Agent("a", model, tools=[latch.wait, tool(stuck.wait, name="hang")])
    await join(agent)
    session = client.session(stand_in(agent))
    running = asyncio.create_task(session.run("Go"))
    await latch.reached()
    await session.send("Faster", steer=True)
    await session.pause()
    latch.open()
    assert (await running).status == "paused"

    running = asyncio.create_task(session.resume())
    await stuck.reached()
    assert said(model.requests[-1], "user") == ["Go", "Faster"]
    await interrupt(running)
    await eventually(lambda: stuck.cancelled)
    assert await entries(session, Interrupted)

    running = asyncio.create_task(session.resume())
    await stuck.reached(2)
    assert await session.cancel()
    assert (await running).status == "cancelled"
    assert stuck.cancelled == 2


async def test_a_failed_run_waits_for_resume_and_no_text_reaches_temporal(join, client, histories):
    model = ScriptedModel(ModelError("secret outage", "auth"), "secret reply")
    await join(agent := Agent("a", model))
    session = client.session(stand_in(agent), "secret id", owner="secret owner")
    with pytest.raises(RunFailed, match="secret outage"):
        await session.run("secret question")
    assert (await session.resume()).text == "secret reply"
    for history in await eventually(lambda: histories(session)):
        assert not any(b"secret" in event.SerializeToString() for event in history.events)


async def test_two_stores_share_a_temporal_even_after_an_import(join, client, store):
    agents = [Agent("a", ScriptedModel(echo), instructions=name) for name in ("one", "two")]
    await join(agents[0])
    session = client.session(stand_in(agents[0]), "s")
    await session.run("Hello")
    other = await join(agents[1], store=store)
    await other.import_sessions([line async for line in client.export("s")])
    await asyncio.gather(session.run("Here"), other.session("a", "s").run("There"))
    heard = [[said(each, "user")[-1] for each in agent.model.requests] for agent in agents]
    assert heard == [["Hello", "Here"], ["There"]]
    assert [info.id for info in await other.sessions()] == ["s"]


async def test_a_room_runs_on_the_worker_that_has_its_models(join):
    await join(background=True, models={"other": ScriptedModel()})
    await join(background=True, models={"m": ScriptedModel(lambda request: "Hello")})
    client = await join(models={"m": ScriptedModel()})
    bots = [Bot("Ada", model="m"), Bot("Bo", model="m")]
    room = await client.create_room(RoomConfig(bots))
    await room.say("Hello, both", "Cy")
    await room.run()
    assert [each.content async for each in room.transcript()] == ["Hello, both", "Hello", "Hello"]


async def test_an_observer_on_one_replica_sees_tokens_as_they_come_and_reconnects_with_no_gap(join):
    latch = Latch()

    class Halting(ScriptedModel):
        async def respond(self, request, emit):
            emit(TextDelta("Good morning to "))
            await latch.wait()
            return reply("Good morning to you")

    await join(background=True, models={"m": Halting()})
    talkers, observers = [await join(models={"m": ScriptedModel()}) for _ in range(2)]
    room = await talkers.create_room(RoomConfig([Bot("Ada")]))
    await room.say("Hello", "Cy")

    async def watch(after, until):
        seen = []
        async with aclosing(observers.room(room.id).frames(after=after)) as frames:
            while not seen or seen[-1].type != until:
                seen.append(await anext(frames))
        return [frame for frame in seen if frame.seq]

    before = await watch(0, "token")
    await room.say("Are you there?", "Cy")
    latch.open()
    stored = before + await watch(before[-1].seq, "bot_message")
    assert [each.seq for each in stored] == [each.seq for each in await watch(0, "bot_message")]
    heard = [each.event.content for each in stored if each.type.endswith("_message")]
    assert heard == ["Hello", "Are you there?", "Good morning to you"]


async def test_a_draining_worker_finishes_its_tool_and_hands_over(temporal, postgres_url, join):
    latch = Latch()
    old = Agent("a", ScriptedModel(call("wait")), tools=[latch.wait])
    new = old.replace(model=ScriptedModel("done"))
    session = (await join()).session(stand_in(old))
    async with Runtime(postgres_url, [old], True, temporal=temporal.address) as leaving:
        running = asyncio.create_task(session.run("Go"))
        await latch.reached()
        await join(new)
        asyncio.get_running_loop().call_later(0.2, latch.open)
        await leaving.drain(30)
    assert (await running).text == "done"
    assert results(new.model) == ["released"]


async def test_a_workflow_stays_small_and_misses_no_signal(join, client, histories):
    agent = Agent("a", ScriptedModel(echo))
    patient = Agent("b", relay(call("refund")), tools=[refund], approvals=Approvals(timeout=900))
    await join(agent, patient)
    session = client.session(stand_in(agent))
    for number in range(15):  # each comes just as the workflow of the one before is ending
        assert (await session.run(str(number))).text == f"re: {number}"
    waiting = client.session(stand_in(patient))
    await waiting.run("Go")

    async def has_continued_as_new():
        await waiting.pause()
        await waiting.resume()
        return len(await histories(waiting)) > 1

    await eventually(has_continued_as_new, 60)
    assert max(len(history.events) for history in await histories(waiting)) < 100
    await waiting.approve((await waiting.pending())[0].id)
    assert (await waiting.resume()).text == "refunded"


class Counting(ScriptedModel):
    """It neither keeps nor checks requests, which would take time in the square of their length."""

    rounds = 0

    async def play(self, request):
        self.rounds += 1
        asked = ToolCall("read", "{}", f"c{self.rounds}")
        return reply(asked if self.rounds <= 2000 else "done")


async def test_2000_rounds_take_under_100_events(join, client, histories):
    async def read() -> str:
        """Read."""
        return "x" * 5000

    agent = Agent("a", Counting(), tools=[read], max_rounds=3000, compaction=None)
    await join(agent)
    session = client.session(stand_in(agent))
    assert (await session.run("Go")).text == "done"
    assert [len(each.text) for each in await entries(session, ToolFinished)] == [5000] * 2000

    async def ended():
        found = await histories(session)
        last = [each.events[-1] for each in found]
        kind = "workflow_execution_completed_event_attributes"
        return all(event.HasField(kind) for event in last) and found

    events = [event for history in await eventually(ended) for event in history.events]
    assert len(events) < 100
    assert sum(event.ByteSize() for event in events) < 20_000


async def test_the_namespace_comes_from_temporals_own_settings(join, monkeypatch):
    agent = Agent("a", ScriptedModel(echo))
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "missing")
    with pytest.raises(ConfigError, match=r"cannot use Temporal at .*missing"):
        await join(agent)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "other")
    assert (await (await join(agent)).session("a").run("Hi")).text == "re: Hi"
    monkeypatch.setenv("TEMPORAL_API_KEY", "hunter2")  # which means TLS, and this server has none
    with pytest.raises(ConfigError, match="cannot use Temporal") as refused:
        await join(agent)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("address", ["", "http://localhost:7233", "a b", 7233])
def test_a_bad_address_is_refused(address):
    with pytest.raises(ConfigError, match="HOST:PORT"):
        Runtime(":memory:", temporal=address)
