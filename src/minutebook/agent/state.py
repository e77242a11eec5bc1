"""What a journal amounts to: every transition of an agent's state, with no I/O and no clock."""

from typing import ClassVar

from msgspec import Struct

from minutebook.agent import entries as e
from minutebook.agent.limits import Spend
from minutebook.journal.entry import Entry
from minutebook.journal.store import Standing
from minutebook.models.protocol import Finish

FINISHED = ("completed", "cancelled", "stopped", "limit")
LONG_RESULT = 50_000  # characters, beyond which the model sees only a result's head and tail
LOOK_IN_SECONDS = 300  # on children that are away, in case Temporal has lost them


class OpenCall(Struct, omit_defaults=True):
    name: str
    arguments: str
    changed: bool = False  # the arguments are no longer the model's own
    started: bool = False
    idempotent: bool = False
    cleared_at: int = 0  # the seq of its approval or its start
    asker: str | None = None  # the agent whose call it is, if it was approved in the background
    is_external: bool = False  # its result comes as an answer
    request: str | None = None  # the one that it waits for
    answer: e.Answered | None = None
    child: str | None = None
    parked: tuple[str, ...] = ()
    relayed: dict[str, e.Answered] = {}  # answers to the child's requests
    away: int = 0  # if another worker has the child: the seq up to which that was seen to
    news: int = 0  # the seq of the last reason to look at it

    @property
    def is_away(self) -> bool:
        return self.away > 0 and self.away >= self.news


class Run(Struct, omit_defaults=True):
    """The run in progress."""

    seq: int
    started_at: float
    briefed: bool = False
    rounds: int = 0
    own_spend: Spend = Spend()
    child_spend: dict[str, Spend] = {}
    reply: int = 0
    finish: Finish = "stop"
    answered: bool = False  # the last word is the model's
    corrections: int = 0  # of its typed output
    summed_up: bool = False
    limit: e.LimitReached | None = None
    stopped: str | None = None
    resting: e.RunRested | None = None
    awaiting_until: float | None = None  # set while it only waits for children that are away
    calls: dict[str, OpenCall] = {}
    # Of the round in progress:
    round: int = 0  # 0 between rounds
    revised: bool = False
    compactions: int = 0
    replied: bool = False
    batch_begun: bool = False
    skip_rest: str | None = None
    handoff: str | None = None

    @property
    def asker(self) -> str | None:
        return None if self.rounds else next((call.asker for call in self.calls.values()), None)

    @property
    def spend(self) -> Spend:
        return sum(self.child_spend.values(), self.own_spend)


