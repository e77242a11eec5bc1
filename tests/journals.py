"""Small sessions and commits, for the tests that use a store directly."""

from minutebook.journal.entry import Row
from minutebook.journal.store import Commit, NewSession, SessionInfo, Standing

RUNNING = Standing("running", 0)


def draft(id="s", wake_at=0, input_ids=(), **fields):
    info = SessionInfo(**{"id": id, "uid": f"u{id}", "agent": "a", **fields})
    return NewSession(info, [Row(1, 1.5, b"first")], dict(input_ids), wake_at)


async def created(store, id="s", **fields):
    [info] = await store.create([draft(id, **fields)])
    return info


def step(epoch, after, *bodies, standing=RUNNING, **options):
    rows = [Row(seq, 2.5, body) for seq, body in enumerate(bodies, after + 1)]
    return Commit(epoch, after, rows, standing, **options)


async def bodies(store, id="s"):
    info, rows = await store.get(id), []
    while len(rows) < info.head:
        rows += await store.read(info, len(rows), info.head)
    return [row.body for row in rows]
