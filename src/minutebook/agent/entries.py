"""Every fact in an agent's journal. Readers get these same objects as events.

A run is named by the seq of the entry that asked for it. A call is named "RUN.ROUND.N".
"""

from typing import Literal

from msgspec import Struct

from minutebook.agent.approvals import Approvals, OnTimeout
from minutebook.agent.limits import LimitKind, Limits, Spend
from minutebook.journal.entry import Codec, Entry
from minutebook.messages import Content, HasParts, Message, Part, ToolCall, Usage
from minutebook.models.protocol import Finish, ModelSpec

EndStatus = Literal["completed", "cancelled", "stopped", "limit"]
Decision = Literal["approved", "denied", "answered", "withdrawn"]


class Setup(Struct, frozen=True, omit_defaults=True):
    """What a session records of its agent. Agents are code, so this only describes one."""

    name: str
    models: tuple[ModelSpec, ...] = ()
    instructions: str | None = ""  # None if a function gives them for each run
    max_rounds: int = 0
    limits: Limits = Limits()
    approvals: Approvals = Approvals()
    tools: tuple[str, ...] = ()
    idempotent: tuple[str, ...] = ()
    sequential: tuple[str, ...] = ()
    schemas: str = ""  # a digest of the tools' descriptions and parameters, and the output's
    hooks: tuple[str, ...] = ()  # each as "point:function"
    memory: bool = False
    source: str | None = None  # where the command line finds the agent again

    def has_hook(self, point: str) -> bool:
        return any(hook.startswith(f"{point}:") for hook in self.hooks)


class Todo(Struct, frozen=True):
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


class Override(Struct, frozen=True, omit_defaults=True):
    """How a hook has made requests differ from what the agent says. None means not at all."""

    instructions: str | None = None
    tools: tuple[str, ...] | None = None
    model: str | None = None


# Input, which any process may append.


class MessageSent(Entry, HasParts, frozen=True, tag="message_sent"):
    """A message was accepted. It waits its turn, or with `steer` joins the current run."""

    parts: tuple[Content, ...]
    agent: str
    id: str | None = None
    steer: bool = False


class CancelRequested(Entry, frozen=True, tag="cancel_requested"):
    """These runs are to end, and every pending request is void."""

    runs: tuple[int, ...]
    reason: str


class Interrupted(Entry, frozen=True, tag="interrupted"):
    """The last caller of these runs has left."""

    runs: tuple[int, ...]


class Paused(Entry, frozen=True, tag="paused"):
    """Nothing new starts until the session is resumed."""


class Resumed(Entry, frozen=True, tag="resumed"):
    """Someone wants these runs to go on, even at the cost of halted ones ahead of them."""

    runs: tuple[int, ...]
    unpause: bool = False


class Answered(Entry, HasParts, frozen=True, tag="answered"):
    """The one answer to a request. `by` is a person, or `policy`, `grant`, `timeout` or `steer`."""

    request: str
    decision: Decision
    by: str | None = None
    reason: str | None = None
    arguments: str | None = None  # if they were edited
    always: bool = False  # such calls are approved for the rest of the session
    parts: tuple[Content, ...] = ()


class SubagentCalled(Entry, frozen=True, tag="subagent_called"):
    """The child that another worker drives for this call has a request, or has come to rest."""

    call: str


# What only the driver appends.


class AgentChanged(Entry, frozen=True, tag="agent_changed"):
    """The agent from here on. Requests start a new prefix."""

    setup: Setup


class RunEntry(Entry, frozen=True):
    run: int


class RunStarted(RunEntry, frozen=True, tag="run_started"):
    """With `gated`, the model sees the message only once a hook has let it in."""

    gated: bool = False
    about: str | None = None  # for a run that follows a background approval: what was decided


class Briefed(RunEntry, frozen=True, tag="briefed"):
    """The run was let in. `instructions` is what the agent's function gave, if that is new."""

    instructions: str | None = None


