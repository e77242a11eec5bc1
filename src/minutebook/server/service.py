"""What all routes share, and finding the sessions that a caller may reach."""

from collections import Counter
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.requests import HTTPConnection

from minutebook.agent.agent import Agent
from minutebook.agent.entries import CODEC, Requested
from minutebook.engine.view import pages
from minutebook.errors import RequestNotFound, SessionNotFound
from minutebook.journal.entry import Entry
from minutebook.journal.store import SessionInfo, Store
from minutebook.runtime import Room, Runtime, Session
from minutebook.server.access import Caller
from minutebook.server.answers import Refusal, stopping
from minutebook.server.batches import Breather
from minutebook.server.limits import ServerLimits, Throttle
from minutebook.server.streams import EventStream

CALLER = "minutebook.caller"
_SERVED = ("agent", "room")  # a coding task works on this machine's files, and is no caller's
_SHARED = 3  # all who share one link may write as much as this many talkers


class Service:
    def __init__(
        self,
        runtime: Runtime,
        agents: Mapping[str, Agent[Any]],
        models: Sequence[str],
        limits: ServerLimits,
        public_url: str | None,
    ) -> None:
        self.runtime = runtime
        self.agents = agents
        self.models = models
        self.limits = limits
        self.public_url = public_url
        self.throttle = Throttle(limits.burst, limits.per_second)
        self.shared_throttle = Throttle(limits.burst * _SHARED, limits.per_second * _SHARED)
        self.followers: Counter[str] = Counter()  # by room
        self.breather = Breather()
        self.has_started = self.is_stopping = False

    @property
    def store(self) -> Store:
        return self.runtime.store

    def check_open(self) -> None:
        if self.is_stopping:
            raise stopping()
        if not self.has_started:
            raise Refusal(503, "the server has not started; give its app lifespan=server.lifespan")

    async def entry(self, session: SessionInfo, seq: int) -> Entry | None:
        with suppress(SessionNotFound):
            async for entries in pages(self.store, CODEC, session, seq - 1, seq):
                return entries[0]
        return None

    async def pending(self, session: SessionInfo) -> list[Requested]:
        if session.kind not in _SERVED:
            return []
        with suppress(SessionNotFound):
            if session.kind == "room":
                return await self.runtime.room(session.id).pending()
            return await self.runtime.session(id=session.id).pending()
        return []

    def stream(self, feed: AsyncGenerator[bytes, None]) -> EventStream:
        return EventStream(feed, self.limits.stall_seconds)


class Visit:
    """The service as one caller sees it. What is not theirs looks like what does not exist."""

    def __init__(self, service: Service, caller: Caller) -> None:
        self.service = service
        self.caller = caller

    def agent(self, name: str) -> Agent[Any]:
        offered = [each for each in self.service.agents if self.caller.may_use(each)]
        if name not in offered:
            names = ", ".join(offered) or "none"
            raise Refusal(404, f"no agent named {name[:60]!r} is offered; the server has {names}")
        return self.service.agents[name]

    async def find(self, id: str) -> tuple[Session[Any], SessionInfo]:
        """A session that was started over HTTP, or else one that the host's own code named."""
        for stored in dict.fromkeys((self.caller.stored_id(id), id)):
            session = self.service.runtime.session(id=stored, owner=self.caller.scope)
            try:
                info = await session.info()
            except SessionNotFound:
                continue
            if info.kind == "agent" and (not info.parent or await self._may_see_child(info)):
                return session, info
        raise SessionNotFound(id)

    async def request(self, id: str) -> tuple[Session[Any] | Room, Requested]:
        handle, request = await self.service.runtime.request(id, owner=self.caller.scope)
        if not isinstance(handle, Session | Room):
            raise RequestNotFound(id)
        return handle, request

    async def to_drive(self, id: str) -> Session[Any]:
        session, info = await self.find(id)
        if info.parent:
            raise Refusal(409, "this is a subagent's session; work with its parent")
        if info.agent not in self.service.agents or not self.caller.may_use(info.agent):
            raise Refusal(409, f"the session's agent {info.agent!r} is not offered here")
        return session

    async def open(
        self,
        name: str,
        id: str,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Session[Any]:
        """A session with this agent, whether or not it is stored yet."""
        agent, caller = self.agent(name), self.caller
        if caller.scope and (owner or metadata):
            raise Refusal(403, "only the server's key may set `owner` and `metadata`")
        try:
            _, info = await self.find(id)
        except SessionNotFound:
            stored = caller.stored_id(id)
        else:
            if info.agent != name:
                raise Refusal(409, f"the session is with the agent {info.agent!r}, not {name!r}")
            stored = info.id
        return self.service.runtime.session(
            agent, stored, owner=caller.scope or owner, metadata=metadata or caller.metadata
        )

    async def _may_see_child(self, info: SessionInfo) -> bool:
        if not self.caller.inspect:
            return False
        root = await self.service.store.find(info.uid.partition("-")[0])
        return root is not None and root.kind in _SERVED


def service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


async def _visit(request: Request) -> Visit:
    return Visit(service_of(request), request.scope[CALLER])


Visiting = Annotated[Visit, Depends(_visit)]
