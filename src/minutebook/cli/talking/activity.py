"""The line that tells a person of an event other than a message or a reply."""

from minutebook.agent.entries import (
    Answered,
    AttemptFailed,
    Compacted,
    HandedOff,
    LimitReached,
    MemoryFailed,
    Replied,
    ToolResult,
)
from minutebook.agent.events import Notice, SubagentEvent, ToolProgress
from minutebook.messages import File, HasParts, Image, Text, ToolCall


def lines(event: object) -> list[str]:
    """A reply has a line for each call, and a subagent's lines bear its name."""
    if isinstance(event, SubagentEvent):
        return [f"{event.agent}: {line}" for line in lines(event.event)]
    events = event.tool_calls if isinstance(event, Replied) else [event]
    return [line for each in events if (line := activity(each))]


def activity(event: object) -> str | None:
    match event:
        case ToolCall():
            return f"→ {event.name}({event.arguments})"
        case ToolProgress():
            share = "" if event.fraction is None else f" ({event.fraction:.0%})"
            return f"… {event.name}: {event.message}{share}"
        case ToolResult() if event.error:
            return f"✗ {event.name} ({event.error}): {content(event)}"
        case ToolResult():
            return f"← {event.name}: {content(event)}"
        case AttemptFailed() if event.next:
            step = "trying again" if event.next == event.model else f"trying {event.next}"
            wait = f" in {event.wait:.1f} s" if event.wait else ""
            return f"{event.model} failed ({event.kind}), {step}{wait}: {event.message}"
        case LimitReached() if event.limit == "rounds":
            return f"{event.reason}; summing up"
        case Answered():
            by = f" by {event.by}" if event.by else ""
            reason = f": {event.reason}" if event.reason else ""
            return f"request {event.request} {event.decision}{by}{reason}"
        case HandedOff():
            return f"handed over to {event.agent}"
        case Compacted():
            return f"compacted from about {event.tokens_before:,} tokens to {event.tokens_after:,}"
        case Notice() | MemoryFailed():
            return event.message
    return None


def content(holder: HasParts) -> str:
    """The text of a message or result, with a label for each attachment."""
    pieces = []
    for part in holder.parts:
        if isinstance(part, Text):
            pieces.append(part.text)
        elif isinstance(part, Image) and part.url:
            pieces.append(f"\n[image at {part.url}]")
        elif isinstance(part, Image | File):
            name = part.name if isinstance(part, File) else "image"
            pieces.append(f"\n[{name}, {part.media_type}, {len(part.data):,} bytes]")
    return "".join(pieces).removeprefix("\n")
