import asyncio
import os
import random
import re
import subprocess
import sys
import tracemalloc
from contextlib import asynccontextmanager

import pytest
from support import eventually, results, said
from tools.helpers import Run
from tools.workspaces import APPROVING, Sleepers, needs_sandbox, output, shell

from minutebook import Agent, Runtime, ToolProgress
from minutebook.testing import ScriptedModel, call
from minutebook.tools import Sandbox, Workspace
from minutebook.tools.shell.output import Output

both = pytest.mark.parametrize("mode", [pytest.param("auto", marks=needs_sandbox), "external"])


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def mode():
    return "external"


@pytest.fixture
async def workspace(root, mode):
    workspace = Workspace(root, sandbox=Sandbox(mode))
    yield workspace
    await workspace.aclose()


def last_id(request):
    return re.findall(r"bg-\w+", " ".join(said(request, "tool")))[-1]


@both
async def test_a_command_gives_its_output_and_exit_code(runtime, workspace, root):
    command = r"pwd; echo two >&2; printf 'caf\xe9\n'; yes | head -1; exit 3"
    run = await Run.of(runtime, [workspace], call("shell", command=command))
    assert run.shown == [f"{root}\ntwo\ncaf\ufffd\ny\n[Exit code 3.]"]
    assert any(isinstance(event, ToolProgress) for event in run.events)


@both
async def test_there_is_no_stdin_no_terminal_and_no_key(workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-ours")
    monkeypatch.setenv("OF_NO_KNOWN_SHAPE", "sk-ours")
    printed = await output(
        workspace, "cat; echo read $?; (: </dev/tty) 2>/dev/null; echo tty $?; env"
    )
    assert printed.startswith("read 0\ntty 1\n") and "PATH=" in printed and "sk-ours" not in printed


@both
async def test_what_a_command_leaves_running_dies_when_it_exits(workspace):
    sleepers = Sleepers()
    finished = await workspace.run(f"{sleepers.three}; sleep 0.1; echo left", timeout=30)
    assert (finished.exit_code, finished.output, sleepers.alive()) == (0, "left\n", 0)


@both
async def test_a_timeout_lets_the_command_tidy_up_and_keeps_its_output(runtime, workspace):
    sleepers = Sleepers()
    command = f"trap 'echo tidied; exit' TERM; {sleepers.three}; echo begun; wait"
    shown = await shell(runtime, workspace, command, timeout=0.7)
    assert re.match(r"begun\n.*tidied\n\[Killed after 0.7 seconds.*shell_start", shown, re.DOTALL)
    assert not sleepers.alive()


async def test_a_command_that_ignores_the_request_to_end_is_killed(workspace):
    sleepers = Sleepers()
    finished = await workspace.run(f"trap '' TERM; {sleepers.three}; wait", timeout=0.2)
    assert (finished.exit_code, sleepers.alive()) == (None, 0)


@both
async def test_a_cancel_ends_the_tree_before_the_recorder_is_told(root, mode):
    sleepers, noted = Sleepers(), []

    class Recorder:
        @asynccontextmanager
        async def running(self):
            yield ["env", f"RECORDED={sleepers.seconds}"]
            noted.append(sleepers.alive())

    workspace = Workspace(root, sandbox=Sandbox(mode), recorder=Recorder())
    task = asyncio.create_task(workspace.run(f"{sleepers.three}; sleep $RECORDED", timeout=60))
    await eventually(lambda: sleepers.alive() == 4)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert noted == [0]


@both
async def test_the_tree_dies_with_us_and_leaves_nothing_behind(root, mode):
    sleepers = Sleepers()
    script = (
        "import asyncio, sys; from minutebook.tools import Sandbox, Workspace\n"
        "asyncio.run(Workspace(sandbox=Sandbox(sys.argv[1])).run(sys.argv[2], timeout=60))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, mode, f"{sleepers.three}; wait"], cwd=root
    ) as host:
        try:
            await eventually(lambda: sleepers.alive() == 3)
        finally:
            host.kill()
    await eventually(lambda: not sleepers.alive() and not os.listdir(root))


async def test_a_flood_keeps_its_head_and_tail_in_little_memory(workspace):
    tracemalloc.start()
    printed = await output(
        workspace, "echo first; yes | head -c 60000000; echo last", max_output=90
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert printed.startswith("first\n") and printed.endswith("last\n")
    assert "59,999,921 characters left out" in printed and peak < 10**7


@pytest.mark.parametrize("seed", range(20))
def test_output_is_the_same_however_it_is_cut_up(seed):
    rng = random.Random(seed)
    text, heard = "".join(rng.choices("ab\né€😀", k=rng.randrange(200))), []
    kept, data = Output(60, heard.append), text.encode()
    while data:
        kept.feed(data[: (size := rng.randint(1, 30))])
        data = data[size:]
    cut = f"{text[:20]}\n[... {len(text) - 60} characters left out ...]\n{text[-40:]}"
    assert ("".join(heard), kept.take(), kept.take()) == (text, cut if text[60:] else text, "")


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"command": "echo a\0b"}, "NUL"),
        ({"command": "echo " + "a" * 200_000}, "put it in a file"),
        ({"command": "true", "timeout": 10**6}, "3600"),
    ],
)
async def test_a_command_that_cannot_run_says_why(runtime, workspace, arguments, why):
    assert why in await shell(runtime, workspace, options=APPROVING, **arguments)


