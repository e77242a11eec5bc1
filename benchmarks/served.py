"""Each feature through HTTP, SSE, WebSocket, AG-UI and the web page. Prints a Markdown table.

    python benchmarks/served.py [runs] [store] [room]

Everything is done at a usual size and at ten times that, against one server process. A cell has the
client's wait and, in brackets, the server's CPU, or for the page that of Chromium's main thread.
What takes under a tenth of a second is the median of five. The page needs `chromium` on the path.
"""

import asyncio
import base64
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp
from playwright.async_api import async_playwright
from script import Script, tool_result
from starlette.responses import JSONResponse

from minutebook import Agent, Bot, Compaction, Limits, Model, RoomConfig, RoomOptions, Runtime, tool
from minutebook.runtime.names import new_id
from minutebook.server import Server, ServerLimits, standalone
from minutebook.testing import ScriptedModel, call

KEY = "benchmark"
TALK = "Here is **one** more `thought`, in a sentence of the usual length.\n\n- a point\n- another"
# Chromium's own window would load beside each page. This takes the place of Playwright's list.
NO_WINDOW = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,AimEnabled,"
NO_WINDOW += "PreloadTopChromeWebUI,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch"


def looping(*turns, **settings):
    endless = itertools.cycle(turns)
    model = ScriptedModel(lambda request: next(endless), **settings)
    model.requests = deque(maxlen=1)  # or the model's own record would be what is measured
    return model


MODELS = {"talker": looping(TALK, context_window=8000)}


# The server's process.


async def work(n: int) -> str:
    """Do one piece of work."""
    return tool_result(n)


def agents(model, scale):
    nested = Agent("level_0", ScriptedModel(lambda request: "tok " * 200))
    for depth in range(1, scale + 1):
        script = looping(call(nested.name, task="Go on."), "Done.")
        nested = Agent(f"level_{depth}", script, tools=[nested], limits=Limits(depth=scale))
    rounds = [call("work", n=n) for n in range(300 * scale)]
    return [
        Agent("plain", model, tools=[work], compaction=None),
        Agent("wide", model, tools=[work, *(tool(work, name=f"t{n}") for n in range(20 * scale))]),
        Agent("bulky", model, tools=[tool(lambda n: "word " * 20_000 * scale, name="work")]),
        Agent("careful", model, tools=[tool(work, approval=True)]),
        nested.replace(name="deep"),
        Agent(
            "long",
            looping(*rounds, "Done.", context_window=16_000),
            tools=[work],
            compaction=Compaction(model=ScriptedModel(lambda request: "Notes.")),
            max_rounds=len(rounds) + 1,
        ),
    ]


class Metered(Server):
    async def __call__(self, scope, receive, send):
        app = JSONResponse(time.process_time()) if scope["path"] == "/cpu" else super().__call__
        await app(scope, receive, send)


def serve(store, model_port, scale):
    model = Model("fast", base_url=f"http://127.0.0.1:{model_port}/v1", context_window=10**8)
    server = Metered(
        store, agents(model, int(scale)), models=MODELS, key=KEY, limits=ServerLimits(burst=10_000)
    )
    listener = standalone.listen("127.0.0.1", 0)
    standalone.run(server, listener, lambda: print(listener.getsockname()[1], flush=True))


# The client.


class Client:
    def __init__(self, url, http, page, metrics, note):
        self.url, self.http, self.page, self.metrics, self.note = url, http, page, metrics, note

    async def call(self, path, body=None):
        async with self.http.request("GET" if body is None else "POST", path, json=body) as got:
            return await got.json()

    async def stream(self, path, last, body=None):
        """Read events until this text has come."""
        async with self.http.request("GET" if body is None else "POST", path, json=body) as got:
            tail = b""
            async for data in got.content.iter_any():
                if last.encode() in tail + data:
                    return
                tail = data[-100:]
        raise AssertionError(f"{path} ended with no {last}")

    async def pages(self, path, parameter, field):
        found = await self.call(path)
        while found[field]:
            found = await self.call(f"{path}?{parameter}={found[field]}")

    async def time(self, subject, action, work, repeats=5, cpu=None):
        cpu, samples = cpu or partial(self.call, "/cpu"), []
        while len(samples) < repeats and all(wall < 0.1 for wall, _ in samples[:1]):
            before, start = await cpu(), time.perf_counter()
            await work()
            wall, after = time.perf_counter() - start, await cpu()
            samples.append((wall, after - before if after >= before else after))  # as in a reload
        wall, used = (1000 * median(column) for column in zip(*samples, strict=True))
        self.note(subject, action, f"{wall:,.1f} ({used:,.1f})")

    async def on_page(self, subject, action, work, selector):
        """Until what `selector` names has been painted."""

        async def shown():
            await work()
            await self.page.wait_for_function("s => document.querySelector(s)", arg=selector)
            await self.page.evaluate("new Promise(r => requestAnimationFrame(() => setTimeout(r)))")

        async def cpu():
            found = (await self.metrics.send("Performance.getMetrics"))["metrics"]
            return next(each["value"] for each in found if each["name"] == "ThreadTime")

        await self.time(subject, f"Page: {action}", shown, 1, cpu)

    async def show(self, subject, action, fragment, selector):
        await self.page.goto(f"{self.url}/#/nothing")
        await self.page.get_by_text("There is no such page.").wait_for()
        visit = partial(self.page.goto, f"{self.url}/#{fragment}")
        await self.on_page(subject, action, visit, selector)


