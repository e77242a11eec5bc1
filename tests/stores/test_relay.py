"""Live-only events between runtimes that share a PostgreSQL store."""

import asyncio
import random

import asyncpg
import pytest
from support import eventually, reply

import minutebook as mb
from minutebook import Agent, Bot, Context, RoomConfig, Runtime, rooms
from minutebook.journal.postgres.mail import Mail
from minutebook.testing import ScriptedModel, call


class Typist(ScriptedModel):
    """Writes each piece that it is given, and ends its reply at None or at a call."""

    def __init__(self):
        super().__init__("unused")
        self.pieces = asyncio.Queue()

    def type(self, *pieces):
        for piece in pieces:
            self.pieces.put_nowait(piece)

    async def respond(self, request, emit):
        text = ""
        while isinstance(piece := await self.pieces.get(), str):
            text += piece
            emit(mb.TextDelta(piece))
        return reply(text, piece) if piece else reply(text)


class Viewer:
    """Keeps what a screen would show, and checks each reply against it."""

    def __init__(self, events):
        self.seen, self.text = [], ""
        self.task = asyncio.create_task(self._read(events))

    async def _read(self, events):
        async for event in events:
            self.seen.append(event)
            match event:
                case mb.TextDelta(text=text) | rooms.Token(token=text):
                    self.text += text
                case mb.ReplyDiscarded() | rooms.TurnReset():
                    self.text = ""
                case mb.Replied(text=whole) | rooms.BotMessage(content=whole):
                    assert self.text in ("", whole)
                    self.text = ""

    def of(self, *kinds):
        return [event for event in self.seen if isinstance(event, kinds)]

    async def until(self, condition):
        await eventually(lambda: self.task.done() or condition())
        if self.task.done():
            self.task.result()
        assert condition()

    async def shows(self, text):
        await self.until(lambda: self.text == text)


@pytest.fixture
def store(postgres_url):
    return postgres_url


@pytest.fixture
async def view(runtime, other):
    viewers = []
    yield lambda events: viewers.append(Viewer(events)) or viewers[-1]
    for viewer in viewers:
        viewer.task.cancel()
    await asyncio.wait([viewer.task for viewer in viewers])


async def test_a_follower_elsewhere_sees_what_the_caller_does_in_its_order(runtime, other, view):
    async def work(ctx: Context) -> str:
        ctx.progress("half \0 \ud83d", 0.5)
        return "done"

    helper = Agent("helper", ScriptedModel(call("work"), "I helped."), tools=[work])
    agent = Agent("a", model := Typist(), tools=[work, helper])
    own = view(runtime.session(agent, "s").stream("go"))
    model.type("Let ")
    await own.shows("Let ")
    far, doings = view(other.session(id="s").events()), view(other.events())
    await far.shows("Let ")
    model.type("me ", "é😀" * 9000, call("work"), "More", call("helper", task="x"), "End", None)
    await far.until(lambda: far.of(mb.RunEnded))
    await own.task
    assert far.seen[2:] == own.seen[:-1] and far.of(mb.ToolProgress) and far.of(mb.SubagentEvent)
    assert not doings.seen


async def test_a_caller_elsewhere_joins_mid_reply(runtime, other, view):
    agent = Agent("a", model := Typist())
    own = view(runtime.session(agent, "s").stream("go", id="m"))
    model.type("One ", "two ")
    await own.shows("One two ")
    far = view(other.session(agent, "s").stream("go", id="m"))
    await far.shows("One two ")
    model.type("three", None)
    await far.task
    assert [each.text for each in far.of(mb.TextDelta)] == ["One two ", "three"]


async def test_a_takeover_takes_back_the_old_drivers_text(runtime, other, view, store):
    first, second = Typist(), Typist()
    async with Runtime(store) as doomed:
        view(doomed.session(Agent("a", first), "s").stream("go"))
        far = view(other.session(id="s").events())
        first.type("The old ")
        await far.shows("The old ")
    heir = view(runtime.session(Agent("a", second), "s").stream())
    second.type("A new ")
    await far.shows("A new ")
    second.type("answer", None)
    await far.until(lambda: far.of(mb.RunEnded))
    assert (await heir.task, heir.seen[-1].text) == (None, "A new answer")