@both
async def test_a_background_server_is_reached_read_and_stopped(runtime, workspace, root):
    (root / "serve.py").write_text(
        "import socket, pathlib\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "print('listening')\n"
        "pathlib.Path('port').write_text(str(server.getsockname()[1]))\n"
        "while True: print('got', server.accept()[0].recv(9).decode())\n"
    )
    client = "until [ -s port ]; do sleep 0.02; done; printf hi >/dev/tcp/127.0.0.1/$(cat port)"
    model = ScriptedModel(
        call("shell_start", command=f"{sys.executable} -S serve.py", wait=0),
        call("shell", command=client),
        lambda request: call("shell_output", id=last_id(request), wait=0.2),
        lambda request: call("shell_stop", id=last_id(request)),
        lambda request: call("shell_output", id=last_id(request)),
        "Done.",
    )
    await runtime.session(Agent("a", model, tools=[workspace])).run("go")
    started, reached, read, stopped, gone = results(model)
    assert "cannot reach" not in started and reached.endswith("[Exit code 0.]")
    assert "got hi\n[Running" in read and (started + read).count("listening") == 1
    assert stopped == "[No output.]\n[Stopped.]" and "no background command" in gone


async def test_a_background_command_that_ends_says_so(runtime, workspace):
    run = await Run.of(
        runtime, [workspace], call("shell_start", command="echo no; exit 2", wait=30)
    )
    assert run.shown == ["no\n[Exit code 2.]"]


async def test_background_commands_are_bounded_and_end_on_closing(runtime, workspace):
    sleepers = Sleepers()
    run = await Run.of(
        runtime, [workspace], *[call("shell_start", command=sleepers.one, wait=0)] * 9
    )
    assert "already 8 background commands" in run.shown[-1]
    await eventually(lambda: sleepers.alive() == 8)
    await workspace.aclose()
    assert not sleepers.alive() and await output(workspace, "echo again") == "again\n"


@both
async def test_background_commands_end_with_the_runtime_as_the_model_then_hears(store, workspace):
    sleepers = Sleepers()
    model = ScriptedModel(
        call("shell_start", command=f"{sleepers.three}; wait", wait=0),
        "Started.",
        lambda request: call("shell_output", id=last_id(request)),
        "Gone.",
    )
    agent = Agent("a", model, tools=[workspace])
    async with Runtime(store) as runtime:
        await runtime.session(agent, "s").run("start")
        await eventually(lambda: sleepers.alive() == 3)
    assert not sleepers.alive()
    async with Runtime(store) as runtime:
        await runtime.session(agent, "s").run("look")
    assert "when the session is restarted" in results(model)[-1]
