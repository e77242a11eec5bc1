"""Subagents on other workers than their parent's, and coding tasks that stay on their host."""

import asyncio

import pytest
from cluster.helpers import refund, stand_in, status
from support import Latch, entries, eventually, interrupt, relay, reply, said
from team.playing import Cast

import minutebook as mb
from minutebook import Agent, Context, Limits, ModelError, RunFailed, Runtime, hooks, tool
from minutebook.agent.entries import SubagentsAwaited
from minutebook.testing import ScriptedModel, call
from minutebook.tools import spawn_agent


def above(child, name="lead", times=1, **options):
    model = relay(*[call(child.name, task=f"Task {n}") for n in range(times)])
    return Agent(name, model, tools=[child], **options)


def held_by(latch):
    return Agent("scout", relay(call("wait")), tools=[latch.wait])


async def test_children_spread_and_their_parent_holds_no_worker(join, client):
    latch = Latch()

    def lead_on(worker):
        async def where(ctx: Context) -> str:
            """Say where."""
            await latch.wait()
            return f"{ctx.deps}@{worker}"

        scout = Agent("scout", relay(call("where")), tools=[where])
        return above(scout, times=20, deps=lambda owner, metadata: owner)

    for worker in "ab":
        await join(lead_on(worker))
    session = client.session(stand_in(lead_on("")), owner="ann")
    running = asyncio.create_task(session.run("Go"))
    await latch.reached(20)
    await status(session, "queued")  # which it is not while anyone has its claim
    latch.open()
    result = await running
    assert set(result.text.split(" | ")) == {"ann@a", "ann@b"}
    assert result.usage.total_tokens == sum(row.usage.total_tokens for row in await session.usage())
    assert not await entries(session, mb.RunRested)


async def test_a_spawned_grandchild_is_under_the_roots_gates(join, client):
    judged = []

    @hooks.before_call
    def gate(ctx, made):
        judged.append(made.name)
        return hooks.Deny("never") if made.name == "erase" else None

    async def erase() -> str:
        """Erase."""
        raise AssertionError

    async def pay() -> str:
        """Pay."""
        return "paid"

    spawn = spawn_agent(models={"m": relay(call("erase"), call("pay"))})
    asked = {"name": "x", "instructions": "Do", "task": "It", "tools": ["erase", "pay"]}
    model = relay(call("spawn_agent", **asked, model="m"))
    middle = Agent("middle", model, tools=[spawn, erase, pay])
    lead = above(middle, hooks=[gate])
    await join(lead := lead.replace(tools=[middle, tool(pay, approval=True)]))
    session = client.session(stand_in(lead))
    result = await session.run("Go")
    assert (result.status, [each.tool for each in result.pending]) == ("waiting", ["pay"])
    assert judged.count("middle") == judged.count("spawn_agent") == 1
    await session.approve(result.pending[0].id)
    denied, paid = (await session.resume()).text.split(" | ")
    assert "never" in denied and paid == "paid"


async def test_viewers_of_the_root_see_a_grandchild_write(join, client):
    latch = Latch("one two")
    await join(lead := above(above(Agent("scout", ScriptedModel(latch.turn)), "middle")))
    session = client.session(stand_in(lead))

    async def until_the_end(events):
        seen = []
        async for event in events:
            seen.append(event)
            if isinstance(event, mb.RunEnded):
                break
        await events.aclose()
        return seen

    streaming = asyncio.create_task(until_the_end(session.stream("Go")))
    await latch.reached()
    joining = asyncio.create_task(until_the_end(session.events()))
    await asyncio.sleep(1)
    latch.open()
    for seen in await asyncio.gather(streaming, joining):
        before = seen[: [type(each) for each in seen].index(mb.SubagentFinished)]
        nested = [each.event for each in before if isinstance(each, mb.SubagentEvent)]
        deep = [each for each in nested if isinstance(each, mb.SubagentEvent)]
        assert {each.agent for each in deep} == {"scout"}
        assert "".join(e.event.text for e in deep if isinstance(e.event, mb.TextDelta)) == "one two"
        assert isinstance(deep[-1].event, mb.RunEnded) and isinstance(nested[-1], mb.RunEnded)


async def test_a_request_surfaces_while_its_child_still_works(join, client):
    latch = Latch()
    scout = Agent("scout", relay(call("wait"), call("refund")), tools=[latch.wait, refund])
    await join(lead := above(scout))
    session = client.session(stand_in(lead), "s")
    await session.send("Go", id="m")
    running = asyncio.create_task(session.run("Go", id="m"))
    [request] = await eventually(session.pending)
    await session.approve(request.id)
    child = client.session(id=(await entries(session, mb.SubagentStarted))[0].session)
    await eventually(lambda: entries(child, mb.ToolFinished))
    latch.open()
    assert (await running).text == "released | refunded"


