"""Seeded schedules of users, runtimes and crashes on a real store, checked against the promises.

MINUTEBOOK_TEST_SIMULATIONS sets how many random schedules run. PostgreSQL gets a share of them.
"""

import asyncio
import itertools
import os
import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from support import entries, said

import minutebook as mb
from minutebook import Agent, Context, Runtime, hooks, tool
from minutebook.testing import ScriptedModel, call
from minutebook.testing.trials import MortalStore

SCHEDULES = int(os.environ.get("MINUTEBOOK_TEST_SIMULATIONS", "150"))


class World:
    def __init__(self, path, seed):
        self.path, self.rng = path, random.Random(seed)
        self.starts = defaultdict(list)  # by call key
        self.faults, self.acknowledged, self.answers, self.results = [], set(), {}, []
        self.requests = defaultdict(list)  # by conversation
        self.asking = Counter()
        self.ids = itertools.count()
        self.plan = None
        self.agent = self._team()

    def _team(self):
        tools = [
            tool(self.effect),
            tool(self.effect, name="safe", idempotent=True),
            tool(self.effect, name="alone", sequential=True),
            tool(self.effect, name="forbidden"),
        ]
        gated = [
            tool(self.guarded, approval=True),
            tool(self.guarded, name="eventual", approval="background"),
            tool(self.effect, name="outside", external=True),
        ]

        @hooks.before_call
        async def gate(ctx, made):
            await self.dawdle()
            return hooks.Deny("never") if made.name == "forbidden" else None

        @hooks.after_batch
        async def watch(ctx, batch):
            await self.dawdle()

        def agent(name, *more, **options):
            model = ScriptedModel(self.turn, context_window=1500)
            compaction = mb.Compaction(strategy=lambda old, summarise: f"Summary {next(self.ids)}.")
            return Agent(
                name,
                model,
                tools=[*tools, *gated, *more],
                compaction=compaction,
                max_rounds=4,
                **options,
            )

        helper = agent("helper", agent("deep"))
        second = agent("second", handoffs=["lead"])
        return agent("lead", helper, handoffs=[second], hooks=[gate, watch])

    async def dawdle(self):
        if self.rng.random() < 0.5:
            await asyncio.sleep(self.rng.choice([0, 0, 0.001, 0.003]))

    async def effect(self, ctx: Context, name: str) -> str:
        self.starts[ctx.call_key].append(name)
        stored = await entries(self.reader.session(id=ctx.session_id), mb.ToolStarted)
        if not any(ctx.call_key.endswith(f"-{entry.call}") for entry in stored):
            self.faults.append(f"{ctx.call_key} ran unrecorded")
        await self.dawdle()
        return "done " * self.rng.choice([1, 1, 150])

    async def guarded(self, ctx: Context, name: str) -> str:
        return await self.effect(ctx, name)

    async def turn(self, request):
        self.requests[id(request.memo), request.messages[0].text].append(request)
        who = request.messages[0].text
        self.asking[who] += 1
        try:
            if self.asking[who] > 1:
                self.faults.append("two drivers asked at once")
            await self.dawdle()
        finally:
            self.asking[who] -= 1
        names = [spec.name for spec in request.tools if spec.name != "read_result"]
        if said(request, "user")[-1] == "ping":
            return "pong"
        if self.plan:
            rounds = sum(message.role == "assistant" for message in request.messages)
            chosen = [n for n in self.plan[rounds] if n in names] if rounds < len(self.plan) else []
        elif self.rng.random() < 0.06:
            return self.rng.choice([mb.ModelError("down"), "", mb.ToolCall("effect", '{"na')])
        else:
            chosen = self.rng.choices(names, k=self.rng.choice([0, 0, 1, 2, 3]))
        return [self._call(name) for name in chosen] or "Done."

    def _call(self, name):
        if name.startswith("transfer"):
            return call(name)
        unique = f"{name} {next(self.ids)}"
        return call(name, task=unique) if name in ("helper", "deep") else call(name, name=unique)

    async def decide(self, session, request):
        if request.kind == "answer":
            await session.answer(request.id, "from outside")
            self.answers[request.id] = "answered"
        elif self.plan or self.rng.random() < 0.7:
            await session.approve(request.id)
            self.answers[request.id] = "approved"
        else:
            await session.deny(request.id)
            self.answers[request.id] = "denied"

    async def user(self, runtime):
        session, rng = runtime.session(self.agent, "s"), self.rng
        for _ in range(rng.randrange(1, 5)):
            await asyncio.sleep(rng.random() * 0.006)
            text = f"message {next(self.ids)}"
            verb = rng.choice(
                [
                    "run",
                    "run",
                    "send",
                    "steer",
                    "leave",
                    "resume",
                    "cancel",
                    "pause",
                    "decide",
                    "decide",
                ]
            )
            with suppress(
                mb.RunFailed, mb.StoreError, mb.SessionNotFound, mb.AlreadyAnswered, TimeoutError
            ):
                if verb == "run":
                    self.results.append(await session.run(text, id=text))
                    self.acknowledged.add(text)
                elif verb in ("send", "steer"):
                    await session.send(text, steer=verb == "steer")
                    self.acknowledged.add(text)
                elif verb == "leave":
                    await asyncio.wait_for(session.run(text), rng.random() * 0.01)
                elif verb == "decide":
                    for request in await session.pending():
                        await self.decide(session, request)
                else:
                    await getattr(session, verb)()

    async def live(self, store, users, background=False):
        """One process's life: until its users are done, or its store dies."""
        async with Runtime(store, [self.agent], background) as runtime:
            working = asyncio.gather(*(user(runtime) for user in users))
            dying = asyncio.ensure_future(store.died.wait())
            await asyncio.wait([working, dying], return_when=asyncio.FIRST_COMPLETED)
            dying.cancel()
            if not working.done():
                working.cancel()
            with suppress(
                asyncio.CancelledError, mb.MinutebookError if store.died.is_set() else ()
            ):
                await working

    async def finish(self, runtime, id="s"):
        session = runtime.session(self.agent, id)
        for _ in range(300):
            with suppress(mb.RunFailed):
                result = await session.resume()
                if not result.pending and result.status != "waiting":
                    return
                for request in result.pending:
                    await self.decide(session, request)
        raise AssertionError("the session never finished")

    async def check(self):
        session = self.reader.session(self.agent, "s")
        with suppress(mb.SessionNotFound):
            await self.finish(self.reader)
        while True:
            with suppress(mb.RunFailed):
                assert (await session.run("ping")).text == "pong"
                break
        assert not self.faults
        journal = await entries(session)

        # 1. Nothing acknowledged is lost.
        sent = {entry.seq: entry.text for entry in journal if isinstance(entry, mb.MessageSent)}
        assert self.acknowledged <= set(sent.values()) and len(set(sent.values())) == len(sent)
        ended = {entry.run: entry for entry in journal if isinstance(entry, mb.RunEnded)}
        assert sent.keys() <= ended.keys() | {
            e.message for e in journal if isinstance(e, mb.Steered)
        }
        assert list(ended) == sorted(ended)
        for result in self.results:
            assert result.status in ("waiting", "paused", ended.get(result.run, result).status)
        decisions = {e.request: e.decision for e in journal if isinstance(e, mb.Answered)}
        assert self.answers.items() <= decisions.items()

        # 2 and 4. No effect is repeated, and gates hold across restarts.
        approved = [
            e.arguments
            for e in journal
            if isinstance(e, mb.Requested) and decisions[e.id] == "approved"
        ]
        unsafe = [
            name for names in self.starts.values() for name in names if not name.startswith("safe")
        ]
        assert len(unsafe) == len(set(unsafe))
        assert all(len(set(names)) == 1 for names in self.starts.values())
        for name in unsafe:
            assert not name.startswith(("forbidden", "outside"))
            if name.startswith(("guarded", "eventual")):
                assert f'{{"name": "{name}"}}' in approved

        # 3. Every call has one result, every start an end, and no request was refused.
        await self.check_pairs(session)

        # 6. Under one prefix, requests only grow.
        for requests in self.requests.values():
            for before, after in itertools.pairwise(requests):
                assert after.messages[: len(before.messages)] == before.messages
                assert (after.instructions, after.tools) == (before.instructions, before.tools)
        firsts = defaultdict(list)
        for (_, first), requests in self.requests.items():
            firsts[first] += requests
        for requests in firsts.values():
            requests.sort(key=lambda request: len(request.messages))
            for before, after in itertools.pairwise(requests):
                if not any(
                    "cleared" in text for text in said(after, "tool") + said(before, "tool")
                ):
                    assert after.messages[: len(before.messages)] == before.messages

    async def check_pairs(self, session):
        journal = await entries(session)

        def of(kind, field):
            return sorted(getattr(entry, field) for entry in journal if isinstance(entry, kind))

        called = [ref for entry in journal if isinstance(entry, mb.Replied) for ref in entry.calls]
        called += [f"{e.run}.0.0" for e in journal if isinstance(e, mb.RunStarted) and e.about]
        assert sorted(called) == of(mb.ToolResult, "call")
        assert of(mb.ToolStarted, "call") == of(mb.ToolFinished, "call")
        assert of(mb.RunStarted, "run") == of(mb.RunEnded, "run")
        assert of(mb.RoundStarted, "round") == of(mb.RoundEnded, "round")
        assert of(mb.Requested, "id") == of(mb.Answered, "request")
        assert set(of(mb.RunErrored, "kind")) <= {"server", "empty_reply"}, of(
            mb.RunErrored, "message"
        )
        assert "invalid_request" not in of(mb.AttemptFailed, "kind")
        for child in of(mb.SubagentStarted, "session"):
            with suppress(mb.SessionNotFound):  # cancelled before it was created
                await self.check_pairs(self.reader.session(id=child))


