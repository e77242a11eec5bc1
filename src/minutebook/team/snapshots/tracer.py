"""Holding each path that a command writes, from just before the write until it is done.

Linux stops the command at each call that would write, and a thread of ours lets it go on once the
path is held. If we die, those calls fail. This is bookkeeping, not a security boundary.
"""

import errno
import fcntl
import os
import secrets
import select
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from minutebook.team.snapshots.syscalls import MACHINES, written

# Settled now: it runs outside the sandbox, and we may be installed where a command can write.
SCRIPT = Path(__file__).with_name("launch.py").read_text("utf-8")
LAUNCH = (os.path.realpath(sys.executable), "-ISBc", SCRIPT)
RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
CONTINUE = SYNC_WAKE_UP = 1
F_SETSIG, F_SETLEASE = 10, 1024
TICK = 0.01
READ_RATE = 20e6
"""A file waits longer the larger it is, so that one written often is not read each time."""


class Tracer:
    """`hold` takes the real paths of one call and gives its holds, which `release` gets back."""

    def __init__(
        self,
        root: str,
        hold: Callable[[list[str]], list[str]],
        release: Callable[[list[str]], None],
        blind: Callable[[], None],
    ) -> None:
        machine, address = MACHINES[os.uname().machine], f"minutebook-{secrets.token_hex(16)}"
        self.prefix = (*LAUNCH, address, str(machine.seccomp), machine.filter().hex())
        self._root, self._hold, self._release, self._blind = root, hold, release, blind
        self._calls = machine.calls()
        self._touched: dict[str, float] = {}
        self._under_way: dict[int, tuple[float, list[str]]] = {}
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(f"\0{address}")
        self._server.listen()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._server.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._server.close()

    def _serve(self) -> None:
        poll, listeners, next_tick = select.poll(), [], 0.0
        poll.register(self._server, select.POLLIN)
        try:
            while True:
                for ready, events in poll.poll(TICK * 1000 if self._touched else None):
                    if ready != self._server.fileno():
                        self._answer(ready) if events & select.POLLIN else poll.unregister(ready)
                    elif events & select.POLLHUP:
                        return
                    else:
                        for listener in self._accept():
                            listeners.append(listener)
                            poll.register(listener, select.POLLIN)
                if time.monotonic() >= next_tick:
                    self._release_finished()
                    next_tick = time.monotonic() + TICK
        finally:
            for listener in listeners:
                os.close(listener)

    def _accept(self) -> list[int]:
        with self._server.accept()[0] as peer:
            credentials = peer.getsockopt(socket.SOL_SOCKET, getattr(socket, "SO_PEERCRED", 0), 12)
            if struct.unpack("iII", credentials)[1] != os.geteuid():
                return []
            listeners = socket.recv_fds(peer, 1, 1)[1]
        for listener in listeners:
            os.set_inheritable(listener, False)
            with suppress(OSError):  # quicker, from Linux 6.6
                fcntl.ioctl(listener, SET_FLAGS, SYNC_WAKE_UP)
        return listeners

    def _answer(self, listener: int) -> None:
        try:
            notification = fcntl.ioctl(listener, RECEIVE, bytes(NOTIFICATION.size))
        except (FileNotFoundError, InterruptedError):  # a signal came first
            return
        key, thread, _, number, _, _, *arguments = NOTIFICATION.unpack(notification)
        try:
            paths = self._hold(self._paths(thread, number, arguments))
        except Exception as error:  # what we cannot keep must not be overwritten
            response = RESPONSE.pack(key, 0, -(getattr(error, "errno", 0) or errno.EIO), 0)
        else:
            response = RESPONSE.pack(key, 0, 0, CONTINUE)
            now = time.monotonic()
            self._under_way[thread] = (now, paths)
            self._touched |= dict.fromkeys(paths, now)
        with suppress(FileNotFoundError):
            fcntl.ioctl(listener, SEND, response)

    def _paths(self, thread: int, number: int, arguments: list[int]) -> list[str]:
        try:
            return written(thread, self._calls[number], arguments)
        except (OSError, OverflowError) as error:
            if isinstance(error, PermissionError) and error.filename == f"/proc/{thread}/mem":
                self._blind()
            elif getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            return []  # the path is bad, and the call fails by itself

    def _release_finished(self) -> None:
        """Let go of what the command has finished writing, as the next write may be the user's."""
        now = time.monotonic()
        for thread, (since, paths) in list(self._under_way.items()):
            if not paths or now - since > 1 or self._has_moved_on(thread):
                del self._under_way[thread]
        busy = {path for _, paths in self._under_way.values() for path in paths}
        finished = [
            path
            for path, since in self._touched.items()
            if now - since >= TICK
            and path not in busy
            and _is_at_rest(f"{self._root}/{path}", now - since)
        ]
        if finished:
            with suppress(Exception):  # they stay held, and the command's end tries again
                self._release(finished)
        for path in finished:
            del self._touched[path]

    def _has_moved_on(self, thread: int) -> bool:
        try:
            doing = Path(f"/proc/{thread}/syscall").read_bytes().split()[0]
        except OSError:
            return not os.path.exists(f"/proc/{thread}")
        return doing != b"running" and int(doing) not in self._calls


def _is_at_rest(place: str, quiet_seconds: float) -> bool:
    """A read lease is refused while anyone has the file open, or mapped, for writing."""
    try:
        info = os.lstat(place)
        if not stat.S_ISREG(info.st_mode):
            return True
        if info.st_size > quiet_seconds * READ_RATE:
            return False
        with open(os.open(place, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            fcntl.fcntl(file, F_SETSIG, signal.SIGURG)  # a writer's SIGIO would kill us
            fcntl.fcntl(file, F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR)
    return True


@cache
def can_trace() -> bool:
    if sys.platform != "linux" or os.uname().machine not in MACHINES:
        return False
    if (bwrap := shutil.which("bwrap")) and os.stat(bwrap).st_mode & stat.S_ISUID:
        return False  # under a filter it would not get its rights
    seen: list[str] = []

    def hold(paths: list[str]) -> list[str]:
        seen.extend(paths)
        return []

    with tempfile.TemporaryDirectory() as folder:
        tracer = Tracer(folder, hold, lambda paths: None, lambda: None)
        try:
            command = [*tracer.prefix, "/bin/sh", "-c", ": > probe"]
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired):
            return False
        finally:
            tracer.stop()
        return done.returncode == 0 and os.path.realpath(f"{folder}/probe") in seen
