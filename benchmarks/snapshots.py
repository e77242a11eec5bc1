"""Time snapshots, diffs and rollbacks on a large repository.

python benchmarks/snapshots.py [--files 50000] [--folder SCRATCH]
"""

import argparse
import asyncio
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from minutebook.team.snapshots import Snapshots

REPEATS = 9
WRITER = "mkdir many; cd many; for n in $(seq 2000); do echo $n > $n; done"


def build(root, files):
    chance = random.Random(0)
    for number in range(files):
        folder = root / f"package{number // 1000}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(chance.randbytes(1000).hex("\n", 20))
    (root / "long.py").write_text("".join(f"line {number}\n" for number in range(5000)))
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    os.sync()


async def report(name, step, repeats=1):
    times = []
    for _ in range(repeats):
        began, used = time.perf_counter(), time.process_time()
        await step()
        times.append((time.perf_counter() - began, time.process_time() - used))
    wall, cpu = (statistics.median(each) * 1000 for each in zip(*times, strict=True))
    print(f"  {name:<40}{wall:9.1f} ms {cpu:9.1f} ms of our CPU")


async def shell(root, script, bracket):
    async with bracket as prefix:
        command = [*prefix, "sh", "-ec", script]
        await asyncio.to_thread(subprocess.run, command, cwd=root, check=True)


async def measure(root, trace):
    first, snapshots = (Snapshots(root, f"{name}-{trace}", trace=trace) for name in "ab")
    await report("open the first task", first.open)
    await first.close()
    await report("open a second task", snapshots.open)
    assert snapshots.traced == trace, "this machine cannot trace commands"
    small = "package0/module0/file0.py"
    original = (root / small).read_bytes()

    async def edit(path, text):
        async with snapshots.editing([path]):
            (root / path).write_text(text)
        await snapshots.mark()

    async def command(script):
        await shell(root, script, snapshots.running())
        await snapshots.mark()

    await report("small edit by a file tool", lambda: edit(small, str(time.time())), REPEATS)
    await report("small edit by a command", lambda: command(f"echo >> {small}"), REPEATS)
    async with snapshots.running():
        await report("mark while a command runs", snapshots.mark, REPEATS)
    await edit("long.py", "".join(f"line {number * 7 % 5000}\n" for number in range(5000)))
    await report("diff of 5,000 shuffled lines", snapshots.diff, REPEATS)
    await report("a command writes 2,000 files", lambda: command(WRITER))
    assert len((await snapshots.diff()).files) == 2002
    await report("roll all that back", lambda: snapshots.rollback(0))
    assert (root / small).read_bytes() == original and not (root / "many").exists()
    await snapshots.close()


async def main(scratch, files):
    os.environ["HOME"] = os.environ["XDG_DATA_HOME"] = str(scratch / "data")
    root = scratch / "work"
    build(root, files)
    for trace in (True, False) if os.uname().sysname == "Linux" else (False,):
        print(f"{files:,} files, commands {'traced' if trace else 'not traced'}")
        await measure(root, trace)
    print("Without snapshots")
    await report("a command writes 2,000 files", lambda: shell(root, WRITER, nullcontext(())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--folder", help="where to build the repository")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        asyncio.run(main(Path(scratch), options.files))
