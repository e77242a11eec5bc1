"""`minutebook serve` as a real process: killed, told to stop, and started again."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest
from support import eventually, results

from minutebook.testing import ScriptedServer, call

AGENTS = '''
import asyncio
from pathlib import Path

from minutebook import Agent, Model


async def work(name: str) -> str:
    """Work until told to stop."""
    with open("started", "a") as file:
        file.write(name + "\\n")
    while not Path(name).exists():
        await asyncio.sleep(0.01)
    return f"did {name}"


model = Model("own", base_url=URL)
child = Agent("child", model, tools=[work])
lead = Agent("lead", model, tools=[work, child])
'''
HOST = """
import socket

import uvicorn
from agents import lead
from fastapi import FastAPI

from minutebook.server import Server

server = Server("s.db", [lead], key=KEY)
app = FastAPI(lifespan=server.lifespan)
app.mount("/ai", server)
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/ai", flush=True)
uvicorn.Server(uvicorn.Config(app)).run([listener])
"""
SEND = "/v1/agents/lead/messages"


def delegate_then_work(request):
    task = re.search("outer|inner|seated|slow|delegate", request.messages[0].text)[0]
    if request.messages[-1].role == "tool":
        return f"after {request.messages[-1].text}"
    return call("child", task="inner") if task == "delegate" else call("work", name=task)


@pytest.fixture
def script(stack, tmp_path):
    script = stack.enter_context(ScriptedServer(delegate_then_work))
    (tmp_path / "agents.py").write_text(AGENTS.replace("URL", repr(script.url)))
    (tmp_path / "started").touch()
    return script


async def last_words(api, session):
    events = await api.stream(f"/v1/sessions/{session}/events")
    await events.until("run_ended", status="completed")
    return events.of("replied")[-1]["text"]


async def test_kill_9_mid_turn_loses_and_repeats_no_message(launch, stack):
    is_killed, is_asked = threading.Event(), threading.Event()

    async def speak(request):
        is_asked.set()
        while not is_killed.is_set():
            await asyncio.sleep(0.01)
        return "So I think."

    script = stack.enter_context(ScriptedServer(speak))
    flags = ("--model", "scripted", "--base-url", script.url)
    api = await launch(*flags)
    bots = [{"name": "Ada", "temperature": 0.3}, {"name": "Bo", "temperature": 0.3}]
    made = await api.post("/v1/session/create", {"bots": bots})
    talker, observer = (f"/v1/session/{made[f'{role}_token']}" for role in ("talker", "observer"))
    watching = await api.stream(f"{observer}/stream")
    talkers = {name: await api.connect(f"{talker}/connect?name={name}") for name in ("Tom", "Sue")}

    async def send(numbers):
        for number in numbers:
            for name, events in talkers.items():
                message = {"type": "message", "content": f"{name} {number}", "id": str(number)}
                await events.source.send_json(message)

    await send(range(5))
    await watching.until("turn_start")
    await eventually(is_asked.is_set)
    await send(range(5, 25))
    await talkers["Tom"].until("talker_message", content="Tom 8")
    api.process.kill()
    await api.process.wait()
    is_killed.set()
    await asyncio.gather(watching.rest(), *(each.rest() for each in talkers.values()))
    acknowledged = [said for each in talkers.values() for said in each.of("talker_message")]

    api = await launch(*flags)
    resumed = await api.stream(f"{observer}/stream", None, {"Last-Event-ID": str(watching.ids[-1])})
    answer = await resumed.until("bot_message")
    assert answer["turn"] == watching.of("turn_start")[0]["turn"]
    history = (await api.get(f"{observer}/history"))["messages"]
    assert all(history.count(said) == 1 for said in acknowledged)
    talkers = {name: await api.connect(f"{talker}/connect?name={name}") for name in talkers}
    await send(range(26))  # all again, as a client that is unsure would
    for name, events in talkers.items():
        await events.until("talker_message", content=f"{name} 25")
    await talkers["Sue"].until("bot_message")
    await api("DELETE", f"/v1/session/{made['token']}")
    heard = watching.of("talker_message", "bot_message")
    heard += [each for each in await resumed.rest() if each["type"].endswith("_message")]
    history = (await api.get(f"{observer}/history"))["messages"]
    assert sorted(heard, key=lambda each: each["turn"]) == history
    texts = [each["content"] for each in history if each["type"] == "talker_message"]
    assert sorted(texts) == sorted(f"{name} {number}" for name in talkers for number in range(26))
    assert {body["temperature"] for body in script.bodies} == {0.3}


@pytest.mark.parametrize("is_mounted", [False, True])
async def test_sigterm_lets_tools_finish_and_starts_nothing(launch, script, tmp_path, is_mounted):
    if is_mounted:
        (tmp_path / "host.py").write_text(HOST.replace("KEY", "'key-of-the-tests'"))
    options = {"command": ["host.py"]} if is_mounted else {}
    api = await launch("--agent", "agents.py:lead", **options)
    made = await api.post("/v1/session/create", {"bots": [{"name": "Bot", "agent": "lead"}]})
    room = f"/v1/session/{made['token']}"
    await api.post(f"{room}/message", {"content": "seated"})
    for task in "outer", "delegate":
        await api.post(SEND, {"content": task, "session": task, "mode": "accept"}, status=202)
    await eventually(lambda: len((tmp_path / "started").read_text().split()) == 3)
    events = await api.stream("/v1/sessions/outer/events")
    await events.until("tool_started")
    api.process.terminate()
    await asyncio.sleep(0.3)
    (tmp_path / "outer").touch()
    assert (await events.until("tool_finished"))["text"] == "did outer"
    (tmp_path / "inner").touch()
    await asyncio.sleep(0.2)
    (tmp_path / "seated").touch()
    await events.rest()
    async with asyncio.timeout(10):  # well inside the grace period
        assert await api.process.wait() == (-signal.SIGTERM if is_mounted else 0)
    assert len(script.requests) == 4 and "Traceback" not in (tmp_path / "stderr").read_text()

    api = await launch("--agent", "agents.py:lead", **options)
    assert await last_words(api, "outer") == "after did outer"
    assert await last_words(api, "delegate") == "after after did inner"
    assert sorted((tmp_path / "started").read_text().split()) == ["inner", "outer", "seated"]
    await (await api.stream(f"{room}/stream?after=0")).until(
        "bot_message", content="after did seated"
    )
    assert made["token"] not in (tmp_path / "stderr").read_text()


async def test_a_tool_that_outlasts_the_grace_period_is_not_run_again(launch, script, tmp_path):
    api = await launch("--agent", "agents.py:lead", "--grace", "0.2")
    waiting = asyncio.create_task(api.post(SEND, {"content": "slow", "session": "s"}, status=503))
    await eventually((tmp_path / "started").read_text)
    api.process.terminate()
    assert "stopping" in (await waiting)["message"] and await api.process.wait() == 0
    await last_words(await launch("--agent", "agents.py:lead"), "s")
    assert "unknown" in results(script)[0] and (tmp_path / "started").read_text() == "slow\n"


async def test_a_key_is_made_and_the_configuration_is_offered(launch, script, tmp_path):
    (tmp_path / "my.toml").write_text(
        '[agents.lead]\npython = "agents.py:lead"\n[agents.plain]\ninstructions = "Be plain."\n'
        f'[models.big]\nname = "big"\nbase_url = "{script.url}"\n'
        '[models.keyless]\nname = "openai:gpt-5"\napi_key_env = "NOT_SET"\n'
    )
    api = await launch("--config", "my.toml", "--model", "small", "--base-url", script.url, key="")
    link, _, key = (await api.process.stdout.readline()).decode().strip().partition("/#key=")
    assert link == f"Open {api.url}" and api.url.startswith("http://127.0.0.1:")
    await api.using(Authorization="Bearer ").get("/v1/agents", status=401)
    api = api.using(Authorization=f"Bearer {key}")
    listed = (await api.get("/v1/agents"))["agents"]
    assert {each["name"]: each["models"] for each in listed} == {
        "lead": ["own"],
        "plain": ["small"],
    }
    assert await api.get("/v1/models") == {"models": ["small", "big"], "default": "small"}
    assert key not in (log := (tmp_path / "stderr").read_text()) and "NOT_SET" in log

    port = api.url.rpartition(":")[2]
    again = [
        sys.executable,
        "-m",
        "minutebook",
        "serve",
        "--port",
        port,
        "--agent",
        "agents.py:lead",
    ]
    done = subprocess.run(again, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert done.returncode == 4 and "in use" in done.stderr


async def test_schemathesis_finds_no_fault(launch, stack, tmp_path):
    script = stack.enter_context(ScriptedServer(lambda request: "Yes."))
    (tmp_path / "minutebook.toml").write_text('[agents.helper]\ninstructions = "Help."\n')
    api = await launch("--model", "scripted", "--base-url", script.url)
    await api.post("/v1/agents/helper/messages", {"content": "Hello", "session": "s"})
    room = await api.post("/v1/session/create", {"bots": [{"name": "Ada"}]})
    known = {"agent": "helper", "id": "s", "token": room["token"], "name": "Ada"}
    settings = "".join(f'"path.{name}" = {json.dumps(value)}\n' for name, value in known.items())
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{settings}")
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_schema_conformance"
    )
    endless_or_final = "^(follow_.*|end_room|delete_session)$"
    fuzzer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {api.key}", "--checks", checks),
        *("--exclude-operation-id-regex", endless_or_final, "--phases", "fuzzing"),
        *("--seed", "1", "--max-examples", os.environ.get("MINUTEBOOK_TEST_EXAMPLES", "6")),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    report = (await fuzzer.communicate())[0].decode()
    assert fuzzer.returncode == 0 and re.search(r"\d{3,} passed", report), report
    assert "Traceback" not in (tmp_path / "stderr").read_text()
