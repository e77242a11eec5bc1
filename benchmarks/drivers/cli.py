"""The command line all drivers share: run one workload and print one JSON object."""

from __future__ import annotations

import argparse
import asyncio
import json
import resource
import time
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from script import CANCEL, CRASH, RACE, Script

from drivers.base import Opener, Runtime, Setup

Result = dict[str, Any]
SESSION = "main"


def ignore(_: str) -> None:
    pass


async def checked(runtime: Runtime, session: str, script: Script) -> None:
    pieces: list[str] = []
    await runtime.send(session, script.prompt, pieces.append)
    if len(pieces) != script.deltas:
        raise RuntimeError(f"expected {script.deltas} deltas, got {len(pieces)}")


async def outcome(runtime: Runtime, script: Script) -> str:
    try:
        await asyncio.wait_for(checked(runtime, SESSION, script), 20)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:160]
    return "ok"


async def timed(runtime: Runtime, script: Script, sessions: int, warm: bool) -> Result:
    if warm:
        await checked(runtime, "warm", Script(rounds=1))
    names = [f"extra{i}" if i else SESSION for i in range(sessions)]
    wall, cpu = time.perf_counter(), time.process_time()
    await asyncio.gather(*(checked(runtime, name, script) for name in names))
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


async def cancel(runtime: Runtime, setup: Setup) -> Result:
    """Cancel while the last call of round two runs and its two siblings have finished."""
    assert setup.ledger
    setup.slow = CANCEL.numbers[-1]
    setup.ledger.touch()
    task = asyncio.ensure_future(runtime.send(SESSION, CANCEL.prompt, ignore))
    async with asyncio.timeout(20):
        while f"start {setup.slow}" not in setup.ledger.read_text():
            await asyncio.sleep(0.01)
    await asyncio.sleep(0.3)
    task.cancel()
    await asyncio.wait([task], timeout=10)
    await asyncio.sleep(0.1)
    result = await outcome(runtime, Script(first=1))
    await asyncio.sleep(2)
    return {"next": result, "tool_outlived": f"done {setup.slow}" in setup.ledger.read_text()}


async def race(runtime: Runtime) -> Result:
    await checked(runtime, SESSION, Script())
    sends = await asyncio.gather(*(outcome(runtime, script) for script in RACE))
    return {"sends": sends, "next": await outcome(runtime, Script(first=1))}


async def run(opener: Opener, args: argparse.Namespace) -> Result:
    store: Path = args.dir / "store"
    store.mkdir(parents=True, exist_ok=True)
    setup = Setup(args.url, "fast", store, args.variant, sessions=args.sessions)
    # A process that makes only a request or two is faster without the import.
    setup.aiohttp = args.warm and not args.stock_http
    if args.workload != "timed":
        setup.model, setup.ledger = "audit", args.dir / "ledger"
    async with asynccontextmanager(opener)(setup) as runtime:
        match args.workload:
            case "timed":
                return await timed(runtime, Script.parse(args.script), args.sessions, args.warm)
            case "cancel":
                return await cancel(runtime, setup)
            case "race":
                return await race(runtime)
            case "effects":
                return {"next": await outcome(runtime, CRASH)}
            case _:
                found = await runtime.recover(SESSION, ignore)
                if not found:
                    await checked(runtime, SESSION, CRASH)
                return {"found": found}


def main(opener: Opener) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["timed", "effects", "recover", "cancel", "race"])
    parser.add_argument("--url", required=True)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--variant", default="")
    parser.add_argument("--script", default=Script().prompt)
    parser.add_argument("--sessions", type=int, default=1)
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--stock-http", action="store_true")
    result = asyncio.run(run(opener, parser.parse_args()))
    result["rss_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps(result))
