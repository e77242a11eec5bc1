"""`Room`: a handle on one conversation of people and bots."""

import secrets
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from typing import Any, get_args

from msgspec.structs import asdict, replace

from minutebook.agent import entries as e
from minutebook.engine.view import View
from minutebook.errors import ConfigError, InvalidInput, SessionNotFound
from minutebook.journal.entry import Entry, Row, stamped, to_body
from minutebook.journal.store import NewSession, SessionInfo, Stale
from minutebook.rooms import access as tokens
from minutebook.rooms import entries as r
from minutebook.rooms import inputs, limits, transcript
from minutebook.rooms.access import Access, Invitation, Role, Tokens
from minutebook.rooms.config import Bot, RoomConfig
from minutebook.rooms.errors import InvalidToken, RoomEnded
from minutebook.rooms.events import Frame, RoomEvent
from minutebook.rooms.state import LISTED_AS, RoomState
from minutebook.rooms.status import Member, RoomStatus, to_status
from minutebook.rooms.steps import due_end
from minutebook.rooms.transcript import HistoryPage
from minutebook.runtime import accounts, requests
from minutebook.runtime.host import Host
from minutebook.runtime.kinds import input_id
from minutebook.runtime.live_room import LiveRoom, defined, opening, session_of
from minutebook.runtime.names import check_name, new_uid


