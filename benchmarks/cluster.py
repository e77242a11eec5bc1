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

from minutebook import Agent, Context, Model, Runtime, Session
from minutebook.cluster.worker import HEARTBEAT_SECONDS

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


def cpu_of_all(pids: dict[str, int]) -> dict[str, float]:
    used = {name: cpu(pid, name == "PostgreSQL") for name, pid in pids.items()}
    if pid := pids.get("worker"):  # all but the first of its threads are those of Temporal's SDK
        used["of the worker, SDK threads"] = used["worker"] - sum(
            psutil.Process(pid).threads()[0][1:]
        )
    return used


async def is_busy(pid: int) -> bool:
    before = cpu(pid, tree=False)
    await asyncio.sleep(0.5)
    return cpu(pid, tree=False) - before > 0.015


async def batch(
    runtime: Runtime, sessions: int, rounds: int, pids: dict[str, int], follow: bool
) -> Counter:
    """CPU milliseconds for each session, by process. Unless they `follow`, callers only send."""
    prompt, bench = Script(rounds=rounds, latency_ms=50).prompt, agent()
    before = cpu_of_all(pids)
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
    used = {name: total - before[name] for name, total in cpu_of_all(pids).items()}
    for result in await asyncio.gather(*(each.resume() for each in handles)):
        assert (result.status, result.rounds) == ("completed", rounds + 1)
    per_session = {f"{name} CPU ms": each * 1e3 / sessions for name, each in used.items()}
    return Counter({**per_session, "sessions/s": sessions / seconds})


def stored(postgres: Postgres, store: str) -> Counter:
    """Writes and bytes so far. A write has entries of one time, or changes only who attends."""
    schema = store.rpartition("=")[2]
    writes, size = postgres.admin(
        f"SELECT count(DISTINCT (key, at)) + (SELECT sum(roll - epoch) FROM {schema}.sessions),"
        f" sum(length(body)) FROM {schema}.entries"
    ).split("|")
    return Counter({"PostgreSQL writes": int(writes), "journal bytes": int(size)})


