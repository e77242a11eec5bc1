"""The key, bad input, limits, slow clients and the OpenAPI document."""

import asyncio
import json
import re
import socket
import tomllib
from pathlib import Path

import pytest
from support import Latch, echo, eventually

from minutebook import Agent
from minutebook.server import REQUIREMENTS, ServerLimits
from minutebook.testing import ScriptedModel, call

SEND = "/v1/agents/helper/messages"


@pytest.fixture
async def api(serve):
    return await serve(Agent("helper", ScriptedModel(echo)), models={"main": ScriptedModel(echo)})


async def test_every_route_needs_the_key_but_health_and_those_of_a_token(api):
    for path, operations in (await api.using().get("/openapi.json"))["paths"].items():
        is_open = path == "/health" or path.startswith("/v1/session/{token}")
        for method in operations:
            for header in "", "Bearer wrong", "Bearer é", f"Basic {api.key}":
                client = api.using(Authorization=header)
                got = await client.request(
                    method, re.sub("{.*?}", "x", path), data="{" * (not is_open)
                )
                assert (got.status != 401) == is_open, (method, path)
    await api.get(f"/v1/me?key={api.key}", headers={"Authorization": ""}, status=401)


async def test_bad_input_is_refused_with_its_cause_and_nothing_is_stored(api):
    async def in_pieces():
        for _ in range(5):
            yield b" " * 1_000_000

    for body, status, cause in [
        (b'{"content": ', 400, "truncated"),
        (b'{"content": NaN}', 400, "NaN"),
        (b'{"content": "x", "metadata": {"n": 1e999}}', 400, "range"),
        (b'{"content": "\\ud800 and more"}', 400, "surrogate"),
        (b'{"content": "\xff"}', 400, "utf-8"),
        (b'{"content": ' + b"[" * 200 + b"]" * 200 + b"}", 400, "nested"),
        (b'{"a":' * 100_000, 400, "nested"),
        (b"[]", 422, "object"),
        (b"", 422, "required"),
        (b'{"content": " "}', 422, "empty"),
        (b'{"content": "x", "sesion": "s"}', 422, "sesion: there is no such field"),
        (b'{"content": "x", "session": "a\\u0000"}', 422, "printable"),
        (b'{"content": "x", "session": "a/b"}', 422, "session"),
        (json.dumps({"content": "x" * 200_001}), 413, "200,000"),
        (" " * 5_000_000, 413, "4,194,304"),
        (in_pieces(), 413, "4,194,304"),
    ]:
        assert cause in (await api.post(SEND, data=body, status=status))["message"]
    await api.post(SEND, {"content": " ", "mode": "stream"}, status=422)
    await api.get(f"/v1/sessions?cursor={10**30}", status=422)
    assert (
        "helper"
        in (await api.post("/v1/agents/x/messages", {"content": "x"}, status=404))["message"]
    )
    assert (await api.get("/v1/sessions"))["sessions"] == []
    assert (await api.post(SEND, data=b'\xef\xbb\xbf{"content": "x"}\r\n'))["text"] == "re: x"


async def test_a_models_lone_surrogate_does_not_break_an_answer(serve):
    api = await serve(Agent("helper", ScriptedModel("half \ud83d")))
    stream = await api.stream(SEND, {"content": "x", "session": "s", "mode": "stream"})
    assert (await stream.until("result"))["text"] == "half \ufffd"
    assert (await api.get("/v1/sessions/s/history"))["messages"][1]["content"] == "half \ufffd"


async def test_a_flood_is_told_when_to_come_back(serve):
    limits = ServerLimits(burst=3, per_second=0.1)
    api = await serve(Agent("helper", ScriptedModel(echo)), limits=limits)
    answers = [await api.request("POST", SEND, {"content": "x", "session": "s"}) for _ in range(4)]
    assert [each.status for each in answers] == [200, 200, 200, 429]
    assert 1 <= int(answers[-1].headers["Retry-After"]) <= 10


async def test_a_client_that_stops_reading_is_dropped_and_can_resume(serve, caplog):
    latch = Latch()
    model = ScriptedModel(call("wait"), lambda request: "x" * 900_000)
    agent = Agent("helper", model, tools=[latch.wait], compaction=None)
    api = await serve(agent, limits=ServerLimits(stall_seconds=0.5))
    await api.post(SEND, {"content": "go", "session": "s", "mode": "accept"}, status=202)
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", int(api.url.rpartition(":")[2])))
        head = f"GET /v1/sessions/s/events HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {api.key}"
        deaf.sendall(f"{head}\r\n\r\n".encode())
        latch.open()
        for _ in range(5):
            await api.post(SEND, {"content": "more", "session": "s"})
        await eventually(lambda: "without completing response" in caplog.text)
        received = await asyncio.to_thread(deaf.makefile("rb").read)
    cut = int(re.findall(rb"id: (\d+)\n", received)[-1])
    head = (await api.get("/v1/sessions/s"))["seq"]
    events = await api.stream(f"/v1/sessions/s/events?after={cut}")
    await events.until("run_ended", seq=head)
    assert events.ids == list(range(cut + 1, head + 1))


async def test_the_reference_loads_nothing_from_elsewhere(api):
    got = await api.using().request("GET", "/docs")
    assert "/v1/agents/{agent}/messages" in got.json and "http" not in got.json
    assert got.headers["Content-Security-Policy"].startswith("default-src 'none'")
    await api.get("/web/..%2Fapp.py", status=404)


async def test_a_browser_keeps_the_pages_files_and_no_answer_of_the_api(api):
    for path in "/", "/web/main.js":
        first = await api.request("GET", path)
        assert first.headers.getall("Cache-Control") == ["no-cache"]
        await api.get(path, headers={"If-None-Match": f"W/{first.headers['ETag']}"}, status=304)
        assert await api.get(path, headers={"If-None-Match": '"older"'}) == first.json
    assert (await api.request("GET", "/v1/me")).headers["Cache-Control"] == "no-store"


def test_the_install_command_has_what_the_extra_has():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert sorted(REQUIREMENTS.values()) == project["project"]["optional-dependencies"]["server"]
