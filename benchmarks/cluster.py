"""What Temporal adds to sessions on PostgreSQL, and how long a takeover takes.

It starts servers of its own. `temporal` must be on PATH, or named in MINUTEBOOK_TEST_TEMPORAL.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from script import Script, tool_result

from minutebook import Agent, Context, Model, Runtime

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent / "tests"), str(HERE.parent / "tests/cluster")]
from databases import Postgres  # noqa: E402
from temporal_server import Temporal  # noqa: E402

STUCK = 20  # sessions on the worker that fails
ACTIONS = ("workflow_execution_started", "workflow_execution_signaled", "activity_task_scheduled")


async def work(ctx: Context, n: int) -> str:
    """Do one piece of work."""
    if ctx.session_id.startswith("stuck"):
        print("stuck", flush=True)
        await asyncio.Event().wait()
    return tool_result(n)


def agent() -> Agent:
    model = Model("fast", base_url=os.environ["BENCH_MODEL_URL"], api_key="none")
    return Agent("bench", model, tools=[work], max_rounds=10_000)


@contextmanager
def started(*arguments: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """A Python process, and the first line that it prints."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child, child.stdout.readline().strip()
        finally:
            child.kill()


def worker(store: str, temporal: Temporal):
    named = ["--agent", f"{__file__}:AGENT", "--store", store, "--temporal", temporal.address]
    model = ["--model", "fast", "--base-url", os.environ["BENCH_MODEL_URL"]]
    return started("-m", "minutebook", "worker", *named, *model)


def cpu(pid: int, tree: bool) -> float:
    root = psutil.Process(pid)
    try:
        family = [root, *root.children()] if tree else [root]
        return sum(sum(each.cpu_times()[: 4 if tree else 2]) for each in family)
    except psutil.NoSuchProcess:
        return cpu(pid, tree)


async def is_busy(pid: int) -> bool:
    before = cpu(pid, tree=False)
    await asyncio.sleep(0.5)
    return cpu(pid, tree=False) - before > 0.015


async def batch(
    runtime: Runtime, sessions: int, rounds: int, pids: dict[str, int], follow: bool
) -> Counter:
    """CPU milliseconds for each session, by process. Unless they `follow`, callers only send."""
    prompt, bench = Script(rounds=rounds, latency_ms=50).prompt, agent()
    before = {name: cpu(pid, name == "PostgreSQL") for name, pid in pids.items()}
    began = time.perf_counter()
    handles = [runtime.session(bench) for _ in range(sessions)]
    await asyncio.gather(*(each.run(prompt) if follow else each.send(prompt) for each in handles))
    for each in () if follow else handles:
        while (await each.info()).status in ("queued", "running", "unfinished"):
            await asyncio.sleep(0.1)
    seconds = time.perf_counter() - began
    if temporal := pids.get("Temporal"):  # the workflows end after their callers have heard
        while await is_busy(temporal):
            pass
    used = {name: cpu(pid, name == "PostgreSQL") - before[name] for name, pid in pids.items()}
    for result in await asyncio.gather(*(each.resume() for each in handles)):
        assert (result.status, result.rounds) == ("completed", rounds + 1)
    per_session = {f"{name} CPU ms/session": each * 1e3 / sessions for name, each in used.items()}
    return Counter({**per_session, "sessions/s": sessions / seconds})


async def measure(
    store: str, temporal: str | None, pids: dict[str, int], args: argparse.Namespace
) -> dict[int, dict[str, float]]:
    medians, follow = {}, args.follow or not temporal
    async with Runtime(store, temporal=temporal) as runtime:
        await batch(runtime, args.sessions // 4, 1, pids, follow)
        gc.freeze()  # as the command line does
        for rounds in args.rounds:
            runs = [
                await batch(runtime, args.sessions, rounds, pids, follow)
                for _ in range(args.repeats)
            ]
            medians[rounds] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    return medians


async def history_per_session(temporal: Temporal) -> dict[str, float]:
    from temporalio.client import Client

    client, kinds = await Client.connect(temporal.address), Counter()
    ids = set()
    async for run in client.list_workflows("WorkflowType = 'minutebook.session'", limit=200):
        history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        ids.add(run.id)
        kinds["history events/session"] += len(history.events)
        kinds["history bytes/session"] += sum(event.ByteSize() for event in history.events)
        kinds["actions/session"] += sum(
            event.WhichOneof("attributes").startswith(ACTIONS) for event in history.events
        )
    return {name: count / len(ids) for name, count in kinds.items()}


async def takeover(store: str, temporal: Temporal, how: signal.Signals, after: float) -> float:
    """Seconds from the signal until another worker has carried all of its sessions to their end."""
    with worker(store, temporal) as (victim, _):
        async with Runtime(store, temporal=temporal.address) as runtime:
            sessions = [runtime.session(agent(), f"stuck{n}") for n in range(STUCK)]
            running = asyncio.gather(*(each.run(Script(rounds=1).prompt) for each in sessions))
            for _ in sessions:
                await asyncio.to_thread(victim.stdout.readline)
            with worker(store, temporal):
                await asyncio.sleep(after)
                victim.send_signal(how)
                began = time.perf_counter()
                await running
                return time.perf_counter() - began


def show(title: str, figures: dict[str, float]) -> None:
    print(title, *(f"\n  {value:10,.2f} {key}" for key, value in figures.items()), flush=True)


async def compare(postgres: Postgres, temporal: Temporal, args: argparse.Namespace) -> None:
    pids = {"caller": os.getpid(), "PostgreSQL": postgres.process.pid}
    direct = await measure(postgres.url(), None, pids, args)
    with worker(store := postgres.url(), temporal) as (process, _):
        pids |= {"worker": process.pid, "Temporal": temporal.process.pid}
        fleet = await measure(store, temporal.address, pids, args)
    for rounds in args.rounds:
        alone, each = direct[rounds]["caller CPU ms/session"], fleet[rounds]
        driving, calling = each["worker CPU ms/session"], each["caller CPU ms/session"]
        show(f"{rounds} rounds, directly", direct[rounds] | {"CPU ms/round": alone / rounds})
        ratios = {"times, worker": driving / alone, "times, both": (driving + calling) / alone}
        show(f"{rounds} rounds, on a worker", each | {"CPU ms/round": driving / rounds} | ratios)
    show("in Temporal", await history_per_session(temporal))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--rounds", type=int, nargs="*", default=[5, 50])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--takeovers", type=int, default=3)
    parser.add_argument("--follow", action="store_true", help="callers wait with `run`")
    args = parser.parse_args()
    with (
        Postgres(durable=True) as postgres,
        Temporal() as temporal,
        started(str(HERE / "model_server.py")) as (_, port),
    ):
        os.environ["BENCH_MODEL_URL"] = f"http://127.0.0.1:{port}/v1"
        if args.rounds:
            await compare(postgres, temporal, args)
        for how in (signal.SIGKILL, signal.SIGSTOP) if args.takeovers else ():
            waits = [3.25 * n / args.takeovers for n in range(args.takeovers)]  # across a heartbeat
            seconds = [await takeover(postgres.url(), temporal, how, wait) for wait in waits]
            figures = {"s, median": statistics.median(seconds), "s, slowest": max(seconds)}
            show(f"takeover after {how.name}", figures)


if __name__ == "__main__":
    asyncio.run(main())
else:
    AGENT = agent()
