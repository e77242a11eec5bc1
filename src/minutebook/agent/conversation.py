"""A session's transcript, read only when a model needs it and only as far back as it matters."""

from collections.abc import Sequence

from minutebook.agent.entries import Rewritten, RunStarted, Steered
from minutebook.agent.state import AgentState
from minutebook.agent.transcript import Transcript
from minutebook.engine.view import View
from minutebook.journal.entry import Entry


class Conversation:
    def __init__(self, view: View[AgentState]) -> None:
        self._view = view
        self._transcript: Transcript | None = None
        self._prefix: object = None
        self._memo: dict[object, object] = {}

    def observe(self, entries: Sequence[Entry]) -> None:
        if self._transcript and entries and entries[0].seq == self._transcript.seq + 1:
            self._transcript.extend(entries)

    async def transcript(self) -> Transcript:
        if self._transcript is None:
            self._transcript = await self._from_last_rewrite()
        transcript = self._transcript
        while transcript.seq < self._view.head:
            async for entries in self._view.read(transcript.seq, self._view.head):
                transcript.extend([entry for entry in entries if entry.seq > transcript.seq])
        return transcript

    def forget(self) -> None:
        self._transcript, self._prefix, self._memo = None, None, {}

    def memo(self, prefix: object) -> dict[object, object]:
        """Where models keep their encodings, for as long as requests have this prefix."""
        if prefix != self._prefix:
            self._prefix, self._memo = prefix, {}
        return self._memo

    async def _from_last_rewrite(self) -> Transcript:
        view, transcript = self._view, Transcript()
        if not (start := view.state.context_from):
            return transcript
        needed = set(view.state.queue)
        first, *later = [entry async for page in view.read(start - 1, view.head) for entry in page]
        assert isinstance(first, Rewritten)
        needed.update(first.request, (seq for seq in first.messages if isinstance(seq, int)))
        needed.update(entry.run for entry in later if isinstance(entry, RunStarted))
        needed.update(entry.message for entry in later if isinstance(entry, Steered))
        transcript.start_at(first, [await view.entry(s) for s in sorted(needed) if s < start])
        transcript.extend(later)
        return transcript
