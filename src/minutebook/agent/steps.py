"""The agent loop as a pure function: from a state to the one thing to do next."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from minutebook.agent import entries as e
from minutebook.agent import wording
from minutebook.agent.limits import LimitKind
from minutebook.agent.state import AgentState, OpenCall, Run, grant_key
from minutebook.engine.machine import Step
from minutebook.journal.entry import Entry
from minutebook.messages import Text

MAX_PARALLEL_CALLS = 128
TODOS_STALE_AFTER = 10  # rounds
ENDING = "end"  # work under keys that start like this winds a run down, and is never aborted


class Here(Struct):
    """What the deciding process adds to the journal.

    A call that has started and is not `busy` was cut short by a crash or a cancel, so resuming
    needs no path of its own.
    """

    busy: Collection[str]  # the keys of its work in flight
    now: float
    setup: e.Setup | None  # its agent, or None if nobody here wants the current run to go on
    ready: bool = True  # the agent's dependencies and tools are at hand
    is_root: bool = True
    paused: bool = False  # by this session or one above it
    failure: e.RunErrored | None = None  # held back until the run's other work is done
    imported: int = 0  # entries up to this seq came from a file, and vouch for nothing
    background: bool = False  # queued messages have nobody else to speak up for them
    spreads: bool = False  # other workers drive its subagents


class Do(Struct):
    """A step that needs the agent's code."""

    action: Literal[
        "prepare", "brief", "steer", "ask", "start_calls", "close_round", "dismiss", "end"
    ]
    run: Run
    calls: list[str] = []
    messages: list[int] = []
    end: e.RunEnded | None = None


Next = Step | Do | None


def next_step(state: AgentState, here: Here) -> Next:
    if state.requests and (answers := automatic_answers(state, here)):
        return Step(answers)
    if (seq := state.current) is None:
        return None
    run, setup = state.run, here.setup
    if seq in state.cancelling:
        if run is None:
            return _start(state, seq, setup or state.setup)
        return _wind_down(run, here, "cancelled", state.cancelling[seq], abort=True)
    if setup is None or seq in state.halted:
        if here.busy:
            return Step(abort=True)
        if here.background and (behind := state.behind_halt()):
            return _record(e.Resumed((behind,)))
        lost = _lost_calls(run, here.busy, state.setup) if run else []
        return Step(lost) if lost else None
    if run is None:
        return None if state.paused else _start(state, seq, setup)
    return _advance(state, run, setup, here) or (None if here.busy else _rest(run, here))


def automatic_answers(state: AgentState, here: Here) -> list[Entry]:
    """Answers that need no person. A subagent's requests get theirs at the root."""
    answers: list[Entry] = []
    policy = here.setup.approvals.policy if here.setup else "interactive"
    steer = next(iter(_joining(state).values()), None)
    if steer and state.setup and state.setup.has_hook("before_run"):  # which has yet to see it
        steer = "the user sent a new message"
    for id, request in state.requests.items():
        approval = request.kind == "approval"
        if id in state.void:
            answers.append(e.Answered(id, "withdrawn"))
        elif approval and policy == "reject":
            answers.append(e.Answered(id, "denied", "policy", "the approval policy is `reject`"))
        elif not here.is_root:
            continue
        elif approval and policy != "interactive":
            answers.append(e.Answered(id, "approved", "policy"))
        elif approval and is_granted(state, request, here.imported):
            answers.append(e.Answered(id, "approved", "grant"))
        elif request.expires_at is not None and request.expires_at <= here.now:
            answers += _time_out(request)
        elif steer is not None and not request.background:
            answers.append(e.Answered(id, "denied", "steer", steer))
    return answers


def is_granted(state: AgentState, request: e.Requested, imported: int) -> bool:
    return state.grants.get(grant_key(request.agent, request.tool, request.reason), 0) > imported


def give_up(state: AgentState, why: str) -> Step | None:
    """Fail the current run, for want of an agent to drive it with."""
    if (seq := state.current) is None or seq in state.halted or seq in state.cancelling:
        return None
    if state.run is None:
        return _start(state, seq, state.setup)
    return _record(e.RunErrored(seq, "agent", why))


