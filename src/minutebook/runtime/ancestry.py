"""What a subagent inherits, rebuilt on a worker that does not drive its parent.

The sessions above it are followed all the while, so a pause, cancel or spend counts at once.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from minutebook.agent import builtin, calls, gates, opening
from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.conversation import Conversation
from minutebook.agent.limits import Spend
from minutebook.agent.live import LiveSession
from minutebook.agent.scope import Scope
from minutebook.agent.tools import Subagent
from minutebook.errors import ConfigError, SessionNotFound
from minutebook.journal.store import SessionInfo
from minutebook.runtime.host import Host


class Ancestry(ExitStack):
    """It holds the sessions that it follows until it is closed."""

    def __init__(self, host: Host) -> None:
        super().__init__()
        self.links: list[tuple[LiveSession, str]] = []  # from the root down, each with its call
        self._host = host
        self._held: dict[str, LiveSession] = {}

    async def load(self, child: SessionInfo) -> None:
        uid, *refs = child.uid.split("-")
        for ref in refs:
            info = await self._host.store.find(uid)
            if not info or info.kind != "agent":  # the sessions of bots and roles are never woken
                raise SessionNotFound(child.id)
            await (live := self._hold(info.id)).driver.reach(info.head)
            self.links.append((live, ref))
            uid += f"-{ref}"

    def is_awaited(self) -> bool:
        """Whether the child is to go on. If not, its parent dismisses it or later wakes it."""
        for live, ref in self.links:
            state, run = live.view.state, live.view.state.run
            if not run or ref not in run.calls or run.seq in state.cancelling or run.limit:
                return False
            if isinstance(state.halted.get(run.seq), e.Interrupted):
                return False
        return True

    async def rebuild(self) -> tuple[Agent[Any], Scope]:
        """The child's agent and its parent's scope, made just as the parent's driver made them."""
        root, parent = self.links[0][0].view, None
        if not (lead := self._host.agents.get(root.state.queue[root.state.current or 0])):
            raise ConfigError("this worker lacks the agent of the subagent's root")
        for live, ref in self.links:
            parent = await self._scope(live, lead, parent)
            call = parent.current.calls[ref]
            tool = parent.agent.toolbox.get(call.name)
            if not isinstance(tool, Subagent):
                raise ConfigError(f"agent {parent.agent.name!r} has no subagent {call.name!r}")
            arguments = gates.admit(parent, call, call.arguments).arguments
            agent, _ = await tool.invoke(arguments, calls.call_context(parent, ref))
            lead = parent.agent.adopt(agent)
        assert parent
        limits = [each.agent.limits for each in parent.lineage()]
        if _may_delegate(lead) or any((each.usd, each.tokens) != (None, None) for each in limits):
            await self._load_tree(self.links[0][0])
        return lead, parent

    def watch(self, live: LiveSession, on_events: Callable[[Iterable[Any]], None]) -> None:
        listener: Any = _Listener(on_events)
        live.driver.followers.add(listener)
        self.callback(live.driver.followers.discard, listener)

    def run_spend(self, live: LiveSession) -> Spend:
        """With the spend of its children as their own journals have it."""
        if not (run := live.view.state.run):
            return Spend()
        below = dict(run.child_spend)
        for ref, child in self._children(live).items():
            if child.view.head:
                below[ref] = child.view.state.spent + self.run_spend(child)
        unstored = [each.spend for each in live.outcomes if isinstance(each, e.Attempt)]
        return sum([*below.values(), *unstored], run.own_spend)

    async def _scope(self, live: LiveSession, lead: Agent[Any], parent: Scope | None) -> Scope:
        state = live.view.state
        assert state.run
        given = lead.member(state.run.asker or state.in_charge)
        scope = _Above(self, live, lead, given, parent)
        opening.prepare_at_once(scope)
        if not scope.ready:
            await opening.prepare(scope)
        if state.setup and {"read_result"} <= {*state.setup.tools} - {*scope.agent.toolbox}:
            scope.agent = scope.agent.replace(tools=[*scope.agent.tools, builtin.read_result()])
        return scope

    async def _load_tree(self, live: LiveSession) -> None:
        for child in self._children(live).values():
            await child.driver.loaded()
            await self._load_tree(child)

    def _children(self, live: LiveSession) -> dict[str, LiveSession]:
        run = live.view.state.run
        refs = [ref for ref, call in run.calls.items() if call.child] if run else []
        return {ref: self._hold(f"{live.view.session.uid}-{ref}") for ref in refs}

    def _hold(self, id: str) -> LiveSession:
        if id not in self._held:
            self._held[id] = self.enter_context(self._host.hold(id))
        return self._held[id]


class _Above(Scope):
    """The scope of a run that another worker has, or that is at rest."""

    def __init__(
        self,
        ancestry: Ancestry,
        live: LiveSession,
        lead: Agent[Any],
        given: Agent[Any],
        parent: Scope | None,
    ) -> None:
        assert live.view.state.run
        super().__init__(live, Conversation(live.view), lead, given, live.view.state.run, parent)
        self._spend = partial(ancestry.run_spend, live)

    def spend(self) -> Spend:
        return self._spend()

    @property
    def subagents(self) -> int:
        """With those that other workers have started meanwhile."""
        return max(self._reserved, self.spend().subagents)

    @subagents.setter
    def subagents(self, count: int) -> None:
        self._reserved = count

    def is_paused(self) -> bool:
        """Below a run that has failed, what is under way finishes and nothing new starts."""
        return super().is_paused() or any(s.run in s.view.state.halted for s in self.lineage())


class _Listener:
    """It stands among a driver's followers, but needs no task."""

    def __init__(self, push: Callable[[Iterable[Any]], None]) -> None:
        self.push = push

    def fail(self, error: Exception) -> None:
        self.push([error])


def _may_delegate(agent: Agent[Any]) -> bool:
    tools = [tool for member in agent.team.values() for tool in member.toolbox.values()]
    return any(isinstance(tool, Subagent) for tool in tools)
