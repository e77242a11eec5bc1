"""From the pure steps of one session to the driver's entries and work."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Collection, Sequence
from copy import copy
from functools import partial
from typing import Any, Protocol

from minutebook import threads
from minutebook.agent import asking, builtin, calls, closing, gates, hooks, opening, wording
from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.conversation import Conversation
from minutebook.agent.limits import Spend
from minutebook.agent.scope import Cleared, Exhausted, Scope, Stage
from minutebook.agent.state import AgentState, OpenCall, Run
from minutebook.agent.steps import ENDING, Do, Here, next_step, refusal
from minutebook.agent.tap import Perform
from minutebook.agent.tools import Subagent
from minutebook.engine.machine import Step, Work
from minutebook.errors import InvalidArguments, RunFailed, SessionNotFound, StoreError, describe
from minutebook.journal.entry import Entry
from minutebook.messages import Text
from minutebook.models.errors import ModelError

logger = logging.getLogger("minutebook")


class Children(Protocol):
    """The runtime's way of running child sessions."""

    async def delegate(
        self, scope: Scope, ref: str, cleared: Cleared, spreads: bool
    ) -> list[Entry]: ...

    async def dismiss(self, stage: Stage, scope: Scope | None, ref: str) -> list[Entry]: ...


class Driven(Stage, Protocol):
    @property
    def spreads(self) -> bool:
        """Whether other workers drive its subagents."""


class Runner:
    def __init__(self, stage: Driven, children: Children) -> None:
        self.parent: Scope | None = None
        self._stage = stage
        self._view = stage.view
        self._children = children
        self._conversation = Conversation(stage.view)
        self._scope: Scope | None = None

    def observe(self, entries: Sequence[Entry]) -> None:
        self._conversation.observe(entries)
        if self._stage.tap:
            self._stage.tap.observe(self._stage, entries)
        if (scope := self._scope) and (scope.failure or scope.children):
            for entry in entries:
                if isinstance(entry, e.RunErrored | e.Interrupted):
                    scope.failure = None
                elif isinstance(entry, e.Answered):
                    for child in scope.children.values():
                        child.notify()

    def forget(self) -> None:
        """Free what is large now, rather than at some later garbage collection."""
        self._conversation.forget()  # in place: old scopes are in cycles, and still hold it
        self._scope = self.parent = None
        if self._stage.tap:
            self._stage.tap.leave(self._stage)

    def spend(self) -> Spend:
        """All that the session has spent, up to this moment."""
        state, scope = self._view.state, self._scope
        if state.run and scope and scope.run == state.run.seq:
            return state.spent + scope.spend()
        return state.spent + state.run.spend if state.run else state.spent

    def decide(
        self, state: AgentState, busy: Collection[str], lead: Agent[Any] | None, background: bool
    ) -> Step | None:
        scope = self._enter(state, lead, busy) if lead and state.run else None
        agent = scope.agent if scope else lead and lead.member(state.in_charge)
        session = self._view.session
        here = Here(
            busy,
            time.time(),
            agent.setup if agent else None,
            ready=bool(scope and scope.ready),
            is_root=session.parent is None,
            paused=state.paused or self._is_paused_from_above(state),
            failure=_errored(scope.run, scope.failure) if scope and scope.failure else None,
            imported=session.imported,
            background=background,
            spreads=self._stage.spreads,
        )
        step = next_step(state, here)
        return self._carry_out(step, scope) if isinstance(step, Do) else step

    def _is_paused_from_above(self, state: AgentState) -> bool:
        if overseer := self._stage.overseer:  # a reply that people have seen written is delivered
            return overseer.is_paused() and not (state.run and state.run.answered)
        return self.parent is not None and self.parent.is_paused()

    def _enter(self, state: AgentState, lead: Agent[Any], busy: Collection[str]) -> Scope:
        assert state.run
        given, scope = lead.member(state.run.asker or state.in_charge), self._scope
        # Work in flight keeps its scope, even if a caller with another agent object has come.
        if not scope or scope.run != state.run.seq or (scope.given is not given and not busy):
            scope = self._scope = Scope(
                self._stage, self._conversation, lead, given, state.run, self.parent
            )
            opening.prepare_at_once(scope)
        # The reader is added only when needed: a new prefix then, but no extra tool for everyone.
        if state.has_long_results and scope.ready and "read_result" not in scope.agent.toolbox:
            was_offered = state.setup and "read_result" in state.setup.tools
            if was_offered or not state.run.calls:
                scope.agent = scope.agent.replace(tools=[*scope.agent.tools, builtin.read_result()])
        return scope

    def _carry_out(self, do: Do, scope: Scope | None) -> Step:
        run = do.run
        if do.action == "dismiss":
            dismiss = partial(self._children.dismiss, self._stage, scope)
            return Step(work=[Work(f"{ENDING} {ref}", partial(dismiss, ref)) for ref in do.calls])
        if do.end and not (scope and scope.agent.hookset.has(hooks.after_run)):
            return Step([do.end])
        assert scope
        match do.action:
            case "end":
                assert do.end
                return _step(scope, ENDING, partial(closing.end_run, scope, do.end), eager=True)
            case "prepare":
                return _step(scope, "prepare", partial(opening.prepare, scope))
            case "brief" if opening.needs_brief(scope):
                return _step(scope, "brief", partial(opening.brief, scope))
            case "brief":
                return Step([e.Briefed(run.seq)])
            case "steer" if scope.agent.hookset.has(hooks.before_run):
                return _step(scope, "steer", partial(opening.admit_steering, scope, do.messages))
            case "steer":
                return Step([e.Steered(run.seq, message) for message in do.messages])
            case "ask":
                return _step(scope, "ask", partial(asking.ask, scope))
            case "close_round" if scope.agent.output_format or scope.agent.hookset.has(
                *closing.POINTS
            ):
                return _step(
                    scope, "close", partial(closing.close_round, scope, copy(run)), eager=True
                )
            case "close_round":
                return Step([e.RoundEnded(run.seq, run.round)])
        passed = run.batch_begun or scope.batch_cleared == run.round
        if not passed and scope.agent.hookset.has(hooks.before_batch):
            review = partial(gates.review_batch, scope, run.round, dict(run.calls))
            return _step(scope, "batch", review, eager=True)
        steps = [self._advance_call(scope, run, ref) for ref in do.calls]
        # Gates go first, so that the calls that they clear at once start in their siblings' commit.
        if gating := [work for step in steps for work in step.work if work.eager]:
            return Step(work=gating)
        return Step(
            [x for step in steps for x in step.entries], [x for step in steps for x in step.work]
        )

    def _advance_call(self, scope: Scope, run: Run, ref: str) -> Step:
        call = run.calls[ref]
        if call.answer and call.answer.decision == "answered":
            outcome = calls.Outcome(
                call.answer.text if _is_text(call.answer) else call.answer.parts
            )
            return _step(scope, ref, partial(calls.finish, scope, ref, call, outcome))
        if call.answer and call.answer.decision != "approved":
            why = (Text(wording.refused(call.answer)),)
            result = e.ToolFinished if call.started else e.ToolSkipped
            return Step([result(run.seq, ref, call.name, why, "denied")])
        if not (cleared := scope.cleared.get(ref)):
            try:
                cleared = gates.admit(scope, call, call.arguments)
            except InvalidArguments as error:
                return Step([refusal(run.seq, ref, call, "invalid", str(error))])
            is_running = call.away and self._stage.spreads  # this is only a look at it
            if not is_running and gates.needs_review(scope, scope.agent.toolbox[call.name]):
                return _step(
                    scope, ref, partial(gates.review, scope, ref, call, cleared), eager=True
                )
        return self._start_call(scope, ref, call, cleared)

    def _start_call(self, scope: Scope, ref: str, call: OpenCall, cleared: Cleared) -> Step:
        tool = scope.agent.toolbox[call.name]
        changed = cleared.text if call.changed or cleared.text != call.arguments else None
        start = (scope.run, ref, tool.name, tool.idempotent, changed)
        ruled = [cleared.ruled] if isinstance(cleared, gates.Judged) else []
        if tool.external:
            asked = gates.request(scope, ref, "answer", tool.name, cleared.text)
            return Step([*ruled, e.ToolStarted(*start), asked])
        if isinstance(tool, Subagent):
            started: Entry = e.SubagentStarted(*start, f"{self._view.session.uid}-{ref}")
            body: Perform = partial(
                self._children.delegate, scope, ref, cleared, self._stage.spreads
            )
        else:
            started, body = (
                e.ToolStarted(*start),
                partial(calls.run_call, scope, ref, call, cleared),
            )

        def perform() -> Awaitable[Sequence[Entry]]:
            scope.cleared.pop(ref, None)  # a clearance is good for one start
            tap = self._stage.tap
            return tap.call(scope, ref, cleared, body) if tap else body()

        return Step(ruled if call.started else [*ruled, started], _step(scope, ref, perform).work)


