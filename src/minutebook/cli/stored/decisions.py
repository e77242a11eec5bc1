"""What the policy said of each call, read from the journals."""

from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec import Struct

from minutebook.agent.entries import (
    Replied,
    Ruled,
    SubagentStarted,
)
from minutebook.cli.output import one_line
from minutebook.cli.stored.layout import BRIEF_WIDTH
from minutebook.errors import SessionNotFound
from minutebook.messages import ToolCall
from minutebook.runtime import Runtime, Session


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
            async for each in of_subagent(runtime, entry):
                yield each


async def of_subagent(runtime: Runtime, entry: SubagentStarted) -> AsyncIterator[Decision]:
    with suppress(SessionNotFound):  # it never began
        async for each in decisions(runtime, runtime.session(id=entry.session), entry.name):
            yield each
