"""A script that runs a command, and ends every process that descends from it.

It does so when the command exits, and when its own stdin has a byte or is closed. The kernel closes
that for a parent that is killed. It starts for each command, so it imports next to nothing.
Usage: supervisor.py [PATH_TO_RESERVE...] -- COMMAND [ARGUMENT...]
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes 5 ms to import
import ctypes
import fcntl
import os
import select
import sys
import time

GRACE_SECONDS = 2
PR_SET_CHILD_SUBREAPER = 36


def supervise(command: list[str]) -> int:
    if sys.platform == "linux":  # orphans then come to us, whatever session they have moved to
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, lambda *_: None)
    child = os.posix_spawnp(
        command[0],
        command,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores them
    )
    codes: dict[int, int] = {}

    def wait(seconds: float | None, *more: int) -> bool:
        """Whether the wait was ended by an order to stop."""
        ready = select.select([signals, *more], [], [], seconds)[0]
        caught = os.read(signals, 4096) if signals in ready else b""
        return 0 in ready or any(number != signal.SIGCHLD for number in caught)

    def has_children() -> bool:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    codes[child] = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    while not wait(None, 0) and has_children() and not codes:
        pass
    if has_children():
        wait(0.005)  # a sandbox's last process is on its way out already
    deadline, warned = time.monotonic() + GRACE_SECONDS, set[int]()
    while has_children() and time.monotonic() < deadline + GRACE_SECONDS:
        if time.monotonic() > deadline:
            send(signal.SIGKILL, descendants(child, True))
        else:
            send(signal.SIGTERM, new := [x for x in descendants(child, False) if x not in warned])
            warned.update(new)
        wait(0.1)
    if sys.platform != "linux":
        send(signal.SIGKILL, [-child])
    code = codes.get(child, -signal.SIGKILL)
    return code if code >= 0 else 128 - code


def send(number: int, pids: list[int]) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            continue


def descendants(group: int, with_sandbox: bool) -> list[int]:
    """Parents come first, or one might see its children end and leave before its own signal.

    A sandbox that is signalled kills all that is in it, with no time to clean up.
    """
    if sys.platform != "linux":
        return [-group]
    children: dict[int, list[tuple[int, bytes]]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                name, _, fields = file.read().rpartition(b")")
            children.setdefault(int(fields.split()[1]), []).append((int(pid), name))
        except (OSError, IndexError):
            continue
    found = children.pop(os.getpid(), [])
    for parent, _ in found:
        found += children.pop(parent, [])
    return [pid for pid, name in found if with_sandbox or not name.endswith(b"(bwrap")]


def reserve(path: str) -> int | None:
    """Hold an absent name with an empty folder, for a sandbox to mount over. Git ignores those."""
    kind = os.O_CREAT if path.endswith("-journal") else os.O_DIRECTORY  # SQLite, only empty files
    while True:
        try:
            if kind == os.O_DIRECTORY and not os.path.lexists(path):
                os.mkdir(path)
            held = os.open(path, kind | os.O_NOFOLLOW, 0o600)
        except (FileExistsError, FileNotFoundError):
            if not os.path.isdir(os.path.dirname(path)):
                raise
            continue
        except NotADirectoryError:
            return None
        fcntl.flock(held, fcntl.LOCK_SH)
        if os.fstat(held).st_nlink:
            return held
        os.close(held)


def release(path: str, held: int) -> None:
    """Removing it would undo the mounts of other commands, so only the last one does."""
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(held).st_nlink:
            (os.rmdir if os.path.isdir(path) or os.path.getsize(path) else os.unlink)(path)
    except OSError:
        pass
    os.close(held)


def main(paths: list[str], command: list[str]) -> int:
    reserved = []
    try:
        for path in paths:
            if (held := reserve(path)) is not None:
                reserved.append((path, held))
        return supervise(command)
    except OSError as error:
        os.write(2, f"the command could not be started: {error}\n".encode(errors="replace"))
        return 126
    finally:
        for path, held in reserved:
            release(path, held)


if __name__ == "__main__":
    split = sys.argv.index("--")
    os._exit(main(sys.argv[1:split], sys.argv[split + 1 :]))
