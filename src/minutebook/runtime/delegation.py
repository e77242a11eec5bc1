"""Subagents: child sessions, which their parent's process drives too, or in a fleet any worker.

A child's id comes from its parent's call, so repeating any step after a crash finds the same one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minutebook.agent import calls, hooks
from minutebook.agent import entries as e
from minutebook.agent.events import Result, SubagentEvent
from minutebook.agent.limits import Spend
from minutebook.agent.scope import Cleared, Scope, Stage
from minutebook.agent.steps import unknown_outcome
from minutebook.agent.tools import Subagent
from minutebook.errors import RunFailed
from minutebook.journal.entry import Entry
from minutebook.messages import Message, is_blank, to_content
from minutebook.runtime.children import FINAL_FAILURES, Child, Tie
from minutebook.runtime.host import Host


class Delegation:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def delegate(
        self, scope: Scope, ref: str, cleared: Cleared, spreads: bool
    ) -> list[Entry]:
        call, seen = scope.current.calls[ref], scope.view.head
        context = calls.call_context(scope, ref)
        outcome = await calls.execute(scope.agent.toolbox[call.name], cleared.arguments, context)
        if not outcome.error and is_blank(to_content(outcome.value[1])):
            outcome = calls.Outcome("Error: the task is empty", "failed")
        if outcome.error:
            return await calls.finish(scope, ref, call, outcome)
        agent = scope.agent.adopt(outcome.value[0])
        with self._child(scope.stage, scope, ref) as child:
            if not (is_away := call.away > 0):
                task = Message("user", to_content(outcome.value[1]))
                task, _ = await agent.redaction.run(hooks.before_store, scope.context, task)
                await child.send(agent, e.MessageSent(to_content(task.text), agent.name))
            try:
                result = await (child.look(agent, is_away) if spreads else child.run(agent))
            except RunFailed as failure:
                if failure.kind not in FINAL_FAILURES:
                    raise RunFailed(f"subagent {agent.name}: {failure}", failure.kind) from failure
                await child.cancel(agent, str(failure))
                outcome = calls.Outcome(f"The subagent failed: {failure}", "failed")
                return await calls.finish(scope, ref, call, outcome)
        if result is None:
            return [e.SubagentAway(scope.run, ref, seen)]
        if result.status in ("waiting", "paused"):
            awaited = [each.id for each in result.pending if result.status == "waiting"]
            return [e.SubagentParked(scope.run, ref, tuple(awaited))]
        return await calls.finish(scope, ref, call, _outcome(result))

    async def dismiss(self, stage: Stage, scope: Scope | None, ref: str) -> list[Entry]:
        run = stage.view.state.run
        assert run
        tool = scope.agent.toolbox.get(run.calls[ref].name) if scope else None
        known = tool.agent if isinstance(tool, Subagent) else None
        with self._child(stage, scope, ref) as child:
            await child.cancel(
                scope.agent.adopt(known) if scope and known else None, "its parent ended"
            )
        return [unknown_outcome(run.seq, ref, run.calls[ref])]

    @contextmanager
    def _child(self, stage: Stage, scope: Scope | None, ref: str) -> Iterator[Child]:
        # Derived anew, never read from the journal: an imported one could name anyone's session.
        with self._host.hold(f"{stage.view.session.uid}-{ref}") as live:
            child = Child(self._host, live, _tie(stage, ref))
            if not live.assigned:  # or this very worker has it too
                live.runner.parent = scope
            if scope:
                scope.children[ref] = child
            try:
                yield child
            finally:
                child.report()
                if scope:
                    del scope.children[ref]


def _tie(parent: Stage, ref: str) -> Tie:
    state = parent.view.state
    assert state.run
    return Tie(
        parent.view.session,
        state.run.seq,
        ref,
        state.run.child_spend.get(ref, Spend()),
        state.requests,
        state.run.calls[ref].relayed,
        parent.record,
        lambda agent, event: parent.emit(SubagentEvent(ref, agent, event)),
    )


def _outcome(result: Result[Any]) -> calls.Outcome:
    if result.status == "completed":
        return calls.Outcome(result.output)
    return calls.Outcome(f"[The subagent ended early: {result.reason}.]\n{result.text}", "failed")
