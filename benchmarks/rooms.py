"""CPU per bot turn against AutoGen's RoundRobinGroupChat, and as a room grows to 10,000 messages.

    python benchmarks/rooms.py --venvs VENVS

Three bots take turns, each streaming 50 deltas from model_server.py to one reader. Minutebook is
this checkout, and fsyncs its journal to a file. AutoGen stores nothing.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

from peers import ENV, HERE, REQUIREMENTS, Peer, trial
from script import Script

BOTS = ("Ada", "Bo", "Cy")
DELTAS = 50
PROMPT = Script(deltas=DELTAS).prompt
WARM_UP = 6
WINDOW = 8000  # tokens, for the long room, so that its bots' histories are summarised


async def minutebook(url: str, folder: str, turns: int, window: int) -> AsyncIterator[int]:
    """Yields, at the end of each turn, how many pieces of it were streamed."""
    from minutebook import Bot, Model, RoomConfig, RoomOptions, Runtime, rooms

    model = Model("fast", base_url=url, context_window=window)
    options = RoomOptions(participation_mode="autonomous", max_turns=turns)
    config = RoomConfig([Bot(name, PROMPT) for name in BOTS], topic="Talk.", options=options)
    async with Runtime(Path(folder, "rooms.db"), models={"fast": model}) as runtime:
        pieces = 0
        async for event in (await runtime.create_room(config)).events(drive=True):
            pieces += isinstance(event, rooms.Token)
            if isinstance(event, rooms.BotMessage):
                yield pieces
                pieces = 0


async def autogen(url: str, folder: str, turns: int, window: int) -> AsyncIterator[int]:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.messages import ModelClientStreamingChunkEvent, TextMessage
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient
    from openai import DefaultAioHttpClient

    abilities = dict.fromkeys(["vision", "function_calling", "json_output"], False)
    info = {**abilities, "structured_output": False, "family": "unknown"}
    client = OpenAIChatCompletionClient(
        model="fast", base_url=url, api_key="-", model_info=info, http_client=DefaultAioHttpClient()
    )
    bots = [
        AssistantAgent(n, client, system_message=PROMPT, model_client_stream=True) for n in BOTS
    ]
    pieces = 0
    async for event in RoundRobinGroupChat(bots, max_turns=turns).run_stream(task="Talk."):
        pieces += isinstance(event, ModelClientStreamingChunkEvent)
        if isinstance(event, TextMessage) and event.source in BOTS:
            yield pieces
            pieces = 0
    await client.close()


async def drive(name: str, url: str, folder: str, turns: str, window: str) -> list[float]:
    """The process's CPU seconds, all threads included, at the end of each turn."""
    marks = []
    async for pieces in globals()[name](url, folder, int(turns), int(window)):
        assert pieces == DELTAS, f"{pieces} of {DELTAS} deltas arrived"
        marks.append(time.process_time())
    assert len(marks) == int(turns)
    return marks


def measure(peer: Peer, turns: int, window: int = 1_000_000) -> list[float]:
    python = sys.executable if peer.name == "minutebook" else peer.venv / "bin/python"
    with trial(peer) as run:
        job = [peer.name, f"http://127.0.0.1:{run.port}/v1", run.dir, turns + WARM_UP, window]
        env = {**ENV, "HOME": str(run.dir), "PYTHONPATH": str(HERE.parent / "src")}
        command = [python, __file__, "--drive", *map(str, job)]
        done = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE)
        assert run.stats()["streamed"] >= turns + WARM_UP
    marks: list[float] = json.loads(done.stdout)
    return marks[WARM_UP - 1 :]


def per_turn(marks: list[float]) -> float:
    return 1000 * (marks[-1] - marks[0]) / (len(marks) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venvs", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--turns", type=int, nargs="*", default=[30, 150])
    parser.add_argument("--long", type=int, default=10_000)
    args = parser.parse_args()
    ours, theirs = Peer("minutebook", args.venvs), Peer("autogen", args.venvs)
    if not theirs.venv.exists():
        REQUIREMENTS["autogen"] = ["autogen-agentchat", "autogen-ext[openai]"]
        theirs.install()
    for turns in args.turns:
        a, b = (
            statistics.median(per_turn(measure(peer, turns)) for _ in range(args.repeats))
            for peer in (ours, theirs)
        )
        print(f"{turns} turns: {a:.2f} ms of CPU a turn, AutoGen {b:.2f} ms ({b / a:.1f}x)")
    marks, tenth = measure(ours, args.long, WINDOW), args.long // 10
    tenths = [per_turn(marks[n * tenth : (n + 1) * tenth + 1]) for n in range(10)]
    print(f"{args.long:,} messages, ms a turn by tenths:", *(f"{each:.2f}" for each in tenths))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--drive"]:
        print(json.dumps(asyncio.run(drive(*sys.argv[2:]))))
    else:
        main()
