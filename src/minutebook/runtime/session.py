"""`Session`: a handle on one conversation."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, Generic, cast

from msgspec.structs import replace

from minutebook.agent import entries as e
from minutebook.agent.agent import Agent
from minutebook.agent.context import Context
from minutebook.agent.events import Event, OutputT, Result
from minutebook.agent.live import LiveSession
from minutebook.agent.state import AgentState
from minutebook.agent.transcript import Transcript
from minutebook.engine.view import View, check_kind, pages
from minutebook.errors import (
    ConfigError,
    InvalidInput,
    RunFailed,
    SessionNotFound,
)
from minutebook.journal.store import SessionInfo
from minutebook.messages import Input, Message, is_blank, to_content
from minutebook.runtime import accounts, forks, requests
from minutebook.runtime.attendance import Attendance, Sent
from minutebook.runtime.host import Host
from minutebook.runtime.lookout import with_subagents
from minutebook.runtime.names import check_name, new_id, new_uid
from minutebook.runtime.redaction import Redactor

_UNDER_WAY = ("running", "waiting", "paused")
_WORKER_SECONDS = 5.0  # how long `cancel` waits for one. It is stored, so the run ends in any case


class Session(requests.Answering, Generic[OutputT]):
    """It holds nothing but names. Any number of handles, in any processes, may share a session."""

    def __init__(
        self,
        host: Host,
        agent: Agent[OutputT] | None,
        id: str,
        owner: str | None,
        metadata: dict[str, Any],
    ) -> None:
        self.id = id
        self.agent = agent
        self.owner = owner
        self._metadata = metadata
        self._host = host

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    async def send(self, input: Input, id: str | None = None, steer: bool = False) -> int:
        """Store a message and return its seq, which names its run.

        It waits its turn, or with `steer` joins the current run before the next model call.
        Sending the same `id` again stores nothing.
        """
        agent = await self._agent()
        message = await self._message(agent, input, id, steer)
        await self._existing()
        with self._for_the_background():
            return (await self._store_message(agent, message)).seq

    async def run(
        self, input: Input, id: str | None = None, steer: bool = False
    ) -> Result[OutputT]:
        """Send, then wait until that message's run is at rest. Safe to repeat with the same id."""
        return await _last(self._attend(to_content(input), id, steer, streams=False))

    def stream(
        self, input: Input | None = None, id: str | None = None, steer: bool = False
    ) -> AsyncGenerator[Event | Result[OutputT], None]:
        """Like `run`, or without input like `resume`, but yields each event and then the result.

        Leaving before the result interrupts the run.
        """
        return self._attend(input, id, steer, streams=True)

    async def resume(self) -> Result[OutputT]:
        """Carry on every unfinished run, and return the result of the last that was reached."""
        return await _last(self._attend(None, None, False, streams=False))

    async def cancel(self, reason: str | None = None, queued: bool = False) -> bool:
        """End the current run with its subagents, and withdraw all pending requests.

        With `queued`, the runs behind it end too. Returns False if there was nothing to cancel.
        """
        view = await self._view()
        runs = [run for run in view.state.queue if run not in view.state.cancelling]
        if not runs and not view.state.pending:
            return False
        agent = self.agent or self._host.agents.get(view.session.agent)
        redactor = await self._redactor(agent, view.state.setup)
        reason = await redactor.text(reason) or "cancelled by the caller"
        entry = e.CancelRequested(tuple(runs if queued else runs[:1]), reason)
        with self._for_the_background():
            seq = await self._host.add(
                view.session, entry, "cancelled" if len(entry.runs) == len(runs) else "queued"
            )
        if agent and view.session.status != "running" and not view.session.parent:
            # No driver is there to wind it down.
            with self._host.hold(self.id) as live, suppress(TimeoutError):
                attendance = Attendance(self._host, live, agent, streams=False)
                async with asyncio.timeout(_WORKER_SECONDS if self._host.temporal else None):
                    await attendance.see_out(view, entry.runs, seq)
        return True

    async def pause(self) -> None:
        """Let what is under way finish, and start nothing new until `resume`."""
        view = await self._root_view()
        if not view.state.paused:
            await self._host.add(view.session, e.Paused(), "paused", unless=["running"])

    async def fork(self, at: int | None = None, id: str | None = None) -> "Session[OutputT]":
        """A new session with this one's entries up to seq `at`, by default all. Nothing is run."""
        info = (await self._root_view()).session
        id = new_id() if id is None else check_name("a session id", id)
        await forks.fork(self._host.store, info, info.head if at is None else at, id)
        return Session(self._host, self.agent, id, info.owner, info.metadata)

    async def events(self, after: int = 0, follow: bool = True) -> AsyncGenerator[Event, None]:
        """Stored events later than seq `after`, then with `follow` live ones, for ever."""
        after = max(after, 0)
        if not follow:
            info = await self.info()
            async for entries in pages(self._host.store, e.CODEC, info, after, info.head):
                for entry in entries:
                    yield entry
            return
        await self._existing()
        with self._host.hold(self.id) as live:
            await live.driver.loaded()
            follower = live.follow(after)
            try:
                async with aclosing(self._whole(live, follower.events(), joins=True)) as events:
                    async for event in events:
                        self._own(live.view.info)  # another owner may have created it since
                        yield cast(Event, event)
            except RunFailed as error:
                if error.kind != "shutdown":
                    raise
            finally:
                live.driver.followers.discard(follower)

    async def history(self, compacted: bool = False) -> list[Message]:
        """The whole conversation, or with `compacted` as the model now sees it."""
        info, transcript = await self.info(), Transcript(whole=not compacted)
        async for entries in pages(self._host.store, e.CODEC, info, 0, info.head):
            transcript.extend(entries)
        return transcript.so_far()

    async def info(self) -> SessionInfo:
        """The session's owner, metadata and status. Raises `SessionNotFound`."""
        return self._own(await self._host.store.get(self.id))

    async def pending(self) -> list[e.Requested]:
        """The requests that wait for an answer, including those of subagents."""
        return (await self._view()).state.pending

    async def todos(self) -> list[e.Todo]:
        return list((await self._view()).state.todos)

    async def usage(self) -> list[accounts.UsageRow]:
        """Attempts, tokens and cost by agent and model, including subagents."""
        return await accounts.usage_rows(self._host.store, await self.info())

    async def provider_status(self) -> accounts.ProviderStatus:
        """Which model is answering and how it has fared, what is spent, and what is left."""
        lead, state = await self._agent(), (await self._view()).state
        agent = lead.member(state.in_charge)
        spend = state.spent + state.run.spend if state.run else state.spent
        usd, tokens = agent.limits.usd, agent.limits.tokens
        return accounts.ProviderStatus(
            agent.chain.status(),
            spend.usage,
            spend.cost,
            None if usd is None else max(0.0, usd - spend.priced),
            None if tokens is None else max(0, tokens - spend.usage.total_tokens),
        )

    async def setup(self) -> e.Setup | None:
        """What is recorded of the agent. One that came by import has no file or endpoint."""
        view = await self._view()
        setup = view.state.setup
        if setup and view.state.setup_seq <= view.session.imported:
            return replace(setup, source=None, models=(), approvals=e.Setup("").approvals)
        return setup

    def _own(self, info: SessionInfo | None) -> SessionInfo:
        if info is None or self.owner not in (None, info.owner):
            raise SessionNotFound(self.id)
        return info

    async def _existing(self) -> SessionInfo | None:
        info = await self._host.store.get(self.id)
        return info and self._own(info)

    async def _view(self) -> View[AgentState]:
        view = await self._host.view(self.id)
        self._own(view.info)
        return view

    async def _root_view(self) -> View[AgentState]:
        view = await self._view()
        _check_root(view.session)
        return view

    async def _agent(self) -> Agent[Any]:
        if self.agent:
            return self.agent
        check_kind(info := await self.info(), "agent")
        name = info.agent
        if name not in self._host.agents:
            raise ConfigError(
                f"session {self.id!r} needs agent {name!r}; pass it to runtime.session, or list it"
                " in Runtime(agents=[...])"
            )
        return self._host.agents[name]

    @contextmanager
    def _for_the_background(self) -> Iterator[None]:
        """In a background runtime, have this handle's agent take up what is appended meanwhile."""
        if self._host.temporal or not self._host.background:
            yield
            return
        with self._host.hold(self.id) as live:
            if self.agent:
                live.background = {**live.background, self.agent.name: self.agent}
            yield

    async def _redactor(self, agent: Agent[Any] | None, setup: e.Setup | None = None) -> Redactor:
        info = await self._existing() if agent and agent.redaction.all else None
        owner, metadata = (info.owner, info.metadata) if info else (self.owner, self._metadata)
        return Redactor(agent, setup, Context(None, self.id, owner, metadata))

    async def _message(
        self, agent: Agent[Any], input: Input, id: str | None, steer: bool
    ) -> e.MessageSent:
        if id is not None:
            check_name("a message id", id)
        parts = await (await self._redactor(agent)).content("user", to_content(input))
        if is_blank(parts):
            raise InvalidInput("the message is empty")
        await agent.check_budget()
        return e.MessageSent(parts, agent.name, id, bool(steer))

    async def _store_message(self, agent: Agent[Any], message: e.MessageSent) -> Sent:
        if not (info := await self._existing()):
            draft = SessionInfo(
                id=self.id, uid=new_uid(), owner=self.owner, metadata=self._metadata
            )
            if await self._host.create(draft, agent, message):
                return Sent(2, 0)
            info = await self.info()
        _check_root(info)
        target = replace(info, agent=agent.name)
        seq = await self._host.add(target, message, "queued", _UNDER_WAY, input_id=message.id)
        return Sent(seq, info.head)

    async def _attend(
        self, input: Input | None, id: str | None, steer: bool, streams: bool
    ) -> AsyncGenerator[Any, None]:
        agent = await self._agent()
        message = None if input is None else await self._message(agent, input, id, steer)
        with self._host.hold(self.id) as live:
            attendance = Attendance(self._host, live, agent, streams)
            if message:
                await attendance.send(self._store_message(agent, message))
            else:
                await requests.expire(self._host, view := await self._root_view())
                await attendance.resume(view)
            own = attendance.events()
            async with aclosing(self._whole(live, own, not message) if streams else own) as events:
                async for event in events:
                    yield event
        yield await attendance.result()

    def _whole(self, live: LiveSession, events: Any, joins: bool) -> AsyncGenerator[Any, None]:
        if self._host.temporal:
            return with_subagents(self._host, live, events, joins)
        return cast(AsyncGenerator[Any, None], events)

    async def _answer(self, answer: e.Answered) -> None:
        view = await self._root_view()
        request, _ = await requests.find(view, answer.request)
        agent = self.agent or self._host.agents.get(view.session.agent)
        answer = await requests.vet(view.session, agent, view.state.setup, request, answer)
        with self._for_the_background():
            await requests.submit(self._host, view, answer)


def _check_root(info: SessionInfo) -> None:
    check_kind(info, "agent")
    if info.parent:
        raise InvalidInput(
            f"{info.id!r} is a subagent's session; work with its parent {info.parent!r}"
        )


async def _last(stream: AsyncGenerator[Any, None]) -> Result[Any]:
    return cast(Result[Any], [event async for event in stream][-1])