class Recalled(RunEntry, frozen=True, tag="recalled"):
    memories: tuple[str, ...]


class Remembered(RunEntry, frozen=True, tag="remembered"):
    pass


class MemoryFailed(RunEntry, frozen=True, tag="memory_failed"):
    operation: Literal["recall", "remember"]
    message: str


class Steered(RunEntry, frozen=True, tag="steered"):
    """The message at seq `message` joined this run."""

    message: int


class NotSteered(RunEntry, frozen=True, tag="not_steered"):
    """A hook kept the message from joining this run. It waits for a run of its own."""

    message: int


class Noted(RunEntry, frozen=True, tag="noted"):
    """The runtime or a hook tells the model something."""

    text: str
    cause: Literal["hook", "output", "todos"] = "hook"


class RoundStarted(RunEntry, frozen=True, tag="round_started"):
    round: int


class RoundEnded(RunEntry, frozen=True, tag="round_ended"):
    round: int
    skipped: bool = False


class Rewritten(RunEntry, frozen=True):
    """The model's view is now its first `keep` messages, and then `messages`.

    A number among them is the seq of the entry that holds the message. No entry is ever removed.
    """

    keep: int
    messages: tuple[int | Message, ...] = ()
    request: tuple[int, ...] = ()  # the messages of the current run


class Revised(Rewritten, frozen=True, tag="revised"):
    """A hook changed the request. `override` is None if it is as before."""

    override: Override | None = None


class Compacted(Rewritten, frozen=True, tag="compacted"):
    """Older messages gave way to a summary. Token counts are estimates."""

    tokens_before: int = 0
    tokens_after: int = 0
    cleared: int = 0  # bulky results that were cut down

    @property
    def summary(self) -> str:
        return next((each.text for each in self.messages if isinstance(each, Message)), "")


class Attempt(RunEntry, frozen=True, kw_only=True):
    """One call to a model. `cost` is in dollars, and None if it is unknown."""

    model: str = ""  # empty if no model was called
    seconds: float = 0.0
    usage: Usage = Usage()
    cost: float | None = None

    @property
    def spend(self) -> Spend:
        metered = self.usage.total_tokens > 0
        unmetered = not metered and bool(self.model) and not isinstance(self, AttemptFailed)
        unpriced = unmetered or (metered and self.cost is None)
        cut_short = isinstance(self, AttemptFailed) and self.kind == "cancelled"
        return Spend(self.usage, self.cost or 0.0, int(unpriced), int(unmetered), int(cut_short))


class Replied(Attempt, HasParts, frozen=True, tag="replied"):
    """A whole reply. It has no parts if a hook rejected it."""

    round: int
    parts: tuple[Part, ...]
    finish: Finish = "stop"

    @property
    def calls(self) -> dict[str, ToolCall]:
        """The reply's calls, by the names that later entries use for them."""
        return {self.call_name(n): call for n, call in enumerate(self.tool_calls)}

    def call_name(self, index: int) -> str:
        return f"{self.run}.{self.round}.{index}"


class Consulted(Attempt, frozen=True, tag="consulted"):
    """A model call whose reply is no part of the conversation, such as one for a summary."""


class AttemptFailed(Attempt, frozen=True, tag="attempt_failed"):
    """If `next` names a model, it is tried after `wait` seconds: a retry, or a fallback."""

    kind: str
    message: str
    next: str | None = None
    wait: float = 0.0


class Requested(RunEntry, frozen=True, tag="requested"):
    """A call waits for an approval, or for a value from outside. One `Answered` follows.

    A subagent's request is repeated under the same id in each session above it.
    """

    call: str
    id: str
    kind: Literal["approval", "answer"]
    agent: str
    tool: str
    arguments: str  # JSON text: exactly what an approval lets run
    reason: str | None = None
    background: bool = False
    expires_at: float | None = None
    on_timeout: OnTimeout = "reject"


