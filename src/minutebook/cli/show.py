"""A stored session, for reading."""

from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec import Struct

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
from minutebook.cli.activity import activity, content
from minutebook.cli.flags import Flags
from minutebook.cli.manage import local_time, summary
from minutebook.cli.output import dollars, one_line, say, say_json, say_table
from minutebook.cli.requests import described
from minutebook.errors import SessionNotFound
from minutebook.messages import ToolCall, Usage
from minutebook.rooms import BotMessage
from minutebook.runtime import Room, Runtime, Session
from minutebook.runtime.accounts import UsageRow

BRIEF_WIDTH = 200


class Decision(Struct, frozen=True):
    agent: str
    tool: str
    arguments: str
    verdict: str
    reason: str
    at: float

    def __str__(self) -> str:
        call = one_line(f"{self.tool}({self.arguments})", BRIEF_WIDTH // 2)
        return f"{self.verdict} {call}: {one_line(self.reason)}"


def journal(flags: Flags, id: str, owner: str | None, full: bool, as_json: bool) -> None:
    with stores.opened(flags) as store:
        session = store.runtime.session(id=id, owner=owner)
        if (kind := store.wait(session.info()).kind) == "room":
            return store.wait(_room(store.runtime.room(id), full, as_json))
        if kind == "task":
            from minutebook.cli import show_task

            task = store.runtime.task(id=id)
            return store.wait(show_task.show(store.runtime, task, full, as_json))
        store.wait(_as_json(session) if as_json else _as_text(store.runtime, session, full))


async def decisions(runtime: Runtime, session: Session, agent: str) -> AsyncIterator[Decision]:
    """What the policy said of each call, in a session and its subagents'."""
    calls: dict[str, ToolCall] = {}
    async for entry in session.events(follow=False):
        if isinstance(entry, Replied):
            calls = entry.calls
        elif isinstance(entry, Ruled):
            arguments = calls[entry.call].arguments if entry.call in calls else ""
            yield Decision(agent, entry.name, arguments, entry.verdict, entry.reason, entry.at)
        elif isinstance(entry, SubagentStarted):
            async for each in _of_subagent(runtime, entry):
                yield each


async def _of_subagent(runtime: Runtime, entry: SubagentStarted) -> AsyncIterator[Decision]:
    with suppress(SessionNotFound):  # it never began
        async for each in decisions(runtime, runtime.session(id=entry.session), entry.name):
            yield each


def usage(flags: Flags, id: str, owner: str | None, as_json: bool) -> None:
    with stores.opened(flags) as store:
        rows = store.wait(store.runtime.session(id=id, owner=owner).usage())
    costs = [row.cost for row in rows if row.cost is not None]
    total = UsageRow(
        "total",
        "",
        sum(row.attempts for row in rows),
        sum(row.failures for row in rows),
        sum(row.seconds for row in rows),
        sum((row.usage for row in rows), Usage()),
        sum(costs) if len(costs) == len(rows) else None,
        sum(row.known_cost for row in rows),
    )
    if as_json:
        return say_json({"id": id, "rows": rows, "usage": total.usage, "cost": total.cost})
    heading = ("AGENT", "MODEL", "CALLS", "FAILED", "INPUT", "CACHED", "OUTPUT", "SECONDS", "COST")
    say_table([heading, *map(_cells, [*rows, total])])


def _cells(row: UsageRow) -> list[str]:
    used = row.usage
    counts = (row.attempts, row.failures, used.input_tokens, used.cache_read_tokens)
    numbers = [f"{count:,}" for count in (*counts, used.output_tokens)]
    partly = f", at least {dollars(row.known_cost)}" if row.cost is None and row.known_cost else ""
    return [row.agent, row.model, *numbers, f"{row.seconds:.1f}", dollars(row.cost) + partly]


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
                async for decision in _of_subagent(runtime, entry):
                    aside(f"policy, for {decision.agent}: {decision}", full=True)
            case Ruled():
                aside(one_line(f"policy: {entry.verdict} {entry.name}: {entry.reason}"), full=True)
            case _:
                aside(activity(entry) or _record(entry), full)
    for request in await session.pending():
        say(f"\n{described(request)}", bold=True)


async def _room(room: Room, full: bool, as_json: bool) -> None:
    info, status, config = await room.info(), await room.status(), await room.config()
    messages, pending = [each async for each in room.transcript()], await room.pending()
    if as_json:
        return say_json({**summary(info), "room": status, "messages": messages, "pending": pending})
    why = f" ({status.end_reason})" if status.end_reason else ""
    say(f"room {info.id}: {status.status}{why}, begun {local_time(info.created_at)}", bold=True)
    aside(config.topic and f"topic: {config.topic}", full)
    for bot in config.bots:
        facts = ", ".join(filter(None, [bot.role, bot.agent, bot.model, "muted" * bot.muted]))
        aside(f"bot {bot.name}{facts and f' ({facts})'}: {bot.system_prompt}".rstrip(": "), full)
    for each in messages:
        say(
            f"\n{each.bot if isinstance(each, BotMessage) else each.talker_name + ' (human)'}",
            bold=True,
        )
        block(each.content)
    for request in pending:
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


def aside(text: str | None, full: bool) -> None:
    if text:
        block(text if full else one_line(text, BRIEF_WIDTH), dim=True)


def block(text: str, dim: bool = False) -> None:
    """Indented, so that no text can pass for another speaker's heading."""
    say("  " + text.strip("\n").replace("\n", "\n  "), dim=dim)
