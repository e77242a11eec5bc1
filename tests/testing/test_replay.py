import asyncio
import os
import random
import zlib
from contextlib import suppress
from dataclasses import dataclass

import pytest
from core.test_simulation import PLAN, MortalStore, World, planned
from msgspec.structs import replace
from support import entries, reply

import minutebook as mb
from minutebook import Agent, Runtime, hooks, tool
from minutebook.testing import ScriptedModel, call, replay
from minutebook.tools import StoreMemory, spawn_agent, write_todos

SCHEDULES = int(os.environ.get("MINUTEBOOK_TEST_SIMULATIONS", "16"))


@dataclass
class Order:
    id: str
    cents: int


ran = []


def lookup(order: str) -> Order:
    """Find an order."""
    ran.append(order)
    return Order(order, 500)


def refund(order: str, cents: int) -> str:
    """Refund an order."""
    ran.append(order)
    return "Refunded card 4242."


def shop(**changes):
    turns = call("lookup", order="7"), call("refund", order="7", cents=500), "It is refunded."
    options = {"instructions": "Be kind.", "tools": [lookup, refund], **changes}
    return Agent("shop", ScriptedModel(*turns), **options)


async def recorded(runtime, agent, message="Refund order 7.", **options):
    await (session := runtime.session(agent, **options)).run(message)
    return session


def hook(point, name, function):
    function.__name__ = name
    return point(function)


async def test_nothing_is_called_or_stored(runtime):
    async def note(ctx, text):
        await StoreMemory().remember(ctx, f"Finished {len(ran)}.")

    told = []
    watching = [hooks.before_finish(note), hooks.after_run(lambda ctx, result: told.append(1))]
    session = await recorded(runtime, agent := shop(memory=StoreMemory(), hooks=watching))
    before = await entries(session), await runtime.memories(None).list()
    ran.clear()
    report = await replay(session)
    assert report.ok and not report.unchecked and report.divergence is None
    assert str(report) == f"No divergence in {len(before[0])} entries."
    assert (await entries(session), await runtime.memories(None).list()) == before
    assert not ran and len(agent.chain.models[0].requests) == 3 and told == [1]


def stricter(order: int, cents: int) -> str:
    """Refund an order."""


def halve(ctx, made):
    if made.name == "refund":
        return made.replace(arguments=made.arguments | {"cents": 250})


def by_price(ctx, result):
    return hooks.Stop("too dear") if getattr(result.value, "cents", 0) > 100 else None


