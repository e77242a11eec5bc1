"""Forking a session."""

from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, say
from minutebook.errors import InvalidInput


def fork(flags: Flags, id: str, at: int | None, new_id: str | None, owner: str | None) -> None:
    with stores.opened(flags) as store:
        session = store.runtime.session(id=id, owner=owner)
        if store.wait(session.info()).kind == "task":
            raise InvalidInput(
                f"{id!r} is a coding task, which cannot be forked, as it has one workspace;"
                " roll it back to a step, and follow it up"
            )
        copy = store.wait(session.fork(at, new_id))
        is_unfinished = store.wait(copy.info()).status == "interrupted"
    say(copy.id)
    if is_unfinished:
        note(f"forked in mid-run; carry on with `{flags.command('resume', copy.id)}`")
