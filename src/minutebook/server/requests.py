"""Routes for what waits on a person: approvals, questions and outside tools."""

from typing import Any

from fastapi import APIRouter, Response

from minutebook.agent.entries import Requested
from minutebook.runtime import Room, Session
from minutebook.server import shapes, views
from minutebook.server.answers import Answer, Json
from minutebook.server.service import Visit, Visiting

router = APIRouter(prefix="/v1/requests", tags=["Approvals"])

_MAY_HAVE_REQUESTS = ("waiting", "running", "paused")


@router.get("", response_model=shapes.Requests)
async def list_requests(
    visit: Visiting, limit: shapes.PageSize = 200, cursor: shapes.Cursor = None
) -> Response:
    """The requests that the caller can answer, from `limit` sessions, newest first."""
    runtime, caller = visit.service.runtime, visit.caller
    kind = None if caller.rooms else "agent"
    pages = [
        await runtime.sessions(
            kind=kind, owner=caller.scope, status=status, limit=limit + 1, cursor=cursor
        )
        for status in _MAY_HAVE_REQUESTS
    ]
    found = sorted({info.key: info for page in pages for info in page}.items(), reverse=True)
    listed: list[Json] = []
    for _, info in found[:limit]:
        place = {
            "room" if info.kind == "room" else "session": caller.shown_id(info.id),
            "owner": info.owner,
        }
        for request in filter(caller.may_answer, await visit.service.pending(info)):
            listed.append(views.whole(request) | place)
    return Answer({"requests": listed, "cursor": found[limit - 1][0] if found[limit:] else None})


@router.post("/{id}/approve", response_model=shapes.Decided)
async def approve(visit: Visiting, id: str, approval: shapes.Approval | None = None) -> Response:
    """Let a call run. The session goes on by itself."""
    handle, by = await _find(visit, id)
    await handle.approve(id, **(approval or shapes.Approval()).model_dump(), by=by)
    return Answer({"id": id, "decision": "approved"})


@router.post("/{id}/deny", response_model=shapes.Decided)
async def deny(visit: Visiting, id: str, denial: shapes.Denial | None = None) -> Response:
    """Refuse a request. The model is told the reason."""
    handle, by = await _find(visit, id)
    await handle.deny(id, denial.reason if denial else None, by=by)
    return Answer({"id": id, "decision": "denied"})


@router.post("/{id}/answer", response_model=shapes.Decided)
async def answer(visit: Visiting, id: str, answer: shapes.Value) -> Response:
    """Answer a question, or give an outside tool's result."""
    handle, by = await _find(visit, id)
    await handle.answer(id, answer.value, by=by)
    return Answer({"id": id, "decision": "answered"})


def decider(visit: Visit, request: Requested) -> str:
    """The name to record, if the caller may decide this request."""
    if not visit.caller.may_answer(request):
        visit.caller.require("approve")
    return visit.caller.name or visit.caller.owner


async def _find(visit: Visit, id: str) -> tuple[Session[Any] | Room, str]:
    handle, request = await visit.request(id)
    if isinstance(handle, Room):
        visit.caller.require("rooms")
    return handle, decider(visit, request)
