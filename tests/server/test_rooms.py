"""The room API, over HTTP, SSE and WebSocket."""

import asyncio
import logging
from contextlib import aclosing

import aiohttp
import pytest
from support import eventually, reply, results

from minutebook import Agent, Room, TextDelta, tool
from minutebook.server import ServerLimits, seats
from minutebook.testing import ScriptedModel, call

CREATE = "/v1/session/create"
ADA = {"name": "Ada", "system_prompt": "SECRET prompt"}


def agreeing():
    return {"main": ScriptedModel(lambda request: "I quite agree.")}


async def create(api, *bots, **options):
    """The paths of the owner, a talker and an observer."""
    made = await api.post(CREATE, {"bots": bots or [ADA], "options": options})
    return [f"/v1/session/{made[name]}" for name in ("token", "talker_token", "observer_token")]


async def refused(api, path):
    with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
        await api.connect(path)
    return caught.value.status


class Dictated(ScriptedModel):
    """Writes each word that the test gives it, and ends at None."""

    def __init__(self):
        super().__init__()
        self.words = asyncio.Queue()

    def say(self, *words):
        for word in words:
            self.words.put_nowait(word)

    async def respond(self, request, emit):
        text = ""
        while word := await self.words.get():
            emit(TextDelta(word))
            text += word
        return reply(text)


async def test_a_message_is_acknowledged_however_slow_the_joining(serve, monkeypatch):
    async def late(*arguments, frames=Room.frames, **options):
        await asyncio.sleep(0.1)
        async with aclosing(frames(*arguments, **options)) as each:
            async for frame in each:
                yield frame

    monkeypatch.setattr(Room, "frames", late)
    api = await serve(models=agreeing())
    _, talker, _ = await create(api)
    talking = await api.connect(f"{talker}/connect?name=Tom")
    await talking.source.send_json({"type": "message", "content": "Hello", "id": "1"})

    assert (await talking.next())["messages"] == []
    await talking.until("talker_message", id="1")


async def test_a_talker_and_an_observer_see_the_same_conversation(serve):
    api = await serve(models=agreeing())
    owner, talker, observer = await create(api)
    api = api.using()
    watching = await api.stream(f"{observer}/stream")
    assert (await watching.next())["messages"] == []
    talking = await api.connect(f"{talker}/connect?name=Tom")
    assert (await watching.until("member_joined", name="Tom"))["role"] == "talker"
    for _ in range(2):
        await talking.source.send_json({"type": "message", "content": "Hello", "id": "1"})
    for events in watching, talking:
        await events.until("turn_end")
        [said], [answer] = events.of("talker_message"), events.of("bot_message")
        assert (said["talker_name"], said["content"], said["turn"]) == ("Tom", "Hello", 1)
        assert "".join(each["token"] for each in events.of("token")) == answer["content"]
    assert (await api.get(f"{observer}/history"))["messages"] == [said, answer]
    page = await api.get(f"{observer}/history?limit=1")
    assert (await api.get(f"{observer}/history?cursor={page['cursor']}"))["messages"] == [said]
    status = await api.get(observer)
    assert (status["role"], status["turns"]) == ("observer", 1) and "SECRET" not in str(status)

    await talking.source.close()
    await watching.until("member_left", name="Tom")
    late = await api.connect(f"{observer}/connect?after={said['seq']}")
    await api("DELETE", owner)
    for events in watching, late:
        assert (await events.rest())[-1]["reason"] == "client_request"
    assert late.source.close_code == 1000 and late.of("talker_message", "bot_message") == [answer]
    await api.post(f"{talker}/message", {"content": "Anyone?"}, status=409)
    again = await api.stream(f"{observer}/stream", None, {"Last-Event-ID": str(answer["seq"])})
    await again.rest()
    assert again.ids == [seq for seq in watching.ids if seq > answer["seq"]]


@pytest.mark.parametrize("crowd", [100, 0])
async def test_whoever_joins_mid_turn_gets_the_text_so_far(serve, monkeypatch, crowd):
    monkeypatch.setattr(seats, "CROWD", crowd)
    api = await serve(models={"main": (model := Dictated())})
    _, talker, observer = await create(api)
    early = await api.stream(f"{observer}/stream")
    said = await api.post(f"{talker}/message", {"content": "Go", "name": "Tom"})
    model.say("The first words of a long and winding", " reply", " go")
    await early.until("token")
    late = [await api.connect(f"{observer}/connect{query}") for query in ("", "?after=0")]
    for events in late:
        await events.until("token")
    meanwhile = await api.post(f"{talker}/message?name=Sue", {"content": "And?"})
    assert (said["talker_name"], meanwhile["talker_name"]) == ("Tom", "Sue")
    model.say(" on", " and", " on.", None)
    for events in early, *late:
        whole = await events.until("bot_message")
        assert "".join(each["token"] for each in events.of("token")) == whole["content"]
        assert events.of("token")[-1]["token"].endswith("and on.") == (not crowd)
    assert said["turn"] < whole["turn"] < meanwhile["turn"]


