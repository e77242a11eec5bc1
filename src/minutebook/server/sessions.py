"""Routes that read and manage agents' sessions."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from msgspec.structs import asdict

from minutebook.agent.entries import CODEC, MessageSent
from minutebook.engine.view import pages
from minutebook.errors import SessionNotFound
from minutebook.journal.store import SessionInfo
from minutebook.runtime.names import new_id
from minutebook.runtime.runtime import STATUSES
from minutebook.server import shapes, views
from minutebook.server.answers import Answer, Json, Refusal
from minutebook.server.batches import batched
from minutebook.server.service import Visit, Visiting

router = APIRouter(prefix="/v1/sessions", tags=["Sessions"])

_TITLE_CHARACTERS = 120


@router.get("", response_model=shapes.Sessions)
async def list_sessions(
    visit: Visiting,
    status: Annotated[str | None, Query(json_schema_extra={"enum": list(STATUSES)})] = None,
    owner: Annotated[shapes.Name | None, Query(description="Only with the server's key.")] = None,
    limit: shapes.PageSize = 50,
    cursor: shapes.Cursor = None,
) -> Response:
    """The caller's sessions, newest first."""
    if visit.caller.scope and owner not in (None, visit.caller.scope):
        raise Refusal(403, "only the server's key may list another owner's sessions")
    page = await visit.service.runtime.sessions(
        kind="agent", owner=visit.caller.scope or owner, status=status, limit=limit, cursor=cursor
    )
    return Answer(
        {"sessions": [await _titled(visit, info) for info in page], "cursor": page.cursor}
    )


@router.get("/{id}", response_model=shapes.Session)
async def get_session(visit: Visiting, id: str) -> Response:
    """A session's status, and the requests that it waits for."""
    session, info = await visit.find(id)
    pending = [views.event(request, visit.caller) for request in await session.pending()]
    return Answer(await _titled(visit, info) | {"pending": pending})


@router.delete("/{id}", status_code=204)
async def delete_session(visit: Visiting, id: str) -> None:
    """Erase a session with its subagents and the memories that only it told."""
    session, info = await visit.find(id)
    if info.parent:
        raise Refusal(409, "this is a subagent's session; delete its parent")
    await visit.service.runtime.delete(session.id, owner=visit.caller.scope)


@router.get("/{id}/history", response_model=shapes.History)
async def get_history(
    visit: Visiting, id: str, after: shapes.After = None, limit: shapes.PageSize = 200
) -> Response:
    """What the user and the agent said. `next` is the `after` of the next page."""
    return await _page(visit, id, after or 0, limit, "messages", views.message)


@router.get("/{id}/entries", response_model=shapes.Entries)
async def get_entries(
    visit: Visiting, id: str, after: shapes.After = None, limit: shapes.PageSize = 200
) -> Response:
    """The stored events. `next` is the `after` of the next page."""
    return await _page(
        visit, id, after or 0, limit, "entries", lambda entry: views.event(entry, visit.caller)
    )


@router.get("/{id}/events", response_class=Response, responses=shapes.SSE)
async def follow_session(
    visit: Visiting, id: str, after: shapes.After = None, last_event_id: shapes.LastEventId = None
) -> Response:
    """Stored events and then live ones, as server-sent events, with no gap or repeat."""
    session, _ = await visit.find(id)

    async def feed() -> AsyncGenerator[bytes, None]:
        start = (after or 0) if last_event_id is None else last_event_id
        async with aclosing(batched(session.events(start))) as batches:
            async for events in batches:
                yield b"".join([views.encoded(event, visit.caller) for event in events])

    return visit.service.stream(feed())


@router.get("/{id}/usage", response_model=shapes.SessionUsage)
async def get_usage(visit: Visiting, id: str) -> Response:
    """Attempts, time, tokens and cost by agent and model, with the subagents'."""
    session, _ = await visit.find(id)
    visit.caller.require("inspect")
    rows = [asdict(row) | {"usage": asdict(row.usage)} for row in await session.usage()]
    return Answer({"rows": rows})


@router.post("/{id}/pause", response_model=shapes.Session)
async def pause_session(visit: Visiting, id: str) -> Response:
    """Let what is under way finish, and start nothing new until the session is resumed."""
    session, _ = await visit.find(id)
    await session.pause()
    return Answer(views.session(await session.info(), visit.caller))


@router.post("/{id}/cancel", response_model=shapes.Cancelled)
async def cancel_session(
    visit: Visiting, id: str, cancellation: shapes.Cancellation | None = None
) -> Response:
    """End the current run with its subagents, and withdraw all pending requests."""
    session, _ = await visit.find(id)
    cancellation = cancellation or shapes.Cancellation()
    return Answer({"cancelled": await session.cancel(cancellation.reason, cancellation.queued)})


@router.post("/{id}/fork", response_model=shapes.Session, status_code=201)
async def fork_session(visit: Visiting, id: str, fork: shapes.Fork | None = None) -> Response:
    """Copy a session up to some entry, as a new one. Nothing is run."""
    (session, _), fork = await visit.find(id), fork or shapes.Fork()
    name = fork.id or new_id()
    try:
        await visit.find(name)
    except SessionNotFound:
        copy = await session.fork(fork.at, visit.caller.stored_id(name))
        return Answer(views.session(await copy.info(), visit.caller), 201)
    raise Refusal(409, f"there is a session {name!r} already")


async def _titled(visit: Visit, info: SessionInfo) -> Json:
    first = await visit.service.entry(info, min(2, info.head))  # the agent comes before it
    title = first.text[:_TITLE_CHARACTERS] if isinstance(first, MessageSent) else ""
    return views.session(info, visit.caller) | {"title": title}


async def _page(
    visit: Visit, id: str, after: int, limit: int, name: str, show: Callable[[Any], Json | None]
) -> Response:
    _, info = await visit.find(id)
    items: list[Json] = []
    span = limit + 1  # it grows, for when few entries are shown
    while after < info.head:
        until = min(after + span, info.head)
        async for entries in pages(visit.service.store, CODEC, info, after, until):
            items += filter(None, map(show, entries))
            if len(items) > limit:
                return Answer({name: items[:limit], "next": items[limit - 1]["seq"]})
        after, span = until, 2 * span
        await asyncio.sleep(0)  # a long read must not starve other sessions
    return Answer({name: items, "next": None})
