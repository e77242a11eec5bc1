"""`Runtime`: an open store, and the sessions in it."""

import os
import re
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, cast

from minutebook.agent.agent import Agent
from minutebook.agent.entries import Requested
from minutebook.agent.events import Event, OutputT
from minutebook.agent.state import FINISHED
from minutebook.agent.tap import Tap
from minutebook.engine.feed import Subscriber
from minutebook.engine.view import View
from minutebook.errors import ConfigError, InvalidInput, RequestNotFound
from minutebook.extras import require
from minutebook.journal.store import SessionInfo, Store
from minutebook.journal.stores import open_store
from minutebook.rooms.access import Access
from minutebook.rooms.cast import Cast, Models
from minutebook.rooms.config import RoomConfig
from minutebook.runtime import archive, requests
from minutebook.runtime import room as rooms
from minutebook.runtime.delegation import Delegation
from minutebook.runtime.erasing import erase
from minutebook.runtime.host import Host
from minutebook.runtime.kinds import CODECS, KINDS, kind_of, live_task
from minutebook.runtime.live_room import LiveRoom
from minutebook.runtime.names import check_metadata, check_name, check_owner, new_id
from minutebook.runtime.openai_chat import retell
from minutebook.runtime.room import Room
from minutebook.runtime.session import Session

if TYPE_CHECKING:
    from minutebook.runtime.task import Task
    from minutebook.team.team import Team
    from minutebook.tools.memory import Memories

StoreLike = str | os.PathLike[str] | Store
STATUSES = (
    "queued",
    "running",
    "idle",
    "waiting",
    "paused",
    "unfinished",
    "interrupted",
    "failed",
    *FINISHED,
)


class Page(list[SessionInfo]):
    """Sessions, newest first. `cursor` asks for the next page, and is None on the last."""

    cursor: int | None = None


