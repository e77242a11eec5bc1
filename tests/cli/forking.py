"""Runs the real command in a real process, forked from one that has done the importing.

Importing is most of what a short command costs. `Cli.start` still starts Python anew.
"""

import gc
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module

TIMEOUT_SECONDS = 60
LIBRARIES = ["aiohttp", "jsonschema", "pydantic.main", "minutebook.api", "mcp"]


@contextmanager
def forker():
    """Gives a function like `subprocess.run`."""
    ours, theirs = socket.socketpair()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, __file__, str(theirs.fileno())]
    with subprocess.Popen(command, pass_fds=[theirs.fileno()], **pipes) as parent, ours:
        theirs.close()
        assert ours.recv(1), parent.communicate()[1].decode()
        yield lambda *order: _run(ours, *order)


def _run(line, words, input, cwd, env):
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    order, report = socket.socketpair()
    theirs = [stdin[0], stdout[1], stderr[1], report.detach()]
    socket.send_fds(line, [b"."], theirs)
    for each in theirs:
        os.close(each)
    with order, ThreadPoolExecutor() as threads:
        threads.submit(_write, stdin[1], input)
        printed = threads.map(_read, [stdout[0], stderr[0]])
        order.sendall(json.dumps([words, str(cwd), env]).encode() + b"\n")
        return subprocess.CompletedProcess(words, int(order.recv(100)), *printed)


def _write(fd, data):
    with suppress(BrokenPipeError), open(fd, "wb") as pipe:
        pipe.write(data)


def _read(fd):
    with open(fd, "rb") as pipe:
        return pipe.read()


def _serve(line):
    """Returns in each child, which then has the streams, folder and environment of its order."""
    line.send(b".")
    while fds := socket.recv_fds(line, 1, 4)[1]:
        *streams, order = fds
        if not (child := os.fork()):
            line.close()
            with open(order, "rb") as file:
                sys.argv[1:], sys.path[0], env = json.loads(file.readline())
            for number, each in enumerate(streams):
                os.dup2(each, number)
                os.close(each)
            os.chdir(sys.path[0])
            os.environ.clear()
            os.environ.update(env)
            return signal.alarm(TIMEOUT_SECONDS)
        for each in streams:
            os.close(each)
        with suppress(BrokenPipeError), open(order, "w") as file:
            file.write(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
    sys.exit()


if __name__ == "__main__":
    found = pkgutil.walk_packages(import_module("minutebook.cli").__path__, "minutebook.cli.")
    for name in [*LIBRARIES, *(each.name for each in found if ".serving" not in each.name)]:
        import_module(name)
    gc.freeze()
    _serve(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_module("minutebook", run_name="__main__")