@contextmanager
def listening(*command):
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


@asynccontextmanager
async def serving(browser, model_port, note, store, scale):
    with listening(__file__, "--serve", store, model_port, scale) as port:
        url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {KEY}"}
        async with (
            aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as http,
            await browser.new_context(bypass_csp=True) as context,  # for the waits' own scripts
        ):
            page = await context.new_page()
            await (metrics := await context.new_cdp_session(page)).send("Performance.enable")
            await page.goto(f"{url}/#key={KEY}")
            await page.get_by_role("heading", name="Rooms", exact=True).wait_for()
            yield Client(url, http, page, metrics, note)


# The workloads.


async def runs(serving, path, scale):
    async with serving(path, scale) as api:
        for subject, agent, script in [
            ("500 deltas", "plain", Script(deltas=500 * scale)),
            ("20 tools, for 20 rounds", "wide", Script(rounds=20)),
            ("100 KB results, for 10 rounds", "bulky", Script(rounds=10)),
            ("5 parallel calls, for 5 rounds", "plain", Script(rounds=5, calls=5 * scale)),
            ("1 level of subagents", "deep", Script()),
            ("300 rounds", "long", Script()),
        ]:
            await _read(api, subject, await _run(api, subject, agent, script.prompt))

        subject, id, text = "5 images of 200 KB in a history", new_id(), Script().prompt
        for _ in range(5 * scale):
            data = base64.b64encode(os.urandom(200_000)).decode()
            image = {"type": "image", "data": data, "media_type": "image/png"}
            await _wait(api, "plain", [image, {"type": "text", "text": text}], id)
        await _read(api, subject, await _run(api, subject, "plain", text, id))

        await api.show("500 deltas", "new chat", "/agents/plain", ".composer")
        await api.page.fill(".composer textarea", Script(deltas=500 * scale).prompt)
        send = partial(api.page.keyboard.press, "Enter")
        await api.on_page("500 deltas", "run", send, ".message:not([aria-busy])")


async def _wait(api, agent, content, id=None, status="completed"):
    result = await api.call(f"/v1/agents/{agent}/messages", {"content": content, "session": id})
    assert result["status"] == status, result
    return result["session"]


async def _run(api, subject, agent, text, id=None):
    """In new sessions, unless one is named. Gives one that has run."""
    route, done = f"/v1/agents/{agent}", []

    async def http():
        done.append(await _wait(api, agent, text, id))

    def sse():
        body = {"content": text, "session": id, "mode": "stream"}
        return api.stream(f"{route}/messages", '"type":"result"', body)

    def ag_ui():
        messages = [{"id": new_id(), "role": "user", "content": text}]
        body = {"threadId": id or new_id(), "runId": new_id(), "messages": messages}
        return api.stream(f"{route}/ag-ui", "RUN_FINISHED", body)

    for name, each in ("HTTP", http), ("SSE", sse), ("AG-UI", ag_ui):
        await api.time(subject, f"{name}: run", each)
    return done[0]


async def _read(api, subject, id):
    route = f"/v1/sessions/{id}"
    last = f"id: {(await api.call(route))['seq']}\n"
    for action, each in {
        "HTTP: history": partial(api.pages, f"{route}/history", "after", "next"),
        "HTTP: all entries": partial(api.pages, f"{route}/entries", "after", "next"),
        "HTTP: usage": partial(api.call, f"{route}/usage"),
        "SSE: replay": partial(api.stream, f"{route}/events", last),
    }.items():
        await api.time(subject, action, each)
    await api.show(subject, "chat", f"/chat/{id}", ".message")
    await api.show(subject, "inspector", f"/sessions/{id}", ".run[open] footer")


