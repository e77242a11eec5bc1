"""What Minutebook's own features cost, against the scripted server. Prints a Markdown table.

Run it with a Python that has Minutebook installed, and name workloads to run only those.
"""

import asyncio
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from script import Script, tool_result

from minutebook import (
    Agent,
    Compaction,
    Image,
    Limits,
    Model,
    Paused,
    Runtime,
    Steered,
    hooks,
    tool,
)
from minutebook.testing import ScriptedModel, call


async def work(n: int) -> str:
    """Do one piece of work."""
    return tool_result(n)


async def cpu_per_round(runtime, agent, rounds, calls=1):
    start = time.process_time()
    result = await runtime.session(agent).run(Script(rounds=rounds, calls=calls).prompt)
    assert (result.status, result.rounds) == ("completed", rounds + 1)
    return (time.process_time() - start) * 1e3 / rounds


async def nothing(ctx, subject):
    pass


async def idle_hooks(store, model):
    names = "before_round before_model after_model before_batch before_call after_call"
    names += " after_batch after_round before_store before_finish"
    idle = [getattr(hooks, name)(lambda ctx, subject: None) for name in names.split()]
    plain = Agent("a", model, tools=[work])
    awaited = [getattr(hooks, name)(nothing) for name in names.split()]
    agents, samples = (plain, plain.replace(hooks=idle), plain.replace(hooks=awaited)), ([], [], [])
    async with Runtime(store) as runtime:
        for _ in range(200):  # alternated, so that all meet the same noise
            for agent, taken in zip(agents, samples, strict=True):
                taken.append(await cpu_per_round(runtime, agent, 20))
    without, hooked, hooked_async = map(median, samples)
    yield "CPU per round with no hooks", f"{without:.2f} ms"
    yield "With ten that do nothing, each at another point", f"{hooked / without - 1:+.0%}"
    yield "With ten such async ones", f"{hooked_async / without - 1:+.0%}"


async def tools(store, model):
    many = [tool(work, name=f"other_{n}") for n in range(199)]
    cases = {
        "With a plain tool, on a thread": ([tool(lambda n: tool_result(n), name="work")], 1),
        "With 200 tools": ([work, *many], 1),
        "With 50 parallel calls": ([work], 50),
        "With 1 MB results": ([tool(lambda n: "x" * 1_000_000, name="work")], 1),
    }
    async with Runtime(store) as runtime:
        for label, (given, calls) in cases.items():
            agent = Agent("a", model, tools=given)
            taken = [await cpu_per_round(runtime, agent, 20, calls) for _ in range(5)]
            yield label, f"{median(taken):.2f} ms a round"


async def images(store, model):
    agent, noise = Agent("a", model, tools=[work], compaction=None), random.Random(0)
    async with Runtime(store) as runtime:
        session = runtime.session(agent)
        for _ in range(20):
            await session.run([Image(noise.randbytes(500_000), "image/png"), Script().prompt])
        start = time.process_time()
        assert (await session.run(Script(rounds=20).prompt)).rounds == 21
        cpu = (time.process_time() - start) * 1e3 / 20
    yield "With 20 images of 500 KB in the history, all sent each time", f"{cpu:.1f} ms a round"


async def subagents(store, model):
    def delegating(*calls):
        return ScriptedModel(lambda request: "Done." if request.messages[-1].call else list(calls))

    leaf, limits = Agent("a", ScriptedModel(lambda request: "Done.")), Limits(depth=40)
    cases = {
        "100 side by side": Agent("a", delegating(*[call("a", task="Go")] * 100), tools=[leaf])
    }
    for depth in range(1, 41):
        leaf = Agent("a", delegating(call("a", task="Go")), tools=[leaf], limits=limits)
        if depth in (4, 40):
            cases[f"{depth} deep"] = leaf
    async with Runtime(store) as runtime:
        for label, agent in cases.items():
            taken, count = [], int(label.split()[0])
            for _ in range(5):
                session, start = runtime.session(agent), time.process_time()
                await session.run("Go")
                taken.append((time.process_time() - start) * 1e3 / count)
                assert sum(row.attempts for row in await session.usage()) > count
            yield f"Subagents, {label}, in-process model", f"{median(taken):.1f} ms each"


async def approvals(store, model):
    agent = Agent("a", model, tools=[tool(work, approval=True)])
    async with Runtime(store) as runtime:
        for count in 50, 500:
            session = runtime.session(agent)
            pending = (await session.run(Script(rounds=1, calls=count).prompt)).pending
            start = time.process_time()
            await asyncio.gather(*(session.approve(request.id) for request in pending))
            cpu = (time.process_time() - start) * 1e3 / count
            assert len(pending) == count and (await session.resume()).status == "completed"
            yield f"Approving {count} requests at once", f"{cpu:.1f} ms each"


