import asyncio

import pytest
from support import Latch, eventually

import minutebook as mb
from minutebook import Agent, Bot, RoomConfig, hooks, rooms, tool
from minutebook.testing import ScriptedModel, call


async def ended(room):
    return (await room.status()).end_reason


@pytest.mark.parametrize(("option", "reason"), [("max_time", "max_time"), ("ttl", "expired")])
async def test_time_limits_fire_while_idle_even_after_a_restart(stage, make, option, reason):
    room = await make(**{option: 0.2})
    async with stage.runtime(background=True):
        assert await eventually(lambda: ended(room)) == reason


async def test_max_time_fires_mid_call(stage, make):
    stage.scripts["Ada"] = [(latch := Latch()).turn]
    room = await make(participation_mode="autonomous", max_time=1)
    assert (await room.run()).end_reason == "max_time" and latch.cancelled == latch.entered


async def test_an_idle_room_holds_no_task(stage):
    async with stage.runtime(background=True) as runtime:
        before = asyncio.all_tasks()
        room = await runtime.create_room(stage.config())
        await room.say("hi")
        await eventually(lambda: "Bo" in stage.asked and asyncio.all_tasks() == before)
        assert (await room.info()).status == "idle"


async def test_the_context_limit_ends_the_room(make):
    status = await (await make(participation_mode="autonomous", max_context_tokens=20)).run()
    assert (status.end_reason, status.turns) == ("max_context", 4)


async def test_the_budget_is_checked_before_each_call_of_any_bot(stage):
    stage.scripts["Bo"] = [call("work")] * 9
    agent = Agent("worker", stage.models["m"], tools=[tool(lambda: "ok", name="work")])
    stage.models["free"] = ScriptedModel()
    async with stage.runtime(agents=[agent]) as runtime:
        bots = "Ada", Bot("Bo", agent="worker")
        room = await runtime.create_room(
            stage.config(*bots, participation_mode="autonomous", budget_usd=3)
        )
        status = await room.run()
        assert (status.end_reason, status.cost, len(stage.asked["Bo"])) == ("budget", 3, 2)
        with pytest.raises(mb.ConfigError, match="price"):
            await runtime.create_room(stage.config(Bot("Cy", model="free"), budget_usd=1))


async def test_the_budget_is_checked_between_the_orchestrators_attempts(stage, make):
    paid_for_nothing = mb.Reply((), mb.Usage(1, 2))
    chair = ScriptedModel(lambda request: paid_for_nothing, prices=mb.Prices(0, 1e6), retry_delay=0)
    chair.retries, stage.models["chair"] = 5, chair
    options = {"turn_order": "orchestrated", "orchestrator_model": "chair", "budget_usd": 1}
    status = await (await make(participation_mode="autonomous", **options)).run()
    assert (status.end_reason, status.cost, len(chair.requests)) == ("budget", 2, 1)


async def test_a_taken_id_says_how_to_open_its_room(stage, runtime):
    await runtime.create_room(stage.config(), id="r")
    with pytest.raises(mb.InvalidInput, match=r"or open it with runtime\.room\(id\)"):
        await runtime.create_room(stage.config(), id="r")


def clerk(stage, paid, approval=True, **options):
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    stage.scripts["Ada"] = [["One moment.", call("pay", cents=5)]]
    return Agent("clerk", stage.models["m"], tools=[tool(pay, approval=approval)], **options)


async def asked_to_pay(stage, runtime):
    room = await runtime.create_room(stage.config(Bot("Ada", agent="clerk"), "Bo"))
    await room.say("pay", "Sam")
    await room.run()
    return room


