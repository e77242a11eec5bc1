"""Listing sessions from the store itself, as importing a runtime would take longer than that."""

import asyncio
import gc
from typing import TYPE_CHECKING

from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, say, say_json, say_table
from minutebook.cli.stored.layout import local_time, summary
from minutebook.journal.store import SessionInfo
from minutebook.journal.stores import open_store

if TYPE_CHECKING:
    from minutebook.agent.entries import Requested


def sessions(
    flags: Flags,
    owner: str | None,
    status: str | None,
    limit: int,
    cursor: int | None,
    as_json: bool,
) -> None:
    async def read(where: str) -> list[SessionInfo]:
        await (store := open_store(where)).open()
        try:
            return await store.sessions(owner, status, cursor, limit + 1)
        finally:
            await store.close()

    where = stores.location(flags)
    gc.freeze()
    found = [] if stores.is_missing(where) else asyncio.run(read(where))
    page, more = found[:limit], found[limit - 1].key if len(found) > limit else None
    waiting = [info for info in page if info.status == "waiting"]
    pending = _pending(flags, waiting) if waiting and (as_json or status) else {}
    if as_json:
        listed = [summary(info) | {"pending": pending.get(info.id, [])} for info in page]
        return say_json({"sessions": listed, "cursor": more})
    if not page:
        return note("no sessions")
    rows = [(i.id, i.status, i.agent, i.owner or "-", local_time(i.updated_at)) for i in page]
    say_table([("ID", "STATUS", "AGENT", "OWNER", "UPDATED"), *rows])
    if pending:
        requests = [(r.id, id, f"{r.tool}({r.arguments})") for id in pending for r in pending[id]]
        say("")
        say_table([("REQUEST", "SESSION", "CALL"), *requests])
    if more is not None:
        note(f"there are more; repeat this with --cursor {more}")


def _pending(flags: Flags, waiting: list[SessionInfo]) -> "dict[str, list[Requested]]":
    with stores.opened(flags) as store:

        async def of(info: SessionInfo) -> "list[Requested]":
            if info.kind == "task":
                return await store.runtime.task(id=info.id).pending()
            if info.kind == "room":
                return await store.runtime.room(info.id).pending()
            return await store.runtime.session(id=info.id).pending()

        return {info.id: store.wait(of(info)) for info in waiting}
