"""A stored session, for reading."""

from minutebook.agent.entries import (
    AgentChanged,
    AttemptFailed,
    Briefed,
    CancelRequested,
    Interrupted,
    MessageSent,
    Noted,
    Paused,
    Replied,
    Requested,
    Resumed,
    Ruled,
    RunEnded,
    RunErrored,
    SubagentStarted,
)
from minutebook.agent.events import Event
from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.cli.output import one_line, say, say_json
from minutebook.cli.stored import show_room
from minutebook.cli.stored.decisions import of_subagent
from minutebook.cli.stored.layout import aside, block, local_time, summary
from minutebook.cli.talking.activity import activity, content
from minutebook.cli.talking.requests import described
from minutebook.runtime import Runtime, Session


def journal(flags: Flags, id: str, owner: str | None, full: bool, as_json: bool) -> None:
    with stores.opened(flags) as store:
        session = store.runtime.session(id=id, owner=owner)
        if (kind := store.wait(session.info()).kind) == "room":
            return store.wait(show_room.show(store.runtime.room(id), full, as_json))
        if kind == "task":
            from minutebook.cli.stored import show_task

            task = store.runtime.task(id=id)
            return store.wait(show_task.show(store.runtime, task, full, as_json))
        store.wait(_as_json(session) if as_json else _as_text(store.runtime, session, full))


async def _as_json(session: Session) -> None:
    entries = [entry async for entry in session.events(follow=False)]
    say_json({**summary(await session.info()), "entries": entries})


async def _as_text(runtime: Runtime, session: Session, full: bool) -> None:
    info = await session.info()
    owner = f", owner {info.owner}" if info.owner else ""
    say(f"session {info.id}: {info.status}{owner}, begun {local_time(info.created_at)}", bold=True)
    async for entry in session.events(follow=False):
        match entry:
            case MessageSent():
                say("\nuser", bold=True)
                block(content(entry))
            case Replied():
                say("\nassistant", bold=True)
                if full and entry.reasoning:
                    aside(f"thinking: {entry.reasoning}", full)
                if entry.text.strip():
                    block(entry.text)
                for call in entry.tool_calls:
                    aside(activity(call), full)
            case SubagentStarted():
                async for decision in of_subagent(runtime, entry):
                    aside(f"policy, for {decision.agent}: {decision}", full=True)
            case Ruled():
                aside(one_line(f"policy: {entry.verdict} {entry.name}: {entry.reason}"), full=True)
            case _:
                aside(activity(entry) or _record(entry), full)
    for request in await session.pending():
        say(f"\n{described(request)}", bold=True)


def _record(entry: Event) -> str | None:
    """What a live run tells by other means."""
    match entry:
        case AgentChanged(setup):
            models = f" on {', '.join(map(str, setup.models))}" if setup.models else ""
            instructions = f": {setup.instructions}" if setup.instructions else ""
            return f"agent {setup.name}{models}{instructions}"
        case Briefed() if entry.instructions:
            return f"instructions: {entry.instructions}"
        case AttemptFailed():
            return f"{entry.model} failed ({entry.kind})"
        case RunErrored():
            return f"failed: {entry.message}"
        case Interrupted():
            return "interrupted"
        case Noted():
            return f"told the model: {entry.text}"
        case Requested():
            return f"request {entry.id} asks for an {entry.kind} for {entry.tool}"
        case Paused():
            return "paused"
        case Resumed():
            return "resumed"
        case CancelRequested():
            return f"asked to cancel: {entry.reason}"
        case RunEnded() if entry.status != "completed":
            return f"{entry.status}: {entry.reason}"
    return None