async def test_each_token_has_only_its_own_rights(serve):
    api = await serve(models=agreeing())
    owner, talker, observer = await create(api)
    paths = (await api.get("/openapi.json"))["paths"]
    for path, operations in paths.items():
        for method in (m for m, each in operations.items() if each["tags"] == ["A room's owner"]):
            for token in talker, observer:
                route = path.replace("/v1/session/{token}", token).format(id="x", name="Ada")
                await api(method, route, status=403)
    await api.post(f"{observer}/message", {"content": "Hi"}, status=403)
    watching = await api.connect(f"{observer}/connect?name=Olga")
    await watching.source.send_json({"type": "message", "content": "Hi"})
    assert (await watching.until("error"))["code"] == "forbidden"
    await api.post(f"{talker}/message", {"content": "Hi", "name": " ada"}, status=422)
    await api.get(f"{talker}?name=Ada", status=422)
    assert await refused(api, f"{talker}/connect?name=Ada") == 422
    assert await refused(api, f"{talker}/connect?after=soon") == 422
    assert await refused(api, f"{talker}x/connect") == 404
    await api.get(f"{owner}x", status=404)
    await api.using(Authorization=f"Bearer {owner.rpartition('/')[2]}").get("/v1/me", status=401)
    assert (await api.get(f"{owner}/history"))["messages"] == []


async def test_the_owner_pauses_edits_and_has_a_turn_redone(serve):
    api = await serve(models={"main": (model := ScriptedModel("First try.", "Second try."))})
    owner, talker, _ = await create(api)
    events = await api.stream(f"{talker}/stream")
    assert (await api.post(f"{owner}/pause"))["status"] == "paused"
    await api.post(f"{owner}/bots", {"name": "Bo", "system_prompt": "Be Bo."})
    await api("PATCH", f"{owner}/bots/Ada", {"muted": True})
    for fault in {"name": "Eve"}, {"self": 1}, {"model": "other"}, {"muted": "yes"}:
        await api("PATCH", f"{owner}/bots/Bo", fault, status=422)
    await api.post(f"{talker}/message", {"content": "Hello"})
    await events.until("session_paused")
    assert not model.requests
    await api.post(f"{owner}/resume")
    await events.until("session_resumed")
    await events.until("turn_end", bot="Bo")
    await api.post(f"{owner}/redo")
    await events.until("bot_message", content="Second try.")
    history = (await api.get(f"{owner}/history"))["messages"]
    assert [each["content"] for each in history] == ["Hello", "Second try."]
    assert (await api.get(f"{owner}/config"))["bots"][0] == ADA | {"muted": True}


async def test_an_invitation_fixes_a_name_until_it_is_revoked(serve):
    api = await serve(models=agreeing(), public_url="https://chat.example/rooms/")
    owner, talker, _ = await create(api)
    invited = await api.post(f"{owner}/invitations", {"name": "Vera"})
    assert invited["link"] == f"https://chat.example/rooms/#room={invited['token']}"
    assert invited["token"] not in str(await api.get(f"{owner}/invitations"))
    vera = f"/v1/session/{invited['token']}"
    assert (await api.post(f"{vera}/message", {"content": "Hi"}))["talker_name"] == "Vera"
    await api.post(f"{talker}/message", {"content": "Hi", "name": "Vera"}, status=422)
    following = [await api.connect(f"{vera}/connect"), await api.stream(f"{vera}/stream")]
    await following[1].until("history")
    await api("DELETE", f"{owner}/invitations/{invited['id']}", status=204)
    for events in following:
        assert (await events.rest())[-1]["code"] == "not_found"
    assert following[0].source.close_code == 1008
    await api.get(vera, status=404)


async def test_only_the_owner_sees_and_decides_an_approval(serve):
    @tool(approval=True)
    def refund(note: str) -> str:
        """Refund."""
        return "refunded"

    model = ScriptedModel(call("refund", note="SECRET"), "It is done.")
    api = await serve(Agent("support", model, tools=[refund]))
    owner, talker, _ = await create(api, {"name": "Help", "agent": "support"})
    theirs, mine = [await api.stream(f"{each}/stream") for each in (talker, owner)]
    await api.post(f"{talker}/message", {"content": "Refund me"})
    asked = await mine.until("approval_request")
    await mine.until("turn_waiting")
    [listed] = (await api.get("/v1/requests"))["requests"]
    assert listed["id"] == (await api.get(f"{owner}/requests"))["requests"][0]["id"] == asked["id"]
    await api.post(f"{owner}/requests/{asked['id']}/approve")
    await theirs.until("bot_message", content="It is done.")
    assert results(model) == ["refunded"] and "SECRET" not in str(theirs.seen)

    path = f"/v1/rooms/{listed['room']}"
    [bot] = (await api.get(path))["sessions"]
    assert "SECRET" in str(await api.get(f"/v1/sessions/{bot['id']}/entries"))
    assert (await api.get("/v1/sessions"))["sessions"] == []
    await api.get(f"/v1/sessions/{listed['room']}/entries", status=404)
    assert [each["id"] for each in (await api.get("/v1/rooms"))["rooms"]] == [listed["room"]]
    spare = await api.post(f"{path}/invitations", {"role": "owner"})
    assert (await api.get(f"/v1/session/{spare['token']}"))["role"] == "owner"
    await api("DELETE", path, status=204)
    await api.get(owner, status=404)


