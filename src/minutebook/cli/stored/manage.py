"""Listing, cancelling and erasing sessions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from minutebook.cli import stores
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, plural, say, say_json, say_table
from minutebook.cli.stored.layout import local_time, summary
from minutebook.errors import SessionNotFound
from minutebook.journal.store import SessionInfo
from minutebook.runtime import Room, Session

if TYPE_CHECKING:
    from minutebook.runtime.task import Task


def sessions(
    flags: Flags,
    owner: str | None,
    status: str | None,
    limit: int,
    cursor: int | None,
    as_json: bool,
) -> None:
    with stores.opened(flags) as store:
        page = store.wait(
            store.runtime.sessions(owner=owner, status=status, limit=limit, cursor=cursor)
        )
        waiting = [_handle(store, info) for info in page if info.status == "waiting"]
        pending = {session.id: store.wait(session.pending()) for session in waiting}
    if as_json:
        listed = [summary(info) | {"pending": pending.get(info.id, [])} for info in page]
        say_json({"sessions": listed, "cursor": page.cursor})
    elif not page:
        note("no sessions")
    else:
        rows = [(i.id, i.status, i.agent, i.owner or "-", local_time(i.updated_at)) for i in page]
        say_table([("ID", "STATUS", "AGENT", "OWNER", "UPDATED"), *rows])
        if status == "waiting":
            requests = [
                (r.id, id, f"{r.tool}({r.arguments})") for id in pending for r in pending[id]
            ]
            say("")
            say_table([("REQUEST", "SESSION", "CALL"), *requests])
        if page.cursor is not None:
            note(f"there are more; repeat this with --cursor {page.cursor}")


def cancel(
    flags: Flags, id: str, reason: str | None, queued: bool, keep: bool, owner: str | None
) -> Exit:
    with stores.opened(flags) as store:
        if (kind := store.wait(store.runtime.session(id=id, owner=owner).info()).kind) == "room":
            store.wait(store.runtime.room(id, owner=owner).end())
            note(f"room {id} has ended")
            return Exit.SUCCESS
        if kind == "task":
            from minutebook.cli.coding import rollback

            return rollback.cancel(
                store, flags, store.runtime.task(id=id, owner=owner), reason, queued, keep
            )
        cancelled = store.wait(store.runtime.session(id=id, owner=owner).cancel(reason, queued))
    note(
        f"cancelled the run of session {id}" if cancelled else f"session {id} has no run to cancel"
    )
    return Exit.SUCCESS


def delete(flags: Flags, ids: Sequence[str], owner: str | None) -> None:
    with stores.opened(flags) as store:
        deleted = store.wait(store.runtime.delete(*ids, owner=owner))
    _report_erased(deleted)
    if missing := set(ids) - set(deleted):
        raise SessionNotFound(min(missing))


def prune(flags: Flags, older_than: float, owner: str | None) -> None:
    with stores.opened(flags) as store:
        _report_erased(store.wait(store.runtime.prune(older_than, owner=owner)))


def _handle(store: stores.OpenStore, info: SessionInfo) -> "Session | Room | Task":
    if info.kind == "task":
        return store.runtime.task(id=info.id)
    return store.runtime.room(info.id) if info.kind == "room" else store.runtime.session(id=info.id)


def _report_erased(ids: Sequence[str]) -> None:
    for id in ids:
        say(id)
    note(f"erased {plural(len(ids), 'session')}")