@pytest.mark.parametrize("way", ["cancel", "deadline", "interrupt", "pause"])
async def test_control_at_the_root_reaches_a_grandchild(join, client, way):
    latch = Latch()
    limits = Limits(seconds=4 if way == "deadline" else None)
    scout = held_by(latch)
    await join(lead := above(above(scout, "middle"), limits=limits))
    session = client.session(stand_in(lead))
    running = asyncio.create_task(session.run("Go"))
    if way == "deadline":
        assert (await running).limit == "seconds"
        assert latch.cancelled == latch.entered
        return
    await latch.reached()
    if way == "cancel":
        await session.cancel()
        assert (await running).status == "cancelled"
        assert latch.cancelled == 1
        below = await client.store.descendants(await session.info())
        assert [info.status for info in below] == ["cancelled"] * 2
    elif way == "interrupt":
        await interrupt(running)
        await eventually(lambda: latch.cancelled)
        assert "unknown" in (await session.resume()).text
    else:
        await session.pause()
        await asyncio.sleep(0.5)
        assert not running.done()
        latch.open()
        assert (await running).status == "paused"
        assert len(scout.model.requests) == 1
        assert (await session.resume()).text == "released"


async def test_a_budget_counts_siblings_on_other_workers(join, client):
    async def step() -> str:
        """Step."""
        await asyncio.sleep(0.1)
        return "ok"

    model = ScriptedModel(lambda request: reply(call("step"), tokens=(100, 0)))
    lead = above(Agent("scout", model, tools=[step]), times=4, limits=Limits(tokens=2000))
    await join(lead)
    await join(lead)
    result = await client.session(stand_in(lead)).run("Go")
    assert result.limit == "tokens"
    assert 20 <= len(model.requests) <= 28  # each on its own would make 20
    assert result.usage.total_tokens >= 100 * len(model.requests)


async def test_an_outage_in_a_child_fails_the_run_and_cuts_no_sibling_short(join, client):
    latch, outages = Latch(), [ModelError("it is down", "auth")]

    async def turn(request):
        if request.messages[-1].call:
            return request.messages[-1].text
        if said(request, "user") == ["Task 0"]:
            return call("wait")
        await latch.reached()
        return outages.pop() if outages else "mended"

    await join(lead := above(Agent("scout", ScriptedModel(turn), tools=[latch.wait]), times=2))
    session = client.session(stand_in(lead))
    with pytest.raises(RunFailed, match=r"subagent scout: .*it is down"):
        await session.run("Go")
    latch.open()
    assert (await session.resume()).text == "released | mended"


async def test_a_child_that_cannot_be_rebuilt_fails_the_run(join, client):
    asked = []

    def deps(owner, metadata):
        asked.append(owner)
        if len(asked) == 2:  # for the child, between its parent's turns
            raise OSError("secret")

    await join(lead := above(Agent("scout", ScriptedModel("found")), deps=deps))
    session = client.session(stand_in(lead), "s")
    with pytest.raises(RunFailed, match="subagent scout: rebuilding it raised OSError"):
        await session.run("Go")
    assert not any(["secret" in line async for line in client.export("s")])
    assert (await session.resume()).text == "found"


async def test_a_child_is_taken_up_once_an_outsider_lets_go_of_it(join, client, monkeypatch):
    worker = await join(lead := above(Agent("scout", ScriptedModel("found"))))
    claim, held = worker.store.claim, []

    async def late(session, force=False):
        if session.parent and not held:
            held.append(await client.store.claim(session))
            refused = await claim(session, force)
            await client.store.abandon(session, held[0].epoch)
            return refused
        return await claim(session, force)

    monkeypatch.setattr(worker.store, "claim", late)
    assert (await client.session(stand_in(lead)).run("Go")).text == "found"
    assert held


async def test_a_crash_between_a_childs_end_and_the_call_to_its_parent(join, client, monkeypatch):
    worker = await join(lead := above(Agent("scout", ScriptedModel("found"))))
    add, crashes = worker.store.add, [mb.StoreError("the process died here")]

    async def mortal(session, body, **options):
        if b"subagent_called" in body and crashes:
            raise crashes.pop()
        return await add(session, body, **options)

    monkeypatch.setattr(worker.store, "add", mortal)
    assert (await client.session(stand_in(lead)).run("Go")).text == "found"
    assert not crashes


async def test_a_tree_goes_on_without_temporal(temporal, postgres_url, client):
    latch = Latch()
    scout = Agent("scout", relay(call("wait")), tools=[tool(latch.wait, idempotent=True)])
    session = client.session(stand_in(lead := above(scout)))
    async with Runtime(postgres_url, [lead], True, temporal=temporal.address):
        await session.send("Go")
        await latch.reached()
        await eventually(lambda: entries(session, SubagentsAwaited))
    latch.open()
    async with Runtime(postgres_url) as alone:
        assert (await alone.session(lead, session.id).resume()).text == "released"


async def test_a_coding_task_waits_for_the_host_that_has_its_files(join, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "app.txt").write_text("bad\n")
    here, there = Cast(), Cast()
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another-host")
        await join(background=True, teams=[there.team(project)])
    task = (await join()).task(Cast().team(project))
    running = asyncio.create_task(task.run("Make it good"))
    await asyncio.sleep(1)
    assert (await task.info()).status == "queued"
    await join(background=True, teams=[here.team(project)])
    assert (await running).exit_code == 0 and (project / "app.txt").read_text() == "good\n"
    assert here.calls() and not there.calls()