@pytest.mark.parametrize(("verb", "payments"), [("approve", [5]), ("deny", [])])
async def test_a_request_waits_at_the_room_and_only_the_owner_sees_it(stage, verb, payments):
    agent = clerk(stage, paid := [])
    async with stage.runtime(agents=[agent]) as runtime:
        room = await asked_to_pay(stage, runtime)
        assert (await room.info()).status == "waiting"
        [request] = await room.pending()
    async with mb.Runtime(stage.path) as bare:
        handle, _ = await bare.request(request.id)
        await getattr(handle, verb)(request.id)
    async with stage.runtime(agents=[agent]) as runtime:
        await (room := runtime.room(room.id)).run()
        assert await stage.speakers(room) == ["Sam", "Ada", "Bo"] and paid == payments
        assert stage.heard("Bo") == "Sam (human): pay\nAda: I am Ada"
        await room.end()
        for role in "owner", "talker":
            frames = [f.json async for f in room.frames(0, access=rooms.Access(role, None, role))]
            assert (request.id in "".join(frames)) == (role == "owner")


@pytest.mark.parametrize(
    "approvals", ["auto-approve", mb.Approvals(timeout=0.05, on_timeout="allow")]
)
async def test_an_agents_policy_and_timeout_hold_in_a_room(stage, approvals):
    agent = clerk(stage, paid := [], approvals=approvals)
    async with stage.runtime(agents=[agent], background=True) as runtime:
        await asked_to_pay(stage, runtime)
        await eventually(lambda: "Bo" in stage.asked)
    assert paid == [5]


async def test_a_background_approval_gives_its_bot_a_turn(stage):
    async with stage.runtime(agents=[clerk(stage, paid := [], "background")]) as runtime:
        room = await asked_to_pay(stage, runtime)
        [request] = await room.pending()
        await room.approve(request.id, {"cents": 3})
        await room.run()
        assert await stage.speakers(room) == ["Sam", "Ada", "Bo", "Ada"] and paid == [3]


async def test_ending_withdraws_requests(stage):
    async with stage.runtime(agents=[clerk(stage, paid := [])]) as runtime:
        room = await asked_to_pay(stage, runtime)
        [request] = await room.pending()
        await room.end()
        with pytest.raises(mb.AlreadyAnswered):
            await room.approve(request.id)
        assert not paid


async def test_text_that_a_hook_rewrites_is_never_streamed(stage):
    hide = hooks.redact(lambda text: text.replace("Ada", "someone"))
    async with stage.runtime(agents=[Agent("shy", stage.models["m"], hooks=[hide])]) as runtime:
        config = stage.config(Bot("Ada", agent="shy"), participation_mode="autonomous", max_turns=1)
        events = [e async for e in (await runtime.create_room(config)).events(drive=True)]
    assert [e.token for e in events if isinstance(e, rooms.Token)] == ["I am someone"]


async def test_a_bots_temperature_reaches_its_model(stage):
    asked = []
    async with mb.Runtime(
        stage.path, models=lambda name, **s: asked.append((name, s)) or stage.models["m"]
    ) as runtime:
        await runtime.create_room(stage.config("Ada", Bot("Bo", model="hot", temperature=1.5)))
    assert asked == [(None, {}), ("hot", {"temperature": 1.5})]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ({"bots": []}, "1 to 32 bots"),
        ({"bots": [{"name": f"b{n}"} for n in range(33)]}, "1 to 32 bots"),
        ({"bots": [{"name": "A"}, {"name": "a"}]}, "two bots"),
        ({"bots": [{"name": "A" * 41}]}, "1 to 40"),
        ({"bots": [{"name": "A", "prompt": "x"}]}, "unknown field `prompt`"),
        ({"bots": [{"name": "A"}], "options": {"max_turns": 0}}, "max_turns"),
        ({"bots": [{"name": "A"}], "options": {"ttl": float("nan")}}, "ttl"),
    ],
)
def test_a_bad_configuration_names_its_fault(data, problem):
    with pytest.raises(mb.ConfigError, match=problem):
        RoomConfig.parse(data)


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    text = '[options]\ncontext = "scoped"\n[[bots]]\nname = "Ada"\nsystem_prompt = """a\nb"""\n'
    (clean := tmp_path / "a.toml").write_text(text)
    messy = "\ufeff" + text.replace("\n", "\r\n").replace("scoped", "Scoped").replace(
        "bots", "Bots"
    )
    (other := tmp_path / "b.toml").write_bytes(messy.encode())
    assert RoomConfig.load(other) == RoomConfig.load(clean)
    assert RoomConfig.load(clean).bots == (Bot("Ada", "a\nb"),)
