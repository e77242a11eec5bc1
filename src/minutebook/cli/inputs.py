"""Reading what the user hands over: prompts, attachments and files."""

import array
import mimetypes
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from minutebook import reading
from minutebook.cli.output import note
from minutebook.errors import InvalidInput
from minutebook.messages import MAX_CONTENT_SIZE, Content, File, Image, Text, is_blank, to_content


def message(words: Sequence[str], attachments: Sequence[str]) -> tuple[Content, ...]:
    said = _prompt(words, 'ask "Why is the sky blue?"')
    parts = to_content([*([said] if said.strip() else []), *map(_attachment, attachments)])
    if is_blank(parts):
        raise InvalidInput("the prompt is empty; give it as an argument or on standard input")
    return parts


def task(words: Sequence[str]) -> str:
    if not (said := _prompt(words, 'code "Fix the failing test"')).strip():
        raise InvalidInput("the task is empty; give it as an argument or on standard input")
    return said


def _prompt(words: Sequence[str], example: str) -> str:
    if not words and sys.stdin.isatty():
        raise InvalidInput(f"give a prompt, as in `minutebook {example}`")
    if not words or "-" in words:
        at = words.index("-") if words else 0
        if sys.stdin.isatty():
            note('reading standard input in place of "-"; Ctrl-D ends it')
        piped = read_text(sys.stdin.buffer, "standard input", MAX_CONTENT_SIZE)
        piped = piped.rstrip().lstrip("\n")
        if words and not piped:
            raise InvalidInput('"-" stands for standard input, which is empty; or quote the prompt')
        text = "\n\n".join(filter(None, [" ".join(words[:at]), piped, " ".join(words[at + 1 :])]))
    else:
        text = " ".join(words)
        if _input_waits():
            note('standard input was not read; to send it too, add "-" to the prompt')
    return text


def read_text(file: BinaryIO, name: str, limit: int) -> str:
    data = file.read(limit + 1)
    if len(data) > limit:
        raise InvalidInput(f"{name} is larger than the limit of {limit // 2**20:,} MiB")
    return decode(data, name)


def decode(data: bytes, name: str) -> str:
    try:
        return reading.decode(data)
    except ValueError as error:
        raise InvalidInput(f"{name} {str(error).removeprefix('it ')}") from error


def _attachment(name: str) -> Content:
    try:
        data = reading.read_bytes(path := Path(name).expanduser(), MAX_CONTENT_SIZE, pipes=True)
    except ValueError as error:
        raise InvalidInput(f"cannot attach {name}: {error}") from error
    media_type = mimetypes.guess_type(path.name)[0] or ""
    if not data:
        raise InvalidInput(f"cannot attach {name}: it is empty")
    if media_type == "application/pdf":
        return File(data, media_type, path.name)
    if media_type.startswith("image/") and media_type != "image/svg+xml":
        return Image(data, media_type)
    try:
        return Text(f'\n\n<file name="{path.name}">\n{decode(data, name)}\n</file>')
    except InvalidInput as error:
        raise InvalidInput(f"cannot attach {name}: it is no image, PDF or UTF-8 text") from error


def _input_waits() -> bool:
    """Reading to find out would hang under a parent that leaves the pipe open."""
    waiting = array.array("i", [0])
    if sys.platform != "win32" and sys.stdin and not sys.stdin.isatty():
        import fcntl
        import termios

        with suppress(OSError):
            fcntl.ioctl(sys.stdin, termios.FIONREAD, waiting)
    return waiting[0] > 0