class Ruled(RunEntry, frozen=True, tag="ruled"):
    """What a tool's rule says of a call. It is said again only if it changes."""

    call: str
    name: str
    verdict: Literal["allow", "ask", "forbid"]
    reason: str


class ToolStarted(RunEntry, frozen=True, tag="tool_started"):
    """The tool's body is about to run. One `ToolFinished` follows."""

    call: str
    name: str
    idempotent: bool = False
    arguments: str | None = None  # if they are not the model's own


class ToolResult(RunEntry, HasParts, frozen=True):
    """The one answer to a call. `error` says why it is not the tool's own value."""

    call: str
    name: str
    parts: tuple[Content, ...]
    error: str | None = None


class ToolFinished(ToolResult, frozen=True, tag="tool_finished"):
    """A started call ended. `error` is `failed`, `timeout`, `denied` or `unknown`."""


class ToolSkipped(ToolResult, frozen=True, tag="tool_skipped"):
    """A call was answered without running.

    `error` is `invalid`, `denied`, `deferred`, `skipped` or how the run ended. It is None for a
    value that a hook gave.
    """


class SubagentStarted(ToolStarted, frozen=True, tag="subagent_started"):
    """The call is carried out by a child session."""

    session: str = ""


class SubagentSpent(RunEntry, frozen=True, tag="subagent_spent"):
    """All that a child has spent so far. A total, so that repeating it does no harm."""

    call: str
    spend: Spend


class SubagentParked(RunEntry, frozen=True, tag="subagent_parked"):
    """A child is at rest until one of these requests is answered."""

    call: str
    requests: tuple[str, ...]


class SubagentAway(RunEntry, frozen=True, tag="subagent_away"):
    """Another worker has the child. Nothing up to seq `seen` is a reason to look at it again."""

    call: str
    seen: int


class SubagentsAwaited(RunEntry, frozen=True, tag="subagents_awaited"):
    """The run has nothing to do but wait for other workers, so its own lets go."""


class SubagentFinished(ToolFinished, frozen=True, tag="subagent_finished"):
    pass


class HandedOff(RunEntry, frozen=True, tag="handed_off"):
    """This agent is in charge from the end of the round on."""

    agent: str


class TodosChanged(RunEntry, frozen=True, tag="todos_changed"):
    todos: tuple[Todo, ...]


class FileSeen(RunEntry, frozen=True, tag="file_seen"):
    """A file tool read or wrote this version of a file. `digest` is empty if there is no file."""

    path: str
    digest: str


class RestSkipped(RunEntry, frozen=True, tag="rest_skipped"):
    """A hook said that the round's calls that have not started shall not."""

    reason: str


class Stopped(RunEntry, frozen=True, tag="stopped"):
    """A hook stopped the run. It ends once its running calls have."""

    reason: str


class LimitReached(RunEntry, frozen=True, tag="limit_reached"):
    """Out of `rounds`, the model is asked to sum up. Any other limit ends the run at once."""

    limit: LimitKind
    reason: str


class RunErrored(RunEntry, frozen=True, tag="run_errored"):
    """The run cannot go on until it is resumed. Its callers get `RunFailed`."""

    kind: str
    message: str


class RunSummary(RunEntry, frozen=True, kw_only=True):
    """`reply` is the seq of the run's last reply, or 0. `spend` includes its subagents."""

    reason: str | None = None
    limit: LimitKind | None = None
    rounds: int = 0
    spend: Spend = Spend()
    reply: int = 0


class RunRested(RunSummary, frozen=True, tag="run_rested"):
    """Nothing more can be done until someone answers or resumes."""

    status: Literal["waiting", "paused"]


class RunEnded(RunSummary, frozen=True, tag="run_ended"):
    status: EndStatus


CODEC = Codec(
    each
    for each in list(globals().values())
    if isinstance(each, type) and issubclass(each, Entry) and each.__struct_config__.tag
)