class Room(requests.Answering):
    """It holds nothing but names. Any number of handles, in any processes, may share a room.

    Only `say`, `events` and `frames` take an `access`. All else is for the caller to allow.
    """

    def __init__(self, host: Host, id: str, owner: str | None) -> None:
        self.id = id
        self.owner = owner
        self.tokens: Tokens | None = None
        self._host = host

    def __repr__(self) -> str:
        return f"<Room {self.id}>"

    # Talking and following.

    async def say(
        self,
        content: str,
        name: str | None = None,
        *,
        id: str | None = None,
        access: Access | None = None,
    ) -> r.TalkerMessage:
        """Store a talker's message. The same `id` from the same talker stores nothing new."""
        if id is not None:
            check_name("a message id", id)
        inputs.check_content(content)
        said = await self._append(lambda view: inputs.message(view, content, name, id, access))
        assert isinstance(said, r.TalkerMessage)
        return said

    async def check_name(self, name: str | None, access: Access | None = None) -> str:
        """The name that `say` would use."""
        return inputs.talker_name(await self._view(), name, access)

    async def events(
        self,
        after: int | None = None,
        *,
        access: Access | None = None,
        name: str | None = None,
        drive: bool = False,
    ) -> AsyncGenerator[RoomEvent, None]:
        """The latest history, or the stored events later than `after`, and then all up to the end.

        With `access` the follower is a member, whom the others see come and go. With `drive` the
        room runs in this process meanwhile.
        """
        async with aclosing(self.frames(after, access=access, name=name, drive=drive)) as frames:
            async for frame in frames:
                yield frame.event

    async def frames(
        self,
        after: int | None = None,
        *,
        access: Access | None = None,
        name: str | None = None,
        drive: bool = False,
    ) -> AsyncGenerator[Frame, None]:
        """Like `events`, each with its JSON."""
        head = (await self.info()).head
        if drive:
            await self._check_cast()
        with self._hold() as live, live.attended() if drive else nullcontext():
            member = Member(access.role, await self.check_name(name, access)) if access else None
            await live.driver.reach(head)
            async with aclosing(live.audience.follow(after, access, member)) as frames:
                async for frame in frames:
                    yield frame

    async def run(self) -> RoomStatus:
        """Drive the room, or follow whoever does, until the bots can go no further."""
        await self._check_cast()
        await self._see_to_rest()
        return await self.status()

    # Reading.

    async def info(self) -> SessionInfo:
        return _own(self, await self._host.store.get(self.id))

    async def status(self) -> RoomStatus:
        view, live = await self._view(), self._host.held(r.KIND, self.id)
        topic = (await opening(view)).config.topic
        members = list(live.audience.members.values()) if live else []
        return to_status(self.id, view.state, view.head, topic, members)

    async def config(self) -> RoomConfig:
        """The room with its bots as they are now, and their prompts."""
        view = await self._view()
        bots = [await defined(view, seat) for seat in list(view.state.seats.values())]
        return replace((await opening(view)).config, bots=bots)

    async def source(self) -> str | None:
        """What `create_room` was given, unless the room came by import."""
        view = await self._view()
        return None if view.session.imported else (await opening(view)).source

    async def history(
        self,
        limit: int = limits.DEFAULT_PAGE,
        cursor: int | None = None,
        *,
        after: int | None = None,
    ) -> HistoryPage:
        """The last messages, those before a page's `cursor`, or the first ones `after` a seq.

        Each page is in the order of its turns.
        """
        if cursor is not None and after is not None:
            raise InvalidInput("give `cursor` to page backwards or `after` to page forwards")
        if not isinstance(limit, int) or not 1 <= limit <= limits.MAX_PAGE:
            raise InvalidInput(f"limit must be from 1 to {limits.MAX_PAGE:,}, not {limit!r}")
        view = await self._view()
        if after is not None:
            return await transcript.page_after(view, after, limit)
        return await transcript.page(view, view.head, limit, cursor)

    async def transcript(self) -> AsyncGenerator[r.Said, None]:
        """Every message, from the first."""
        view = await self._view()
        async for messages in transcript.said(view, 0, view.head):
            for message in messages:
                yield message

    async def pending(self) -> list[e.Requested]:
        """The requests that wait for an answer. Each has its bot's name as its `call`."""
        return (await self._view()).state.pending

    async def usage(self) -> list[accounts.UsageRow]:
        return await accounts.usage_rows(self._host.store, await self.info())

    # The owner's.

    async def pause(self) -> None:
        """Let a reply that is being written finish, and start nothing new until `resume`."""
        await self._append(lambda view: None if view.state.paused else r.RoomPaused())

    async def resume(self) -> None:
        await self._append(lambda view: r.RoomResumed() if view.state.paused else None)

    async def end(self) -> None:
        """Cancel the turn in progress, and close the room for good. It stays readable."""
        with suppress(RoomEnded):
            await self._append(lambda view: r.EndRequested("client_request"))
        await self._see_to_rest()

    async def redo(self) -> None:
        """Take back the last bot's turn, finished or not, and have that bot speak again."""
        await self._append(inputs.redo)

    async def add_bot(self, bot: Bot) -> None:
        await self._check_bot(bot)
        await self._append(lambda view: inputs.new_bot(view.state, bot))

    async def edit_bot(self, name: str, /, **fields: Any) -> None:
        """Change a bot from its next turn on. It keeps its name, and what it remembers."""
        with self._hold() as live:
            while True:
                view = await self._view()
                seat = inputs.seat_of(view.state, name)
                version, old = seat.defined_at, await defined(view, seat)
                if (bot := Bot.parse({**asdict(old), **fields})).name != old.name:
                    raise InvalidInput(f"a bot keeps its name; mute {old.name} and add another")
                if fields.keys() - {"system_prompt", "role"}:
                    await self._check_bot(bot)
                async with live.writing:
                    view = await self._view()
                    if view.state.seats[old.name].defined_at == version:
                        with suppress(Stale):
                            await self._add(view, r.BotChanged(bot))
                            return

    async def mute(self, name: str, muted: bool = True) -> None:
        """A muted bot has no turns, and loses the one that it is in."""
        await self.edit_bot(name, muted=muted)

    async def invite(
        self, name: str | None = None, role: Role = "talker"
    ) -> tuple[Invitation, str]:
        """A new invitation and its token, which cannot be had again."""
        token = tokens.new_token((await self.info()).uid)
        invited = await self._append(lambda view: inputs.invitation(view, name, role, token))
        assert isinstance(invited, r.Invited)
        return invited.invitation, token

    async def invitations(self) -> list[Invitation]:
        return inputs.invitations(await self._view())

    async def revoke(self, invitation: str) -> None:
        """Its token opens nothing from now on, and those who follow by it are dropped."""
        await self._append(lambda view: inputs.revocation(view.state, invitation))

    @contextmanager
    def _hold(self) -> Iterator[LiveRoom]:
        with self._host.hold_as(r.KIND, self.id) as live:
            yield live

    async def _view(self) -> View[RoomState]:
        await self.info()
        return await load(self._host, self.id)

    async def _append(self, make: Callable[[View[RoomState]], Entry | None]) -> Entry | None:
        """Append what `make` gives for the very state that it then follows."""
        await self.info()
        with self._hold() as live:
            async with live.writing:
                while entry := make(view := await self._view()):
                    with suppress(Stale):
                        return await self._add(view, entry)
        return None

    async def _add(self, view: View[RoomState], entry: Entry) -> Entry:
        state, head, id = view.state, view.head, input_id(entry)
        end = state.ending or due_end(state, time.time())
        if end and not isinstance(entry, r.Invited | r.Revoked):
            if id:  # no head is -1, so this only finds a message that was sent before
                with suppress(Stale):
                    seq = await self._host.add(view.session, entry, input_id=id, if_head=-1)
                    return await view.entry(seq)
            raise RoomEnded(f"the room has ended ({end.reason})")
        after = view.draft()
        after.apply(stamped(entry, head + 1, time.time()))
        status = after.standing().status.replace("running", "queued")
        seq = await self._host.add(view.session, entry, status, ["running"], id, if_head=head)
        return await view.entry(seq)

    async def _answer(self, answer: e.Answered) -> None:
        view = await self._view()
        request, _ = await requests.find(view, answer.request)
        seat = view.state.seats[request.call]
        setup = (await self._host.view(session_of(view, seat))).state.setup
        agent = self._host.agents.get(seat.bot.agent or "")
        answer = await requests.vet(view.session, agent, setup, request, answer)
        with self._hold():
            own = View(self._host.store, r.CODEC, RoomState(), self.id)  # which it may catch up
            await own.load()
            await requests.submit(self._host, own, answer)

    async def _see_to_rest(self) -> None:
        head = (await self.info()).head
        with self._hold() as live, live.attended():
            await live.driver.until(
                lambda: live.view.head >= head and not (live.driver.driving or live.has_work())
            )

    async def _check_cast(self) -> None:
        state = (await self._view()).state
        if not (state.ending or due_end(state, time.time())):
            self._host.cast.check([seat.bot for seat in state.seats.values()], state.options)

    async def _check_bot(self, bot: Bot) -> None:
        if not isinstance(bot, Bot):
            raise ConfigError("a bot must be a Bot, as in Bot('Ada', 'You are a sceptic.')")
        options = replace((await self._view()).state.options, turn_order="round_robin")
        self._host.cast.check([bot], options)
        await self._host.cast.check_prices([bot], options)


