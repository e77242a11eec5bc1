"""Doing again the steps on either side of a tool's body."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from minutebook.agent import calls, gates, hooks
from minutebook.agent import entries as e
from minutebook.agent.scope import Scope
from minutebook.agent.state import OpenCall, Run
from minutebook.agent.steps import refusal
from minutebook.errors import InvalidArguments
from minutebook.journal.entry import Entry
from minutebook.testing.phrases import tell
from minutebook.testing.replaying.doubles import returned_value
from minutebook.testing.replaying.replay import Replay

_BY_A_GATE = (None, "invalid", "denied")
_OUT_OF_SUBAGENTS = "subagents are used"


def passed_gates(run: Run, entry: e.ToolStarted | e.Requested | e.ToolSkipped) -> bool:
    """Whether the entry is the gates' verdict, and not a person's, a subagent's or a cancel's."""
    call = run.calls[entry.call]
    if call.child or run.finish == "length" or (call.answer and call.answer.decision != "approved"):
        return False
    return not isinstance(entry, e.ToolSkipped) or entry.error in _BY_A_GATE


async def check_gates(replay: Replay, run: Run, entry: Entry) -> None:
    scope, ref = await replay.today.scope(), getattr(entry, "call", None)
    recorded = [entry]
    if isinstance(entry, e.Requested) and entry.background:
        recorded += replay.following(entry, e.ToolSkipped)
    elif isinstance(entry, e.ToolStarted):
        recorded = [replace(entry, arguments=entry.arguments or run.calls[entry.call].arguments)]
        asked = cast(list[e.Requested], replay.following(entry, e.Requested))
        if not isinstance(entry, e.SubagentStarted):  # whose requests are its child's
            recorded += [each for each in asked if each.call == ref and each.kind == "answer"]
    replay.explained, expected = recorded[-1].seq, tell(recorded)
    passed = run.batch_begun or scope.batch_cleared == run.round
    if not passed and scope.agent.hookset.has(hooks.before_batch):
        review = partial(gates.review_batch, scope, run.round, dict(run.calls))
        verdict = _unruled(await replay.attempt(review))
        for other in run.calls if verdict else ():
            replay.verdicts[other] = [x for x in verdict if getattr(x, "call", other) == other]
        scope.batch_cleared = run.round
    # Gates see calls in the model's order, whatever order their verdicts were stored in.
    produced: Sequence[Entry] = ()
    for other, call in run.calls.items():
        is_refused = call.answer and call.answer.decision != "approved"
        if other != ref and (call.request or is_refused or (call.started and ref)):
            continue
        if other not in replay.verdicts:
            replay.verdicts[other] = await replay.attempt(partial(_review, scope, other, call))
        if other == ref or (not ref and tell(replay.verdicts[other]) == expected):
            produced = replay.verdicts.pop(other)
            break
    actual, then, now = tell(produced), replay.state.setup, scope.agent.setup
    assert then
    if _OUT_OF_SUBAGENTS in expected + actual and then.limits.subagents == now.limits.subagents:
        return  # the branches of a tree race for the last places
    replay.differ(entry, "call", expected, actual)
    if isinstance(entry, e.Requested) and actual == expected:
        policies = (f"the approval policy is {x.approvals.policy}" for x in (then, now))
        replay.differ_once(entry, "call", *policies)


async def _review(scope: Scope, ref: str, call: OpenCall) -> list[Entry]:
    if ref not in scope.cleared:
        try:
            cleared = gates.admit(scope, call, call.arguments)
        except InvalidArguments as error:
            return [refusal(scope.run, ref, call, "invalid", str(error))]
        if verdict := await gates.review(scope, ref, call, cleared):
            return _unruled(verdict)
    text = scope.cleared.pop(ref).text
    started: list[Entry] = [e.ToolStarted(scope.run, ref, call.name, arguments=text)]
    if scope.agent.toolbox[call.name].external:
        started.append(gates.request(scope, ref, "answer", call.name, text))
    return started


def _unruled(verdict: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in verdict if not isinstance(entry, e.Ruled)]


async def check_result(replay: Replay, call: OpenCall, entry: e.ToolFinished) -> None:
    scope, points = await replay.today.scope(), (hooks.after_call, hooks.before_store)
    recorded, produced = [entry, *replay.following(entry, e.RestSkipped)], [cast(Entry, entry)]
    parts = entry.parts[1:] if call.answer and call.answer.arguments else entry.parts

    def finish() -> Any:
        is_text = entry.error or call.is_external
        value = returned_value(None if is_text else scope.agent.toolbox.get(call.name), parts)
        return calls.finish(scope, entry.call, call, calls.Outcome(value, entry.error))

    if scope.agent.hookset.has(*points):
        produced = list(await replay.attempt(finish))
    if isinstance(produced[-1], e.Stopped):
        recorded += replay.following(entry, e.Stopped)
    replay.explained = recorded[-1].seq
    await replay.compare_rewritten(scope, "result", recorded, produced, finish, points)
