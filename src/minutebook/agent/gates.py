"""What a call must pass to start: validation, hooks, rules and approval. Gates fail closed."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from minutebook import jsonio, threads
from minutebook.agent import hooks, wording
from minutebook.agent.calls import as_json, to_parts
from minutebook.agent.entries import Requested, Ruled, Stopped, ToolSkipped
from minutebook.agent.scope import Cleared, Scope
from minutebook.agent.state import OpenCall
from minutebook.agent.steps import is_granted, refusal
from minutebook.agent.tools import Ruling, Subagent, Tool, strictest
from minutebook.errors import ConfigError, InvalidArguments, describe
from minutebook.journal.entry import Entry
from minutebook.messages import Text, ToolCall

logger = logging.getLogger("minutebook")
MAX_RULINGS = 5  # on one call, or a policy would approve a wavering rule's requests for ever


class Judged(Cleared, frozen=True):
    """A cleared call whose ruling is yet to be journaled, which it is along with its start."""

    ruled: Ruled


def admit(scope: Scope, call: OpenCall, arguments: str) -> Cleared:
    """Raises `InvalidArguments` with the reason not to run the call."""
    # A call that was approved in the background belongs to an earlier request than the last.
    name, offered = call.name, None if call.asker else scope.view.state.override.tools
    tools = scope.agent.toolbox
    if name not in tools or (offered is not None and name not in offered):
        names = ", ".join(tools if offered is None else offered)
        known = f"The tools are: {names}." if names else "There are no tools."
        raise InvalidArguments(f"There is no tool named {name[:100]!r}. {known}")
    try:
        return Cleared(arguments, tools[name].parse(arguments))
    except InvalidArguments as error:
        why = f"its arguments are invalid: {error}. Correct them and call again."
        raise InvalidArguments(wording.not_run(why)) from error


def needs_review(scope: Scope, tool: Tool[..., Any]) -> bool:
    return (
        isinstance(tool, Subagent)
        or scope.agent.hookset.has(hooks.before_call)
        or any(each.approval or each.rule for each in _binding(scope, tool))
    )


async def review_batch(scope: Scope, round: int, calls: dict[str, OpenCall]) -> list[Entry]:
    batch = [ToolCall(call.name, call.arguments, ref) for ref, call in calls.items()]
    _, decision = await _guarded(scope, hooks.before_batch, batch)
    if decision is None:
        scope.batch_cleared = round
        if len(calls) == 1:  # it has no sibling to hold up, so it needs no task of its own
            [(ref, call)] = calls.items()
            with suppress(InvalidArguments):
                return await review(scope, ref, call, admit(scope, call, call.arguments))
        return []
    decisions: list[hooks.Decision] = [decision] * len(calls)
    if isinstance(decision, hooks.Answer):
        if not isinstance(decision.value, list | tuple) or len(decision.value) != len(calls):
            raise ConfigError("a before_batch Answer must hold a list with a value for each call")
        decisions = list(map(hooks.Answer, decision.value))
    if isinstance(decision, hooks.Stop):
        return await scope.verdict(decision)
    pairs = zip(calls.items(), decisions, strict=True)
    return [entry for (ref, call), each in pairs for entry in await _obey(scope, ref, call, each)]


async def review(scope: Scope, ref: str, call: OpenCall, cleared: Cleared) -> list[Entry]:
    """Clear the call, or give the entries that answer it or make it wait.

    An approved or restarted call is reviewed again, as the rules may have changed meanwhile. Its
    arguments are settled by then, unless a person edited them.
    """
    answer = call.answer
    approved = bool(call.child) or call.cleared_at > scope.view.session.imported
    settled = approved and not (answer and answer.arguments and not call.started)
    decision = None
    if scope.agent.hookset.has(hooks.before_call):
        subject = hooks.Call(call.name, as_json(cleared.arguments))
        ignore = (hooks.Call, hooks.Ask) if settled else ()
        reviewed, decision = await _guarded(scope, hooks.before_call, subject, ignore)
        if reviewed.name != call.name:
            raise ConfigError("a before_call hook may change a call's arguments, but not its name")
        if not settled and (text := _rewritten(cleared, reviewed.arguments)):
            [stored] = await scope.redact_parts("assistant", (ToolCall(call.name, text),))
            try:
                cleared, approved = admit(scope, call, stored.arguments), False
            except InvalidArguments as error:
                return [
                    refusal(scope.run, ref, call, "invalid", await scope.redact_text(str(error)))
                ]
    ruled = None
    if decision is None or isinstance(decision, hooks.Ask):
        ruled = await _rule(scope, ref, call, cleared, approved and settled)
    if ruled and ruled.verdict == "forbid":
        why = wording.not_run(f"it is forbidden: {ruled.reason}")
        return [ruled, refusal(scope.run, ref, call, "denied", why)]
    if ruled and ruled.verdict == "ask" and not call.child:
        # An approval holds for the reason that was shown, or for what the person wrote.
        approved = approved and not settled
        decision = decision or hooks.Ask()
    verdict = await _conclude(scope, ref, call, cleared, approved, decision, ruled)
    if verdict:
        return [ruled, *verdict] if ruled else verdict
    scope.cleared[ref] = Judged(cleared.text, cleared.arguments, ruled) if ruled else cleared
    return []


async def _conclude(
    scope: Scope,
    ref: str,
    call: OpenCall,
    cleared: Cleared,
    approved: bool,
    decision: hooks.Decision | None,
    ruled: Ruled | None,
) -> list[Entry]:
    tool = scope.agent.toolbox[call.name]
    if decision is None and not approved:
        decision = await _ask_by_approval(scope, tool, cleared)
    if isinstance(decision, hooks.Ask):
        if not approved and scope.agent.setup.approvals.policy != "allow":
            return await _ask_a_person(scope, ref, call, cleared, decision, ruled)
        decision = None
    if decision is None and isinstance(tool, Subagent) and not call.started:
        decision = _reserve_subagent(scope)
    return await _obey(scope, ref, call, decision) if decision else []


def request(
    scope: Scope,
    ref: str,
    kind: Literal["approval", "answer"],
    tool: str,
    arguments: str,
    reason: str | None = None,
) -> Requested:
    approvals = scope.agent.setup.approvals
    root_uid = scope.view.session.uid.partition("-")[0]
    timeout = (kind == "answer" and scope.agent.toolbox[tool].timeout) or approvals.timeout
    expires_at, on_timeout = time.time() + timeout if timeout else None, approvals.on_timeout
    for each in scope.lineage():  # only the root keeps the time, so a child's deadline goes along
        deadline = each.view.state.deadline if each.parent else None
        if deadline and deadline < (expires_at or math.inf):
            expires_at, on_timeout = deadline, "reject"
    return Requested(
        scope.run,
        ref,
        f"{root_uid}-{secrets.token_hex(4)}",
        kind,
        scope.agent.name,
        tool,
        arguments,
        reason,
        False,
        expires_at,
        on_timeout,
    )


def _rewritten(cleared: Cleared, reviewed: dict[str, Any]) -> str | None:
    """The new arguments, if any. Those that a hook left alone stay as the model wrote them."""
    if reviewed == (before := as_json(cleared.arguments)):
        return None
    kept = {k: v for k, v in jsonio.parse_object(cleared.text).items() if k in reviewed}
    changed = {k: v for k, v in reviewed.items() if k not in before or before[k] != v}
    return jsonio.encode(kept | changed).decode()


async def _guarded(
    scope: Scope, point: hooks.Point[Any, Any], subject: Any, ignore: tuple[type, ...] = ()
) -> tuple[Any, hooks.Decision | None]:
    try:
        return await scope.hook(point, subject, ignore)
    except hooks.UnsupportedDecision:
        raise
    except Exception as error:
        return subject, _failed_gate(error)


def _failed_gate(error: Exception) -> hooks.Deny:
    logger.warning("a gate raised, so its call is denied", exc_info=error)
    return hooks.Deny(f"a check on it failed ({describe(error)})")


def _binding(scope: Scope, tool: Tool[..., Any]) -> list[Tool[..., Any]]:
    """The tool, and the same tool as any agent above has it. The rules of all of them hold."""
    tools = [tool]
    if scope.parent or scope.lead is not scope.given:
        for agent in (agent for each in scope.lineage() for agent in (each.agent, each.lead)):
            for other in agent.toolbox.values():
                if other.name == tool.name or other.function == tool.function:
                    tools.append(other)
    return tools


def _distinct(rules: Iterable[Any]) -> list[Any]:
    found: list[Any] = []  # not a set, as a callable need not be hashable
    for rule in rules:
        if rule and rule not in found:
            found.append(rule)
    return found


async def _rule(
    scope: Scope, ref: str, call: OpenCall, cleared: Cleared, passed: bool
) -> Ruled | None:
    """The ruling, unless there is no rule, or the call has `passed` under this very one."""
    tools = _binding(scope, scope.agent.toolbox[call.name])
    if not (rules := _distinct(tool.rule for tool in tools)):
        return None
    try:
        ruling = strictest(rule(dict(cleared.arguments)) for rule in rules)
    except Exception as error:
        ruling = Ruling("forbid", _failed_gate(error).reason)
    reason = await scope.redact_text(ruling.reason)
    if passed and ruling.verdict != "forbid":
        earlier = await _earlier_rulings(scope, ref)
        if earlier and (earlier[-1].verdict, earlier[-1].reason) == (ruling.verdict, reason):
            return None
        if ruling.verdict == "ask" and len(earlier) >= MAX_RULINGS:
            return Ruled(scope.run, ref, call.name, "forbid", "its rule's reason keeps changing")
    return Ruled(scope.run, ref, call.name, ruling.verdict, reason)


async def _earlier_rulings(scope: Scope, ref: str) -> list[Ruled]:
    await asyncio.sleep(0)  # out of the driver's task, as a store may have to wait
    pages = scope.view.read(max(scope.current.reply, scope.run), scope.view.head)
    return [x async for page in pages for x in page if isinstance(x, Ruled) and x.call == ref]


async def _ask_by_approval(
    scope: Scope, tool: Tool[..., Any], call: Cleared
) -> hooks.Decision | None:
    for rule in _distinct(each.approval for each in _binding(scope, tool)):
        if callable(rule):
            await asyncio.sleep(0)  # out of the driver's task, as the rule may be async
        try:
            needed = await threads.call(rule, dict(call.arguments)) if callable(rule) else rule
        except Exception as error:
            return _failed_gate(error)
        if needed:
            return hooks.Ask(background=needed == "background")
    return None


async def _ask_a_person(
    scope: Scope, ref: str, call: OpenCall, cleared: Cleared, ask: hooks.Ask, ruled: Ruled | None
) -> list[Entry]:
    reason = ask.reason and await scope.redact_text(ask.reason)
    if ruled and ruled.verdict == "ask":
        reason, ask = "; ".join(filter(None, [ruled.reason, reason])), hooks.Ask()
    requested = request(scope, ref, "approval", call.name, cleared.text, reason)
    granted = is_granted(scope.view.state, requested, scope.view.session.imported)
    # A subagent has no later in which to hear the outcome, and a policy or grant decides at once.
    decided = granted or scope.agent.setup.approvals.policy != "interactive"
    if not ask.background or scope.parent or decided or call.started:
        return [requested]
    requested = replace(requested, background=True)
    return [
        requested,
        ToolSkipped(scope.run, ref, call.name, (Text(wording.DEFERRED),), "deferred"),
    ]


def _reserve_subagent(scope: Scope) -> hooks.Deny | None:
    for depth, each in enumerate(scope.lineage(), 1):
        limits = each.agent.limits
        if depth > limits.depth:
            return hooks.Deny(f"subagents may go only {limits.depth} deep. Do the task yourself.")
        if each.subagents >= limits.subagents:
            return hooks.Deny(f"all {limits.subagents} subagents are used. Do the task yourself.")
    for each in scope.lineage():
        each.subagents += 1
    return None


async def _obey(scope: Scope, ref: str, call: OpenCall, decision: hooks.Decision) -> list[Entry]:
    if isinstance(decision, hooks.Answer):
        parts = await scope.redact_parts("tool", to_parts(decision.value))
        if not call.started:
            return [ToolSkipped(scope.run, ref, call.name, parts)]
        return [refusal(scope.run, ref, call, "denied", "")]
    assert isinstance(decision, hooks.Deny | hooks.Stop)
    reason = await scope.redact_text(decision.reason)
    if isinstance(decision, hooks.Stop):
        return [Stopped(scope.run, reason)]
    return [refusal(scope.run, ref, call, "denied", wording.not_run(reason))]
