"""Answering a request. The first answer wins."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from minutebook.agent.agent import Agent
from minutebook.agent.calls import to_parts
from minutebook.agent.context import Context
from minutebook.agent.entries import Answered, Requested, Setup
from minutebook.agent.state import AgentState
from minutebook.agent.steps import Here, automatic_answers
from minutebook.engine.view import View
from minutebook.errors import AlreadyAnswered, InvalidArguments, InvalidInput, RequestNotFound
from minutebook.journal.entry import stamped
from minutebook.journal.store import SessionInfo, Stale
from minutebook.rooms.state import RoomState
from minutebook.runtime.host import Host
from minutebook.runtime.redaction import Redactor

if TYPE_CHECKING:
    from minutebook.team.state import TaskState

Asking: TypeAlias = "View[AgentState] | View[RoomState] | View[TaskState]"


class Answering:
    """The verbs of a handle at which requests surface."""

    async def approve(
        self,
        id: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        always: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Let a call run, with other `arguments` if given, and with `always` later ones too."""
        edited = None if arguments is None else json.dumps(dict(arguments), ensure_ascii=False)
        await self._answer(Answered(id, "approved", by, reason, edited, always))

    async def deny(self, id: str, reason: str | None = None, *, by: str | None = None) -> None:
        """Refuse a request. The model is told the reason."""
        await self._answer(Answered(id, "denied", by, reason))

    async def answer(self, id: str, value: Any, *, by: str | None = None) -> None:
        """Give the result of an external tool, or the answer to `ask_user`."""
        await self._answer(Answered(id, "answered", by, parts=to_parts(value)))

    async def _answer(self, answer: Answered) -> None:
        raise NotImplementedError


async def vet(
    session: SessionInfo,
    agent: Agent[Any] | None,
    setup: Setup | None,
    request: Requested,
    answer: Answered,
) -> Answered:
    """The answer as it may be stored. Without the agent, `setup` says what it would check."""
    if answer.decision != "denied" and (answer.decision == "approved") != (
        request.kind == "approval"
    ):
        verb = "approve" if request.kind == "approval" else "answer"
        raise InvalidInput(f"request {request.id} asks for an {request.kind}; {verb} or deny it")
    lead = agent and (agent.find(request.agent) or agent)
    context = Context(None, session.id, session.owner, session.metadata)
    answer = await Redactor(lead, setup, context).answer(request, answer)
    try:
        asker = lead and lead.team.get(request.agent)
        if answer.arguments and asker and request.tool in asker.toolbox:
            asker.toolbox[request.tool].parse(answer.arguments)
    except InvalidArguments as error:
        raise InvalidInput(f"the edited arguments are invalid: {error}") from error
    return answer


async def find(view: Asking, id: str) -> tuple[Requested, Answered | None]:
    """A request, pending or not, and its answer."""
    if request := view.state.requests.get(id):
        return request, None
    async for entries in view.read(0, view.head):
        for entry in entries:
            if isinstance(entry, Requested) and entry.id == id:
                request = entry
            elif request and isinstance(entry, Answered) and entry.request == id:
                return request, entry
    raise RequestNotFound(id)


async def submit(host: Host, view: Asking, answer: Answered, in_time: bool = False) -> None:
    """Append the answer, unless the same one is there. `in_time` waives the request's expiry."""
    while True:
        request, earlier = await find(view, answer.request)
        if earlier:
            if _gist(earlier) == _gist(answer):
                return
            who = f" by {earlier.by}" if earlier.by else ""
            raise AlreadyAnswered(f"request {request.id} was already {earlier.decision}{who}")
        if request.id in view.state.void:
            raise AlreadyAnswered(f"request {request.id} was withdrawn")
        if not in_time and request.expires_at is not None and request.expires_at <= time.time():
            raise AlreadyAnswered(f"request {request.id} has timed out")
        after = view.draft()
        after.apply(stamped(answer, view.head + 1, time.time()))
        status = after.standing().status.replace("running", "queued")
        try:
            await host.add(view.session, answer, status, unless=["running"], if_head=view.head)
        except Stale:
            await view.catch_up()
        else:
            return


async def expire(host: Host, view: View[AgentState]) -> None:
    """Time out background requests of a session that has no run to do it in."""
    here = Here((), time.time(), None)
    while not view.state.queue and (answers := automatic_answers(view.state, here)):
        with suppress(Stale):
            await host.add(view.session, answers[0], if_head=view.head)
        await view.catch_up()


def _gist(answer: Answered) -> object:
    return answer.decision, answer.arguments, answer.parts
