"""Resuming a conversation, a room or a coding task, whichever the id names."""

from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.errors import InvalidInput


def resume(flags: Flags, id: str, owner: str | None, as_json: bool) -> int:
    with stores.opened(flags) as store:
        info = store.wait(store.runtime.session(id=id, owner=owner).info())
        if info.kind == "task":
            flags.report.expect_of(info.id, as_json)
            from minutebook.cli.coding import tasks

            return tasks.resume(store, flags, info.id, owner)
        if name := flags.for_a_team():
            raise InvalidInput(f"{name} is for coding tasks, and {id!r} is none")
        if info.kind != "room":
            from minutebook.cli.talking.talk import Conversation

            return Conversation(store, flags, id, owner).turn(None, as_json)
    from minutebook.cli.rooms import opening

    return opening.resume(flags, info.id, owner, as_json)
