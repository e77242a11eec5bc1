"""Agents, rooms and users that act at random, and tell a witness all that they do and hear."""

import asyncio
import itertools
from contextlib import suppress

import msgspec

import minutebook as mb
from minutebook import Agent, Bot, Context, RoomConfig, RoomOptions, Runtime, hooks, tool
from minutebook.models.history import find_fault
from minutebook.testing import ScriptedModel, call

AGENT_VERBS = ["run", "run", "send", "steer", "leave", "resume", "cancel", "pause", *["decide"] * 2]
ROOM_VERBS = ["say", "say", "run", "run", "leave", "redo", "pause", "resume", "decide"]
EXPECTED = (mb.RunFailed, mb.SessionNotFound, mb.AlreadyAnswered, TimeoutError)


def watched(script, note, **settings):
    """A model that reports each request, even one that a provider would refuse."""

    class Watched(ScriptedModel):
        async def respond(self, request, emit):
            self.requests.clear()
            if fault := find_fault(request.messages):
                note("fault", f"a provider would refuse a request: {fault}")
            return await super().respond(request, emit)

    return Watched(script, **settings)


class Cast:
    """Built once. `begin` gives it new dice and a new witness."""

    def __init__(self):
        @hooks.before_call
        async def gate(ctx, made):
            await self.dawdle()
            return hooks.Deny("never") if made.name == "forbidden" else None

        async def summary(old, summarise):
            return self.unique("Summary")

        def note(*fact):
            self.note(*fact)

        def effect(name, **options):  # a function each, as an approval binds all tools of one
            async def body(ctx: Context, name: str) -> str:
                return await self.effect(ctx.call_key, name)

            return tool(body, name=name, **options)

        tools = [
            effect("effect"),
            effect("safe", idempotent=True),
            effect("alone", sequential=True),
            effect("guarded", approval=True),
            effect("eventual", approval="background"),
            effect("outside", external=True),
            effect("forbidden"),
        ]

        def agent(name, tools, **options):
            return Agent(
                name,
                watched(self.turn, note, context_window=1500),
                instructions=f"Be {name}.",
                tools=tools,
                hooks=[gate],
                compaction=mb.Compaction(strategy=summary),
                max_rounds=3,
                **options,
            )

        helper = agent("helper", [*tools, agent("deep", tools)])
        second = agent("second", tools, handoffs=["lead"])
        self.lead = agent("lead", [*tools, helper], handoffs=[second])
        self.models = {"bot": watched(self.turn, note), "chair": watched(self.pick, note)}
        self.clerk = Agent("clerk", self.models["bot"], tools=[tools[0], tools[3]], max_rounds=3)

    def begin(self, rng, note, calls, life=""):
        """The models make about `calls` calls in all, and after that only talk."""
        self.rng, self.note, self.calls, self.life = rng, note, calls, life
        self.numbers, self.is_calm = itertools.count(), False

    def unique(self, word):
        return f"{word} {self.life}{next(self.numbers)}."

    def runtime(self, store, background=False):
        return Runtime(store, [self.lead, self.clerk], background, models=self.models)

    async def dawdle(self):
        if self.rng.random() < 0.5:
            await asyncio.sleep(self.rng.choice([0, 0.001, 0.003]))

    async def effect(self, key, name):
        self.note("start", key, name)
        await self.dawdle()
        return "done " * self.rng.choice([1, 1, 400])

    def pick(self, request):
        return call("select_speaker", bot_name=self.rng.choice(["Ada", "Bo", "nobody"]))

    async def turn(self, request):
        rng, messages = self.rng, request.messages
        names = [spec.name for spec in request.tools if spec.name != "read_result"]
        prefix = request.instructions, messages[0].text
        digests = [hash(msgspec.msgpack.encode(message)) for message in messages]
        is_cleared = any(each.role == "tool" and "cleared" in each.text for each in messages)
        self.note("request", prefix, [hash(tuple(names)), *digests], is_cleared)
        try:
            await self.dawdle()
        finally:
            self.note("reply", prefix)
        if self.is_calm:
            return self.unique("pong")
        if rng.random() < 0.06:
            broken = mb.ToolCall("effect", '{"na')
            return rng.choice([mb.ModelError("down"), "", "[pass]", "@Ada @Bo", broken])
        count = rng.choice([1, 1, 2, 3] if messages[-1].role == "user" else [0, 0, 0, 1])
        chosen = rng.choices(names, k=max(0, min(count, self.calls))) if names else []
        self.calls -= sum(name not in ("helper", "deep") for name in chosen)
        return [self._call(name) for name in chosen] or self.unique("reply")

    def _call(self, name):
        if name.startswith("transfer"):
            return call(name)
        return call(name, **{"task" if name in ("helper", "deep") else "name": self.unique(name)})

    async def decide(self, handle, requests):
        for request in requests:
            if request.kind == "answer":
                await handle.answer(request.id, "from outside")
                self.note("answer", request.id, "answered")
            elif self.rng.random() < 0.7:
                await handle.approve(request.id)
                self.note("answer", request.id, "approved")
            else:
                await handle.deny(request.id)
                self.note("answer", request.id, "denied")


