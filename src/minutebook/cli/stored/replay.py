"""Replaying a session against the agent that would resume it."""

import dataclasses

from minutebook import testing
from minutebook.cli import stores
from minutebook.cli.building import agents
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.output import say, say_json, stdout_reserved
from minutebook.errors import InvalidInput


def replay(flags: Flags, id: str, owner: str | None, as_json: bool) -> Exit:
    with stores.opened(flags) as store, stdout_reserved():
        session = store.runtime.session(id=id, owner=owner)
        if store.wait(session.info()).kind == "task":
            raise InvalidInput(
                f"{id!r} is a coding task, which cannot be replayed; `show` tells it"
            )
        setup = store.wait(session.setup())
        # Hooks see the models' names. Nothing else of them is needed, such as a key.
        specs = setup.models if setup else ()
        models = [testing.ScriptedModel(name=str(spec)) for spec in specs or ["stored"]]
        agent = agents.build(flags, agents.Stored(id, setup), models)
        report = store.wait(testing.replay(session, agent))
    if as_json:
        say_json({"ok": report.ok, **dataclasses.asdict(report)})
    else:
        say(str(report))
    return Exit.SUCCESS if report.ok else Exit.ERROR
