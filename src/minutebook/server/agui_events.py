"""A run's events in AG-UI's words."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from ag_ui import core as ag

from minutebook.agent import entries as e
from minutebook.agent.events import ReplyDiscarded, Result
from minutebook.errors import RunFailed
from minutebook.models.protocol import ReasoningDelta, TextDelta
from minutebook.runtime.names import new_id
from minutebook.server import shapes, views
from minutebook.server.access import Caller

Events = Iterator[ag.BaseEvent]


def joined(events: list[Any]) -> Iterator[object]:
    """Text that is ready together goes as one event, as each is dear to make and to take in."""
    for kind, run in groupby(events, type):
        if kind in (TextDelta, ReasoningDelta):
            yield kind("".join([each.text for each in run]))
        else:
            yield from run


class Translator:
    def __init__(self, given: ag.RunAgentInput, caller: Caller, session: str) -> None:
        self._ids: dict[str, Any] = {"thread_id": given.thread_id, "run_id": given.run_id}
        self._caller = caller
        self._session = session
        self._messages = list(given.messages)  # as the client has them, for taking back a reply
        self._known_results = {
            m.tool_call_id for m in given.messages if isinstance(m, ag.ToolMessage)
        }
        self._reply = new_id()
        self._open: str | None = None  # `text` or `reasoning`, while its message is being written
        self._thought = ""

    def start(self) -> ag.BaseEvent:
        return ag.RunStartedEvent(**self._ids)

    def translate(self, event: object) -> Events:
        match event:
            case TextDelta(text) if text:
                if self._open != "text":
                    yield from self._close()
                    self._open = "text"
                    yield ag.TextMessageStartEvent(message_id=self._reply, role="assistant")
                yield ag.TextMessageContentEvent(message_id=self._reply, delta=text)
            case ReasoningDelta(text) if text and self._caller.inspect and self._open != "text":
                if not self._open:
                    self._open, self._thought = "reasoning", new_id()
                    yield ag.ReasoningStartEvent(message_id=self._thought)
                    yield ag.ReasoningMessageStartEvent(message_id=self._thought, role="reasoning")
                yield ag.ReasoningMessageContentEvent(message_id=self._thought, delta=text)
            case ReplyDiscarded():
                yield from self._close()
                self._reply = new_id()
                yield ag.MessagesSnapshotEvent(messages=self._messages)
            case e.Replied():
                yield from self._replied(event)
            case e.ToolResult() if self._caller.inspect and event.call not in self._known_results:
                result = ag.ToolMessage(id=new_id(), tool_call_id=event.call, content=event.text)
                self._messages.append(result)
                yield ag.ToolCallResultEvent(
                    message_id=result.id, tool_call_id=event.call, content=event.text, role="tool"
                )

    def finish(self, end: Result[Any] | RunFailed) -> Events:
        yield from self._close()
        shown = views.outcome(end, self._session, self._caller)
        if isinstance(end, RunFailed):
            yield ag.RunErrorEvent(message=shown["message"], code=end.kind)
        elif end.status == "completed":
            yield ag.RunFinishedEvent(**self._ids, result=shown["output"])
        elif end.status == "cancelled":
            yield ag.RunFinishedEvent(**self._ids, outcome=ag.RunFinishedCancelledOutcome())
        elif end.status == "waiting" and end.pending:
            outcome = ag.RunFinishedInterruptOutcome(
                interrupts=[self._interrupt(request) for request in end.pending]
            )
            yield ag.RunFinishedEvent(**self._ids, outcome=outcome)
        else:
            yield ag.RunErrorEvent(message=end.reason or end.status, code=end.status)

    def _replied(self, reply: e.Replied) -> Events:
        yield from self._close()
        calls = []
        for ref, call in reply.calls.items() if self._caller.inspect else ():
            function = ag.FunctionCall(name=call.name, arguments=call.arguments)
            calls.append(ag.ToolCall(id=ref, function=function))
            yield ag.ToolCallStartEvent(
                tool_call_id=ref, tool_call_name=call.name, parent_message_id=self._reply
            )
            yield ag.ToolCallArgsEvent(tool_call_id=ref, delta=call.arguments)
            yield ag.ToolCallEndEvent(tool_call_id=ref)
        if reply.text or calls:
            said = ag.AssistantMessage(id=self._reply, content=reply.text, tool_calls=calls or None)
            self._messages.append(said)
        self._reply = new_id()

    def _close(self) -> Events:
        if self._open == "text":
            yield ag.TextMessageEndEvent(message_id=self._reply)
        elif self._open:
            yield ag.ReasoningMessageEndEvent(message_id=self._thought)
            yield ag.ReasoningEndEvent(message_id=self._thought)
        self._open = None

    def _interrupt(self, request: e.Requested) -> ag.Interrupt:
        is_approval = request.kind == "approval"
        reason = "tool_call" if is_approval and self._caller.inspect else "confirmation"
        if not self._caller.may_answer(request):
            return ag.Interrupt(id=request.id, reason=reason, message="Someone else must decide.")
        expiry = request.expires_at and datetime.fromtimestamp(request.expires_at, UTC).isoformat()
        return ag.Interrupt(
            id=request.id,
            reason=reason if is_approval else "input_required",
            message=request.reason or f"{request.tool} {request.arguments}",
            tool_call_id=request.call if self._caller.inspect else None,
            response_schema=shapes.Verdict.model_json_schema() if is_approval else None,
            expires_at=expiry or None,
            metadata={"tool": request.tool, "arguments": request.arguments},
        )