async def store(serving, path, scale):
    subject = "10,000 sessions, 30 requests"
    chat = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    async with Runtime(path, models=MODELS) as runtime:
        for _ in range(10 * scale):
            await asyncio.gather(
                *(runtime.import_chat(chat) for _ in range(999)),
                runtime.create_room(RoomConfig([Bot("Ada")])),
            )
    async with serving(path, scale) as api:
        asking = partial(_wait, api, "careful", Script(rounds=1).prompt, status="waiting")
        await asyncio.gather(*(asking() for _ in range(30 * scale)))
        pending = (await api.call("/v1/requests?limit=1000"))["requests"]
        assert len(pending) == 30 * scale
        for action, each in {
            "HTTP: list 50": partial(api.call, "/v1/sessions"),
            "HTTP: list the failed": partial(api.call, "/v1/sessions?status=failed"),
            "HTTP: list rooms": partial(api.call, "/v1/rooms"),
            "HTTP: whole inbox": partial(api.pages, "/v1/requests", "cursor", "cursor"),
            "HTTP: approve": lambda: api.call(f"/v1/requests/{pending.pop()['id']}/approve", {}),
        }.items():
            await api.time(subject, action, each)
        await api.show(subject, "sessions", "/sessions", ".rows a")
        await api.show(subject, "inbox", "/inbox", ".request")
        await api.on_page(subject, "reload", api.page.reload, ".request")


async def room(serving, path, scale):
    subject = "A room of 1,000 messages"
    options = RoomOptions(participation_mode="collaborative", max_consecutive_turns=1000 * scale)
    async with Runtime(path, models=MODELS) as runtime:
        made = await runtime.create_room(RoomConfig([Bot("Ada"), Bot("Bo")], options=options))
        await made.say("Go on.", "Sam")
        assert (await made.run()).messages > 1000 * scale
        await made.pause()
    route, last = f"/v1/session/{made.tokens.owner}", '"type":"session_paused"'
    async with serving(path, scale) as api:

        async def hear(socket, text):
            while text not in await socket.receive_str():
                pass

        async def connect(query, text):
            async with api.http.ws_connect(f"{route}/connect{query}") as socket:
                await hear(socket, text)

        for action, each in {
            "HTTP: status": partial(api.call, route),
            "HTTP: whole history": partial(api.pages, f"{route}/history", "cursor", "cursor"),
            "SSE: join": partial(api.stream, f"{route}/stream", last),
            "SSE: replay": partial(api.stream, f"{route}/stream?after=0", last),
            "WebSocket: join": partial(connect, "", last),
            "WebSocket: replay": partial(connect, "?after=0", last),
            "HTTP: say": partial(api.call, f"{route}/message", {"content": "Hello."}),
        }.items():
            await api.time(subject, action, each)
        async with api.http.ws_connect(f"{route}/connect") as socket:

            async def say():
                await socket.send_json({"content": (text := new_id())})
                await hear(socket, text)

            await api.time(subject, "WebSocket: say", say)
        await api.show(subject, "join", f"room={made.tokens.observer}", ".message")
        earlier = api.page.locator(".earlier").click
        await api.on_page(subject, "earlier messages", earlier, ".message:nth-child(250)")


async def main(names):
    rows = {}

    def note(subject, action, figure):
        rows.setdefault(subject, {}).setdefault(action, []).append(figure)

    print("| Usual size | Through | Usual, ms | Ten times, ms |\n|---|---|---|---|")
    with listening(Path(__file__).with_name("model_server.py")) as model_port:
        async with async_playwright() as playwright:
            program = shutil.which("chromium")
            browser = await playwright.chromium.launch(executable_path=program, args=[NO_WINDOW])
            for workload in [w for w in (runs, store, room) if not names or w.__name__ in names]:
                for scale in 1, 10:
                    with tempfile.TemporaryDirectory() as folder:
                        started = partial(serving, browser, model_port, note)
                        await workload(started, Path(folder, "sessions.db"), scale)
                for subject, actions in rows.items():
                    for action, figures in actions.items():
                        print("|", " | ".join([subject, action, *figures]), "|", flush=True)
                rows.clear()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        asyncio.run(main(sys.argv[1:]))
