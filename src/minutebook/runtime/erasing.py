"""Deleting sessions, along with what they keep outside the store."""

from collections.abc import Sequence
from typing import Any

from minutebook.journal.store import SessionInfo, Store

_PAGE = 1000


async def erase(
    store: Store, ids: Sequence[str] | None, owner: str | None, **filters: Any
) -> list[str]:
    """See `Store.delete`."""
    known = [await store.get(id) for id in ids] if ids else await _tasks(store, owner)
    # An imported task has the uid of its original, and the snapshots are the original's.
    tasks = {
        each.id: each.uid for each in known if each and each.kind == "task" and not each.imported
    }
    deleted = await store.delete(ids=ids, owner=owner, **filters)
    for id in tasks.keys() & deleted:
        from minutebook.team import snapshots

        await snapshots.erase(tasks[id])
    return deleted


async def _tasks(store: Store, owner: str | None) -> Sequence[SessionInfo | None]:
    found = page = await store.sessions(owner, None, None, _PAGE, "task")
    while len(page) == _PAGE:
        page = await store.sessions(owner, None, page[-1].key, _PAGE, "task")
        found = found + page
    return found