async def measure(
    postgres: Postgres,
    store: str,
    temporal: str | None,
    pids: dict[str, int],
    follow: bool,
    args: argparse.Namespace,
) -> dict[int, dict[str, float]]:
    """By rounds, the figures for one session. Only the short runs are noisy enough to repeat."""
    medians = {}
    async with Runtime(store, temporal=temporal) as runtime:
        await batch(runtime, args.sessions // 10 + 1, 1, pids, follow)
        gc.freeze()  # as the command line does
        for rounds, repeats in zip(args.rounds, (args.repeats, 1), strict=True):
            before = stored(postgres, store)
            runs = [
                await batch(runtime, args.sessions, rounds, pids, follow) for _ in range(repeats)
            ]
            medians[rounds] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            for key, count in (stored(postgres, store) - before).items():
                medians[rounds][key] = count / repeats / args.sessions
    return medians


async def heartbeat_cost(store: str, temporal: Temporal, sessions: int) -> float:
    """Temporal's CPU milliseconds for one, over what it uses at rest."""

    async def used() -> float:
        await asyncio.sleep(2)
        before = cpu(temporal.process.pid, tree=False)
        await asyncio.sleep(2 * HEARTBEAT_SECONDS)
        return cpu(temporal.process.pid, tree=False) - before

    with worker(store, temporal) as (process, _):
        async with Runtime(store, temporal=temporal.address) as runtime:
            at_rest = await used()
            await get_stuck(runtime, process, sessions)
            return (await used() - at_rest) * 1e3 / (2 * sessions)


async def get_stuck(runtime: Runtime, process: subprocess.Popen[str], count: int) -> list[Session]:
    sessions = [runtime.session(agent(), f"stuck{n}") for n in range(count)]
    await asyncio.gather(*(each.send(Script(rounds=1).prompt) for each in sessions))
    for _ in sessions:
        await asyncio.to_thread(process.stdout.readline)
    return sessions


async def history_per_session(temporal: Temporal) -> dict[str, float]:
    from temporalio.client import Client

    client, kinds = await Client.connect(temporal.address), Counter()
    ids = set()
    async for run in client.list_workflows("WorkflowType = 'minutebook.session'", limit=200):
        history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        ids.add(run.id)
        kinds["history events"] += len(history.events)
        kinds["history bytes"] += sum(event.ByteSize() for event in history.events)
        kinds["actions"] += sum(
            event.WhichOneof("attributes").startswith(ACTIONS) for event in history.events
        )
    return {name: count / len(ids) for name, count in kinds.items()}


async def takeover(store: str, temporal: Temporal, how: signal.Signals, after: float) -> float:
    """Seconds from the signal until another worker has carried all of its sessions to their end."""
    with worker(store, temporal) as (victim, _):
        async with Runtime(store, temporal=temporal.address) as runtime:
            sessions = await get_stuck(runtime, victim, STUCK)
            running = asyncio.gather(*(each.resume() for each in sessions))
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
    direct = await measure(postgres, postgres.url(), None, pids, True, args)
    with worker(store := postgres.url(), temporal) as (process, _):
        pids |= {"worker": process.pid, "Temporal": temporal.process.pid}
        sent = await measure(postgres, store, temporal.address, pids, False, args)
        followed = await measure(postgres, store, temporal.address, pids, True, args)
    for rounds in args.rounds:
        show(f"a session of {rounds} rounds, driven directly", direct[rounds])
        for how, each in ("sent to", sent[rounds]), ("followed on", followed[rounds]):
            alone, driving = direct[rounds]["caller CPU ms"], each["worker CPU ms"]
            both = driving + each["caller CPU ms"]
            ratios = {"times, worker": driving / alone, "times, with the caller": both / alone}
            show(f"a session of {rounds} rounds, {how} a worker", each | ratios)
    show("a session in Temporal", await history_per_session(temporal))
    show_model(followed)


def show_model(figures: dict[int, dict[str, float]]) -> None:
    """The coefficients of the capacity model in docs/scaling.md."""
    (few, short), (many, long) = figures.items()
    print("the model, for a followed run of R rounds")
    for key in [key for key in short if key not in ("sessions/s", "Temporal CPU ms")]:
        slope = (long[key] - short[key]) / (many - few)
        print(f"  {short[key] - slope * few:10,.2f} + {slope:,.2f} R {key}")
    print(f"  {short['Temporal CPU ms']:10,.2f} Temporal CPU ms, as for {few} rounds", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200, help="0 for only the takeovers")
    parser.add_argument("--rounds", type=int, nargs=2, default=[5, 50], metavar=("FEW", "MANY"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--takeovers", type=int, default=2)
    args = parser.parse_args()
    with (
        Postgres(durable=True) as postgres,
        Temporal() as temporal,
        started(str(HERE / "model_server.py")) as (_, port),
    ):
        os.environ["BENCH_MODEL_URL"] = f"http://127.0.0.1:{port}/v1"
        if args.sessions:
            await compare(postgres, temporal, args)
        for how in (signal.SIGKILL, signal.SIGSTOP) if args.takeovers else ():
            waits = [HEARTBEAT_SECONDS * n / args.takeovers for n in range(args.takeovers)]
            seconds = [await takeover(postgres.url(), temporal, how, wait) for wait in waits]
            figures = {"s, median": statistics.median(seconds), "s, slowest": max(seconds)}
            show(f"takeover after {how.name}", figures)
        if args.sessions:  # last, as its sessions never end
            cost = await heartbeat_cost(postgres.url(), temporal, args.sessions)
            show("a heartbeat", {"Temporal CPU ms": cost, "s apart": HEARTBEAT_SECONDS})


if __name__ == "__main__":
    asyncio.run(main())
else:
    AGENT = agent()