def _time_out(request: e.Requested) -> list[Entry]:
    allow = request.kind == "approval" and request.on_timeout == "allow"
    answer = e.Answered(
        request.id, "approved" if allow else "denied", "timeout", "nobody answered in time"
    )
    if request.on_timeout != "fail" or request.background:
        return [answer]
    message = f"the request for {request.tool} timed out with no answer"
    return [answer, e.RunErrored(request.run, "approval_timeout", message)]


def _start(state: AgentState, seq: int, setup: e.Setup | None) -> Step:
    if call := state.deferred.get(seq):
        return _record(e.RunStarted(seq, about=wording.decided(call.name, call.arguments)))
    return _record(e.RunStarted(seq, gated=bool(setup and setup.has_hook("before_run"))))


def _advance(state: AgentState, run: Run, setup: e.Setup, here: Here) -> Next:
    # Children on other workers are waited for, as running calls are.
    away = [ref for ref, call in run.calls.items() if call.away] if here.spreads else ()
    if run.stopped is not None and not away:
        return _wind_down(run, here, "stopped", run.stopped, abort=False)
    if run.limit and run.limit.limit != "rounds":
        return _wind_down(run, here, "limit", run.limit.reason, abort=True, limit=run.limit.limit)
    seconds = setup.limits.seconds
    if seconds is not None and here.now >= run.started_at + seconds and not run.answered:
        return _record(e.LimitReached(run.seq, "seconds", f"reached the deadline of {seconds:g} s"))
    if here.failure:
        return None if here.busy else _record(here.failure)
    if here.paused and not away:
        return None
    if away and run.awaiting_until:
        is_time = here.now >= run.awaiting_until
        return Step([e.SubagentCalled(ref) for ref in away]) if is_time else None
    if not here.ready:
        return None if here.busy else Do("prepare", run)
    if state.setup != setup or state.setup_seq <= here.imported:
        return None if here.busy else _record(e.AgentChanged(setup))
    if away and (here.paused or run.stopped is not None):
        back = [ref for ref in away if not run.calls[ref].is_away and ref not in here.busy]
        return Do("start_calls", run, back) if back else None
    if run.calls:
        return _next_for_calls(run, here, setup)
    if here.busy:
        return None
    if run.round and run.replied:
        return Do("close_round", run)
    return _next_round(state, run, setup)


def _next_round(state: AgentState, run: Run, setup: e.Setup) -> Next:
    if run.summed_up and run.limit:
        return _end(run, "limit", run.limit.reason, "rounds")
    if not run.briefed and (setup.instructions is None or setup.memory or setup.hooks):
        return Do("brief", run)
    out_of_rounds = run.rounds >= setup.max_rounds
    if state.steering and not out_of_rounds and (joining := _joining(state)):
        return Do("steer", run, messages=list(joining))
    if run.round:
        return Do("ask", run)
    if run.answered and run.finish == "length":
        return _end(run, "limit", "the reply was cut off at the model's output limit", "output")
    if run.answered:
        return _end(run, "completed")
    if out_of_rounds and not run.limit:
        return _record(
            e.LimitReached(run.seq, "rounds", f"reached max_rounds ({setup.max_rounds})")
        )
    if state.todos_age > TODOS_STALE_AFTER and any(todo.status != "done" for todo in state.todos):
        return _record(e.Noted(run.seq, wording.stale_todos(state.todos), "todos"))
    return _record(e.RoundStarted(run.seq, run.rounds + 1))


def _joining(state: AgentState) -> dict[int, str]:
    stays = state.cancelling.keys() | state.halted.keys()
    return {seq: text for seq, text in state.steering.items() if seq not in stays}


