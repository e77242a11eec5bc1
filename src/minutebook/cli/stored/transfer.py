"""Exporting sessions, and telling the kinds of imported files apart."""

import asyncio
import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.cli.inputs import read_text
from minutebook.cli.output import note, plural, say, say_json_line
from minutebook.errors import InvalidInput
from minutebook.runtime import Runtime
from minutebook.runtime.archive import Archive
from minutebook.runtime.openai_chat import retell

MAX_IMPORT_SIZE = 1024 * 1024 * 1024
_BATCH = 500
_VISIBLE = re.compile(r"\S")


def export(flags: Flags, ids: Sequence[str], output: str | None) -> None:
    with stores.opened(flags) as store:
        if output in (None, "-"):
            return store.wait(_export(store.runtime, ids, None))
        path = Path(output).expanduser().resolve()
        if path == Path(stores.location(flags)).expanduser().resolve():
            raise InvalidInput(f"{output} is the store itself; export to another file")
        if not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise InvalidInput(f"--output needs a file in a folder that exists, not {output}")
        # Moved into place when whole, so that a failure spoils no earlier export.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (draft := Path(folder, path.name)).touch(0o600)
            with draft.open("w") as file:
                store.wait(_export(store.runtime, ids, file))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)


def import_(flags: Flags, file: BinaryIO, id: str | None, owner: str | None) -> None:
    if file.isatty():
        raise InvalidInput("name the file to import, or pipe it in")
    text = read_text(file, "the file to import", MAX_IMPORT_SIZE)
    chats = _chats(text)
    if chats and len(chats) > 1:
        if id is not None:
            raise InvalidInput(f"one id cannot name the {len(chats)} chats of this file")
        _rehearse(chats)
    with stores.opened(flags, create=True) as store:
        runtime = store.runtime
        if chats is None:
            ids = store.wait(runtime.import_sessions(text, id=id, owner=owner))
        else:
            ids = store.wait(_store_chats(runtime, chats, id, owner))
    for each in ids:
        say(each)
    note(f"imported {plural(len(ids), 'session')}")


async def _export(runtime: Runtime, ids: Sequence[str], file: TextIO | None) -> None:
    for id in ids:  # first, so that a wrong id writes nothing
        await runtime.session(id=id).info()
    for id in dict.fromkeys(ids):
        async for line in runtime.export(id):
            say_json_line(line, file)


def _chats(text: str) -> list[Any] | None:
    """The lists of messages in the text, or None if it is an export."""
    values: list[Any] = []
    decoder, at = json.JSONDecoder(), 0
    while (at := _next_value(text, at)) < len(text):
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise InvalidInput(
                f"line {error.lineno} cannot be imported: it is not valid JSON ({error.msg},"
                f" column {error.colno})"
            ) from error
        except (RecursionError, ValueError) as error:
            raise InvalidInput(f"the JSON cannot be imported: {error}") from error
        if not values and _has(value, "type") and not _has(value, "role", "messages"):
            return None
        values.append(value)
    if not values:
        raise InvalidInput("there is nothing to import: the input is empty")
    if _has(values[0], "role"):
        return [values]
    if len(values) == 1 and isinstance(values[0], list) and values[0]:
        values = values[0] if _has(values[0][0], "messages") else values
    if not all(isinstance(value, list) or _has(value, "messages") for value in values):
        raise InvalidInput(
            'this is neither an export nor a chat: give a list of messages, {"messages": [...]},'
            ' or a message on each line, each with "role" and "content"'
        )
    return [value if isinstance(value, list) else value["messages"] for value in values]


async def _store_chats(
    runtime: Runtime, chats: Sequence[Any], id: str | None, owner: str | None
) -> list[str]:
    """Many at a time, so that they share an fsync."""
    ids: list[str] = []
    for first in range(0, len(chats), _BATCH):
        batch = chats[first : first + _BATCH]
        ids += await asyncio.gather(*(runtime.import_chat(c, id=id, owner=owner) for c in batch))
    return ids


def _rehearse(chats: Sequence[Any]) -> None:
    """So that a fault in one imports none."""
    for number, chat in enumerate(chats, 1):
        try:
            retell(chat, Archive.new("rehearsal", {}, None))
        except InvalidInput as error:
            raise InvalidInput(f"chat {number}: {error}") from error


def _has(value: object, *keys: str) -> bool:
    return isinstance(value, dict) and any(key in value for key in keys)


def _next_value(text: str, at: int) -> int:
    found = _VISIBLE.search(text, at)
    return found.start() if found else len(text)
