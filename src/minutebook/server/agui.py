"""The AG-UI endpoint. A thread is a session, and a request to a person is an interrupt."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from ag_ui import core as ag
from fastapi import APIRouter, Body, Response
from pydantic import TypeAdapter

from minutebook.agent.entries import MessageSent, Requested
from minutebook.errors import MinutebookError, RequestNotFound
from minutebook.journal.entry import Entry
from minutebook.messages import Content, Text
from minutebook.runtime import Session
from minutebook.server import agents, requests, shapes
from minutebook.server.agui_events import Translator, joined
from minutebook.server.answers import Json, Refusal, to_refusal
from minutebook.server.runs import DetachedRun
from minutebook.server.service import Visit, Visiting
from minutebook.server.streams import to_sse

router = APIRouter(prefix="/v1", tags=["Agents"])

_THREAD_ID: TypeAdapter[str] = TypeAdapter(shapes.SessionId)


@router.post("/agents/{agent}/ag-ui", response_class=Response, responses=shapes.SSE)
async def ag_ui(
    visit: Visiting, agent: str, body: Annotated[Json, Body(description="A `RunAgentInput`.")]
) -> Response:
    """Run the agent for an AG-UI client. Only the last user message, or `resume`, is read."""
    given = ag.RunAgentInput.model_validate(body)
    session = await visit.open(agent, _THREAD_ID.validate_python(given.thread_id))
    if given.resume:
        request = await _answer(visit, session, given.resume)
        run, is_retold = await _rejoin(visit, session, request.run)
        seen = request.seq if is_retold else 0
    else:
        last = next((m for m in reversed(given.messages) if isinstance(m, ag.UserMessage)), None)
        if last is None:
            raise Refusal(422, "`messages` has no user message, and there is nothing to `resume`")
        seen, run = 0, await agents.begin(visit, session, _parts(last), last.id)
    return visit.service.stream(_feed(Translator(given, visit.caller, session.id), run, seen))


async def _answer(visit: Visit, session: Session[Any], entries: list[ag.ResumeEntry]) -> Requested:
    """Decide the interrupts, all or none of which are the caller's to decide. Gives the latest."""
    found: list[Requested] = []
    decisions: list[Callable[[], Awaitable[None]]] = []
    for entry in entries:
        id = entry.interrupt_id
        handle, request = await visit.request(id)
        if handle.id != session.id:
            raise RequestNotFound(id)
        found.append(request)
        if entry.status == "resolved" and entry.payload is None:
            continue  # it only asks whether someone else has decided
        by = requests.decider(visit, request)
        if entry.status == "cancelled":
            decisions.append(partial(session.deny, id, by=by))
        elif request.kind == "answer":
            decisions.append(partial(session.answer, id, entry.payload, by=by))
        elif (said := _verdict(entry.payload)).approved:
            decisions.append(
                partial(session.approve, id, said.edited_args, by=by, reason=said.reason)
            )
        else:
            decisions.append(partial(session.deny, id, said.reason, by=by))
    for decide in decisions:
        await decide()
    return max(found, key=lambda request: request.seq)


async def _rejoin(visit: Visit, session: Session[Any], run: int) -> tuple[DetachedRun, bool]:
    """The run may have gone on by now. Its own message, sent again, retells it from the start."""
    message = await visit.service.entry(await session.info(), run)
    if isinstance(message, MessageSent) and message.id:
        return DetachedRun(session.stream(message.parts, message.id)), True
    return DetachedRun(session.stream()), False


def _verdict(payload: Any) -> shapes.Verdict:
    return shapes.Verdict.model_validate(
        payload if isinstance(payload, dict) else {"approved": payload}
    )


def _parts(message: ag.UserMessage) -> list[Content]:
    if isinstance(message.content, str):
        return [Text(message.content)]
    parts: list[Content] = []
    for part in message.content:
        if isinstance(part, ag.TextPart):
            parts.append(Text(part.text))
        elif isinstance(source := part.source, ag.DataSource):
            kind = "image" if isinstance(part, ag.ImagePart) else "file"
            fields = {"type": kind, "data": source.value, "media_type": source.mime_type}
            parts.append(shapes.Attachment.model_validate(fields).part())
        else:
            raise Refusal(422, "an attachment must come as data, not as an address")
    return parts


async def _feed(translator: Translator, run: DetachedRun, seen: int) -> AsyncGenerator[bytes, None]:
    """Nothing up to the entry at `seen` is told again."""
    try:
        yield _encode([translator.start()])
        async with aclosing(run.events()) as batches:
            async for events in batches:
                told: list[ag.BaseEvent] = []
                for event in joined(events):
                    if not seen:
                        told += translator.translate(event)
                    elif isinstance(event, Entry) and event.seq >= seen:
                        seen = 0
                yield _encode(told)
        yield _encode(list(translator.finish(await run.outcome())))
    except MinutebookError as error:
        refusal = to_refusal(error).event()
        yield _encode([ag.RunErrorEvent(message=refusal["message"], code=refusal["code"])])
    finally:
        run.leave()


def _encode(events: list[ag.BaseEvent]) -> bytes:
    return b"".join([to_sse(event.model_dump(by_alias=True)) for event in events])