async def test_what_is_not_offered_or_is_too_much_is_refused(serve):
    api = await serve(models=agreeing(), limits=ServerLimits(burst=5, per_second=0.01))
    for config, cause in [
        ({"bots": [ADA | {"model": "openai:gpt-5"}]}, "main"),
        ({"bots": [ADA | {"agent": "shell.py:agent"}]}, "agent"),
        ({"bots": [ADA | {"base_url": "http://127.0.0.1:9"}]}, "base_url"),
        (
            {"bots": [ADA], "options": {"turn_order": "orchestrated", "orchestrator_model": "x"}},
            "main",
        ),
        ({"bots": [{"name": f"bot{n}"} for n in range(33)]}, "32"),
        ({"bots": [ADA], "options": {"max_turns": -1}}, "max_turns"),
    ]:
        assert cause in (await api.post(CREATE, config, status=422))["message"]
    owner, talker, _ = await create(api)
    await api.post(f"{owner}/pause")
    assert (
        "16,000"
        in (await api.post(f"{talker}/message", {"content": "x" * 16_001}, status=413))["message"]
    )
    talking = await api.connect(f"{talker}/connect?name=Tom")
    for text in "", "[]", "{", '{"content": NaN}', '{"type": "pause"}', "[" * 9999:
        await talking.source.send_str(text)
        await talking.until("error")
    for number in range(6):
        await talking.source.send_json({"type": "message", "content": "Hi", "id": str(number)})
    assert (await talking.until("error"))["id"] == "5"
    flood = [{"content": "Hi", "name": f"Tom {number}"} for number in range(11)]
    statuses = [(await api.request("POST", f"{talker}/message", each)).status for each in flood]
    assert (statuses[0], statuses[-1]) == (200, 429)
    await api.post(f"{owner}/message", {"content": "Order!"})


async def test_tokens_and_the_key_are_in_no_log_and_not_in_the_store(serve, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    api = await serve(models=agreeing())
    paths = await create(api)
    for path in paths:
        await (await api.connect(f"{path}/connect")).until("history")
        await api.get(f"{path}/history?key={api.key}")
        await api.get(f"/{path.rpartition('/')[2]}", status=404)
    await eventually(lambda: caplog.text.count("/v1/session/[hidden]/history") == 3)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("sessions.db*") if file.is_file())
    for secret in api.key, *(path.rpartition("/")[2] for path in paths):
        assert secret not in caplog.text and secret.encode() not in stored


async def test_what_a_talker_sends_just_before_closing_is_stored(serve):
    api = await serve(models=agreeing())
    owner, talker, _ = await create(api)
    await api.post(f"{owner}/pause")
    watching = await api.stream(f"{owner}/stream")
    talking = await api.connect(f"{talker}/connect?name=Tom")
    for content in "one", "two", "", "three", "four":
        await talking.source.send_json({"content": content})
    await talking.source.close()
    await watching.until("member_left", name="Tom")
    said = [each["content"] for each in (await api.get(f"{owner}/history"))["messages"]]
    assert said == ["one", "two", "three", "four"]


async def test_history_pages_forwards_past_a_reply_that_was_overtaken(serve):
    api = await serve(models={"main": (model := Dictated())})
    _, talker, _ = await create(api, {"name": "C++ & C# fan"}, max_turns=1)
    events = await api.stream(f"{talker}/stream")
    await api.post(f"{talker}/message", {"content": "Go"})
    await events.until("turn_start")
    for content in "And?", "Well?":
        await api.post(f"{talker}/message", {"content": content})
    model.say("Done", None)
    await events.until("session_end")
    pages, after = [], 0
    while page := (await api.get(f"{talker}/history?limit=2&after={after}"))["messages"]:
        pages.append([each["content"] for each in page])
        after = max(each["seq"] for each in page)
    assert pages == [["Go", "And?"], ["Done", "Well?"]]
    await api.get(f"{talker}/history?after=1&cursor=9", status=422)
