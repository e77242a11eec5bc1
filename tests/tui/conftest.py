"""A real task in the real app, driven by Textual's pilot. Only the models are scripted."""

import asyncio
import gc
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from textual import events
from textual._context import visible_screen_stack
from textual.keys import key_to_character

from minutebook.tui.app import TaskApp

SCREENS = Path(__file__).parent / "screens"
CLOCKS = [(r"\d\d:\d\d:\d\d", "00:00:00"), (r" \d:\d\d\b", " 0:00"), (r" \d\.\d\d\b", " 0.00")]


class User:
    """Waits for what is on the screen, never for a time."""

    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot
        self._strips = None
        app.post_display_hook = self._forget

    def _forget(self):
        self._strips = None

    def strips(self):
        """Read again only after the app has drawn something."""
        if self._strips is None:
            visible_screen_stack.set(self.app.screen_stack[:-1])  # what shows behind a dialog
            self._strips = self.app.screen._compositor.render_strips()
        return self._strips

    def screen(self):
        return "".join(strip.text.rstrip() + "\n" for strip in self.strips())

    def style_of(self, text):
        return next(each.style for strip in self.strips() for each in strip if text in each.text)

    async def until(self, holds):
        for _ in range(750):
            if holds():
                return
            await asyncio.sleep(0.04)
        pytest.fail(f"it never came to that. The screen:\n{self.screen()}")

    async def sees(self, *texts):
        await self.until(lambda: (shown := self.screen()) and all(each in shown for each in texts))

    async def no_longer_sees(self, text):
        await self.until(lambda: text not in self.screen())

    async def press(self, *keys):
        """The pilot's own `press` waits for an idle processor, which a loaded machine never has."""
        for key in keys:
            self.app.post_message(events.Key(key, key_to_character(key)))
        await self.pilot.pause(0)

    async def says(self, text):
        await self.press(*text, "enter")

    async def chooses(self, label):
        await self.sees(f"  {label} ")
        for _ in range(9):
            before = self.screen()
            await self.press("right")
            await self.until(lambda before=before: self.screen() != before)
            if f"▶ {label} " in self.screen():
                return await self.press("enter")
        pytest.fail(f"{label} cannot be chosen")

    async def opens(self, view):
        await self.until(lambda: len(self.app.screen_stack) == 1)
        self.app.screen.action_view(view.lower())

    async def has_quit(self):
        await self.until(lambda: self.app.return_code is not None)

    async def sees_snapshot(self, name):
        def masked():
            text = self.screen()
            for pattern, mask in CLOCKS:
                text = re.sub(pattern, mask, text)
            return text

        file = SCREENS / f"{name}.txt"
        if os.environ.get("MINUTEBOOK_TEST_UPDATE_SCREENS"):
            await asyncio.sleep(3)
            file.write_text(masked(), "utf-8")
        for _ in range(750):
            if masked() == file.read_text("utf-8"):
                break
            await asyncio.sleep(0.04)
        assert masked() == file.read_text("utf-8")


@pytest.fixture
def workspace(tmp_path):
    (root := tmp_path / "shop").mkdir()
    (root / "app.txt").write_text("bad\n")
    return root


@pytest.fixture
def tui():
    @asynccontextmanager
    async def start(task, text="Make it good", banner=None, size=(80, 24)):
        app = TaskApp(task, text, banner)
        async with app.run_test(size=size) as pilot:
            user = User(app, pilot)
            await user.sees("Minutebook")
            yield user

    before = gc.get_threshold()
    gc.set_threshold(50_000)  # as the command does: drawing makes many short-lived objects
    yield start
    gc.set_threshold(*before)
