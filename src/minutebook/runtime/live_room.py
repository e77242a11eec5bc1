"""A room while this process has to do with it: its machine on a driver, and its bots' sessions."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from minutebook import threads
from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.attempts import account
from minutebook.agent.live import LiveSession
from minutebook.engine.driver import Driver
from minutebook.engine.machine import Step, Work
from minutebook.engine.view import View
from minutebook.errors import ConfigError, RunFailed, SessionNotFound, StoreError, describe
from minutebook.journal.entry import Entry
from minutebook.models.chain import Failure
from minutebook.models.errors import ModelError
from minutebook.rooms import entries as r
from minutebook.rooms import orchestrator, transcript, wording
from minutebook.rooms.audience import Audience
from minutebook.rooms.config import Bot
from minutebook.rooms.state import RoomState, Seat
from minutebook.rooms.steps import Do, Here, due_end, eligible, next_step
from minutebook.runtime.attended import Attended
from minutebook.runtime.bot_turn import BotTurn
from minutebook.runtime.children import FINAL_FAILURES
from minutebook.runtime.host import Host

logger = logging.getLogger("minutebook")


class _Overspent(Exception):
    """Stops the orchestrator's retries."""


class LiveRoom(Attended):
    """Without a background runtime it works only while someone attends."""

    def __init__(self, host: Host, id: str) -> None:
        super().__init__()
        self.view = View(host.store, r.CODEC, RoomState(), id)
        self.driver: Driver[RoomState] = Driver(self.view, self)
        self.audience = Audience(self.driver)
        self.writing = asyncio.Lock()  # so that this process's writers do not race each other
        self._host = host
        self._turn: BotTurn | None = None
        self._agents: dict[str, tuple[int, Agent[Any]]] = {}
        # Kept between turns, so that a bot's history is read and encoded once.
        self._sessions: dict[str, LiveSession] = {}
        self._holds = ExitStack()

    def has_work(self) -> bool:
        return next_step(self.view.state, self._here(())) is not None

    # For the driver.

    def wanted(self, state: RoomState) -> bool:
        due, self.due = self.due, False
        if self._attending:
            self._set_alarm(state.timer())
            return due or self.has_work()
        if not (self._host.background and (due or self.has_work())):
            return False
        try:
            if not (state.ending or due_end(state, time.time())):
                self._host.cast.check([seat.bot for seat in state.seats.values()], state.options)
        except ConfigError as error:
            logger.warning("room %r is left to another process: %s", self.view.id, error)
            self._host.rest(self.view.id)
            return False
        return True

    def decide(self, state: RoomState, busy: Collection[str]) -> Step | None:
        if not (self._attending or self._host.background):
            return Step(abort=True) if busy else None
        step = next_step(state, self._here(busy))
        if not isinstance(step, Do):
            return step
        perform = {"speak": self._speak, "dismiss": self._dismiss, "pick": self._pick}[step.action]
        bot = state.turn.bot if state.turn else None
        guarded = perform if step.action == "dismiss" else lambda: self._or_pause(bot, perform())
        return Step(work=[Work(step.action, guarded)])

    def observe(self, entries: Sequence[Entry], own: bool) -> None:
        self.audience.observe(entries)
        if self._turn and any(isinstance(entry, e.Answered) for entry in entries):
            self._turn.child.notify()
        if own:
            if self._host.background:
                _log_errors(self.view.id, entries)
            self._host.broadcast.publish(self.view.session, entries)

    def fail(self, error: Exception) -> None:
        self._set_alarm(None)
        self._holds.close()
        self._sessions, self._agents = {}, {}

    # The work.

    async def _or_pause(self, bot: str | None, work: Awaitable[list[Entry]]) -> list[Entry]:
        try:
            return await work
        except (StoreError, SessionNotFound):
            raise
        except Exception as error:
            kind = error.kind if isinstance(error, ModelError | RunFailed) else "config"
            if kind in ("store", "shutdown") or threads.is_aborted():
                raise (
                    StoreError(str(error)) if kind == "store" else asyncio.CancelledError
                ) from error
            logger.info("the room cannot go on", exc_info=True)
            paused = [] if self.view.state.paused else [r.RoomPaused()]
            return [r.RoomError(describe(error), kind, bot), *paused]

    async def _speak(self) -> list[Entry]:
        with self._bot_turn() as (turn, seat):
            topic = "" if seat.heard else (await opening(self.view)).config.topic
            return await turn.speak(await self._agent(seat), topic)

    async def _dismiss(self) -> list[Entry]:
        with self._bot_turn() as (turn, seat):
            agent = None
            with suppress(ConfigError):
                agent = await self._agent(seat)
            try:
                return await turn.dismiss(agent)
            except RunFailed as failure:
                if failure.kind == "shutdown":
                    return []
                raise

    async def _pick(self) -> list[Entry]:
        view, state = self.view, self.view.state
        place, names = state.place, eligible(state)
        chain = self._host.cast.chain(state.options.orchestrator_model, None)
        latest = await transcript.page(view, view.head, orchestrator.LATEST_MESSAGES, None)
        config, bots = (await opening(view)).config, _speakers(state)
        asked = orchestrator.request(chain, self._host.shared, config, bots, latest.messages, names)
        spent = state.spend

        async def on_failure(failure: Failure) -> None:
            nonlocal spent
            kind, message, model = failure.error.kind, str(failure.error), str(failure.model)
            seconds, usage, cost = failure.seconds, failure.usage, failure.cost
            failed = e.AttemptFailed(
                0, kind, message, model=model, seconds=seconds, usage=usage, cost=cost
            )
            self.driver.record(failed)
            spent += failed.spend
            if failure.next and state.overspent(spent):
                raise _Overspent

        try:
            answer = await chain.ask(asked, lambda delta: None, on_failure)
        except _Overspent:
            return []  # the next step ends the room
        except ModelError as error:
            if error.kind not in FINAL_FAILURES:
                raise
            return [r.Picked(place, "useless")]
        return [e.Consulted(0, **account(answer)), orchestrator.read(answer.reply, place, names)]

    @contextmanager
    def _bot_turn(self) -> Iterator[tuple[BotTurn, Seat]]:
        state = self.view.state
        assert state.turn
        seat = state.seats[state.turn.bot]
        id = session_of(self.view, seat)
        if (live := self._sessions.get(id)) is None or live is not self._host.held("agent", id):
            live = self._sessions[id] = self._holds.enter_context(self._host.hold(id))
        turn = BotTurn(self._host, self.view, live, self.driver.record, self.audience.show)
        live.overseer = self._turn = turn
        try:
            yield turn, seat
        finally:
            turn.child.report()
            self._turn = None

    async def _agent(self, seat: Seat) -> Agent[Any]:
        state, name = self.view.state, seat.bot.name
        if name not in self._agents or self._agents[name][0] != state.cast_at:
            version, is_shared = state.cast_at, state.options.context == "shared"
            others = [bot for bot in _speakers(state) if is_shared and bot.name != name]
            config, bot = (await opening(self.view)).config, await defined(self.view, seat)
            agent = self._host.cast.agent(bot, wording.instructions(config, bot, others))
            self._agents[name] = (version, agent)
        return self._agents[name][1]

    def _here(self, busy: Collection[str]) -> Here:
        return Here(busy, time.time(), self._setup_of, self.view.session.imported)

    def _setup_of(self, name: str) -> e.Setup | None:
        with suppress(ConfigError):
            if agent := self._host.cast.base(self.view.state.seats[name].bot):
                return agent.setup
        return None


def session_of(view: View[RoomState], seat: Seat) -> str:
    return f"{view.session.uid}-{seat.number}"


async def opening(view: View[RoomState]) -> r.RoomOpened:
    entry = await view.entry(1)
    assert isinstance(entry, r.RoomOpened)
    return entry


async def defined(view: View[RoomState], seat: Seat) -> Bot:
    """The bot with its prompt."""
    entry = await view.entry(seat.defined_at)
    if isinstance(entry, r.BotChanged):
        return entry.bot
    assert isinstance(entry, r.RoomOpened)
    return entry.config.bots[seat.number - 1]


def _log_errors(id: str, entries: Sequence[Entry]) -> None:
    """No token is shown an error's words, so whoever runs a server reads them here."""
    for entry in entries:
        if isinstance(entry, r.RoomError):
            who = entry.bot or "the orchestrator"
            logger.warning("in room %r, %r could not answer: %r", id, who, entry.message)


def _speakers(state: RoomState) -> list[Bot]:
    return [seat.bot for seat in state.seats.values() if not seat.bot.muted]