def _step(scope: Scope, key: str, perform: Perform, eager: bool = False) -> Step:
    """Work whose failure halts the run."""

    async def guarded() -> Sequence[Entry]:
        try:
            return await perform()
        except (StoreError, SessionNotFound):
            raise
        except Exhausted as exhausted:
            return [exhausted.entry]
        except (Exception, asyncio.CancelledError) as error:
            if threads.is_aborted():
                raise asyncio.CancelledError from error
            logger.info("the run cannot go on", exc_info=True)
            scope.failure = await _storable(scope, error)
            return ()

    tap = scope.stage.tap
    if tap:
        return Step(work=[Work(key, partial(tap.work, scope, guarded), eager)])
    # Async code of the user's needs a task of its own, to which its timeouts bind.
    instant = eager and key != ENDING and scope.agent.hookset.is_plain
    return Step(work=[Work(key, guarded, eager, instant)])


async def _storable(scope: Scope, error: BaseException) -> Exception:
    """The error as it may be journaled: its message can quote a reply or a result."""
    kind = error.kind if isinstance(error, ModelError | RunFailed) else "agent"
    try:
        return RunFailed(await scope.redact_text(describe(error)), kind)
    except Exception:
        return RunFailed(f"a before_store hook failed with {type(error).__name__}", kind)


def _errored(run: int, error: Exception) -> e.RunErrored:
    kind = error.kind if isinstance(error, RunFailed) else "agent"
    return e.RunErrored(run, kind, describe(error))


def _is_text(answer: e.Answered) -> bool:
    return all(isinstance(part, Text) for part in answer.parts)