async def create(
    host: Host, room: Room, config: RoomConfig, metadata: dict[str, Any], source: str | None
) -> None:
    if not isinstance(config, RoomConfig):
        raise ConfigError("a room is made from a RoomConfig, as in RoomConfig([Bot('Ada')])")
    host.cast.check(config.bots, config.options)
    await host.cast.check_prices(config.bots, config.options)
    uid, now, state = new_uid(), time.time(), RoomState()
    secret = {role: tokens.new_token(uid) for role in get_args(Role)}
    invited = [r.Invited(Invitation(role, role), tokens.digest(secret[role])) for role in secret]
    entries = [
        stamped(e, n, now) for n, e in enumerate([r.RoomOpened(config, source), *invited], 1)
    ]
    for entry in entries:
        state.apply(entry)
    standing = state.standing()
    info = SessionInfo(
        id=room.id,
        uid=uid,
        kind=r.KIND,
        owner=room.owner,
        metadata=metadata,
        agent=LISTED_AS,
        status=standing.status,
        created_at=now,
        updated_at=now,
    )
    rows = [Row(entry.seq, now, to_body(entry)) for entry in entries]
    if not await host.insert(NewSession(info, rows, {}, standing.wake_at), entries):
        raise InvalidInput(
            f"session {room.id!r} exists already; give the room another id, or open it with"
            " runtime.room(id)"
        )
    room.tokens = Tokens(**secret)


async def open_with(host: Host, token: str) -> tuple[Room, Access]:
    if (info := await host.store.find(tokens.uid_in(token))) and info.kind == r.KIND:
        view, digest = await load(host, info.id), tokens.digest(token)
        for id, invited in view.state.invitations.items():
            if secrets.compare_digest(invited.digest.encode(errors="replace"), digest.encode()):
                return Room(host, info.id, info.owner), view.state.access(id, info.imported)
    raise InvalidToken


async def load(host: Host, id: str) -> View[RoomState]:
    """The room as it is stored at this moment. It may be its driver's view, so only read it."""
    live: LiveRoom | None = host.held(r.KIND, id)
    info = await host.store.get(id)
    known = live.view.info if live else None
    if live and info and known and (info.key, info.head) == (known.key, live.view.head):
        return live.view
    view = View(host.store, r.CODEC, RoomState(), id)
    await view.load()
    return view


def _own(room: Room, info: SessionInfo | None) -> SessionInfo:
    if info is None or info.kind != r.KIND or room.owner not in (None, info.owner):
        raise SessionNotFound(room.id)
    return info
