"""The parts of a crash test: a store that dies, and a tap that records a run or plays it back."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from minutebook.agent import builtin, wording
from minutebook.agent import entries as e
from minutebook.agent.calls import Outcome
from minutebook.agent.scope import Cleared, Scope, Stage
from minutebook.agent.tap import OnFailure, Perform, Tap
from minutebook.agent.tools import Handoff
from minutebook.errors import RunFailed, StoreError
from minutebook.journal.entry import Entry
from minutebook.journal.sqlite import SqliteStore
from minutebook.journal.stores import Location, open_store
from minutebook.models.chain import Answer, Chain
from minutebook.models.protocol import Emit, Request
from minutebook.tools import write_todos

RunTools = Literal["never", "once", "always"]
STAND_IN = "Done."


class MortalStore:
    """Dies at write number `life`, just before it or just after it, and writes nothing more."""

    def __init__(self, where: Location, life: float = float("inf"), lands: bool = False) -> None:
        self._store = open_store(where)
        self.died = asyncio.Event()
        self._life, self._lands, self._writes = life, lands, 0
        for name in "create", "add", "commit", "abandon", "remember":
            setattr(self, name, self._mortal(getattr(self._store, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def open(self) -> None:
        await self._store.open()
        # The process only pretends to die, so nothing has to reach the disk.
        if isinstance(self._store, SqliteStore):
            pragma = "PRAGMA synchronous=OFF"
            await self._store._writer.submit(lambda db: db.execute(pragma).close(), False)

    def _mortal(self, write: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def mortal(*args: Any, **options: Any) -> Any:
            self._writes = number = self._writes + 1
            if number < self._life:
                return await write(*args, **options)
            try:
                if number == self._life and self._lands:
                    await write(*args, **options)
            finally:
                self.died.set()
            raise StoreError("the crash test killed the process")

        return mortal


@dataclass
class Recording:
    """What the model and the tools gave in the undisturbed run."""

    run_tools: RunTools
    results: Mapping[str, Any]
    ask_again: bool
    is_complete: bool = False
    answers: dict[object, Answer] = field(default_factory=dict)
    outcomes: dict[object, Outcome] = field(default_factory=dict)


@dataclass(frozen=True)
class Act:
    """A call, by what it does. `agent` made it."""

    agent: str
    tool: str
    arguments: str


class Trial(Tap):
    """One run of the prompt, on both sides of its crash."""

    def __init__(self, recording: Recording) -> None:
        self.bodies: list[tuple[Act, str]] = []  # each that was entered, with its call key
        self.unknown: list[tuple[Act, str]] = []
        self.replies = 0
        self._recording = recording
        self._runs: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._has_strayed = False  # the model has been told of an unknown outcome

    def note(self, uid: str, journal: Sequence[Entry]) -> None:
        """Read from a session's final journal which calls were left unknown."""
        agent, arguments = "", {}
        for entry in journal:
            match entry:
                case e.AgentChanged():
                    agent = entry.setup.name
                case e.Replied():
                    arguments = {ref: call.arguments for ref, call in entry.calls.items()}
                case e.ToolStarted() if entry.arguments:
                    arguments[entry.call] = entry.arguments
                case e.ToolFinished(error="unknown"):
                    act = Act(agent, entry.name, arguments.get(entry.call, ""))
                    self.unknown.append((act, f"{uid}-{entry.call}"))

    def observe(self, stage: Stage, entries: Sequence[Entry]) -> None:
        if any(isinstance(x, e.ToolFinished) and x.error == "unknown" for x in entries):
            self._has_strayed = True

    async def work(self, scope: Scope, perform: Perform) -> Sequence[Entry]:
        runs = self._runs[scope.view.session.uid]
        runs.setdefault(scope.run, len(runs))
        return await perform()

    async def ask(
        self, scope: Scope, chain: Chain, request: Request, emit: Emit, on_failure: OnFailure
    ) -> Answer:
        recording, place = self._recording, self._place(scope, f"{scope.run}.{scope.current.round}")
        is_summary = request.instructions == wording.SUMMARISER
        key = "summary" if is_summary else place  # a crash may move a compaction
        if not recording.is_complete:
            answer = recording.answers[key] = await chain.ask(request, emit, on_failure)
        elif recording.ask_again and self._has_strayed:
            answer = await chain.ask(request, emit, on_failure)
        elif key in recording.answers:
            answer = recording.answers[key]
        else:
            raise RunFailed("it needs a reply that the undisturbed run had no need of")
        self.replies += 1
        return answer

    async def body(
        self, scope: Scope, ref: str, cleared: Cleared, execute: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        recording, tool = self._recording, scope.agent.toolbox[scope.current.calls[ref].name]
        if isinstance(tool, Handoff) or tool in (write_todos, builtin.read_result()):
            return await execute()  # these act on the journal alone
        act = Act(scope.agent.name, tool.name, cleared.text)
        self.bodies.append((act, f"{scope.view.session.uid}-{ref}"))
        if tool.name in recording.results or recording.run_tools == "never":
            return Outcome(recording.results.get(tool.name, STAND_IN))
        if recording.run_tools == "always":
            return await execute()
        if not recording.is_complete:
            outcome = await execute()
            recording.outcomes[act] = recording.outcomes[act, self._place(scope, ref)] = outcome
        outcomes = recording.outcomes
        return outcomes.get((act, self._place(scope, ref))) or outcomes.get(act, Outcome(STAND_IN))

    def _place(self, scope: Scope, ref: str) -> tuple[str, ...]:
        """A place in the tree. Runs are counted, as a crash changes the seqs that name them."""
        uid, *refs = f"{scope.view.session.uid}-{ref}".split("-")
        place = []
        for each in refs:
            run, _, rest = each.partition(".")
            place.append(f"{self._runs[uid][int(run)]}.{rest}")
            uid += f"-{each}"
        return tuple(place)
