"""A session while this process has to do with it: who waits for which run, and who drives."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.caller import Caller
from minutebook.agent.events import Event, ReplyDiscarded
from minutebook.agent.runner import Children, Runner
from minutebook.agent.scope import Overseer
from minutebook.agent.screen import SessionScreen
from minutebook.agent.state import AgentState
from minutebook.agent.steps import give_up
from minutebook.agent.tap import Tap
from minutebook.engine.driver import Driver
from minutebook.engine.feed import Broadcast, Follower
from minutebook.engine.machine import Step
from minutebook.engine.view import View
from minutebook.journal.entry import Entry
from minutebook.journal.store import SessionInfo, Store
from minutebook.models.protocol import Delta, Shared

# How long a run that was sent to another agent is left for a process that has that agent.
FOREIGN_RUN_GRACE_SECONDS = 1.0


class Home(Protocol):
    """The runtime, as a live session sees it."""

    shared: Shared
    tap: Tap | None
    broadcast: Broadcast
    children: Children
    temporal: str | None

    @property
    def store(self) -> Store: ...

    async def add(self, session: SessionInfo, entry: Entry, status: str | None = None) -> int: ...


class LiveSession:
    """The agent's machine on a driver.

    Without background agents it works only for its callers, and lets go between runs. A process
    that exits on its own answer thus never cuts another's run short.
    """

    def __init__(self, home: Home, id: str, background: Mapping[str, Agent[Any]]) -> None:
        self.view = View(home.store, e.CODEC, AgentState(), id)
        self.shared = home.shared
        self.tap = home.tap
        self.overseer: Overseer | None = None
        self.driver = Driver(self.view, self)
        self.runner = Runner(self, home.children)
        self.background = background
        self.due = False  # the store lists it as needing a driver, if only to say that it does not
        # For a child that a worker drives apart from its parent: its agent, while it is to go on.
        self.assigned: Callable[[], Agent[Any] | None] | None = None
        self.obstacle: str | None = None  # why that worker has no agent for it
        self._home = home
        self._callers: dict[int, list[Caller]] = {}
        self._screen = self.driver.relay.screen = SessionScreen(self.view, self._show)
        self._foreign: tuple[int, float] = (0, 0.0)

    # For callers.

    async def attach(self, caller: Caller, after: int) -> None:
        """Give the caller its run's entries later than `after`, and from then on all its events."""
        await self.driver.loaded()
        state = self.view.state
        has_begun = caller.run == state.current or caller.run not in state.queue
        while has_begun and after < self.view.head:
            async for entries in self.view.read(after, self.view.head):
                after = entries[-1].seq
                for entry in entries:
                    if isinstance(entry, e.Steered) and entry.message == caller.run:
                        caller.run = entry.run
                    if caller.follows(entry):
                        caller.take(entry)
                    if caller.outcome:
                        return
        await self.driver.loaded()  # raises if the driver has stopped meanwhile
        self._callers.setdefault(caller.run, []).append(caller)
        if caller.streams:
            self.driver.relay.follow()
        if caller.run == state.current:
            for delta in self._screen.deltas:
                caller.take_delta(delta)
        self.driver.poke()

    def follow(self, after: int) -> Follower:
        """A new follower, who gets the reply so far between the stored events and the live ones."""
        self.driver.followers.add(follower := Follower(self.view, after))
        follower.push(self._screen.draft())
        self.driver.relay.follow()
        return follower

    async def review(self, caller: Caller) -> None:
        """Lift a halt that keeps the caller waiting, or tell it that the session is at rest."""
        state = self.view.state
        if self.view.head < max(caller.asked_at, caller.since):
            return  # what it asked for is not folded yet
        if state.current in state.halted or caller.run in state.halted:
            resumed = e.Resumed((caller.run,))
            caller.asked_at = await self._home.add(self.view.session, resumed, "queued")
        elif state.rest and await self._is_current() and not self._is_overdue(state):
            if not (status := state.rest) or caller.outcome:
                return
            own = state.run.resting if state.run and state.run.seq == caller.run else None
            self._remove(caller)
            caller.settle(replace(own or e.RunRested(caller.run, "waiting"), status=status))

    def detach(self, caller: Caller, interrupt: bool) -> e.Interrupted | None:
        """Let a caller go. Returns the entry to append for runs that now have nobody."""
        self._remove(caller)
        if caller.run in self._callers or not (interrupt or self.driver.driving):
            return None
        runs = {caller.run}
        # An earlier run that was being carried on for this caller's sake.
        run = self.view.state.run
        if self.driver.driving and run and not self._agent_for(run.seq, self.view.state):
            runs.add(run.seq)
        return e.Interrupted(tuple(sorted(runs)))

    async def interrupt(self, entry: e.Interrupted) -> None:
        await self.driver.loaded()
        status = "interrupted" if self.view.state.current in (None, *entry.runs) else None
        info = self.view.info or await self.view.store.get(self.view.id)
        # In a fleet, a child's parent may have left because another worker has taken over both.
        if info and not (info.parent and self._home.temporal):
            await self._home.add(info, entry, status)
        if not self._callers:
            await self.driver.at_rest()

    # For the driver.

    def wanted(self, state: AgentState) -> bool:
        due, self.due = self.due, False
        current = state.current
        if current is None or current in state.halted:
            return due or self._has_one_behind(state)
        if state.rest and not self._is_overdue(state):
            return due
        if current in state.cancelling:
            return bool(self._callers or self.assigned or self._background())
        return self._agent_for(current, state) is not None

    def decide(self, state: AgentState, busy: Collection[str]) -> Step | None:
        if self.obstacle and (step := give_up(state, self.obstacle)):
            return step
        current = self._screen.run = state.current or 0
        agent = self._agent_for(current, state) if current else None
        return self.runner.decide(state, busy, agent, self._has_one_behind(state))

    def observe(self, entries: Sequence[Entry], own: bool) -> None:
        self.runner.observe(entries)
        for entry in entries:
            if isinstance(entry, e.RunEntry):
                self._route(entry)
            elif isinstance(entry, e.Answered):
                for caller in self._all_callers():
                    if caller.follows(entry):
                        caller.take(entry)
        if own and self._home.broadcast.subscribers:
            self._home.broadcast.publish(self.view.session, entries)
        if self.view.state.halted or self.view.state.rest:
            for caller in self._all_callers():
                caller.signal.set()

    def fail(self, error: Exception) -> None:
        self.runner.forget()
        for caller in self._all_callers():
            caller.settle(error)

    # For work.

    @property
    def spreads(self) -> bool:
        """Whether its subagents go to other workers. Those of a bot or a role stay with it."""
        return bool(self._home.temporal and (self.assigned or not self.view.session.parent))

    @property
    def outcomes(self) -> Sequence[Entry]:
        return self.driver.outcomes

    def record(self, entry: Entry) -> None:
        self.driver.record(entry)

    def emit_delta(self, delta: Delta) -> None:
        self._screen.deltas.append(delta)
        for caller in self._callers.get(self._screen.run, ()):
            caller.take_delta(delta)
        if self.driver.followers or self._home.broadcast.subscribers:
            self._publish(delta)
        self.driver.relay.send(delta)

    def emit(self, event: Event) -> None:
        if isinstance(event, ReplyDiscarded):
            if not self._screen.deltas:
                return
            self._screen.deltas = []
        for caller in self._callers.get(self._screen.run, ()):
            caller.take_live(event)
        self._publish(event)
        self.driver.relay.send(event)

    def _show(self, event: Event) -> None:
        if isinstance(event, Delta):
            self.emit_delta(event)
        else:
            self.emit(event)

    def _publish(self, event: Event) -> None:
        self.driver.publish((event,))
        if self.driver.driving:  # and it is not another process's
            self._home.broadcast.publish(self.view.session, (event,))

    def _route(self, entry: e.RunEntry) -> None:
        if isinstance(entry, e.Replied):
            self._screen.deltas = []
        elif isinstance(entry, e.Steered):
            for caller in self._callers.pop(entry.message, ()):
                caller.run = entry.run
                self._callers.setdefault(entry.run, []).append(caller)
        for caller in tuple(self._callers.get(entry.run, ())):
            caller.take(entry)
            if caller.outcome:
                self._remove(caller)

    def _remove(self, caller: Caller) -> None:
        if caller in (callers := self._callers.get(caller.run, [])):
            callers.remove(caller)
            if not callers:
                del self._callers[caller.run]
        self.driver.poke()

    def _all_callers(self) -> list[Caller]:
        return [caller for callers in self._callers.values() for caller in callers]

    async def _is_current(self) -> bool:
        """Whether all is folded, including an answer that a caller gave from within its stream."""
        info = await self.view.store.get(self.view.id)
        return info is not None and info.head == self.view.head

    def _is_overdue(self, state: AgentState) -> bool:
        timer = None if self.view.session.parent else state.timer()  # the root keeps the time
        return timer is not None and timer <= time.time()

    def _has_one_behind(self, state: AgentState) -> bool:
        behind = state.behind_halt() if state.halted else None
        return behind is not None and state.queue[behind] in self._background()

    def _background(self) -> Mapping[str, Agent[Any]]:
        return {} if self.view.session.parent else self.background  # only its parent drives a child

    def _agent_for(self, run: int, state: AgentState) -> Agent[Any] | None:
        if self._home.temporal and not self.view.session.parent:
            return self.background.get(state.queue.get(run, ""))  # the same on every worker
        if self.assigned and (assigned := self.assigned()):
            return assigned
        if callers := self._callers.get(run):
            return next((each.agent for each in callers if each.agent), None)  # some only watch
        name = state.queue.get(run, "")
        if agent := self._background().get(name):
            return agent
        behind = (each[0].agent for seq, each in reversed(self._callers.items()) if seq > run)
        agent = next(behind, None)
        return agent if agent and (agent.name == name or self._is_forsaken(run)) else None

    def _is_forsaken(self, run: int) -> bool:
        if self._foreign[0] != run:
            self._foreign = (run, time.monotonic() + FOREIGN_RUN_GRACE_SECONDS)
            asyncio.get_running_loop().call_later(FOREIGN_RUN_GRACE_SECONDS * 1.1, self.driver.poke)
        return time.monotonic() > self._foreign[1]
