"""Seeded schedules of talkers, an owner and crashes, checked against the promises."""

import asyncio
import itertools
import os
import random
import re
from collections import Counter
from contextlib import suppress

import pytest
from support import said

import minutebook as mb
from minutebook import Agent, Bot, RoomConfig, RoomOptions, Runtime, rooms, tool
from minutebook.testing import ScriptedModel, call
from minutebook.testing.trials import MortalStore

SCHEDULES = int(os.environ.get("MINUTEBOOK_TEST_SIMULATIONS", "150")) // 5


class World:
    def __init__(self, path, seed, wild):
        self.path, self.rng, self.wild = path, random.Random(seed), wild
        self.ids = itertools.count()
        self.acknowledged, self.approved, self.effects, self.last = set(), set(), Counter(), {}
        self.models = {"m": ScriptedModel(self.turn), "chair": ScriptedModel(self.pick)}
        self.agent = Agent("clerk", self.models["m"], tools=[tool(self.pay, approval=True)])

    def runtime(self, store, background=False):
        return Runtime(store, [self.agent], background, models=self.models)

    async def pay(self, key: int) -> str:
        self.effects[key] += 1
        return "paid"

    def pick(self, request):
        return call("select_speaker", bot_name=self.rng.choice(["Ada", "Bo", "nobody"]))

    async def turn(self, request):
        self.last[re.search(r"You are (\w+)", request.instructions)[1]] = request
        await asyncio.sleep(self.rng.choice([0, 0, 0.002]))
        if self.wild and self.rng.random() < 0.15:
            return self.rng.choice([mb.ModelError("down"), "", "[pass]", "@Ada @Bo"])
        if request.tools and request.messages[-1].role == "user":
            return call("pay", key=next(self.ids))
        return f"reply {next(self.ids)}."

    async def approve(self, room):
        for request in await room.pending():
            self.approved.add(request.arguments)
            with suppress(mb.AlreadyAnswered):
                await room.approve(request.id)

    async def finish(self, room):
        for _ in range(100):
            await room.resume()
            await self.approve(room)
            if (await room.run()).status == "idle":
                return
        raise AssertionError("the room never came to rest")

    async def talker(self, room):
        for _ in range(self.rng.randrange(1, 5) if self.wild else 1):
            text = f"message {next(self.ids)}."
            verbs = ["say", "say", "run", "run", "leave", "redo", "pause", "resume", "approve"]
            verb = self.rng.choice(verbs) if self.wild else "say"
            with suppress(mb.InvalidInput, TimeoutError):
                if verb == "say":
                    for _ in "12":
                        await room.say(text, "Sam", id=text)
                        self.acknowledged.add(text)
                elif verb == "leave":
                    await asyncio.wait_for(room.run(), self.rng.random() * 0.01)
                else:
                    await (self.approve(room) if verb == "approve" else getattr(room, verb)())
        if not self.wild:
            await self.finish(room)

    async def open(self):
        order = self.rng.choice(["round_robin", "orchestrated"]) if self.wild else "orchestrated"
        options = RoomOptions(turn_order=order, orchestrator_model="chair")
        async with self.runtime(MortalStore(self.path)) as runtime:
            config = RoomConfig([Bot("Ada", agent="clerk"), Bot("Bo")], options=options)
            await runtime.create_room(config, id="r")

    async def live(self, store, background=False):
        """One process's life: until its talkers are done, or its store dies."""
        async with self.runtime(store, background) as runtime:
            talkers = [asyncio.create_task(self.talker(runtime.room("r"))) for _ in "12"]
            working = asyncio.gather(*talkers, return_exceptions=True)
            dying = asyncio.ensure_future(store.died.wait())
            await asyncio.wait([working, dying], return_when=asyncio.FIRST_COMPLETED)
            for task in dying, *talkers:
                task.cancel()
            errors = [each for each in await working if isinstance(each, Exception)]
            assert all(store.died.is_set() and isinstance(e, mb.MinutebookError) for e in errors)

    async def check(self):
        async with self.runtime(MortalStore(self.path)) as runtime:
            await self.finish(room := runtime.room("r"))
            self.wild = False
            await room.say("last.", "Sam")
            await self.finish(room)
            await room.end()
            events = [event async for event in room.events(0)]
            messages = [message async for message in room.transcript()]
            async with Runtime(":memory:") as elsewhere:  # which checks every transition
                await elsewhere.import_sessions([line async for line in runtime.export("r")])

        def of(kind):
            return [event for event in events if isinstance(event, kind)]

        talk = [m.content for m in messages if isinstance(m, rooms.TalkerMessage)]
        assert self.acknowledged <= set(talk) and len(set(talk)) == len(talk)
        assert [e.turn for e in of(rooms.TurnStarted)] == [e.turn for e in of(rooms.TurnEnded)]
        assert {m.bot for m in messages[-2:]} == {"Ada", "Bo"}
        replies = [e.content for e in of(rooms.BotMessage) if e.content.startswith("reply")]
        assert len(set(replies)) == len(replies)
        assert {e.kind for e in of(rooms.RoomError)} <= {"server", "empty_reply", "cancelled"}
        for key, times in self.effects.items():
            assert times == 1 and f'{{"key": {key}}}' in self.approved
        for name, request in self.last.items():  # each heard all, and once unless it was cut short
            heard = "\n".join(said(request, "user"))
            cut = any(e.bot == name and e.outcome == "cancelled" for e in of(rooms.TurnEnded))
            assert all(text in heard and (cut or heard.count(text) == 1) for text in talk)


@pytest.mark.parametrize("lands", [False, True])
async def test_a_crash_at_every_write(stores, lands):
    for life in itertools.count(1 + lands * (stores.stride // 2), stores.stride):
        world = World(stores.new(), life, wild=False)
        await world.open()
        await world.live(store := MortalStore(world.path, life, lands))
        await world.check()
        if not store.died.is_set():
            break
    assert life > 20


async def test_random_schedules(stores):
    for seed in range(0, SCHEDULES, stores.stride):
        print("seed", seed)
        world = World(stores.new(), seed, wild=True)
        rng = world.rng
        await world.open()
        async with asyncio.timeout(30):
            for _ in range(rng.randrange(1, 4)):
                mortal = [
                    MortalStore(world.path, rng.randrange(1, 50), rng.random() < 0.5) for _ in "12"
                ]
                await asyncio.gather(*(world.live(s, rng.random() < 0.3) for s in mortal))
            await world.check()