CHANGES = {
    "instructions": ({"instructions": "Be brief."}, "instructions", "Be kind.", "Be brief."),
    "function": ({"instructions": lambda ctx: "Hi."}, "instructions", "Be kind.", "Hi."),
    "tools": ({"tools": [refund, lookup]}, "tools", "lookup, refund", "refund, lookup"),
    "schema": ({"tools": [lookup, tool(refund, description="x")]}, "tools", "digest", "digest"),
    "approval": ({"tools": [lookup, tool(refund, approval=True)]}, "call", "starts", "approval"),
    "external": ({"tools": [lookup, tool(refund, external=True)]}, "call", "starts", "an answer"),
    "rounds": ({"max_rounds": 2}, "end", "round 3 starts", "max_rounds (2)"),
    "tokens": ({"limits": mb.Limits(tokens=3)}, "end", "model is asked", "limit of 3"),
    "arguments": (hooks.before_call(halve), "call", "500", "250"),
    "denial": (hooks.before_call(lambda ctx, made: hooks.Deny("no")), "call", "starts", "denied"),
    "batch": (hooks.before_batch(lambda ctx, made: hooks.Stop("no")), "call", "starts", "stops"),
    "result": (hooks.redact(lambda t: t.replace("4242", "****")), "result", "4242", "****"),
    "typed result": (hooks.after_call(by_price), "result", "lookup gives", "too dear"),
    "message": (hooks.redact(lambda t: t.replace("order 7", "it")), "message", "order 7", "it."),
    "reply": (hooks.after_model(lambda ctx, r: hooks.Retry("no")), "reply", "lookup", "no reply"),
    "opening": (hooks.before_run(lambda ctx, m: hooks.Skip("no")), "end", "goes on", "stops"),
    "round": (hooks.before_round(lambda ctx, n: hooks.Skip()), "request", "asked", "skipped"),
    "finish": (hooks.before_finish(lambda ctx, t: hooks.Retry("More.")), "end", "ends", "More."),
    "bug": (hooks.after_round(lambda ctx, n: 1 / 0), "end", "ends", "ZeroDivisionError"),
    "history": (
        hooks.before_model(
            lambda c, p: p.replace(messages=[mb.Message("user", (mb.Text("Hi."),))])
        ),
        "request",
        'message 1 is the user\'s "Refund order 7."',
        'message 1 is the user\'s "Hi."',
    ),
    "narrowed": (
        hooks.before_model(lambda ctx, prompt: prompt.replace(tools=["lookup"])),
        "request",
        "the usual",
        "the tools ('lookup',)",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
async def test_a_change_is_found_and_so_is_its_undoing(runtime, name):
    change, kind, expected, actual = CHANGES[name]
    change = change if isinstance(change, dict) else {"hooks": [change]}
    found = (await replay(await recorded(runtime, shop()), shop(**change))).divergence
    assert found.kind == kind and expected in found.expected and actual in found.actual
    if name in ("round", "bug"):  # their sessions hold no step to compare
        return
    session = runtime.session(shop(**change))
    with suppress(mb.RunFailed):
        await session.run("Refund order 7.")
    assert (await replay(session)).ok
    undone = await replay(session, shop())
    assert not undone.ok or (name in ("result", "message") and "is gone" in undone.unchecked[0])


async def test_the_report_names_the_place_and_lists_later_ones(runtime):
    session = await recorded(runtime, shop(instructions="Be kind. " * 99 + "\x1b[2J"), id="s")
    today = shop(
        instructions="Be kind. " * 99 + "Now.", tools=[lookup, tool(stricter, name="refund")]
    )
    model = ScriptedModel(call("refund", order="seven", cents=1), "Ok.")
    await runtime.session(session.agent.replace(model=model), "s").run("Again.")
    report = await replay(session, today)
    assert [each.kind for each in report.divergences] == ["instructions", "tools", "call"]
    assert report.divergences[2].seq == (await entries(session, mb.ToolStarted))[-1].seq
    assert "order: Input should be a valid integer" in report.divergences[2].actual
    first, expected, actual, *rest = str(report).splitlines()
    assert first == "Diverges at seq 5 of session s, in the instructions"
    assert expected.endswith(r"kind. \x1b[2J") and actual.endswith("kind. Now.") and len(rest) == 3


async def test_a_hook_that_would_rewrite_its_own_work_is_unchecked(runtime):
    sign = hook(hooks.after_call, "sign", lambda ctx, r: r.replace(value=f"{r.value}!"))
    louder = hook(hooks.after_model, "louder", lambda c, r: reply(*r.parts, "!"))
    stamp = hook(
        hooks.before_store, "stamp", lambda c, m: replace(m, parts=(*m.parts, mb.Text(".")))
    )
    old = [sign, louder, stamp]
    session = await recorded(runtime, shop(hooks=old))
    report = await replay(session)
    assert report.ok and len(report.unchecked) == 6 and "Cannot check" in str(report)
    idle = hook(hooks.after_call, "idle", lambda ctx, result: None)
    assert (await replay(session, shop(hooks=[*old, idle]))).ok
    hide = hooks.redact(lambda text: text.replace("4242", "****"))
    assert (await replay(session, shop(hooks=[*old, hide]))).divergence.kind == "result"


async def test_edits_typed_output_long_results_and_memory(runtime):
    def dump() -> str:
        return "x" * 60_000

    model = ScriptedModel(
        [call("refund", order="7", cents=9), call("dump"), call("remember", fact="Is thrifty.")],
        [call("read_result", result=1), call("write_todos", todos=[]), call("nothing")],
        "Not JSON.",
        '{"id": "7", "cents": 1}',
        '{"id": "8", "cents": 2}',
    )
    tools = [tool(refund, approval=True), dump, write_todos]
    keep = hooks.after_call(lambda ctx, result: result)
    agent = Agent("a", model, tools=tools, output=Order, memory=StoreMemory(), hooks=[keep])
    session = await recorded(runtime, agent)
    await session.approve((await session.pending())[0].id, {"order": "7", "cents": 1})
    await session.resume()
    await session.run("And 8?")
    assert await entries(session, mb.Recalled)
    report = await replay(session)
    assert report.ok and not report.unchecked
    assert "run fails" in (await replay(session, agent.replace(output_retries=0))).divergence.actual
    found = (await replay(session, agent.replace(approvals="auto-approve"))).divergence
    assert found.actual == "the approval policy is auto-approve"


async def test_an_exported_session_keeps_its_approvals(runtime):
    agent = shop(tools=[lookup, tool(refund, approval=True)])
    session = await recorded(runtime, agent, id="s")
    await session.approve((await session.pending())[0].id)
    await session.resume()
    async with Runtime(":memory:") as other:
        await other.import_sessions([line async for line in runtime.export("s")])
        report = await replay(other.session(agent, "s"))
    assert report.ok and not report.unchecked


async def test_a_toolset_is_asked_and_then_closed(runtime):
    class Server(mb.Toolset):
        async def tools(self, ctx):
            ctx.scope.stage.shared.callback(closed.append, True)
            return [tool(lookup), tool(refund)]

    closed = []
    assert (await replay(await recorded(runtime, shop(tools=[Server()])))).ok
    assert closed == [True]


async def test_compaction_is_taken_as_it_fell(runtime):
    def turn(request):
        return "Notes." if not request.tools else "Long. " * 200

    agent = Agent("a", ScriptedModel(turn, context_window=1000), tools=[lookup])
    session = runtime.session(agent)
    for _ in range(6):
        await session.run("More.")
    report = await replay(session)
    assert report.ok and not report.unchecked
    found = (await replay(session, agent.replace(compaction=None))).divergence
    assert found.seq == (await entries(session, mb.Compacted))[0].seq


async def test_a_subagents_divergence_names_its_session(runtime):
    def lead(helper):
        spawn = call("spawn_agent", name="x", instructions="Go.", task="Look.", tools=["lookup"])
        turns = call("shop", task="Refund."), spawn, call("lookup", order="1"), "Seen.", "Done."
        return Agent("lead", ScriptedModel(*turns), tools=[helper, lookup, spawn_agent()])

    session = await recorded(runtime, lead(shop()))
    assert (await replay(session)).entries > len(await entries(session)) + 20
    assert (await replay(session)).ok
    [found] = (await replay(session, lead(shop(instructions="New.")))).divergences
    assert found.session == (await entries(session, mb.SubagentStarted))[0].session
    forked = await replay(await session.fork())
    assert forked.ok and "as in a fork" in forked.unchecked[0]


async def test_each_run_goes_to_its_own_agent(runtime):
    other = Agent("other", ScriptedModel("Hello."), instructions="Greet.")
    await runtime.import_chat(
        [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hi."}], id="s"
    )
    session = await recorded(runtime, shop(), id="s")
    await recorded(runtime, other, id="s")
    assert (await replay(session, shop(), other)).ok and not (await replay(session)).ok
    with pytest.raises(mb.SessionNotFound):
        await replay(runtime.session(other, "s", owner="stranger"))
    with pytest.raises(mb.ConfigError, match="needs agent"):
        await replay(runtime.session(id="s"))


async def test_a_crash_or_a_fork_anywhere_is_no_divergence(tmp_path):
    for life in range(3, 60, 9):
        world = World(tmp_path / f"{life}.db", seed=life)
        world.plan = PLAN
        async with Runtime(world.path) as world.reader:
            store = MortalStore(world.path, life, lands=True)
            await world.live(store, [lambda runtime: planned(world, runtime)])  # noqa: B023
            session = world.reader.session(world.agent, "s")
            assert (await replay(session)).ok
            fork = await session.fork()
            for each in session, fork:
                await world.finish(world.reader, each.id)
                assert (report := await replay(each)).ok, report


def meddlers():
    """A hook at every point, which acts by a hash of what it is shown."""

    def sometimes(point, subject, *acts):
        def meddle(ctx, shown):
            number = zlib.crc32(f"{point.name} {subject(shown)}".encode()) % 14
            return acts[number](shown) if number < len(acts) else None

        return point(meddle)

    def always(decision):
        return lambda shown: decision

    stop, retry = always(hooks.Stop("enough")), always(hooks.Retry("again"))
    hint = mb.Message("user", (mb.Text("A hint."),))
    return [
        hooks.redact(lambda text: text.replace("done done", "done")),
        sometimes(hooks.before_run, lambda m: m.text, stop, always(hooks.Skip())),
        sometimes(hooks.before_round, lambda n: n + 3, always(hooks.Skip())),
        sometimes(
            hooks.before_model,
            lambda prompt: (len(prompt.messages), prompt.messages[-1].text),
            stop,
            always(hooks.Answer([call("effect", name="safe from a hook")])),
            lambda prompt: prompt.replace(messages=[*prompt.messages, hint]),
            lambda prompt: prompt.replace(instructions="Other.", tools=prompt.tools[:5]),
        ),
        sometimes(
            hooks.after_model,
            lambda r: [each.arguments for each in r.tool_calls],
            stop,
            retry,
            lambda r: reply(*r.parts, "Signed."),
        ),
        sometimes(
            hooks.before_batch, lambda b: b[0].arguments, stop, always(hooks.Deny("not now"))
        ),
        sometimes(
            hooks.before_call,
            lambda made: made.arguments,
            stop,
            always(hooks.Ask("why")),
            always(hooks.Answer("cached")),
            lambda made: made.replace(arguments={k: f"{v}+" for k, v in made.arguments.items()}),
        ),
        sometimes(
            hooks.after_call,
            lambda result: (result.call.arguments, result.value),
            stop,
            always(hooks.Skip()),
            lambda result: result.replace(value=[result.value]),
            lambda result: 1 / 0,
        ),
        sometimes(hooks.after_batch, lambda b: b[0].call.arguments, stop, retry),
    ]


@pytest.mark.parametrize("hooked", [False, True])
async def test_random_schedules_are_no_divergence(tmp_path, hooked):
    seen = set()
    for seed in range(SCHEDULES):
        world, rng = World(tmp_path / f"{seed}.db", seed), random.Random(seed)
        if hooked:
            limits = mb.Limits(subagents=2, tokens=rng.choice([60, 10**6]))
            world.agent = world.agent.replace(hooks=meddlers(), limits=limits)
        async with Runtime(world.path) as world.reader:
            for _ in range(3):
                stores = [MortalStore(world.path, rng.randrange(1, 90), seed % 2) for _ in "12"]
                await asyncio.gather(*(world.live(s, [world.user] * 2) for s in stores))
            with suppress(mb.SessionNotFound):
                await world.finish(world.reader)
                report = await replay(session := world.reader.session(world.agent, "s"))
                assert report.ok, (seed, report)
                seen |= {type(entry) for entry in await entries(session)}
    rare = {mb.Revised, mb.Stopped} if hooked else {mb.Steered, mb.HandedOff, mb.AttemptFailed}
    assert seen >= {mb.Answered, mb.SubagentStarted, *rare}
