"""Make the store that is kept for a new format version. A kept store is never made again.

eval "$(scripts/temporal)"; cd tests; python -m releases.make_store
"""

import asyncio
import gzip
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

from cluster.temporal_server import Temporal
from releases import agents
from support import Latch, interrupt
from team.playing import Cast, intake, review, write

from minutebook import Agent, Bot, ModelError, RoomConfig, RoomOptions, RunFailed, Runtime
from minutebook.journal.entry import FORMAT_VERSION
from minutebook.testing import ScriptedModel, call
from minutebook.tools import Policy, StoreMemory

WORKSPACE = Path("/tmp/workspace")  # which the journal records


async def sessions(runtime):
    latch = Latch("Hm.")
    todos = call("write_todos", todos=[{"text": "Pay", "status": "pending"}])
    first = [call("remember", fact="They like tea."), [todos, call("nonesuch")], latch.turn]
    busy = agents.busy(*first, "More.", "Skipped.", "Rude.", call("transfer_to_parrot"))
    session = runtime.session(busy, "busy", owner="ada", metadata={"plan": "gold"})
    running = asyncio.create_task(session.run("Hello \N{WAVING HAND SIGN}", id="first"))
    await latch.reached()
    await session.send("And this", steer=True)
    await session.send("Not this", steer=True)
    latch.open()
    await running
    for text in "Forget it", "Go on", "Hand me over":
        await session.run(text)

    session = runtime.session(agents.forgetful(), "long")
    for number in range(20):
        await session.run(f"Message {number}. " + "words " * 40)

    latch = Latch()
    failing = ScriptedModel(*[ModelError("the key is wrong", "auth", 401)] * 2, latch.turn)
    session = runtime.session(Agent("parrot", failing), "interrupted")
    with suppress(RunFailed):
        await session.run("First")
    await session.pause()
    with suppress(RunFailed):
        await session.resume()
    await session.cancel()
    running = asyncio.create_task(session.run("Are you there?"))
    await latch.reached()
    await interrupt(running)
    await session.pause()

    looping = ScriptedModel(call("remember", fact="Ada lives in Leeds."), "Noted.")
    await runtime.session(
        Agent("keeper", looping, memory=StoreMemory(), max_rounds=1), "limit", owner="ada"
    ).run("I live in Leeds")

    await runtime.session(agents.boss, "waiting").run("Pay up")


async def rooms(runtime, slow):
    options = RoomOptions(turn_order="orchestrated", orchestrator_model="picker", max_turns=3)
    bots = [Bot("Ann", model="slow"), Bot("Bob", model="broken")]
    room = await runtime.create_room(RoomConfig(bots, options=options), id="ended")
    invitation, _ = await room.invite("Guest")
    await room.revoke(invitation.id)
    await room.say("Hello all", "Host")
    running = asyncio.create_task(room.run())
    await slow.reached()
    await room.redo()
    await slow.reached(2)
    slow.open()
    await running
    await room.pause()
    await room.edit_bot("Ann", role="a poet")
    await room.resume()
    await room.say("@Bob, you?", "Host")
    await room.run()
    await room.end()

    room = await runtime.create_room(RoomConfig([Bot("Payer", agent="payer")]), id="room")
    await room.say("Pay up", "Host")
    await room.run()


async def tasks(runtime):
    (WORKSPACE / "app.txt").write_text("bad\n")
    looks = [
        call("read_file", path="app.txt"),
        call("shell", command="tee app.txt"),
        write("new.txt", "x"),
    ]
    cast = Cast(
        liaison=[intake(), "All done."],
        coder=[looks, "Done.", write("app.txt", "good\n"), "Done."],
        reviewer=[review()],
    )
    options = {"attended": True, "setup_command": "true", "policy": Policy(ask=("tee",))}
    task = runtime.task(cast.team(WORKSPACE, **options), "task")
    await task.deny((await task.run("Make it good")).pending_requests[0])
    assert (await task.resume()).exit_code == 0
    await task.rollback()


async def fleet(path):
    with Temporal() as server:
        address = server.address
        async with Runtime(path, [agents.boss], background=True, temporal=address) as runtime:
            assert (await runtime.session(agents.boss, "fleet").run("Pay up")).status == "waiting"
            done = runtime.session(agents.boss, "fleet-done")
            await done.approve((await done.run("Pay up")).pending[0].id)
            assert (await done.resume()).status == "completed"


async def main(folder):
    slow, path = Latch("Hello."), folder / "sessions.db"
    picks = [call("select_speaker", bot_name="Ann"), lambda request: call("hold")]
    models = {
        "slow": ScriptedModel(slow.turn),
        "picker": ScriptedModel(ModelError("it is down", "overloaded", 529), *picks),
        "broken": ScriptedModel(lambda request: ModelError("no", "content_filter", 400)),
    }
    models["picker"].retries = 1
    async with Runtime(path, [agents.payer], models=models) as runtime:
        await sessions(runtime)
        await rooms(runtime, slow)
        await tasks(runtime)
    await fleet(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM")
    with Path(__file__).with_name(f"format-{FORMAT_VERSION}.db.gz").open("xb") as kept:
        kept.write(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    WORKSPACE.mkdir()
    with tempfile.TemporaryDirectory() as folder, patch("socket.gethostname", lambda: "host"):
        os.environ["XDG_DATA_HOME"] = folder
        try:
            asyncio.run(asyncio.wait_for(main(Path(folder)), 40))
        finally:
            (WORKSPACE / "app.txt").unlink(missing_ok=True)
            WORKSPACE.rmdir()
