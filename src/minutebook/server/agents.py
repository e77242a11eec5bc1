"""Routes that set an agent to work."""

import hashlib
from collections.abc import AsyncGenerator, Awaitable, Sequence
from typing import Any

from fastapi import APIRouter, Response

from minutebook.agent.events import Result
from minutebook.messages import Content, Text
from minutebook.runtime import Session
from minutebook.runtime.names import new_id
from minutebook.server import shapes, views
from minutebook.server.answers import Answer, Json, Refusal
from minutebook.server.limits import check_length
from minutebook.server.runs import DetachedRun
from minutebook.server.service import Visit, Visiting
from minutebook.server.streams import to_sse

router = APIRouter(prefix="/v1", tags=["Agents"])

_FIRST_EVENT_SECONDS = 0.2
_STANDING_STILL = ("paused", "failed", "interrupted")
_BY_MODE: dict[str, Any] = {
    "response_model": shapes.Result,
    "responses": shapes.SSE | {202: {"model": shapes.Accepted}},
}


@router.get("/me", response_model=shapes.Me)
async def me(visit: Visiting) -> Response:
    """The caller's owner and rights. The server's key has no owner, and reaches every session."""
    rights = {name: bool(getattr(visit.caller, name)) for name in ("approve", "inspect", "rooms")}
    return Answer({"owner": visit.caller.scope, **rights})


@router.get("/agents", response_model=shapes.Agents)
async def list_agents(visit: Visiting) -> Response:
    """The agents that the caller may use."""
    listed: list[Json] = []
    for name, agent in visit.service.agents.items():
        if visit.caller.may_use(name):
            inside = {"models": list(map(str, agent.setup.models)), "tools": agent.setup.tools}
            about = {"name": name, "description": agent.description}
            listed.append(about | inside if visit.caller.inspect else about)
    return Answer({"agents": listed})


@router.get("/models", response_model=shapes.Models)
async def list_models(visit: Visiting) -> Response:
    """The models that a room's bots may use."""
    names = visit.service.models if visit.caller.rooms else ()
    return Answer({"models": names, "default": next(iter(names), None)})


@router.post("/agents/{agent}/messages", **_BY_MODE)
async def send_to_agent(
    visit: Visiting,
    agent: str,
    message: shapes.FirstMessage,
    idempotency_key: shapes.IdempotencyKey = None,
) -> Response:
    """Send a message, in a new session unless one is named. The run outlives the request."""
    key, id = _key(message, idempotency_key), message.session
    if id is None and key:  # so that a retry finds the session which the lost answer named
        id = hashlib.sha256(repr((agent, message.owner, key)).encode()).hexdigest()[:24]
    session = await visit.open(agent, id or new_id(), message.owner, message.metadata)
    return await _send(visit, session, message, key or new_id())


@router.post("/sessions/{id}/messages", **_BY_MODE)
async def send_to_session(
    visit: Visiting,
    id: str,
    message: shapes.NextMessage,
    idempotency_key: shapes.IdempotencyKey = None,
) -> Response:
    """Send a message to a session that exists, or steer its current run."""
    key = _key(message, idempotency_key) or new_id()
    return await _send(visit, await visit.to_drive(id), message, key)


@router.post(
    "/sessions/{id}/resume",
    response_model=shapes.Result | shapes.Session,
    responses=shapes.SSE,
)
async def resume_session(
    visit: Visiting, id: str, resumption: shapes.Resumption | None = None
) -> Response:
    """Carry on after a pause or a failure. By default it answers at once, with the session."""
    session, mode = await visit.to_drive(id), resumption.mode if resumption else "accept"
    if mode == "wait":
        return await _wait(visit, session, session.resume())
    run = DetachedRun(session.stream())
    if mode == "accept":
        run.leave()
    while not await run.has_begun(_FIRST_EVENT_SECONDS):
        if (await session.info()).status not in _STANDING_STILL:
            break
    if mode == "stream":
        return visit.service.stream(_feed(visit, session, run, None))
    return Answer(views.session(await session.info(), visit.caller))


async def begin(
    visit: Visit, session: Session[Any], parts: Sequence[Content], key: str, steer: bool = False
) -> DetachedRun:
    """Store a message and follow its run from the first event."""
    run = DetachedRun(session.stream(admit(visit, session, parts), key, steer))
    if not await run.has_begun(_FIRST_EVENT_SECONDS):  # it is queued: make sure that it is stored
        await session.send(parts, key, steer)
    return run


def admit(visit: Visit, session: Session[Any], parts: Sequence[Content]) -> Sequence[Content]:
    characters = sum(len(part.text) for part in parts if isinstance(part, Text))
    check_length(characters, visit.service.limits.message_characters)
    if not visit.caller.scope:  # the gate has counted an owner's request
        visit.service.throttle.admit(("session", session.id))
    return parts


def _key(message: shapes.NextMessage, header: str | None) -> str | None:
    if header and message.id not in (None, header):
        raise Refusal(422, "`id` and the Idempotency-Key header differ; give one of them")
    return header or message.id


async def _send(
    visit: Visit, session: Session[Any], message: shapes.NextMessage, key: str
) -> Response:
    accepted = {"type": "accepted", "session": visit.caller.shown_id(session.id), "id": key}
    if message.mode == "stream":
        run = await begin(visit, session, message.parts(), key, message.steer)
        return visit.service.stream(_feed(visit, session, run, accepted))
    parts = admit(visit, session, message.parts())
    if message.mode == "accept":
        return Answer({**accepted, "run": await session.send(parts, key, message.steer)}, 202)
    return await _wait(visit, session, session.run(parts, key, message.steer))


async def _wait(visit: Visit, session: Session[Any], run: Awaitable[Result[Any]]) -> Response:
    shown = views.outcome(await DetachedRun.unwatched(run).outcome(), session.id, visit.caller)
    return Answer(shown, 502 if shown["type"] == "error" else 200)


async def _feed(
    visit: Visit, session: Session[Any], run: DetachedRun, first: Json | None
) -> AsyncGenerator[bytes, None]:
    try:
        yield to_sse(first)
        async for events in run.events():
            yield b"".join([views.encoded(event, visit.caller) for event in events])
        yield to_sse(views.outcome(await run.outcome(), session.id, visit.caller))
    finally:
        run.leave()
