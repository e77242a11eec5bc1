"""Sending a message or resuming, and seeing the run to its rest."""

import shlex
import sys
from contextlib import aclosing, closing
from typing import Any

from msgspec.structs import replace

from minutebook.agent.events import Result
from minutebook.cli import exits, stores
from minutebook.cli.building import agents
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.logs import log_as_lines
from minutebook.cli.output import (
    complain,
    dollars,
    is_terminal,
    note,
    plural,
    say_json,
    stdout_reserved,
)
from minutebook.cli.talking import requests
from minutebook.cli.talking.viewers import PipeViewer, TerminalViewer, Viewer
from minutebook.errors import InvalidInput, RunFailed, SessionNotFound
from minutebook.messages import Input
from minutebook.runtime import Session

_FIXES = {
    "auth": "check the provider's key",
    "connection": "check that the server is up and its address is right",
    "not_found": "check the model's name and --base-url",
    "quota": "add credit at the provider, or give another --model",
    "download": "check the network, or give another --model",
    "context_overflow": "give a --model with a larger context window",
}

_LIMIT_FLAGS = {
    "rounds": "--max-rounds",
    "usd": "--budget-usd",
    "tokens": "--budget-tokens",
    "seconds": "--deadline",
}


class Conversation:
    """A session with its agent, as a verb that calls a model needs it."""

    def __init__(
        self, store: stores.OpenStore, flags: Flags, id: str | None, owner: str | None
    ) -> None:
        self._store = store
        self._flags = flags
        self._is_announced = False
        log_as_lines()
        handle = store.runtime.session(id=id, owner=owner)
        try:
            if (info := store.wait(handle.info())).kind == "task":
                follow_up = f"{flags.command('code')} --session {shlex.quote(info.id)} TASK"
                raise InvalidInput(f"{info.id!r} is a coding task; follow it up with `{follow_up}`")
            stored = agents.Stored(info.id, store.wait(handle.setup()))
        except SessionNotFound:
            stored = None
        with stdout_reserved():
            agent = agents.build(flags, stored)
        self.session: Session[Any] = store.runtime.session(agent, handle.id, owner=owner)

    def turn(self, input: Input | None, as_json: bool = False, attended: bool = False) -> Exit:
        """Send a message, or without one resume, and tell the user how it ended.

        `attended` is for a chat, where the person resumes and answers requests in place.
        """
        id = self.session.id
        resume = "/resume" if attended else self._flags.command("resume", id)
        outcome: object
        try:
            result = self._watch(input, as_json)
            self._explain(result, attended)
            outcome, code = _jsonable(result) if as_json else None, exits.for_result(result)
        except RunFailed as failure:
            fix = f"{_FIXES[failure.kind]}, then " if failure.kind in _FIXES else ""
            complain(f"{str(failure).removesuffix('.')}; {fix}try again with `{resume}`")
            outcome = {
                "session": id,
                "status": "failed",
                "reason": str(failure),
                "kind": failure.kind,
            }
            code = exits.for_failure(failure)
        except KeyboardInterrupt:
            note(f"interrupted; carry on with `{resume}`")
            outcome, code = {"session": id, "status": "interrupted"}, Exit.INTERRUPTED
        if as_json:
            say_json(outcome)
        return code

    def _explain(self, result: Result[Any], attended: bool) -> None:
        if result.status == "waiting" and attended:
            return
        if result.status != "completed":
            flag = _LIMIT_FLAGS.get(result.limit or "")
            note(f"{result.status}: {result.reason}" + (f"; {flag} sets it" if flag else ""))
        for request in result.pending:
            requests.announce(request, self._flags)
        if not attended and sys.stderr.isatty() and result.usage.total_tokens:
            note(f"{plural(result.usage.total_tokens, 'token')}, cost {dollars(result.cost)}")

    def _watch(self, input: Input | None, as_json: bool) -> Result[Any]:
        with stdout_reserved() as out:
            viewing = TerminalViewer if is_terminal(out) else PipeViewer
            with closing(Viewer() if as_json else viewing(out)) as viewer:
                return self._store.wait(self._stream(input, viewer))

    async def _stream(self, input: Input | None, viewer: Viewer) -> Result[Any]:
        async with aclosing(self.session.stream(input)) as events:
            async for event in events:
                if not self._is_announced:  # only now is there a session to come back to
                    note(f"session {self.session.id}")
                    self._is_announced = True
                viewer.take(event)
        assert isinstance(event, Result)
        return event


def ask(flags: Flags, input: Input, id: str | None, owner: str | None, as_json: bool) -> int:
    with stores.opened(flags, create=True) as store:
        return Conversation(store, flags, id, owner).turn(input, as_json)


def _jsonable(result: Result[Any]) -> Result[Any]:
    if isinstance(result.output, str):
        return result
    from pydantic_core import to_jsonable_python

    return replace(result, output=to_jsonable_python(result.output, fallback=str))
