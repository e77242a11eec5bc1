"""What a session shows live: the reply being written, and what its tools report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from minutebook import jsonio
from minutebook.agent import entries as e
from minutebook.agent.events import Event, Notice, ReplyDiscarded, SubagentEvent, ToolProgress
from minutebook.agent.state import AgentState
from minutebook.engine.view import View
from minutebook.journal.entry import Entry
from minutebook.messages import Reasoning, Text
from minutebook.models.protocol import Delta, ReasoningDelta, TextDelta, ToolCallDelta


class SessionScreen:
    def __init__(self, view: View[AgentState], emit: Callable[[Event], None]) -> None:
        self.deltas: list[Delta] = []  # of the reply being written, for those who join late
        self.run = 0  # that live events belong to
        self._view = view
        self._emit = emit

    def draft(self) -> Sequence[Delta]:
        return list(_joined(self.deltas))

    def pack(self, event: Event) -> bytes:
        path = []
        while isinstance(event, SubagentEvent):
            path.append((event.call, event.agent))
            event = event.event
        return jsonio.encode((self.run, path, event))

    def unpack(self, packed: bytes, in_step: bool) -> None:
        run, path, event = jsonio.decode(_decoder(), packed)
        for call, agent in reversed(path):
            event = SubagentEvent(call, agent, event)
        if in_step or self._still_holds(event):
            self.run = run
            self._emit(event)

    def take_back(self) -> None:
        if self.deltas:
            self._emit(ReplyDiscarded())

    def settle(self, entry: Entry) -> bool:
        if self.deltas and isinstance(entry, e.Replied):
            self._complete(entry)
        elif isinstance(entry, e.RunSummary | e.RunErrored):
            self.take_back()
        return isinstance(entry, e.Replied | e.ToolFinished | e.RunSummary | e.RunErrored)

    def _complete(self, reply: e.Replied) -> None:
        """Show what is missing of the reply, or all of it if what was shown is not its start."""
        text = "".join([part.text for part in reply.parts if isinstance(part, Text)])
        if not text.startswith(self._shown(TextDelta)):
            self.take_back()
        thoughts = "".join([part.text for part in reply.parts if isinstance(part, Reasoning)])
        for kind, whole in (ReasoningDelta, thoughts), (TextDelta, text):
            if whole.startswith(shown := self._shown(kind)) and whole != shown:
                self._emit(kind(whole[len(shown) :]))

    def _shown(self, kind: type[TextDelta | ReasoningDelta]) -> str:
        return "".join([each.text for each in self.deltas if isinstance(each, kind)])

    def _still_holds(self, event: Event) -> bool:
        if isinstance(event, ToolProgress | SubagentEvent):
            return bool((run := self._view.state.run) and event.call in run.calls)
        return isinstance(event, Notice)


@cache
def _decoder() -> msgspec.json.Decoder[Any]:
    event = e.CODEC.type | Delta | ReplyDiscarded | ToolProgress | Notice
    return msgspec.json.Decoder(tuple[int, list[tuple[str, str]], event])  # type: ignore[valid-type]


def _joined(deltas: Iterable[Delta]) -> Iterator[Delta]:
    """One by one, a long reply's deltas would overflow a follower's buffer."""
    for _, group in groupby(deltas, lambda each: (type(each), getattr(each, "index", 0))):
        run = list(group)
        field = "arguments" if isinstance(run[0], ToolCallDelta) else "text"
        yield replace(run[-1], **{field: "".join([getattr(each, field) for each in run])})