PLAN = [
    ["effect", "safe", "forbidden", "guarded", "alone"],
    ["helper", "deep", "outside"],
    ["eventual", "transfer_to_second"],
]


async def planned(world, runtime):
    await runtime.session(world.agent, "s").send("go", id="go")
    world.acknowledged.add("go")
    await world.finish(runtime)


@pytest.mark.parametrize("lands", [False, True])
async def test_a_crash_at_every_write(stores, lands):
    for life in itertools.count(1 + lands * (stores.stride // 2), stores.stride):
        world = World(stores.new(), seed=life)
        world.plan = PLAN
        store = MortalStore(world.path, life, lands)
        async with Runtime(world.path) as world.reader:
            await world.live(store, [lambda runtime: planned(world, runtime)])  # noqa: B023
            await world.check()
        if not store.died.is_set():
            break
    assert life > 40


async def test_a_fork_at_every_entry_can_be_carried_on(tmp_path):
    world = World(tmp_path / "forks.db", seed=0)
    world.plan = PLAN
    async with Runtime(world.path) as world.reader:
        await planned(world, world.reader)
        session = world.reader.session(world.agent, "s")
        original = await entries(session)
        for entry in original[1:]:
            fork = await session.fork(at=entry.seq)
            assert not await fork.pending()
            if entry.seq % 2:
                await world.finish(world.reader, fork.id)
            assert (await fork.run("ping")).text == "pong"
            assert not await entries(fork, mb.RunErrored)
        assert await entries(session) == original and not world.faults
    assert all(len(names) == 1 for names in world.starts.values())


@pytest.mark.parametrize("first", range(0, SCHEDULES, 25))
async def test_random_schedules(stores, first):
    for seed in range(first, first + 25, stores.stride):
        world = World(stores.new(), seed)
        rng = world.rng
        print("seed", seed)
        async with asyncio.timeout(60), Runtime(world.path) as world.reader:
            for _ in range(rng.randrange(1, 4)):
                mortal = [
                    MortalStore(world.path, rng.randrange(1, 60), rng.random() < 0.5) for _ in "12"
                ]
                await asyncio.gather(
                    *(world.live(s, [world.user] * 2, rng.random() < 0.3) for s in mortal)
                )
            await world.check()
