"""A script: put a seccomp filter on this process, hand its listener over, and become the command.

Usage: launch.py SOCKET SECCOMP_NUMBER FILTER_IN_HEX COMMAND...

It runs before every command, so it imports only what loads at once.
"""

import _socket
import ctypes
import os
import sys

PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER = 38, 1
SPEC_ALLOW, NEW_LISTENER, WAIT_KILLABLE_RECV = 4, 8, 32
SIGPIPE, SIGXFSZ = 13, 25


class Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("code", ctypes.c_char_p))


def main(address: str, seccomp: str, code: str, *command: str) -> None:
    libc, long = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    program = Program(len(code) // 16, bytes.fromhex(code))
    tracer = _socket.socket(_socket.AF_UNIX)
    tracer.connect(f"\0{address}")
    libc.prctl(PR_SET_NO_NEW_PRIVS, long(1), long(0), long(0), long(0))
    for extra in (WAIT_KILLABLE_RECV, 0):  # Linux has it from 5.19
        arguments = (int(seccomp), SET_MODE_FILTER, SPEC_ALLOW | NEW_LISTENER | extra)
        if (listener := libc.syscall(*map(long, arguments), ctypes.byref(program))) >= 0:
            break
    else:
        raise OSError(f"cannot trace it: {os.strerror(ctypes.get_errno())}")
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
    tracer.sendmsg([b"."], [rights])

    # Undo Python's start-up, which ignores two signals and may set LC_CTYPE.
    for number in (SIGPIPE, SIGXFSZ):
        libc.signal(number, None)
    with open("/proc/self/environ", "rb") as file:
        if b"\0LC_CTYPE=" not in b"\0" + file.read():
            os.environ.pop("LC_CTYPE", None)
    os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        print(f"{sys.argv[4]}: {error.strerror or error}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
