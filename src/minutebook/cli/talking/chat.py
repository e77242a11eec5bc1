"""A conversation, a line at a time."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from shlex import quote

from minutebook.cli import exits, stores
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.inputs import decode
from minutebook.cli.output import note
from minutebook.cli.talking import requests
from minutebook.cli.talking.talk import Conversation
from minutebook.errors import AlreadyAnswered, InvalidInput, SessionNotFound
from minutebook.messages import MAX_CONTENT_SIZE

HELP = '/resume carries on a run, /exit or Ctrl-D leaves, and """ encloses many lines'
QUOTES = '"""'


def chat(flags: Flags, id: str | None, owner: str | None) -> int:
    with stores.opened(flags, create=True) as store:
        conversation = Conversation(store, flags, id, owner)
        if not sys.stdin.isatty():
            return _converse(store, conversation, _piped_line, attended=False)
        with suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` editing and history)
        note(HELP)
        with suppress(SessionNotFound):
            status = store.wait(conversation.session.info()).status
            if status in ("waiting", "paused", "unfinished"):
                note(f"the last run is {status}: /resume carries it on")
            elif status in ("interrupted", "failed"):
                note(f"the last run is {status}: /resume carries it on, and a message cancels it")
        try:
            return _converse(store, conversation, _typed_line, attended=True)
        finally:
            with suppress(SessionNotFound):
                stored = store.wait(conversation.session.info())
                note(f"come back with `{flags.command('chat')} --session {quote(stored.id)}`")


def _converse(
    store: stores.OpenStore, conversation: Conversation, read: Callable[[str], str], attended: bool
) -> Exit:
    """A person may try again after a failure. A script's later lines would bury it."""
    while (text := store.meanwhile(partial(_message, read))) is not None:
        command = text.strip().lower()
        if command in ("/exit", "/quit"):
            break
        if command == "/help":
            note(HELP)
        elif not attended and command:
            if code := conversation.turn(None if command == "/resume" else text):
                return code
        elif command:
            try:
                _attended_turn(store, conversation, None if command == "/resume" else text)
            except (InvalidInput, SessionNotFound, AlreadyAnswered) as error:
                exits.report(error)
    return Exit.SUCCESS


def _attended_turn(store: stores.OpenStore, conversation: Conversation, text: str | None) -> None:
    session = conversation.session
    while conversation.turn(text, attended=True) == Exit.WAITING:
        if not (pending := store.wait(session.pending())):
            return
        for request in pending:
            _forget_typing()
            try:
                record = store.meanwhile(partial(requests.asked, request, session, _typed_line))
            except (EOFError, KeyboardInterrupt):
                return note("it still waits; /resume asks again")
            store.wait(record())
        text = None


def _forget_typing() -> None:
    """What was typed before a request was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _message(read: Callable[[str], str]) -> str | None:
    try:
        line = read("> ")
    except EOFError:
        return None
    if line.strip() != QUOTES:
        return line
    lines = []
    with suppress(EOFError):
        while (line := read(". ")).strip() != QUOTES:
            lines.append(line)
    return "\n".join(lines)


def _typed_line(prompt: str) -> str:
    if not sys.stdout.isatty():  # `input` would write its prompt among the answers
        print(prompt, end="", file=sys.stderr, flush=True)
        prompt = ""
    try:
        return input(prompt)
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        raise


def _piped_line(prompt: str) -> str:
    if not (line := sys.stdin.buffer.readline(MAX_CONTENT_SIZE + 1)):
        raise EOFError
    if len(line) > MAX_CONTENT_SIZE:
        raise InvalidInput(f"a line is longer than the limit of {MAX_CONTENT_SIZE:,} bytes")
    return decode(line, "standard input").removesuffix("\n")
