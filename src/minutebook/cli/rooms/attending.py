"""Being in a room at the terminal: following it, typing into it, and leaving it."""

import asyncio
import sys
import threading
from collections.abc import Awaitable
from contextlib import aclosing, suppress

from minutebook import rooms
from minutebook.cli import exits, stores
from minutebook.cli.exits import Exit
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, say_json, stdout_reserved
from minutebook.cli.rooms.viewer import RoomViewer
from minutebook.cli.talking import requests
from minutebook.errors import MinutebookError
from minutebook.runtime import Room

HELP = (
    "type to join in, with @NAME to ask one bot; /pause /resume /redo /mute NAME /unmute NAME"
    " /approve ID /deny ID /answer ID TEXT /end /exit"
)
_AT_REST = (rooms.FloorReturned, rooms.TurnWaiting, rooms.RoomPaused)
_BY_REASON = {
    "max_time": Exit.TIMEOUT,
    "expired": Exit.TIMEOUT,
    "budget": Exit.BUDGET,
    "error": Exit.ERROR,
}


def attend(
    store: stores.OpenStore, flags: Flags, room: Room, after: int, name: str | None, as_json: bool
) -> Exit:
    resume, code = flags.command("resume", room.id), None
    with stdout_reserved() as out:
        viewer = RoomViewer(None if as_json else out, typing=sys.stdin.isatty())
        try:
            store.wait((_converse if sys.stdin.isatty() else _play)(room, after, name, viewer))
        except KeyboardInterrupt:
            code = Exit.INTERRUPTED
        viewer.end_line()
    if store.wait(room.status()).status == "running":  # or a server on this store would go on
        with suppress(rooms.RoomEnded):
            store.wait(room.pause())
    status, pending = store.wait(room.status()), store.wait(room.pending())
    for request in pending:
        requests.announce(request, flags)
    if status.end_reason:
        note(f"the room has ended ({status.end_reason})")
    else:
        note(f"{'interrupted' if code else status.status}; carry on with `{resume}`")
    if as_json:
        messages = store.wait(_messages(room))
        say_json({"session": room.id, "room": status, "messages": messages, "pending": pending})
    if code or status.end_reason:
        return code or _BY_REASON.get(status.end_reason or "", Exit.SUCCESS)
    if status.status == "paused" and viewer.has_failed:
        return Exit.ERROR
    return Exit.WAITING if pending else Exit.SUCCESS


async def _play(room: Room, after: int, name: str | None, viewer: RoomViewer) -> None:
    """With nobody at the keys, each piped line is said once the bots have come to rest."""
    status = await room.status()
    lines = None if status.options.participation_mode == "autonomous" else _Lines()

    async def goes_on() -> bool:
        while (status := (await room.status()).status) == "idle" and lines:
            if (line := await lines.next()) is None:
                break
            if line.strip():
                await room.say(line, name)
                return True
        return status == "running"

    if not await goes_on():
        await room.run()  # a time limit may have passed
        return
    async with aclosing(room.events(after, drive=True)) as events:
        async for event in events:
            viewer.take(event)
            if isinstance(event, _AT_REST) and not await goes_on():
                return


async def _converse(room: Room, after: int, name: str | None, viewer: RoomViewer) -> None:
    async def follow() -> None:
        async with aclosing(room.events(after, drive=True)) as events:
            async for event in events:
                viewer.take(event)

    async def listen() -> None:
        lines = _Lines()
        while (line := await lines.next()) is not None and line.strip() not in ("/exit", "/quit"):
            try:
                if line.startswith("/"):
                    await _command(room, *line.strip().partition(" ")[::2])
                elif line.strip():
                    viewer.typed.append(line)
                    await room.say(line, name)
            except MinutebookError as error:
                exits.report(error)

    note(HELP)
    for request in await room.pending():
        note(requests.described(request))
    tasks = [asyncio.create_task(follow()), asyncio.create_task(listen())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _command(room: Room, verb: str, rest: str) -> Awaitable[None]:
    id, _, text = (rest := rest.strip()).partition(" ")
    match verb.lower():
        case "/pause" | "/resume" | "/redo" | "/end" as verb:
            done: Awaitable[None] = getattr(room, verb[1:])()
            return done
        case "/mute" | "/unmute" as verb:
            return room.mute(rest, verb == "/mute")
        case "/approve":
            return room.approve(id, by=requests.me())
        case "/deny":
            return room.deny(id, text or None, by=requests.me())
        case "/answer":
            return room.answer(id, text, by=requests.me())
    note(HELP)
    return asyncio.sleep(0)


async def _messages(room: Room) -> list[object]:
    return [message async for message in room.transcript()]


class _Lines:
    """Standard input, read on a thread that does not keep the process from ending."""

    def __init__(self) -> None:
        # Of its own, as Python aborts at exit if a thread holds the lock of `sys.stdin`.
        self._file = open(0, encoding="utf-8-sig", errors="replace", closefd=False)  # noqa: SIM115

    async def next(self) -> str | None:
        loop = asyncio.get_running_loop()
        read: asyncio.Queue[str] = asyncio.Queue()

        def wait() -> None:
            line = self._file.readline(4 * rooms.limits.MAX_MESSAGE_LENGTH)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(read.put_nowait, line)

        threading.Thread(target=wait, daemon=True).start()
        return line.removesuffix("\n") if (line := await read.get()) else None
