"""A store of each format version, as its release made it, opens whole and can be carried on."""

import gzip
import json
import sys
from pathlib import Path

import pytest
from releases import agents

from minutebook import Runtime
from minutebook.journal.entry import FORMAT_VERSION, Entry

HERE = Path(__file__).parent


def unpack(version, folder):
    (path := folder / "kept.db").write_bytes(
        gzip.decompress((HERE / f"format-{version}.db.gz").read_bytes())
    )
    return path


async def everything(runtime):
    ids = [info.id for info in await runtime.sessions()]
    return [line for id in ids async for line in runtime.export(id)]


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
async def kept(request, tmp_path):
    agents.paid.clear()
    known = [agents.boss, agents.payer, agents.parrot]
    async with Runtime(unpack(request.param, tmp_path), known) as runtime:
        yield runtime


async def test_the_newest_has_every_type_of_entry(tmp_path):
    async with Runtime(unpack(FORMAT_VERSION, tmp_path)) as runtime:
        stored = {json.loads(line)["type"] for line in await everything(runtime)}
    modules = [sys.modules[f"minutebook.{name}.entries"] for name in ("agent", "rooms", "team")]
    types = [each for module in modules for each in vars(module).values()]
    tags = {t.__struct_config__.tag for t in types if isinstance(t, type) and issubclass(t, Entry)}

    assert tags - {None} == stored - {"session"}


async def test_all_of_it_can_be_read_and_moved(kept):
    async with Runtime(":memory:") as other:
        assert len(await other.import_sessions(await everything(kept))) == 10
    busy = kept.session(id="busy", owner="ada")
    assert (await busy.info()).metadata == {"plan": "gold"}
    assert (await busy.history())[0].text.startswith("Hello \N{WAVING HAND SIGN}")
    assert len(await kept.session(id="long").history()) == 40
    assert [fact.text for fact in await kept.memories("ada").search("Leeds")] == [
        "Ada lives in Leeds."
    ]
    assert (await kept.room("ended").history()).messages[0].content == "Hello all"
    report = await kept.task(id="task").report()
    assert (report.summary, report.touched_files, report.retries) == (
        "All done.",
        ["app.txt", "new.txt"],
        1,
    )


async def test_what_was_unfinished_is_carried_on(kept):
    assert (await kept.session(id="interrupted").resume()).text == "I heard: Are you there?"
    assert (await kept.session(agents.forgetful(), "long").run("More")).status == "completed"
    for session in kept.session(id="waiting"), kept.session(id="fleet"):
        await session.approve((await session.pending())[0].id)
        assert (await session.resume()).text == "Done."
    room = kept.room("room")
    await room.approve((await room.pending())[0].id)
    await room.run()

    assert (await room.history()).messages[-1].content == "Done."
    assert agents.paid == [5, 5, 5]