def _next_for_calls(run: Run, here: Here, setup: e.Setup) -> Next:
    busy = here.busy
    if orphans := [
        r for r, call in run.calls.items() if call.child and call.name not in setup.tools
    ]:
        return None if busy else Do("dismiss", run, orphans)
    if lost := _lost_calls(run, busy, setup):
        return Step(lost)
    if run.limit:
        return Step(close_calls(run, run.calls, "limit", wording.not_run("no rounds are left.")))
    if run.finish == "length":  # the cut fell in the last call, or before one that it depends on
        return Step(close_calls(run, run.calls, "invalid", wording.CUT_OFF))
    if run.skip_rest is not None and (
        rest := [ref for ref, call in run.calls.items() if not call.started and ref not in busy]
    ):
        return Step(close_calls(run, rest, "skipped", wording.not_run(run.skip_rest)))
    if "batch" in busy:
        return None
    ready, active = [], 0
    for position, (ref, call) in enumerate(run.calls.items()):
        alone = call.name in setup.sequential
        if active >= MAX_PARALLEL_CALLS or (alone and position):
            break
        if not _is_blocked(call):
            active += 1
            if ref not in busy and not (here.spreads and call.is_away):
                ready.append(ref)
        if alone:
            break
    return Do("start_calls", run, ready) if ready else None


def _is_blocked(call: OpenCall) -> bool:
    return bool(call.request or (call.parked and call.relayed.keys().isdisjoint(call.parked)))


def _lost_calls(run: Run, busy: Collection[str], setup: e.Setup | None) -> list[e.ToolResult]:
    """Results for calls that were cut short and are not safe, then and now, to run again."""
    safe = setup.idempotent if setup else ()
    return [
        unknown_outcome(run.seq, ref, call)
        for ref, call in run.calls.items()
        if call.started
        and ref not in busy
        and not (call.idempotent and call.name in safe)
        and not call.is_external
    ]


def unknown_outcome(run: int, ref: str, call: OpenCall) -> e.ToolFinished:
    finished = e.SubagentFinished if call.child else e.ToolFinished
    return finished(run, ref, call.name, (Text(wording.OUTCOME_UNKNOWN),), "unknown")


def refusal(run: int, ref: str, call: OpenCall, error: str, why: str) -> e.ToolResult:
    """The result of a call that is not to run, or not to run again."""
    if call.started:
        return unknown_outcome(run, ref, call)
    return e.ToolSkipped(run, ref, call.name, (Text(why),), error)


def close_calls(run: Run, refs: Collection[str], error: str, why: str) -> list[e.ToolResult]:
    return [refusal(run.seq, ref, run.calls[ref], error, why) for ref in refs]


def _wind_down(
    run: Run,
    here: Here,
    status: e.EndStatus,
    reason: str,
    abort: bool,
    limit: LimitKind | None = None,
) -> Next:
    if here.busy:
        working = any(not key.startswith(ENDING) for key in here.busy)
        return Step(abort=True) if abort and working else None
    if children := [ref for ref, call in run.calls.items() if call.child]:
        return Do("dismiss", run, children)
    if run.calls:
        return Step(close_calls(run, run.calls, status, wording.not_run(f"{reason}.")))
    if run.round:
        return _record(e.RoundEnded(run.seq, run.round))
    return _end(run, status, reason, limit)


def _rest(run: Run, here: Here) -> Next:
    if here.spreads and any(call.away for call in run.calls.values()):
        return None if run.awaiting_until else _record(e.SubagentsAwaited(run.seq))
    if run.resting:
        return None
    status: Literal["paused", "waiting"] = "paused" if here.paused else "waiting"
    return _record(
        e.RunRested(run.seq, status, rounds=run.rounds, spend=run.spend, reply=run.reply)
    )


def _end(
    run: Run, status: e.EndStatus, reason: str | None = None, limit: LimitKind | None = None
) -> Do:
    end = e.RunEnded(
        run.seq,
        status,
        reason=reason,
        limit=limit,
        rounds=run.rounds,
        spend=run.spend,
        reply=run.reply,
    )
    return Do("end", run, end=end)


def _record(entry: Entry) -> Step:
    return Step([entry])
