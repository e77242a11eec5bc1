"""Two `minutebook serve` processes on one PostgreSQL store."""

import asyncio
import json

import pytest
from aiohttp import web
from support import eventually

WORDS = [f"word{n} " for n in range(12)]


@pytest.fixture
async def pieces(stack):
    """A model server that streams what is put here, and ends its reply at None."""
    pieces = asyncio.Queue()

    async def complete(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while piece := await pieces.get():
            chunk = {"choices": [{"index": 0, "delta": {"content": piece}}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        await response.write(f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode())
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    pieces.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    pieces.type = lambda *words: [pieces.put_nowait(word) for word in words]
    return pieces


def on_screen(events):
    text = ""
    for event in events:
        text = "" if event["type"] == "turn_reset" else text + event.get("token", "")
    return text.strip()


async def until_shown(events, words, before=()):
    while on_screen([*before, *events.seen]) != "".join(words).strip():
        await events.until("token")


async def test_an_observer_on_one_replica_sees_a_talker_on_the_other(launch, pieces, postgres_url):
    flags = ("--store", postgres_url, "--model", "scripted", "--base-url", pieces.url)
    one = await launch(*flags)
    made = await one.post("/v1/session/create", {"bots": [{"name": "Ada"}]})
    talker, observer = (f"/v1/session/{made[f'{role}_token']}" for role in ("talker", "observer"))
    tom = await one.connect(f"{talker}/connect?name=Tom")
    await tom.source.send_json({"type": "message", "content": "Hello"})
    pieces.type(*WORDS[:3])
    await until_shown(tom, WORDS[:3])

    two = await launch(*flags)  # only now, so that the first is sure to be the driver
    watching = await two.stream(f"{observer}/stream")
    await until_shown(watching, WORDS[:3])
    await tom.until("member_joined", role="observer")
    pieces.type(*WORDS[3:6])
    await tom.source.send_json({"type": "message", "content": "Are you there?"})
    await watching.until("talker_message", content="Are you there?")
    await until_shown(watching, WORDS[:6])

    watching.source.close()
    await tom.until("member_left", role="observer")
    pieces.type(*WORDS[6:9])
    await tom.source.send_json({"type": "message", "content": "While you were away"})
    await tom.until("talker_message", content="While you were away")
    back = await two.stream(f"{observer}/stream", None, {"Last-Event-ID": str(watching.ids[-1])})
    await until_shown(back, WORDS[:9], watching.seen)
    sue = await two.connect(f"{talker}/connect?name=Sue")
    await until_shown(sue, WORDS[:9])

    async def present():
        return {each["name"] for each in (await two.get(observer))["members"]}

    await eventually(lambda: _has(present(), "Tom"))
    one.process.kill()
    await back.until("turn_reset")  # the second has taken over, and asks the model again
    pieces.type(*WORDS[9:], None)
    answer = await back.until("bot_message")
    assert answer["content"] == on_screen(back.seen) == "".join(WORDS[9:]).strip()
    assert await sue.until("bot_message") == answer and on_screen(sue.seen) == answer["content"]
    await eventually(lambda: _has(present(), "Tom", False))
    heard = watching.of("history")[0]["messages"] + [
        each for each in watching.seen + back.seen if each["type"].endswith("_message")
    ]
    history = (await two.get(f"{observer}/history"))["messages"]
    assert sorted(heard, key=lambda each: each["turn"]) == history and len(history) == 4


async def _has(names, name, expected=True):
    return (name in await names) == expected
