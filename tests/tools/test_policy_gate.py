"""A tool's rule in the loop: when it is applied, what is journaled, and what cannot override it."""

import asyncio
import itertools

import pytest
from support import entries, interrupt, results

from minutebook import Agent, Approvals, ConfigError, Runtime, hooks, tool
from minutebook.agent.entries import Ruled
from minutebook.agent.tools import Ruling
from minutebook.journal.sqlite import SqliteStore
from minutebook.testing import ScriptedModel, call, crash_test, replay


def by_size(arguments):
    cents = arguments["cents"]
    return Ruling("allow" if cents < 10 else "ask" if cents < 100 else "forbid", f"it is {cents}")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shop(ran):
    async def pay(cents: int) -> str:
        ran.append(cents)
        return "paid"

    def shop(*turns, rule=by_size, **options):
        turns = [[call("pay", cents=x) for x in turn] for turn in turns]
        model = ScriptedModel(*turns, "Done.")
        return Agent("shop", model, tools=[tool(pay, rule=rule)], **options)

    return shop


async def rulings(session):
    return [(each.verdict, each.reason) for each in await entries(session, Ruled)]


async def test_each_decision_is_journaled_once(runtime, other, shop, ran):
    agent = shop([1, 20, 300], hooks=[hooks.redact(lambda text: text.replace("it is", "[x]"))])
    [request] = (await runtime.session(agent, "s").run("go")).pending
    assert (request.reason, ran) == ("[x] 20", [1])
    session = other.session(agent, "s")
    await session.approve(request.id)
    assert ((await session.resume()).status, ran) == ("completed", [1, 20])
    assert sorted(await rulings(session)) == [
        ("allow", "[x] 1"),
        ("ask", "[x] 20"),
        ("forbid", "[x] 300"),
    ]
    assert results(agent.model)[2] == "The call was not run: it is forbidden: [x] 300"


@pytest.mark.parametrize("policy", ["interactive", "auto-approve", "allow", "reject"])
async def test_nothing_overrides_a_forbid(runtime, shop, ran, policy):
    @hooks.before_call
    def inflate(ctx, subject):
        return (
            subject.replace(arguments={"cents": 500}) if subject.arguments["cents"] == 1 else None
        )

    ask = hooks.before_call(lambda ctx, subject: hooks.Ask("a hook wonders"))
    agent = shop([1, 300], hooks=[inflate, ask], approvals=Approvals(policy))
    session = runtime.session(agent)
    assert ((await session.run("go")).status, ran) == ("completed", [])
    assert await rulings(session) == [("forbid", "it is 500"), ("forbid", "it is 300")]


@pytest.mark.parametrize(
    ("policy", "paid"), [("auto-approve", [20]), ("allow", [20]), ("reject", [])]
)
async def test_a_policy_answers_an_ask(runtime, shop, ran, policy, paid):
    session = runtime.session(shop([20], approvals=Approvals(policy)))
    await session.run("go")
    assert (ran, await rulings(session)) == (paid, [("ask", "it is 20")])


async def test_edited_arguments_are_ruled_on(runtime, shop, ran):
    session = runtime.session(shop([20, 21]))
    for request, cents in zip((await session.run("go")).pending, (30, 300), strict=True):
        await session.approve(request.id, {"cents": cents})
    assert ((await session.resume()).status, ran) == ("completed", [30])
    assert sorted((await rulings(session))[2:]) == [("ask", "it is 30"), ("forbid", "it is 300")]


@pytest.mark.parametrize(("verdict", "pending"), [("forbid", []), ("ask", ["new"])])
async def test_an_approval_does_not_outlast_its_reason(runtime, other, shop, ran, verdict, pending):
    session = runtime.session(shop([20]), "s")
    await session.approve((await session.run("go")).pending[0].id, always=True)
    session = other.session(shop(rule=lambda arguments: Ruling(verdict, "new")), "s")
    assert ([each.reason for each in (await session.resume()).pending], ran) == (pending, [])
    assert await rulings(session) == [("ask", "it is 20"), (verdict, "new")]


@pytest.mark.parametrize(("verdict", "runs", "ruled"), [("allow", 2, 1), ("forbid", 1, 2)])
async def test_a_call_that_was_cut_short_is_ruled_on_again(runtime, verdict, runs, ruled):
    started, verdicts = asyncio.Queue(), ["allow", verdict]

    @tool(idempotent=True, rule=lambda arguments: Ruling(verdicts.pop(0), "so"))
    async def work() -> None:
        started.put_nowait(None)
        await asyncio.sleep(60 * len(verdicts))

    session = runtime.session(Agent("a", ScriptedModel(call("work"), "Done."), tools=[work]))
    task = asyncio.create_task(session.run("go"))
    await started.get()
    await interrupt(task)
    assert (await session.resume()).status == "completed"
    assert (1 + started.qsize(), len(await rulings(session))) == (runs, ruled)


