"""What a request to the user is about."""

import json
from typing import Any

from minutebook.agent.entries import Requested
from minutebook.tui import diffs
from minutebook.tui.lines import DIM, Line, brief, split


def arguments(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"arguments": text}


def gist(text: str) -> str:
    """The one argument of a call that says most about it."""
    given = arguments(text)
    telling = [given[name] for name in ("command", "pattern", "path") if name in given]
    return brief(str(next(iter([*telling, *given.values()]), "")))


def question(request: Requested) -> tuple[str, list[str]]:
    """With the answers on offer."""
    given = arguments(request.arguments)
    if request.tool != "ask_user":
        return f"What is the result of {request.tool} {request.arguments}?", []
    return str(given.get("question")), [str(each) for each in given.get("choices") or ()]


def effect(request: Requested, preview: str | None) -> list[Line]:
    """All that an approval would let happen: the diff, or else every argument."""
    if preview and "\nBinary files " not in f"\n{preview}":
        lines = diffs.coloured(preview)
        return lines[1:] if lines[0] == Line() else lines
    lines = []
    for name, value in arguments(request.arguments).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if "\n" not in text and (request.tool, name) == ("shell", "command"):
            lines += split(Line(text, "bold", "$ ", DIM, "exact"))
        elif "\n" not in text and len(name) < 30:
            lines += split(Line(text, "", f"{name}: ", DIM, "exact"))
        else:  # numbered, so that a line's end differs from the window's
            lines += split(Line(f"{name}:", DIM, fit="exact"))
            for number, each in enumerate(text.split("\n"), 1):
                lines += split(Line(each, "bold", f"{number:>3} ", DIM, "exact"))
    return lines
