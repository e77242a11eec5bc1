"""The file tools on a repository of 50,000 files, with grep against ripgrep.

    python benchmarks/files.py [--files 50000] [--repeats 5] [--folder FOLDER]

A tool's time is that of a whole run of an agent that calls it once. FOLDER is kept and used again.
"""

import argparse
import asyncio
import random
import statistics
import string
import subprocess
import tempfile
import time
from pathlib import Path

from minutebook import Agent, Runtime
from minutebook.testing import ScriptedModel, call
from minutebook.tools import Workspace

# Each matches few lines, so that neither side can stop early.
PATTERNS = {
    "word": "NeedleHere",
    "word, any case": "(?i)needlehere",
    "either word": "Needle|Haystack",
    "word within a pattern": r"\w+Here\(",
    "no fixed word": r"[A-Z]\w+[A-Z]",
    "whole line": r"^def \w+\(x\):$",
}


def build(root, files):
    rng = random.Random(1)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(5000)]
    lines = ["    {}_{} = {}({}, 1)\n".format(*rng.choices(words, k=4)) for _ in range(20_000)]
    for n in range(files):
        path = root / f"package{n // 1000}/module{n // 20 % 50}/file{n % 20}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        start, needle = rng.randrange(19_000), "def NeedleHere(x):\n" * (n % (files // 50) == 0)
        path.write_text("".join(lines[start : start + rng.randint(10, 200)]) + needle)
    (root / "large.txt").write_text("".join(f"{n}{line}" for n, line in enumerate(lines * 10)))
    (root / ".gitignore").write_text("*.pyc\nbuild/\n")
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)


async def ours(runtime, tools, made):
    model = ScriptedModel(made, "Done.")
    started = time.perf_counter()
    await runtime.session(Agent("a", model, tools=[tools])).run("go")
    return time.perf_counter() - started, model.requests[-1].messages[-1].text


def ripgrep(root, pattern):
    started = time.perf_counter()
    argv = ["rg", "--no-config", "--hidden", "--glob=!.git", "-n", pattern, "."]
    found = subprocess.run(argv, cwd=root, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, found.replace("./", "")


async def measure(root, store, repeats):
    tools = Workspace(root).only("grep", "glob", "read_file", "edit_file", "write_file")
    async with Runtime(store) as runtime:
        print(f"{'grep':24}{'ours':>9}{'ripgrep':>10}{'ratio':>7}")
        for name, pattern in PATTERNS.items():
            pairs = []
            for _ in range(repeats + 1):  # the first warms the caches
                a, found = await ours(runtime, tools, call("grep", pattern=pattern))
                b, expected = ripgrep(root, pattern)
                assert sorted(found.splitlines()) == sorted(expected.splitlines()), found
                pairs.append((a, b))
            a, b = map(statistics.median, zip(*pairs[1:], strict=True))
            print(f"{name:24}{a * 1000:6.0f} ms{b * 1000:7.0f} ms{a / b:6.2f}x")
        large = {"path": "large.txt"}
        others = {
            "glob": lambda n: call("glob", pattern="file7.py"),
            "write a small file": lambda n: call("write_file", path="small", content=f"{n}\n"),
            "read 200,000 lines": lambda n: call("read_file", **large, offset=100_000),
            "edit them": lambda n: call(
                "edit_file", **large, old_text=f"\n{150_000 + n} ", new_text=f"\n{150_000 + n}  "
            ),
            "fail to match in them": lambda n: call(
                "edit_file", **large, old_text="150000    abc_de = fg(hij, 1)", new_text=""
            ),
        }
        for name, make in others.items():
            runs = [await ours(runtime, tools, make(n)) for n in range(repeats)]
            assert all(told.startswith("Error") == name.startswith("fail") for _, told in runs)
            print(f"{name:24}{statistics.median(seconds for seconds, _ in runs) * 1000:6.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.folder or Path(scratch)) / "repository"
        if not root.exists():
            build(root, options.files)
        asyncio.run(measure(root, Path(scratch, "sessions.db"), options.repeats))


if __name__ == "__main__":
    main()