class AgentState(Struct, omit_defaults=True):
    """It holds no history, so it stays small however long the session grows."""

    VERSION: ClassVar[int] = 2

    setup: e.Setup | None = None
    setup_seq: int = 0
    in_charge: str | None = None  # the agent that the conversation was handed to
    instructions: str = ""
    override: e.Override = e.Override()

    run: Run | None = None
    queue: dict[int, str] = {}  # unfinished runs in order, each with its agent's name
    current: int | None = None  # the first of them
    steering: dict[int, str] = {}  # those that would rather join an earlier run, with their text
    deferred: dict[int, OpenCall] = {}  # those that follow a background approval
    halted: dict[int, e.Interrupted | e.RunErrored] = {}
    cancelling: dict[int, str] = {}
    paused: bool = False
    agent: str = ""  # of the last message
    last: e.RunEnded | None = None
    spent: Spend = Spend()  # by the runs that have ended

    requests: dict[str, e.Requested] = {}
    void: set[str] = set()  # requests that can no longer be answered
    grants: dict[str, int] = {}  # the seq of the answer that gave each

    context_from: int = 0  # the seq of the last entry that gives the model's view in full
    context_tokens: int = 0  # its size as the provider last counted it
    has_long_results: bool = False
    todos: tuple[e.Todo, ...] = ()
    todos_age: int = 0  # rounds since the model last wrote them or was reminded

    @property
    def pending(self) -> list[e.Requested]:
        return [request for id, request in self.requests.items() if id not in self.void]

    @property
    def rest(self) -> str | None:
        """`waiting` or `paused`, if the current run can go no further by itself."""
        if self.current is None or self.current in self.cancelling:
            return None
        if self.run and not self.run.resting:
            return None
        if self.paused:
            return "paused"
        return self.run.resting.status if self.run and self.run.resting else None

    @property
    def deadline(self) -> float | None:
        seconds = self.setup.limits.seconds if self.setup else None
        if self.run is None or seconds is None or self.paused or self.run.seq in self.halted:
            return None
        return self.run.started_at + seconds

    def timer(self) -> float | None:
        """When time alone will next change what should be done."""
        if not self.requests:
            return self.deadline
        times = [self.deadline, *(request.expires_at for request in self.pending)]
        return min([time for time in times if time is not None], default=None)

    def behind_halt(self) -> int | None:
        """The first run that only halted ones keep from its turn."""
        if self.current not in self.halted:
            return None
        return next((seq for seq in self.queue if seq not in self.halted), None)

    def standing(self) -> Standing:
        if (current := self.current) is None:
            idle = "paused" if self.paused else self.last.status if self.last else "completed"
            return Standing("waiting" if self.pending else idle, self.timer())
        if halt := self.halted.get(current):
            status = "failed" if isinstance(halt, e.RunErrored) else "interrupted"
            behind = self.behind_halt()
            return Standing(status, 0.0, self.queue[behind]) if behind else Standing(status)
        if rest := self.rest:
            return Standing(rest, self.timer(), self.queue[current])
        if self.run and (until := self.run.awaiting_until):
            return Standing("queued", min(until, self.timer() or until), self.queue[current])
        return Standing("running" if self.run else "queued", 0.0, self.queue[current])

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, e.RunStarted):
            self._start_run(entry)
        elif not isinstance(entry, e.RunEntry):
            self._apply_input(entry)
        elif (run := self.run) is None or run.seq != entry.run:
            raise ValueError("an entry lies outside its run")
        else:
            run.resting = run.awaiting_until = None
            if ref := getattr(entry, "call", None):
                _expect(ref in run.calls, "a call is not open")
                self._apply_to_call(run, ref, entry)
            else:
                self._apply_to_run(run, entry)

    def _apply_input(self, entry: Entry) -> None:
        match entry:
            case e.MessageSent():
                self._supersede(before=entry.seq)  # the new message may say "don't"
                self.agent = entry.agent
                self._enqueue(entry.seq)
                if entry.steer:
                    self.steering[entry.seq] = entry.text[:2000]
                    self._rouse()
            case e.CancelRequested():
                self.void.update(self.requests)
                self._rouse()
                for seq in entry.runs:
                    self._cancel(seq, entry.reason)
            case e.Interrupted():
                for seq in entry.runs:
                    self._halt(seq, entry)
            case e.Paused():
                self.paused = True
            case e.Resumed():
                for seq in entry.runs:
                    self.halted.pop(seq, None)
                self._supersede(before=max(entry.runs, default=0))
                self.paused &= not entry.unpause
                self._rouse()
                for call in self.run.calls.values() if self.run else ():
                    if call.child:  # which is to be resumed in its turn
                        call.away, call.news = 0, entry.seq
            case e.SubagentCalled() if self.run and entry.call in self.run.calls:
                self.run.calls[entry.call].news = entry.seq
                self._rouse()
            case e.Answered():
                _expect(entry.request in self.requests, "an answer has no open request")
                self._answer(self.requests.pop(entry.request), entry)
            case e.AgentChanged(setup=setup):
                self.setup, self.setup_seq = setup, entry.seq
                if not setup.has_hook("before_model"):
                    self.override = e.Override()
                if setup.instructions is not None:
                    self.instructions = setup.instructions

    def _start_run(self, entry: e.RunStarted) -> None:
        _expect(self.run is None and entry.run == self.current, "a run starts out of turn")
        self.run = Run(entry.run, entry.at)
        self.steering.pop(entry.run, None)
        if call := self.deferred.pop(entry.run, None):
            self.run.calls[f"{entry.run}.0.0"] = call
            self.run.batch_begun = True

    def _apply_to_run(self, run: Run, entry: e.RunEntry) -> None:
        if run.calls:
            _expect(not isinstance(entry, _BETWEEN_BATCHES), "a call has no result")
        if isinstance(entry, e.Attempt):
            run.own_spend += entry.spend
        match entry:
            case e.RoundStarted():
                run.round, run.compactions, run.skip_rest = entry.round, 0, None
                run.revised = run.replied = run.batch_begun = False
            case e.Replied():
                run.calls = {ref: OpenCall(c.name, c.arguments) for ref, c in entry.calls.items()}
                run.rounds, run.reply, run.finish = entry.round, entry.seq, entry.finish
                run.replied, run.answered = True, not run.calls
                self.context_tokens = entry.usage.total_tokens
            case e.RoundEnded():
                run.round, run.summed_up = 0, run.limit is not None
                run.rounds += entry.skipped
                self.todos_age += 1
                if run.handoff:
                    self.in_charge, run.handoff, run.briefed = run.handoff, None, False
            case e.Briefed():
                run.briefed = True
                if entry.instructions is not None:
                    self.instructions = entry.instructions
            case e.Steered():
                _expect(entry.message in self.steering, "a message joins that is not waiting to")
                run.answered = run.revised = False
                self._forget(entry.message)
            case e.NotSteered():
                self.steering.pop(entry.message, None)
            case e.Noted():
                run.answered = False
                run.corrections += entry.cause == "output"
                self.todos_age *= entry.cause != "todos"
            case e.Rewritten():
                self._rewrite(run, entry)
            case e.TodosChanged():
                self.todos, self.todos_age = entry.todos, 0
            case e.HandedOff():
                run.handoff = entry.agent
            case e.RestSkipped():
                run.skip_rest = entry.reason
            case e.Stopped():
                run.stopped = run.stopped or entry.reason
            case e.LimitReached():
                run.limit = entry
            case e.RunErrored():
                run.corrections = 0
                self._halt(run.seq, entry)
            case e.RunRested():
                run.resting = entry
            case e.SubagentsAwaited():
                run.awaiting_until = entry.at + LOOK_IN_SECONDS
            case e.RunEnded():
                self.run, self.last, self.spent = None, entry, self.spent + run.spend
                self._forget(run.seq)

    def _apply_to_call(self, run: Run, ref: str, entry: e.RunEntry) -> None:
        call, run.batch_begun = run.calls[ref], True
        match entry:
            case e.ToolStarted():
                call.started, call.idempotent, call.cleared_at = True, entry.idempotent, entry.seq
                call.arguments = entry.arguments or call.arguments
                if isinstance(entry, e.SubagentStarted):
                    call.child = entry.session
                    run.own_spend += Spend(subagents=1)
            case e.ToolResult():
                del run.calls[ref]
                if self.requests:
                    self.void.update(i for i, r in self.requests.items() if _blocks(r, ref))
                self.has_long_results |= len(entry.text) > LONG_RESULT
            case e.Requested():
                self.requests[entry.id] = entry
                if run.seq in self.cancelling:
                    self.void.add(entry.id)
                if not call.child:
                    call.changed |= entry.arguments != call.arguments
                    call.request, call.arguments = entry.id, entry.arguments
                    call.answer, call.is_external = None, entry.kind == "answer"
            case e.SubagentSpent():
                run.child_spend[ref] = entry.spend
            case e.SubagentParked():
                call.parked, call.away = entry.requests, 0
            case e.SubagentAway():
                call.parked, call.away = (), entry.seen

    def _rewrite(self, run: Run, entry: e.Rewritten) -> None:
        if entry.keep == 0:
            self.context_from, self.context_tokens = entry.seq, 0
        if isinstance(entry, e.Revised):
            run.revised, self.override = True, entry.override or self.override
        elif isinstance(entry, e.Compacted):
            run.compactions += 1
            self.has_long_results |= entry.cleared > 0

    def _answer(self, request: e.Requested, answer: e.Answered) -> None:
        self.void.discard(request.id)
        self._rouse()
        if answer.always:
            self.grants[grant_key(request.agent, request.tool, request.reason)] = answer.seq
        if request.background:
            call: OpenCall | None = OpenCall(
                request.tool, request.arguments, True, asker=request.agent
            )
        else:
            call = self.run.calls.get(request.call) if self.run else None
        if call is None:
            return
        if call.child:
            call.relayed[request.id], call.news = answer, answer.seq
            return
        call.request, call.answer, call.cleared_at = None, answer, answer.seq
        if answer.arguments:
            call.arguments, call.changed = answer.arguments, True
        if request.background and answer.decision != "withdrawn":
            self.deferred[answer.seq] = call
            self._enqueue(answer.seq)

    def _rouse(self) -> None:
        if self.run:
            self.run.resting = self.run.awaiting_until = None

    def _halt(self, seq: int, cause: e.Interrupted | e.RunErrored) -> None:
        if seq in self.queue and seq not in self.cancelling:
            self.halted.setdefault(seq, cause)

    def _cancel(self, seq: int, reason: str) -> None:
        if seq in self.queue:
            self.cancelling.setdefault(seq, reason)
            self.halted.pop(seq, None)
            self.void.update(id for id, request in self.requests.items() if request.run == seq)

    def _supersede(self, before: int) -> None:
        for seq in [seq for seq in self.halted if seq < before]:
            self._cancel(seq, "a later message took its place")

    def _enqueue(self, seq: int) -> None:
        self.queue[seq] = self.agent
        self.current = self.current or seq

    def _forget(self, seq: int) -> None:
        del self.queue[seq]
        self.current = next(iter(self.queue), None)
        for table in (self.steering, self.halted, self.cancelling):
            table.pop(seq, None)


_BETWEEN_BATCHES = (e.Replied, e.Steered, e.Noted, e.Rewritten, e.RoundEnded, e.RunEnded)


def grant_key(agent: str, tool: str, reason: str | None) -> str:
    return f"{agent}\n{tool}\n{reason or ''}"


def _blocks(request: e.Requested, call: str) -> bool:
    return request.call == call and not request.background


def _expect(holds: bool, otherwise: str) -> None:
    """A driver never breaks these rules, but an imported file may."""
    if not holds:
        raise ValueError(otherwise)