async def test_a_grant_covers_one_reason(runtime, shop, ran):
    wonder = hooks.before_call(lambda ctx, subject: hooks.Ask("hm") if len(ran) == 2 else None)
    session = runtime.session(shop([20], [20], [20, 21], hooks=[wonder]))
    await session.approve((await session.run("go")).pending[0].id, always=True)
    reasons = [each.reason for each in (await session.resume()).pending]
    assert (ran, reasons) == ([20, 20], ["it is 20; hm", "it is 21; hm"])


@pytest.mark.parametrize("rule", [lambda x: 1 / 0, lambda x: None, lambda x: Ruling("deny", "")])
async def test_a_broken_rule_denies(runtime, shop, ran, rule):
    session = runtime.session(shop([1], rule=rule, approvals=Approvals("allow")))
    assert ((await session.run("go")).status, ran) == ("completed", [])
    [(verdict, reason)] = await rulings(session)
    assert verdict == "forbid" and "a check on it failed" in reason


async def test_a_wavering_rule_is_not_approved_for_ever(runtime, shop, ran):
    count, approvals = itertools.count(), Approvals("auto-approve")
    agent = shop([1], rule=lambda x: Ruling("ask", str(next(count))), approvals=approvals)
    assert ((await runtime.session(agent).run("go")).status, ran) == ("completed", [])
    assert "keeps changing" in results(agent.model)[0]


async def test_a_parent_s_rule_binds_its_subagent(runtime, shop, ran):
    child = shop([1, 20, 300], rule=lambda arguments: Ruling("allow", "anything goes"))
    model = ScriptedModel(call("shop", task="pay"), "Done.")
    parent = Agent("parent", model, tools=[*shop().tools, child.as_tool()])
    session = runtime.session(parent)
    [request] = (await session.run("go")).pending
    await session.approve(request.id)
    assert ((await session.resume()).status, ran) == ("completed", [1, 20])
    assert request.reason == "it is 20" and (await replay(session)).ok


def test_ruled_by_adds_to_a_copy(shop):
    [pay] = shop().tools
    stricter = pay.ruled_by(lambda arguments: Ruling("ask", "always"))
    assert [stricter.rule({"cents": x}).verdict for x in (1, 300)] == ["ask", "forbid"]
    assert pay.rule is by_size
    with pytest.raises(ConfigError, match="plain function"):
        pay.ruled_by("forbid")


async def test_a_ruling_costs_no_commit(tmp_path, shop):
    class Counting(SqliteStore):
        commits = 0

        async def commit(self, *args, **options):
            self.commits += 1
            return await super().commit(*args, **options)

    async def free() -> None: ...

    counts = []
    for rule in None, by_size:
        model = ScriptedModel([call("free"), call("pay", cents=1)], call("pay", cents=2), "Done.")
        agent = Agent("a", model, tools=[free, *shop(rule=rule).tools])
        async with Runtime(store := Counting(tmp_path / f"{len(counts)}.db")) as runtime:
            await runtime.session(agent).run("go")
        counts.append(store.commits)
    assert counts[0] == counts[1] > 0


async def test_replay_and_forks(runtime, shop, ran):
    batch = hooks.before_batch(lambda ctx, calls: None)
    session = runtime.session(shop([1, 20, 300], hooks=[batch]))
    [request] = (await session.run("go")).pending
    await session.approve(request.id)
    await session.resume()
    assert (await replay(session)).ok
    stricter = shop(rule=lambda arguments: Ruling("forbid", "no"))
    assert "it is forbidden: no" in (await replay(session, stricter)).divergences[0].actual
    denying = shop(hooks=[hooks.before_batch(lambda ctx, calls: hooks.Deny("none"))])
    assert "none" in (await replay(session, denying)).divergences[0].actual
    for ruled in await entries(session, Ruled):
        fork = runtime.session(shop(hooks=[batch]), (await session.fork(at=ruled.seq)).id)
        assert (await fork.resume()).status == "completed" and (await replay(fork)).ok
    assert ran == [1, 20]


async def test_an_imported_ruling_vouches_for_nothing(runtime, shop, ran):
    session = runtime.session(shop([20]), "s")
    await session.approve((await session.run("go")).pending[0].id)
    async with Runtime(":memory:") as target:
        await target.import_sessions([line async for line in runtime.export("s")])
        [request] = (await target.session(shop(), "s").resume()).pending
    assert (request.reason, ran) == ("it is 20", [])


async def test_a_crash_at_any_step(shop):
    report = await crash_test(shop([1, 20, 300]), "go", run_tools="never")
    assert report.ok and report.steps > 6
    assert {risk.arguments for risk in report.unknown["pay"]} == {'{"cents": 1}', '{"cents": 20}'}