class Runtime:
    """Owns the runs that it drives. Leaving the `async with` block leaves them resumable.

    Args:
        store: A path, a postgresql:// URL or ":memory:". By default $MINUTEBOOK_STORE, or else a
            file in the user's data folder.
        agents: Agents that sessions may be opened with by name.
        background: Drive these agents' sent and crashed work, and rooms, without being asked.
        models: What the model names of rooms' bots mean, with the default first. Either a mapping,
            or a function like `Model`, which is given None for the default.
        teams: Coding teams, whose tasks on this host a background runtime drives too.
        telemetry: `Telemetry()`, to report spans and metrics to OpenTelemetry.
        temporal: The "HOST:PORT" of a Temporal server. Sessions then run on workers, which are the
            runtimes that have `background` too.
    """

    def __init__(
        self,
        store: StoreLike | None = None,
        agents: Iterable[Agent[Any]] = (),
        background: bool = False,
        *,
        models: Models | None = None,
        teams: Iterable["Team"] = (),
        telemetry: Tap | None = None,
        temporal: str | None = None,
    ) -> None:
        if not isinstance(telemetry, Tap | None):
            raise ConfigError("telemetry must be a Telemetry, as in telemetry=Telemetry()")
        by_name: dict[str, Agent[Any]] = {}
        for agent in agents:
            if by_name.setdefault(agent.name, agent) is not agent:
                raise ConfigError(f"two agents are named {agent.name!r}; rename one")
        store = default_store() if store is None else store
        self._host = Host(
            open_store(store) if isinstance(store, str | os.PathLike) else store,
            by_name,
            background,
            Delegation,
            telemetry,
            Cast(by_name, models),
            {"room": LiveRoom, "task": live_task},
            {team.listed_as: team for team in teams},
            None if temporal is None else _check_temporal(temporal),
        )

    async def __aenter__(self) -> Self:
        await self._host.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._host.close()

    async def drain(self, grace: float) -> None:
        """Ahead of closing: start nothing more, and give running tools `grace` seconds to end."""
        await self._host.drain(grace)

    @property
    def store(self) -> Store:
        """The open store, for front ends. Its interface may change between releases."""
        return self._host.store

    def session(
        self,
        agent: Agent[OutputT] | str | None = None,
        id: str | None = None,
        *,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Session[OutputT]:
        """A handle. The session is stored, with its owner and metadata, by its first message.

        With an owner, the handle reaches only that owner's session. Without an agent it can read
        and cancel, and can run if the session's agent is among this runtime's.
        """
        if isinstance(agent, str):
            if agent not in self._host.agents:
                raise ConfigError(
                    f"this runtime has no agent named {agent!r}; to open a session by its id, use"
                    " runtime.session(id=...)"
                )
            agent = self._host.agents[agent]
        id = new_id() if id is None else check_name("a session id", id)
        return Session(self._host, agent, id, check_owner(owner), check_metadata(metadata))

    async def create_room(
        self,
        config: RoomConfig,
        *,
        id: str | None = None,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        source: str | None = None,
    ) -> Room:
        """Store a room. Only the handle that is returned has its `tokens`.

        `source` is how the command line finds the room's models and agents again.
        """
        room = self.room(new_id() if id is None else id, owner=owner)
        await rooms.create(self._host, room, config, check_metadata(metadata), source)
        return room

    def room(self, id: str, *, owner: str | None = None) -> Room:
        """A handle, with every right. With an owner, it reaches only that owner's room."""
        return Room(self._host, check_name("a room id", id), check_owner(owner))

    async def open_room(self, token: str) -> tuple[Room, Access]:
        """The room that a token opens, and as whom. Raises `InvalidToken`."""
        return await rooms.open_with(self._host, token)

    def task(
        self,
        team: "Team | None" = None,
        id: str | None = None,
        *,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Task":
        """A handle on a coding task, which is stored by its first request."""
        from minutebook.runtime.task import Task

        if isinstance(team, str):
            raise ConfigError("to open a task by its id, use runtime.task(id=...)")
        id = new_id() if id is None else check_name("a task id", id)
        return Task(self._host, team, id, check_owner(owner), check_metadata(metadata))

    def events(self) -> AsyncIterator[tuple[str, Event]]:
        """All that this runtime does from this call on, each event with its session's id."""
        self._host.broadcast.add(subscriber := Subscriber(self._host.store, CODECS))
        return cast(AsyncIterator[tuple[str, Event]], subscriber.events())

    async def request(
        self, id: str, *, owner: str | None = None
    ) -> tuple["Session[Any] | Room | Task", Requested]:
        """Find a request by its id alone, along with the session or room that can answer it."""
        info = await self._host.store.find(check_name("a request id", id).partition("-")[0])
        if info is None or owner not in (None, info.owner):
            raise RequestNotFound(id)
        codec, empty = kind_of(info.kind)
        view: View[Any] = View(self._host.store, codec, empty(), info.id)
        await view.load()
        request, _ = await requests.find(view, id)
        if info.kind == "room":
            return self.room(info.id, owner=owner), request
        if info.kind == "task":
            return self.task(id=info.id, owner=owner), request
        return self.session(id=info.id, owner=owner), request

    async def sessions(
        self,
        *,
        owner: str | None = None,
        status: str | None = None,
        kind: str | None = None,
        limit: int = 50,
        cursor: int | None = None,
    ) -> Page:
        if status not in (None, *STATUSES):
            raise InvalidInput(f"{status!r} is no status; use one of {', '.join(STATUSES)}")
        if kind not in (None, *KINDS):
            raise InvalidInput(f"{kind!r} is no kind of session; use one of {', '.join(KINDS)}")
        if limit < 1:
            raise InvalidInput(f"limit must be at least 1, not {limit}")
        found = await self._host.store.sessions(check_owner(owner), status, cursor, limit + 1, kind)
        page = Page(found[:limit])
        page.cursor = page[-1].key if len(found) > limit else None
        return page

    def memories(self, owner: str | None) -> "Memories":
        """What `StoreMemory` keeps for an owner, or with None for the sessions that have none."""
        from minutebook.tools.memory import Memories  # the ready-made tools load pydantic

        return Memories(self._host.store, check_owner(owner))

    async def delete(self, *ids: str, owner: str | None = None) -> list[str]:
        """Erase these sessions, or all of an owner's, with their memories. Gives the ids found."""
        if not ids and owner is None:
            raise InvalidInput("name the sessions to delete, or their owner")
        checked = [check_name("a session id", id) for id in ids]
        return await erase(
            self._host.store, checked or None, check_owner(owner), with_memories=True
        )

    async def prune(self, older_than: timedelta | float, *, owner: str | None = None) -> list[str]:
        """Erase finished sessions that have had no entry for this long, in seconds if a number."""
        age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        if not age >= 0:
            raise InvalidInput(f"older_than must not be negative, as {older_than} is")
        since = time.time() - age
        return await erase(
            self._host.store, None, check_owner(owner), statuses=FINISHED, idle_since=since
        )

    async def export(self, id: str) -> AsyncIterator[str]:
        """A session as JSON Lines, each with its line ending."""
        async for line in archive.export(self._host.store, await self.session(id=id).info()):
            yield line

    async def import_sessions(
        self, lines: str | Iterable[str], *, id: str | None = None, owner: str | None = None
    ) -> list[str]:
        """Store exported sessions, under a new id or owner if given. Nothing is run."""
        archives = archive.parse(lines.split("\n") if isinstance(lines, str) else lines)
        if id is not None:
            archive.rename(archives, check_name("a session id", id))
        for each in archives:
            each.header.owner = check_owner(owner) or each.header.owner
            each.interrupt()
        return await archive.store_all(self._host.store, archives)

    async def import_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        id: str | None = None,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Store a chat in OpenAI's message format, run nothing, and return its id."""
        id = new_id() if id is None else check_name("a session id", id)
        chat = archive.Archive.new(id, check_metadata(metadata), check_owner(owner))
        retell(messages, chat)
        await archive.store_all(self._host.store, [chat])
        return id


def default_store() -> str:
    import platformdirs

    folder = platformdirs.user_data_path("minutebook", appauthor=False)
    return os.environ.get("MINUTEBOOK_STORE") or str(folder / "sessions.db")


def _check_temporal(address: object) -> str:
    found = isinstance(address, str) and re.fullmatch(
        r"(\[[\w:.]+\]|[\w.-]+)(:\d{1,5})?", address.strip()
    )
    if not found:
        raise ConfigError("Temporal's address must be HOST:PORT, as in localhost:7233")
    require("temporal", "Temporal", {"temporalio": "temporalio>=1.20"})
    return found[1] + (found[2] or ":7233")