async def test_lost_mail_garbles_nothing(runtime, other, view, monkeypatch):
    rng, send = random.Random(4), Mail.send
    agent = Agent("a", model := Typist())
    await runtime.session(agent, "s").send("first", id="0")
    far = view(other.session(id="s").events())
    own = view(runtime.session(agent, "s").events())
    monkeypatch.setattr(Mail, "send", lambda *args: rng.random() < 0.15 or send(*args))
    for turn in range(6):
        running = asyncio.create_task(runtime.session(agent, "s").run("go", id=str(turn)))
        pieces = [f"{turn}.{n} " for n in range(12)]
        for piece in pieces:
            model.type(piece)
            await asyncio.sleep(0.01)
            written = ["".join(pieces), *(each.text for each in own.of(mb.Replied))]
            assert any(text.startswith(far.text) for text in written)
        model.type(None)
        await running
    await far.until(lambda: len(far.of(mb.RunEnded)) == 6)
    assert far.of(mb.Entry) == own.of(mb.Entry) and far.of(mb.TextDelta)


async def test_nothing_is_sent_for_nobody_and_no_other_role_can_listen(
    runtime, other, view, postgres, store, monkeypatch
):
    sent, send = [], Mail.send
    monkeypatch.setattr(Mail, "send", lambda *args: sent.append(args) or send(*args))
    agent = Agent("a", model := Typist())
    own = view(runtime.session(agent, "s").stream("go"))
    model.type("Private ")
    await own.shows("Private ")
    await asyncio.sleep(0.3)
    assert not sent
    await view(other.session(id="s").events()).shows("Private ")
    postgres.admin("CREATE USER stranger PASSWORD 'x'")
    stranger = await asyncpg.connect(store.partition("?")[0], user="stranger", password="x")
    try:
        statements = await stranger.fetch(
            "SELECT query FROM pg_stat_activity WHERE usename = 'app'"
        )
        assert {query for (query,) in statements} == {"<insufficient privilege>"}
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await stranger.fetch(f"SELECT secret FROM {store.partition('=')[2]}.minutebook")
    finally:
        await stranger.close()


@pytest.mark.parametrize("is_direct", [False, True])
async def test_behind_a_pooler_tokens_need_a_direct_port(
    runtime, view, store, postgres, pgbouncer, is_direct
):
    url = store.replace(f":{postgres.port}/", f":{pgbouncer.port}/")
    agent = Agent("a", model := Typist())
    async with Runtime(url + f"&direct_port={postgres.port}" * is_direct) as pooled:
        own = view(runtime.session(agent, "s").stream("go", id="m"))
        model.type("One ")
        await own.shows("One ")
        far = view(pooled.session(agent, "s").stream("go", id="m"))
        await far.until(lambda: far.text if is_direct else far.seen)
        model.type("two", None)
        await far.task
    await own.task
    assert far.of(mb.Entry) == own.of(mb.Entry)
    assert [e.text for e in far.of(mb.TextDelta)] == (["One ", "two"] if is_direct else ["One two"])


async def test_a_room_shares_tokens_and_presence_across_a_lost_connection(
    other, view, store, postgres
):
    async with Runtime(store, models={"m": (model := Typist())}) as here:
        room = await here.create_room(RoomConfig([Bot("Ada")]), id="r")
        far_room, observer = await other.open_room(room.tokens.observer)
        _, talker = await here.open_room(room.tokens.talker)
        far = view(far_room.events(access=observer, name="Olga"))
        near = view(room.events(access=talker, name="Tom", drive=True))
        for viewer in far, near:
            await viewer.until(lambda: len(viewer.of(rooms.MemberJoined)) == 2)  # noqa: B023
        assert {each.name for each in (await far_room.status()).members} == {"Olga", "Tom"}
        await far_room.say("Hello", "Sue")
        model.type("Good morning to ")
        await far.until(lambda: "morning" in far.text)
        ended = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'"
        postgres.admin(ended)
        model.type("you and to ")
        await far.until(lambda: far.text.startswith("Good morning to you and"))
        model.type("all.", None)
        await far.until(lambda: far.of(rooms.BotMessage))
        assert far.of(rooms.BotMessage)[0].content == "Good morning to you and to all."
        near.task.cancel()
        await far.until(lambda: far.seen[-1] == rooms.MemberLeft("talker", "Tom"))
