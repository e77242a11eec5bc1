"""The bodies and answers of the routes, which also make the OpenAPI document."""

from typing import Annotated, Any, Literal, NotRequired

from fastapi import Header, Query
from pydantic import AliasChoices, Base64Bytes, BaseModel, ConfigDict, Field, StrictBool
from typing_extensions import TypedDict

from minutebook.messages import Content, File, Image, Text

MAX_SEQ = 2**31
Name = Annotated[str, Field(min_length=1, max_length=200)]
SessionId = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^/]*[^/.][^/]*$")]
Reason = Annotated[str, Field(max_length=10_000)]
MediaType = Annotated[str, Field(pattern=r"^[a-z]+/[A-Za-z0-9.+-]+$", max_length=100)]
Mode = Literal["wait", "stream", "accept"]

After = Annotated[int | None, Query(ge=0, le=MAX_SEQ, description="Go on from this `seq`.")]
LastEventId = Annotated[int | None, Header(ge=0, le=MAX_SEQ, description="It outranks `after`.")]
IdempotencyKey = Annotated[Name | None, Header(description="The same as the body's `id`.")]
PageSize = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int | None, Query(ge=0, le=2**53, description="From the page before.")]

SSE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class TextPart(Body):
    type: Literal["text"]
    text: str


class Attachment(Body):
    """It comes as data, never as an address that the server or a provider would have to fetch."""

    type: Literal["image", "file"]
    data: Base64Bytes
    media_type: MediaType
    name: Name = "file"

    def part(self) -> Content:
        if self.type == "image":
            return Image(self.data, self.media_type)
        return File(self.data, self.media_type, self.name)


class NextMessage(Body):
    content: str | list[Annotated[TextPart | Attachment, Field(discriminator="type")]]
    id: Name | None = Field(default=None, description="Sending the same id again stores nothing.")
    steer: bool = Field(
        default=False, description="Join the current run, and do not wait for its end."
    )
    mode: Mode = Field(
        default="wait", description="Give the result, stream events, or return at once."
    )

    def parts(self) -> list[Content]:
        if isinstance(self.content, str):
            return [Text(self.content)]
        return [Text(p.text) if isinstance(p, TextPart) else p.part() for p in self.content]


class FirstMessage(NextMessage):
    session: SessionId | None = Field(default=None, description="The session to start or continue.")
    owner: Name | None = Field(default=None, description="Only with the server's key.")
    metadata: dict[str, Any] | None = Field(default=None, description="Only with the server's key.")


class Resumption(Body):
    mode: Mode = "accept"


class Cancellation(Body):
    reason: Reason = "cancelled by the caller"
    queued: bool = Field(default=False, description="Also end the runs behind the current one.")


class Fork(Body):
    at: int | None = Field(default=None, ge=1, le=MAX_SEQ, description="The last `seq` to copy.")
    id: SessionId | None = None


class Denial(Body):
    reason: Reason | None = None


class Approval(Denial):
    arguments: dict[str, Any] | None = Field(default=None, description="Run with these instead.")
    always: bool = Field(
        default=False, description="Approve such calls for the rest of the session."
    )


class Verdict(BaseModel):
    """The payload that resolves an AG-UI interrupt for an approval."""

    approved: StrictBool
    reason: Reason | None = None
    edited_args: dict[str, Any] | None = Field(default=None, alias="editedArgs")


class Value(Body):
    value: Any


class Error(TypedDict):
    type: Literal["error"]
    code: str
    message: str


class Event(TypedDict):
    """Flat JSON. Its other fields depend on `type`."""

    __pydantic_config__ = ConfigDict(extra="allow")  # type: ignore[misc]
    type: str
    seq: NotRequired[int]


class Me(TypedDict):
    owner: str | None
    approve: bool
    inspect: bool
    rooms: bool


class AgentSummary(TypedDict):
    name: str
    description: str
    models: NotRequired[list[str]]
    tools: NotRequired[list[str]]


class Agents(TypedDict):
    agents: list[AgentSummary]


class Models(TypedDict):
    models: list[str]
    default: str | None


class Accepted(TypedDict):
    type: Literal["accepted"]
    session: str
    id: str
    run: NotRequired[int]


class Result(TypedDict):
    type: Literal["result"]
    session: str
    run: int
    status: Literal["completed", "waiting", "paused", "cancelled", "stopped", "limit"]
    reason: str | None
    limit: str | None
    text: str
    output: Any
    pending: list[Event]
    rounds: int
    usage: NotRequired[dict[str, int]]
    cost: NotRequired[float | None]


class Session(TypedDict):
    id: str
    agent: str
    owner: str | None
    status: str
    parent: str | None
    created_at: float
    updated_at: float
    seq: int
    metadata: dict[str, Any]
    title: NotRequired[str]
    pending: NotRequired[list[Event]]


class Sessions(TypedDict):
    sessions: list[Session]
    cursor: int | None


class Entries(TypedDict):
    entries: list[Event]
    next: int | None


class Said(TypedDict):
    role: Literal["user", "assistant"]
    content: str
    run: int
    seq: int
    at: float


class History(TypedDict):
    messages: list[Said]
    next: int | None


class UsageRow(TypedDict):
    agent: str
    model: str
    attempts: int
    failures: int
    seconds: float
    usage: dict[str, int]
    cost: float | None
    known_cost: float


class SessionUsage(TypedDict):
    rows: list[UsageRow]


class Requests(TypedDict):
    requests: list[Event]
    cursor: int | None


class Decided(TypedDict):
    id: str
    decision: Literal["approved", "denied", "answered"]


class Cancelled(TypedDict):
    cancelled: bool


class RoomMessage(Body):
    type: Literal["message"] = "message"
    content: str
    id: Name | None = Field(default=None, description="Sending the same id again stores nothing.")


class NamedMessage(RoomMessage):
    name: str | None = Field(
        default=None, max_length=200, validation_alias=AliasChoices("name", "talker_name")
    )


class Guest(Body):
    name: Name | None = None
    role: Literal["owner", "talker", "observer"] = "talker"


class NewRoom(TypedDict):
    id: str
    token: str
    talker_token: str
    observer_token: str
    links: dict[str, str]


class RoomSummary(TypedDict):
    id: str
    topic: str
    status: str
    owner: str | None
    created_at: float
    updated_at: float


class Rooms(TypedDict):
    rooms: list[RoomSummary]
    cursor: int | None


class RoomHistory(TypedDict):
    messages: list[Event]
    cursor: int | None


class Invited(TypedDict):
    id: str
    role: str
    name: str | None


class NewInvitation(Invited):
    token: str
    link: str


class Invitations(TypedDict):
    invitations: list[Invited]


# The library's own types are msgspec's, which FastAPI cannot describe.
SCHEMAS = "#/components/schemas/{name}"


def _json(name: str) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": SCHEMAS.format(name=name)}}}}


def takes(name: str) -> dict[str, Any]:
    return {"requestBody": _json(name)}


def gives(name: str) -> dict[int | str, dict[str, Any]]:
    return {200: _json(name)}


ROOM_STATUS = gives("RoomStatus")
