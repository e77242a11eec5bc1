"""Replay: at each step of a stored session, doing that step again and comparing.

Every step starts from the journal's own state, so steering, cancels and crashes fall exactly where
they fell, and need no imitating.
"""

from typing import Any, cast

from msgspec.structs import replace

from minutebook.agent import calls
from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.state import Run
from minutebook.agent.tools import Subagent
from minutebook.errors import describe
from minutebook.journal.entry import Entry
from minutebook.journal.store import Store
from minutebook.models.protocol import Shared
from minutebook.runtime import Session
from minutebook.testing.replaying.calls import check_gates, check_result, passed_gates
from minutebook.testing.replaying.doubles import QuietStage, Unwritten
from minutebook.testing.replaying.findings import ReplayReport
from minutebook.testing.replaying.replay import Replay
from minutebook.testing.replaying.rounds import (
    check_closing,
    check_compaction,
    check_limit,
    check_message,
    check_opening,
    check_request,
    check_steering,
)


async def replay(session: Session[Any], *agents: Agent[Any]) -> ReplayReport:
    """Run today's code against a stored session's replies and results, and report any divergence.

    No model is called, no tool body runs and nothing is stored. Hooks, approval rules, and the
    functions that give instructions, dependencies and toolsets do run.

    Args:
        session: A handle, such as `runtime.session(agent, id)`.
        agents: In place of the handle's. Each takes the runs that were sent to its name, and the
            first takes the rest.
    """
    info = (await session._root_view()).session
    known = {} if agents else dict(session._host.agents)
    agents = agents or (await session._agent(),)
    by_name = {agent.name: agent for agent in agents}
    by_name |= {name: agent for name, agent in known.items() if name not in by_name}
    report = ReplayReport()
    store = cast(Store, Unwritten(session._host.store))
    async with Shared() as shared:  # toolsets keep their connections in it
        await _walk(Replay(QuietStage(store, info, shared), by_name, None, report))
    return report


async def _walk(current: Replay) -> None:
    view = current.view
    current.journal = [x async for page in view.read(0, view.session.head) for x in page]
    current.report.entries += len(current.journal)
    info = view.session
    view.info = replace(info, imported=0)  # an approval was trusted where it was first given
    for entry in current.journal:
        if entry.seq == info.imported + 1:
            view.info = info
        if not current.state.setup:
            if isinstance(entry, e.Replied):
                current.doubt(entry, "it was imported, and no agent is on record for it", "")
        elif isinstance(entry, e.MessageSent):
            await check_message(current, entry)
        elif isinstance(entry, e.Answered):
            if request := current.state.requests.get(entry.request):
                current.verdicts.pop(request.call, None)
        elif (run := current.state.run) and entry.seq > current.explained:
            await _check(current, run, entry)
        view.fold([entry])
        current.today.conversation.observe([entry])
        if isinstance(entry, e.SubagentStarted):
            await _check_subagent(current, entry)


async def _check(current: Replay, run: Run, entry: Entry) -> None:
    """Find the step that wrote this entry."""
    match entry:
        case e.Briefed() | e.RoundStarted():
            await check_opening(current, run, entry)
        case e.Replied() | e.Revised() | e.RoundEnded(skipped=True):
            await check_request(current, entry)
        case e.Steered() | e.NotSteered():
            await check_steering(current, entry)
        case e.Compacted():
            await check_compaction(current, entry)
        case e.Ruled():  # its gates are judged by what came of it, from the state before it
            for outcome in current.following(entry, e.ToolStarted, e.Requested, e.ToolSkipped):
                if getattr(outcome, "call", None) == entry.call:
                    await _check(current, run, outcome)
        case e.ToolStarted() | e.Requested() | e.ToolSkipped():
            if passed_gates(run, entry):
                await check_gates(current, run, entry)
        case e.ToolFinished() if entry.error not in ("unknown", "denied"):
            await check_result(current, run.calls[entry.call], entry)
        case e.LimitReached():
            await check_limit(current, run, entry)
        case e.Stopped() if run.calls:
            await check_gates(current, run, entry)
        case e.Stopped() if not run.round:
            if not run.briefed:
                await check_opening(current, run, entry)
        case e.Stopped() if not run.replied:
            await check_request(current, entry)
        case e.Stopped() | e.RoundEnded() | e.Noted() if run.round and run.replied:
            cut_short = run.limit and run.limit.limit != "rounds"
            if not (cut_short or run.stopped is not None or run.seq in current.state.cancelling):
                await check_closing(current, run, entry)


async def _check_subagent(current: Replay, entry: e.SubagentStarted) -> None:
    scope, store, parent = await current.today.scope(), current.view.store, current.view.session
    call, tool = scope.current.calls[entry.call], scope.agent.toolbox.get(entry.name)
    info = await store.get(f"{parent.uid}-{entry.call}")
    if info is None or info.parent != parent.id:
        current.doubt(entry, "the subagent has no session here, as in a fork")
        return
    expected = f"{entry.name} starts a subagent"
    if not isinstance(tool, Subagent):
        current.differ(entry, "call", expected, f"{entry.name} is no subagent")
        return
    try:
        context = calls.call_context(scope, entry.call)
        agent, _ = await tool.invoke(tool.parse(call.arguments), context)
    except Exception as error:
        current.differ(entry, "call", expected, f"{entry.name} fails: {describe(error)}")
        return
    stage = QuietStage(store, info, current.stage.shared)
    child = Replay(stage, {agent.name: scope.agent.adopt(agent)}, scope, current.report)
    scope.children[entry.call] = child.today
    await _walk(child)
    del scope.children[entry.call]