async def memory(store, model):
    noise = random.Random(0)
    words = [noise.randbytes(3).hex() for _ in range(5000)]
    async with Runtime(store) as runtime:
        memories, taken = runtime.memories("owner"), []
        await asyncio.gather(
            *(memories.add(" ".join(noise.sample(words, 12))) for _ in range(10_000))
        )
        for _ in range(20):
            start = time.perf_counter()
            assert await memories.search(" ".join(noise.sample(words, 12)))
            taken.append((time.perf_counter() - start) * 1e3)
    yield "Searching an owner's 10,000 memories", f"{median(taken):.1f} ms"


async def compacted(store, model):
    for rounds in 300, 10_000:
        turns = [call("work", n=n) for n in range(rounds)]
        scripted = ScriptedModel(*turns, "Done.", "Hello.", context_window=16_000)
        compaction = Compaction(model=ScriptedModel(lambda request: "Notes."))
        agent = Agent("a", scripted, tools=[work], compaction=compaction, max_rounds=rounds + 1)
        async with Runtime(store) as runtime:
            start = time.process_time()
            assert (await runtime.session(agent, str(rounds)).run("go")).status == "completed"
            cpu = (time.process_time() - start) * 1e3 / rounds
        start = time.perf_counter()
        async with Runtime(store) as runtime:
            await runtime.session(agent, str(rounds)).run("And now?")
            opened = (time.perf_counter() - start) * 1e3
        yield f"{rounds:,} rounds with compaction, in-process model", f"{cpu:.2f} ms a round"
        yield "Opening that store and session, and one more answer", f"{opened:.0f} ms"


async def control(store, model):
    """From before another process appends to when the driver has acted, by the shared clock."""
    agent = Agent("a", model, tools=[work], max_rounds=100_000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    async with Runtime(store) as runtime:
        other = await asyncio.create_subprocess_exec(
            sys.executable, __file__, "--control", store, **pipes
        )
        for verb in "cancel", "pause", "steer":
            taken = []
            for _ in range(20):
                session = runtime.session(agent)
                # A cancel cuts into a slow reply. The others wait for the one under way.
                script = Script(rounds=10_000, latency_ms=5000 if verb == "cancel" else 1)
                await session.send(script.prompt)
                running = asyncio.create_task(session.resume())
                await asyncio.sleep(0.05)
                other.stdin.write(f"{verb} {session.id}\n".encode())
                asked = float(await other.stdout.readline())
                await running
                stored = [entry async for entry in session.events(follow=False)]
                acted = next((e.at for e in stored if isinstance(e, Steered)), stored[-1].at)
                assert (verb == "pause") == any(isinstance(entry, Paused) for entry in stored)
                taken.append((acted - asked) * 1e3)
            yield (
                f"`{verb}` from another process",
                f"{median(taken):.0f} ms, at worst {max(taken):.0f}",
            )
        other.stdin.close()
        await other.wait()


async def controller(store):
    async with Runtime(store) as runtime:
        for line in sys.stdin:
            verb, id = line.split()
            session, asked = runtime.session(Agent("a", ScriptedModel()), id), time.time()
            steer = verb == "steer"
            await (session.send(Script().prompt, steer=True) if steer else getattr(session, verb)())
            print(asked, flush=True)


async def big_store(store, model):
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": tool_result(0)}]
    async with Runtime(store) as runtime:
        for first in range(0, 100_000, 1000):
            ids = map(str, range(first, first + 1000))
            await asyncio.gather(*(runtime.import_chat(chat, id=id, owner=id[-3:]) for id in ids))
        size = f"100,000 sessions in {Path(store).stat().st_size / 1e6:.0f} MB"
        start = time.perf_counter()
        await runtime.delete("7")
        yield f"Deleting one of {size}", f"{time.perf_counter() - start:.1f} s"


WORKLOADS = idle_hooks, tools, images, subagents, approvals, memory, compacted, control, big_store


async def main(names):
    command = [sys.executable, Path(__file__).with_name("model_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            model = Model("fast", base_url=f"http://127.0.0.1:{int(server.stdout.readline())}/v1")
            print("| Workload | Result |\n|---|---|")
            for workload in WORKLOADS:
                if not names or workload.__name__ in names:
                    with tempfile.TemporaryDirectory() as folder:
                        async for label, figure in workload(f"{folder}/sessions.db", model):
                            print(f"| {label} | {figure} |", flush=True)
        finally:
            server.kill()


if __name__ == "__main__":
    asyncio.run(controller(sys.argv[2]) if "--control" in sys.argv else main(sys.argv[1:]))
