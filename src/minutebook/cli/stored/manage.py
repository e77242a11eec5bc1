"""Cancelling and erasing sessions."""

from collections.abc import Sequence

from minutebook.cli import stores
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, plural, say
from minutebook.errors import SessionNotFound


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


def _report_erased(ids: Sequence[str]) -> None:
    for id in ids:
        say(id)
    note(f"erased {plural(len(ids), 'session')}")
