"""Each example works, run as its docstring says, with only the model scripted."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import pytest
from support import eventually, said

from minutebook.testing import ScriptedServer, call

EXAMPLES = Path(__file__).parent.parent / "examples"
MODEL = "llamacpp:any"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def started(name, *arguments, model=None):
    """The example's process, which is killed on the way out."""
    environment = os.environ | ({"LLAMACPP_BASE_URL": model.url} if model else {})
    command = [sys.executable, EXAMPLES / name, *arguments]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def output(name, *arguments, model=None):
    with started(name, *arguments, model=model) as process:
        text = process.stdout.read()
        assert process.wait() == 0
    return text


@contextmanager
def serving(name, port, model, links):
    """The first links that it prints, by whom they are for."""
    with started(name, MODEL, port, model=model) as process:
        yield dict(process.stdout.readline().strip().split(": ") for _ in range(links))


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


async def until_it_listens(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(port))) == 0

    await eventually(listens)


def browser(address):
    cookies, connector = aiohttp.CookieJar(unsafe=True), aiohttp.TCPConnector(force_close=True)
    return aiohttp.ClientSession(address, cookie_jar=cookies, connector=connector)


def test_the_crash_example_charges_once():
    out = output("crash_and_resume.py")
    assert (out.count("charging"), out.count("printing")) == (1, 2)
    assert out.endswith("Order 7 is on its way.\n")


def test_the_streaming_example_remembers():
    with ScriptedServer(call("time_in", zone="UTC"), "Noon.", "Still noon.") as model:
        for answer in "Noon.", "Still noon.":
            assert answer in output("stream.py", MODEL, "When?", model=model)
    assert len(model.requests[-1].messages) == 5


async def test_a_refund_waits_for_the_staff_across_a_kill(port):
    turns = call("lookup", order="9"), call("refund", order="7", cents=12_000), "It is on its way."
    message = {"content": "Refund order 7", "id": "first"}
    address = f"http://127.0.0.1:{port}/help/v1/"
    async with browser(address) as ann, browser(address) as staff:
        with ScriptedServer(*turns) as model:
            with serving("support.py", port, model, 2) as links:
                await until_it_listens(port)
                assert (await ann.get("me")).status == 401
                assert (await ann.get(links["ann"])).ok
                result = await (await ann.post("agents/support/messages", json=message)).json()
                assert result["status"] == "waiting"

            with serving("support.py", port, model, 2) as links:
                await until_it_listens(port)
                await ann.get(links["ann"])
                await staff.get(links["staff"])
                [request] = (await (await staff.get("requests")).json())["requests"]
                approve = f"requests/{request['id']}/approve"
                assert (await ann.post(approve, json={})).status == 403
                assert (await staff.post(approve, json={})).ok
                result = await (await ann.post("agents/support/messages", json=message)).json()
    assert result["text"] == "It is on its way."
    of_bobs_order, of_the_refund = said(model.requests[-1], "tool")
    assert "has no order 9" in of_bobs_order and "Refunded 12000 cents" in of_the_refund


def test_scouts_read_the_library_and_their_work_is_not_redone():
    def researcher(request):
        [task], results = said(request, "user"), said(request, "tool")
        if "scout" in [tool.name for tool in request.tools]:
            report = {"answer": "Brockfield", "findings": [json.loads(each) for each in results]}
            scouts = [call("scout", task=town) for town in ("Aldmere", "Brockfield")]
            return json.dumps(report) if results else scouts
        if not results:
            return call("library__search", word=task)
        page = results[0].split()[-1]
        if len(results) == 1:
            return call("library__read", title=page)
        return json.dumps({"claim": results[1], "pages": [page]})

    with ScriptedServer(researcher) as model:
        first, again = (output("research.py", MODEL, "Cheaper?", model=model) for _ in range(2))
    aldmere, brockfield = json.loads(first)["findings"]
    assert "1,400 a month" in aldmere["claim"] and brockfield["pages"] == ["brockfield-rents"]
    assert again == first and len(model.requests) == 8


async def test_the_panel_answers_and_its_links_outlast_a_kill(port):
    async def talk(link, content, last_speaker):
        room = f"/v1/session/{link.partition('#room=')[2]}"
        async with visitor.ws_connect(f"{room}/connect?name=Sam") as connection:
            await connection.send_json({"type": "message", "content": content})
            speakers = []
            while last_speaker not in speakers:
                if (event := await connection.receive_json())["type"] == "bot_message":
                    speakers.append(event["bot"])
        return speakers

    async with browser(f"http://127.0.0.1:{port}") as visitor:
        with ScriptedServer(lambda request: "Perhaps.") as model:
            with serving("panel.py", port, model, 3) as links:
                await until_it_listens(port)
                assert (await visitor.get(links["watch"])).content_type == "text/html"
                assert await talk(links["talk"], "Well?", "Cy") == ["Ada", "Bo", "Cy"]
            with serving("panel.py", port, model, 1):
                await until_it_listens(port)
                assert await talk(links["talk"], "@Bo, why?", "Bo") == ["Bo"]
