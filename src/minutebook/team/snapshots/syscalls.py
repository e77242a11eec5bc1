"""Linux's system calls that write to a path: a filter that stops them, and reading their paths."""

import errno
import os
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

AT_FDCWD = -100
MAX_PATH = 4096
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
IO_URING_SETUP = 425
OWN_FILES = re.compile(r"/proc/(?:thread-)?self/|/dev/(?=fd/)")
STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class Call(NamedTuple):
    numbers: tuple[int | None, int | None]
    """On x86_64 and on aarch64."""
    paths: tuple[tuple[int | None, int | None], ...]
    """For each path, which arguments are its descriptor and its name. A rename has two."""
    follows: bool = False
    flags: int | None = None
    """The argument that says whether an open is for writing."""


CALLS = {
    "open": Call((2, None), ((None, 0),), follows=True, flags=1),
    "openat": Call((257, 56), ((0, 1),), follows=True, flags=2),
    "openat2": Call((437, 437), ((0, 1),), follows=True),
    "creat": Call((85, None), ((None, 0),), follows=True),
    "truncate": Call((76, 45), ((None, 0),), follows=True),
    "rename": Call((82, None), ((None, 0), (None, 1))),
    "renameat": Call((264, 38), ((0, 1), (2, 3))),
    "renameat2": Call((316, 276), ((0, 1), (2, 3))),
    "mkdir": Call((83, None), ((None, 0),)),
    "mkdirat": Call((258, 34), ((0, 1),)),
    "mknod": Call((133, None), ((None, 0),)),
    "mknodat": Call((259, 33), ((0, 1),)),
    "rmdir": Call((84, None), ((None, 0),)),
    "unlink": Call((87, None), ((None, 0),)),
    "unlinkat": Call((263, 35), ((0, 1),)),
    "link": Call((86, None), ((None, 1),)),
    "linkat": Call((265, 37), ((2, 3),)),
    "symlink": Call((88, None), ((None, 1),)),
    "symlinkat": Call((266, 36), ((1, 2),)),
    "chmod": Call((90, None), ((None, 0),), follows=True),
    "fchmod": Call((91, 52), ((0, None),), follows=True),
    "fchmodat": Call((268, 53), ((0, 1),), follows=True),
    "fchmodat2": Call((452, 452), ((0, 1),), follows=True),
    # `cp -p` sets a mode by way of an access list.
    "setxattr": Call((188, 5), ((None, 0),), follows=True),
    "lsetxattr": Call((189, 6), ((None, 0),)),
    "fsetxattr": Call((190, 7), ((0, None),), follows=True),
}


class Machine(NamedTuple):
    column: int
    audit_arch: int
    seccomp: int

    def calls(self) -> dict[int, Call]:
        return {number: call for call in CALLS.values() if (number := call.numbers[self.column])}

    def filter(self) -> bytes:
        """Classic BPF over `struct seccomp_data`. A step is (code, skip if so, skip if not, k)."""
        load, equals, has_bits, answer = 0x20, 0x15, 0x45, 0x06
        allow, notify = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x7FC00000)
        steps = [(load, 0, 0, 4), (equals, 1, 0, self.audit_arch), allow, (load, 0, 0, 0)]
        # A ring would write unseen. Programs do without, as they must in most containers.
        steps += [(equals, 0, 1, IO_URING_SETUP), (answer, 0, 0, 0x50000 | errno.ENOSYS)]
        for number, call in self.calls().items():
            body = [notify]
            if call.flags:
                flags = (load, 0, 0, 16 + 8 * call.flags)
                body = [flags, (has_bits, 0, 1, WRITE_FLAGS), notify, allow]
            steps += [(equals, 0, len(body), number), *body]
        return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])


MACHINES = {"x86_64": Machine(0, 0xC000003E, 317), "aarch64": Machine(1, 0xC00000B7, 277)}


def written(thread: int, call: Call, arguments: Sequence[int]) -> list[str]:
    """The real paths that a stopped thread is about to write."""
    process = f"/proc/{thread}"
    memory = os.open(f"{process}/mem", os.O_RDONLY)
    try:
        if call is CALLS["openat2"]:  # its flags are behind a pointer, out of the filter's reach
            flags = int.from_bytes(os.pread(memory, 8, arguments[2]), "little")
            if not flags & WRITE_FLAGS:
                return []
        found = []
        for at, name in call.paths:
            text = b"" if name is None else os.pread(memory, MAX_PATH, arguments[name])
            descriptor = AT_FDCWD if at is None else (arguments[at] + 2**31) % 2**32 - 2**31
            start = f"{process}/cwd" if descriptor == AT_FDCWD else f"{process}/fd/{descriptor}"
            path = os.fsdecode(text.partition(b"\0")[0])
            found.append(_resolve(process, start, path, call.follows))
        return found
    finally:
        os.close(memory)


def _resolve(process: str, start: str, path: str, follow: bool) -> str:
    """By way of /proc, so that the kernel walks the path through the command's own mounts."""
    path = STREAMS.get(path, path)
    if own := OWN_FILES.match(path):
        place = f"{process}/{path[own.end() :]}"
    else:
        place = f"{process}/root{path}" if path.startswith("/") else f"{start}/{path}"
    place = place.rstrip("/")
    folder, name = os.path.split(place)
    if follow or name in (".", ".."):
        try:
            return _real(place)
        except FileNotFoundError:
            if os.path.islink(place):  # the call makes what it points to
                return _resolve(process, folder, os.readlink(place), follow)
    while True:
        try:
            return f"{_real(folder)}/{name}"
        except FileNotFoundError:  # another process may be making the folder this instant
            folder, above = os.path.split(folder)
            name = f"{above}/{name}"


def _real(place: str) -> str:
    descriptor = os.open(place, getattr(os, "O_PATH", 0))
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)
