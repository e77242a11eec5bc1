"""How long each verb takes as a new process, on a usual input and a large one. Prints Markdown.

Run it with a Python that has Minutebook installed, and name workloads to run only those. A cell has
the time by the clock, then the CPU time of the process and its children. Commands that can be
repeated give the median of up to five runs. The model is a scripted server on loopback.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from script import Script, tool_result
from snapshots import build

from minutebook import Bot, RoomConfig, Runtime
from minutebook.testing import ScriptedModel, ScriptedServer, call

CHAT = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": tool_result(0)}]
AGENTS = """
from minutebook import Agent, Model, tool

def work(n: int) -> str:
    return "a line of some result, and its end\\n" * ({size} // 35)

agent = Agent("a", Model("fast", base_url="{url}"), tools=[work], max_rounds=10_000)
asker = agent.replace(tools=[tool(work, approval=True)])
"""


class Bench:
    def __init__(self, folder, url):
        self.folder, self.url, self.store = folder, url, folder / "sessions.db"
        self.model = ("--model", "fast", "--base-url", url)
        self.cells = {}
        # Bytecode is kept, as it is for an installed package.
        self._environ = {"PATH": os.environ["PATH"], "HOME": str(folder / "home")}
        self._environ |= {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        self._environ |= {"MINUTEBOOK_STORE": str(self.store)}

    def once(self, label, *words, code=0, input=""):
        wall, cpu, printed = self._run(words, code, input)
        self.cells[label] = f"{wall:,.0f} ms ({cpu:,.0f})"
        return printed

    def often(self, label, *words):
        """By default the words are the label's."""
        taken = []
        while len(taken) < 5 and sum(wall for wall, _ in taken) < 1000:
            taken.append(self._run(words or label.split(), 0, "")[:2])
        wall, cpu = map(median, zip(*taken, strict=True))
        self.cells[label] = f"{wall:,.0f} ms ({cpu:,.0f})"

    def _run(self, words, code, input):
        began, used = time.perf_counter(), children_cpu()
        done = subprocess.run(
            [sys.executable, "-m", "minutebook", *map(str, words)],
            input=input.encode(),
            capture_output=True,
            cwd=self.folder,
            env=self._environ,
        )
        assert done.returncode == code, (words, done.stderr[-2000:])
        return (time.perf_counter() - began) * 1e3, (children_cpu() - used) * 1e3, done.stdout


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def store(bench, sessions):
    async def fill():
        async with Runtime(bench.store) as runtime:
            for first in range(0, sessions, 1000):
                ids = map(str, range(first, min(sessions, first + 1000)))
                await asyncio.gather(*(runtime.import_chat(CHAT, id=n, owner=n[-1]) for n in ids))

    asyncio.run(fill())
    bench.once("init", "init", *bench.model)  # so that the rest read a configuration
    for verb in "--help", "sessions", "sessions --status failed", "sessions --waiting":
        bench.often(verb)
    for verb in "sessions --owner 7 --json", "show 7", "trust", "doctor":
        bench.often(verb)
    bench.often("ask", "ask", "Hello")
    chats = f"{json.dumps({'messages': CHAT})}\n" * (sessions // 20)
    bench.once("import, a twentieth as many chats", "import", input=chats)
    bench.once("delete", "delete", "7")
    bench.once("prune, a tenth of them", "prune", "--older-than", "0s", "--owner", "3")


def session(bench, rounds, size=200):
    (bench.folder / "a.py").write_text(AGENTS.format(url=bench.url, size=size))
    prompt = Script(rounds=rounds).prompt
    bench.once("ask, all rounds", "ask", prompt, "-s", "s", "--agent", "a.py:agent")
    for verb in "show s", "show s --full", "show s --json", "show s --usage", "resume s":
        bench.often(verb)
    bench.once("replay", "replay", "s")
    bench.once("fork", "fork", "s")
    bench.once("export", "export", "s", "-o", "s.jsonl")
    bench.once("import", "import", "s.jsonl", "--store", "other.db")
    bench.once("chat, five more turns", "chat", "-s", "s", input=f"{Script().prompt}\n" * 5)
    words = ("ask", Script(rounds=1).prompt, "-s", "s", "--agent", "a.py:asker", "--json")
    [request] = json.loads(bench.once("ask, up to a request", *words, code=8))["pending"]
    bench.once("approve", "approve", request["id"])
    bench.once("cancel", "cancel", "s")


def results(bench, size):
    session(bench, 20, size)


def room(bench, messages):
    async def fill():
        model = ScriptedModel(lambda request: tool_result(0)[:200])
        async with Runtime(bench.store, models={"fast": model}) as runtime:
            made = await runtime.create_room(RoomConfig([Bot("Ada")]), id="r")
            await made.pause()
            for _ in range(0, messages, 50):
                await asyncio.gather(*(made.say(tool_result(n)[:200], "Sam") for n in range(50)))

    asyncio.run(fill())
    for verb in "show r", "show r --json":
        bench.often(verb)
    bench.once("export", "export", "r", "-o", "r.jsonl")
    bench.once("import", "import", "r.jsonl", "--store", "other.db")
    bench.once("resume, for a bot's answer", "resume", "r", *bench.model)
    bots = ("--bot", "Ada:Tabs.", "--bot", "Bo:Spaces.", "--max-turns", messages // 20)
    bench.once("room, a twentieth as many turns", "room", "Tabs?", *bots, *bench.model)


def task(bench, files, lines):
    build(root := bench.folder / "repository", files)
    content = "".join(f"value_{n} = compute({n}, 'some text')\n" for n in range(lines))
    turns = [call("write_file", path=f"{name}.py", content=content) for name in "ab"]
    with ScriptedServer(turns[0], "Done.", turns[1], "Done.") as server:
        words = ("code", "Add it", "--solo", "--test-command", "true", "--workspace", root)
        words += ("--model", "m", "--base-url", server.url, "--patch", "task.patch")
        bench.once("code --solo, the first task", *words)
        bench.once("code --solo, the next", *words, "-s", "t", "--events", "events.jsonl")
    for verb in "show t", "resume t":
        bench.often(verb)
    bench.once("rollback", "rollback", "t")
    bench.once("rollback --undo", "rollback", "t", "--undo")


def repository(bench, files):
    task(bench, files, 1)


def diff(bench, lines):
    task(bench, 100, lines)


WORKLOADS = {
    store: ("stored sessions", 100, 100_000),
    session: ("rounds", 30, 3000),
    results: ("bytes in each of 20 results", 10_000, 1_000_000),
    room: ("messages in a room", 100, 10_000),
    repository: ("files in the repository", 100, 50_000),
    diff: ("lines in the diff", 50, 5000),
}


def measure(workload, size, url):
    with tempfile.TemporaryDirectory() as folder:
        workload(bench := Bench(Path(folder).resolve(), url), size)
        return bench.cells


def main(names):
    command = [sys.executable, Path(__file__).with_name("model_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            measure(diff, 1, url)  # so that no row pays for compiling
            print("| Command | Usual | Large |\n| --- | ---: | ---: |")
            for workload, (unit, *sizes) in WORKLOADS.items():
                if workload.__name__ in names or not names:
                    usual, large = (measure(workload, size, url) for size in sizes)
                    print(f"| **{unit.capitalize()}** | **{sizes[0]:,}** | **{sizes[1]:,}** |")
                    for label in usual:
                        print(f"| {label} | {usual[label]} | {large[label]} |", flush=True)
        finally:
            server.kill()


if __name__ == "__main__":
    main(sys.argv[1:])
