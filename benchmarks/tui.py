"""How long a typed letter takes to show, in a 140x40 terminal, under each kind of load.

It types 100 letters under each and prints a Markdown table. Give a word to run only the loads
that have it.
"""

import asyncio
import itertools
import os
import pty
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

TAB, PAGE_DOWN, PAGE_UP = "\t", "\x1b[6~", "\x1b[5~"
# For each: the Tabs to its view, what shows once it is under way, and a key before each letter.
LOADS = {
    "idle": (0, "coding", ""),
    "5,000-line diff, paging": (2, "+5000", PAGE_DOWN),
    "test output, 2 MB a second": (3, "PASSED", ""),
    "5,000 tokens a second": (0, "word", ""),
    "tool calls, as fast as they go": (4, "read_file", ""),
    "10,000 stored events, paging": (4, "the end", PAGE_UP),
}
FLOOD = "while :; do yes 'test_it.py::test_one_of_many PASSED' | head -c 200000; sleep 0.1; done"


async def play(load, folder):
    from minutebook import Runtime, TextDelta, tui
    from minutebook.team import Team, TeamOptions
    from minutebook.testing import ScriptedModel, call

    class Talker(ScriptedModel):
        async def respond(self, request, emit):
            while "tokens" in load:
                for _ in range(50):
                    emit(TextDelta("word "))
                await asyncio.sleep(0.01)
            return await super().respond(request, emit)

    async def forever(request):
        await asyncio.Event().wait()

    reads = [call("read_file", path="a.txt")] * 20
    code = "".join(f"value_{n} = compute({n}, 'some text')\n" for n in range(5000))
    turns = {"5,000-line": [call("write_file", path="b.py", content=code)]}.get(load.split()[0], [])
    turns += [reads] * 170 + ["the end"] if "stored" in load else []
    model = Talker(*turns, (lambda request: reads) if "calls" in load else forever)
    (root := folder / "shop").mkdir()
    (root / "a.txt").write_text("a\n")
    command = FLOOD if "output" in load else "true"
    options = TeamOptions(workspace=str(root), solo=True, test_command=command, max_rounds=10**6)
    async with Runtime(folder / "sessions.db") as runtime:
        task = runtime.task(Team(model, options))
        await (task.run("Go") if "stored" in load else task.send("Go"))
        print("opening", flush=True)
        await tui.run(task, None)


def measure(load, folder):
    tabs, sign, key = LOADS[load]
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 140))
    environ = os.environ | {"HOME": folder, "TERM": "xterm-256color"}
    command = [sys.executable, __file__, load, folder]
    child = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environ)

    def seconds_until(text, keys="", patience=60.0):
        began, seen = time.perf_counter(), b""
        os.write(ours, keys.encode())
        while text.encode() not in seen and time.perf_counter() < began + patience:
            if select.select([ours], [], [], 0.01)[0]:
                seen = seen[-3000:] + os.read(ours, 1 << 20)
        assert patience < 1 or text.encode() in seen, f"{text} never showed: {seen[-3000:]}"
        return time.perf_counter() - began

    try:
        seconds_until("opening")
        opened = seconds_until("Minutebook") + seconds_until(sign, TAB * tabs)
        delays = []
        for letter in itertools.islice(itertools.cycle("αβγδεζηθ"), 100):
            delays.append(1000 * seconds_until(letter, key + letter))
            seconds_until("nothing", "\x7f", patience=0.05)
    finally:
        child.kill()
        child.wait()
        os.close(ours)
        os.close(theirs)
    median, p95 = statistics.median(delays), statistics.quantiles(delays, n=20)[-1]
    print(f"| {load} | {median:.0f} ms | {p95:.0f} ms | {opened:.1f} s |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        asyncio.run(play(sys.argv[1], Path(sys.argv[2])))
    else:
        print("| Load | Median | 95th percentile | In sight after |\n| --- | ---: | ---: | ---: |")
        for each in [name for name in LOADS if "".join(sys.argv[1:]) in name]:
            with tempfile.TemporaryDirectory() as folder:
                measure(each, folder)
