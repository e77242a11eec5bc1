"""Chromium, and real servers on loopback behind a wire that a test can cut."""

import asyncio
import shutil
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress

import pytest
import pytest_asyncio
import uvicorn
from fastapi import FastAPI
from playwright.async_api import async_playwright
from support import eventually

from minutebook.server import Server, standalone
from web.actors import KEY

# Chromium would start processes for these with each window, which cost more than most tests do.
UNUSED = ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIReloadButton"]
UNUSED += ["InitialWebUI", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess"]
# The list takes the place of Playwright's own, where these keep it off the network.
UNUSED += ["AimEnabled", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"]
UNUSED += ["HttpsUpgrades", "LensOverlay", "MediaRouter", "PaintHolding"]


class Wire:
    """Forwards connections to the server, unless it is cut."""

    def __init__(self, port):
        self.port, self.is_cut, self.ends = port, False, set()

    def cut(self):
        self.is_cut = True
        for end in self.ends:
            end.transport.abort()

    def mend(self):
        self.is_cut = False

    async def forward(self, reader, writer):
        if self.is_cut:
            return writer.transport.abort()
        back, onward = await asyncio.open_connection("127.0.0.1", self.port)
        self.ends |= {writer, onward}
        await asyncio.gather(self._copy(reader, onward), self._copy(back, writer))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()


class Browser:
    """Lends pages that share no storage, and keeps them, as a new one costs more than a test."""

    def __init__(self, chromium):
        self.chromium, self.idle = chromium, defaultdict(list)

    @asynccontextmanager
    async def page(self, options):
        idle = self.idle[repr(options)]
        page = idle.pop() if idle else await self.chromium.new_page(**options)
        page.set_default_timeout(15_000)
        yield page
        await page.evaluate("localStorage.clear(), sessionStorage.clear()")
        await page.unroute_all()
        await page.goto("about:blank")
        idle.append(page)


class Site:
    """A server under a prefix. Its pages may raise no error and ask nothing of another address."""

    def __init__(self, browser, stack, server, wire, url):
        self.browser, self.stack, self.wire, self.url = browser, stack, wire, url
        self.runtime = server.runtime
        self.faults, self.addresses = [], []

    async def visit(self, fragment="", **options):
        """A browser of its own, with nothing stored."""
        page = await self.stack.enter_async_context(self.browser.page(options))
        for event, listener in {
            "pageerror": lambda error: self.faults.append(error.stack),
            "console": lambda m: "Security Policy" in m.text and self.faults.append(m.text),
            "request": lambda request: self.addresses.append(request.url),
        }.items():
            page.on(event, listener)
            self.stack.callback(page.remove_listener, event, listener)
        await page.goto(self.url + fragment)
        return page

    async def operator(self, fragment=None, **options):
        page = await self.visit(f"#key={KEY}", **options)
        await page.get_by_role("heading", name="Rooms", exact=True).wait_for()
        if fragment:
            await page.goto(self.url + fragment)
        return page

    def check(self):
        assert self.faults == []
        assert [each for each in self.addresses if not each.startswith(self.url)] == []


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH; see scripts/chromium")
    async with async_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", f"--disable-features={','.join(UNUSED)}"]
        yield Browser(await playwright.chromium.launch(executable_path=program, args=flags))


@pytest_asyncio.fixture(loop_scope="package")
async def serve(browser, tmp_path):
    async def serve(*agents, **options):
        server = Server(tmp_path / "sessions.db", agents, key=KEY, grace=0, **options)
        app = FastAPI(lifespan=server.lifespan)
        app.mount("/ai", server)
        host = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        stop = asyncio.Event()
        host.capture_signals, host.main_loop = nullcontext, stop.wait  # its own would poll
        listener = stack.enter_context(standalone.listen("127.0.0.1", 0))
        wire = Wire(listener.getsockname()[1])
        serving = asyncio.create_task(host.serve([listener]))
        stack.push_async_callback(asyncio.wait_for, serving, 20)
        stack.callback(stop.set)
        await eventually(lambda: host.started)
        front = await asyncio.start_server(wire.forward, "127.0.0.1", 0)
        stack.callback(front.close)
        stack.callback(wire.cut)
        url = f"http://127.0.0.1:{front.sockets[0].getsockname()[1]}/ai/"
        site = Site(browser, stack, server, wire, url)
        stack.callback(site.check)
        return site

    async with AsyncExitStack() as stack:
        yield serve