class AgentPlay:
    """One session, with its subagents."""

    def __init__(self, cast):
        self.cast = cast

    async def open(self, runtime):
        pass

    async def act(self, runtime, verb=None):
        cast, session = self.cast, runtime.session(self.cast.lead, "it")
        verb, text = verb or cast.rng.choice(AGENT_VERBS), cast.unique("message")
        with suppress(*EXPECTED):
            if verb == "run":
                result = await session.run(text, id=text)
                cast.note("sent", text)
                cast.note("result", result.run, result.status)
            elif verb in ("send", "steer"):
                await session.send(text, steer=verb == "steer")
                cast.note("sent", text)
            elif verb == "leave":
                await asyncio.wait_for(session.run(text), cast.rng.random() * 0.01)
            elif verb == "decide":
                await cast.decide(session, await session.pending())
            else:
                await getattr(session, verb)()

    async def start(self, runtime):
        await self.act(runtime, "run")

    async def finish(self, runtime):
        session = runtime.session(self.cast.lead, "it")
        with suppress(mb.SessionNotFound):
            for _ in range(300):
                with suppress(mb.RunFailed):
                    result = await session.resume()
                    if not result.pending and result.status != "waiting":
                        return
                    await self.cast.decide(session, result.pending)
            raise AssertionError("the session never finished")

    async def probe(self, runtime):
        self.cast.is_calm = True
        result = await runtime.session(self.cast.lead, "it").run("ping")
        assert result.text.startswith("pong"), result


class RoomPlay:
    """One room, with a plain bot and a bot that is an agent."""

    def __init__(self, cast):
        self.cast = cast

    async def open(self, runtime):
        order = self.cast.rng.choice(["round_robin", "orchestrated"])
        options = RoomOptions(turn_order=order, orchestrator_model="chair", max_consecutive_turns=2)
        config = RoomConfig([Bot("Ada", agent="clerk"), Bot("Bo")], options=options)
        await runtime.create_room(config, id="it")

    async def act(self, runtime, verb=None):
        cast, room = self.cast, runtime.room("it")
        verb, text = verb or cast.rng.choice(ROOM_VERBS), cast.unique("message")
        with suppress(mb.InvalidInput, mb.AlreadyAnswered, TimeoutError):
            if verb == "say":
                for _ in range(cast.rng.choice([1, 2])):
                    await room.say(text, "Sam", id=text)
                    cast.note("sent", text)
            elif verb == "leave":
                await asyncio.wait_for(room.run(), cast.rng.random() * 0.01)
            elif verb == "decide":
                await cast.decide(room, await room.pending())
            else:
                await getattr(room, verb)()

    async def start(self, runtime):
        await self.act(runtime, "say")
        await self.act(runtime, "run")

    async def finish(self, runtime):
        room = runtime.room("it")
        for _ in range(300):
            await room.resume()
            if (await room.run()).status == "idle":
                return
            with suppress(mb.AlreadyAnswered):
                await self.cast.decide(room, await room.pending())
        raise AssertionError("the room never came to rest")

    async def probe(self, runtime):
        self.cast.is_calm, room = True, runtime.room("it")
        await room.say("@Ada ping", "Sam")
        await room.run()
        last = [message async for message in room.transcript()][-1]
        assert last.content.startswith("pong"), last
