"""Each stated limit, from under it and from past it, in a process with capped memory and time."""

import asyncio
import logging
import os
import resource
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

from faults.stated import LIMITS, Refused

import minutebook as mb

CAP_BYTES = 2 << 30
CAP_SECONDS = 60  # of CPU time, for all the sizes of one limit
REFUSAL_SECONDS = 1.0  # beyond what work at the limit takes
STEP = 8


class Place:
    """Where a case works. Only what it does within `timed` counts."""

    def __init__(self, folder, runtime):
        self.folder, self.runtime, self.seconds = folder, runtime, 0.0

    @contextmanager
    def timed(self):
        began = time.process_time()
        try:
            yield
        finally:
            self.seconds += time.process_time() - began

    def file(self, name, text="", size=None):
        """With a size, the rest is a hole, which costs no disk."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if size:
            os.truncate(path, size)
        return path


async def attempt(folder, limit, size):
    """Gives the seconds that it took, and the refusal if there was one."""
    (own := folder / str(len(os.listdir(folder)))).mkdir()
    os.chdir(own)
    async with mb.Runtime(folder / "store" / "sessions.db") as runtime:
        place = Place(own, runtime)
        try:
            await limit.case(place, size)
        except (mb.MinutebookError, Refused) as refusal:
            return place.seconds, str(refusal)
    return place.seconds, None


async def try_out(folder, limit):
    costs = []
    for size in max(1, limit.size // 100), max(1, limit.size // STEP), limit.size:
        seconds, refusal = await attempt(folder, limit, size)
        assert refusal is None, f"{size:,} is refused: {refusal[:300]}"
        costs.append(seconds)
    _, small, full = costs  # the first only warms up
    assert full < 3 * STEP * small + 0.25, f"{full:.2f} s, where an eighth takes {small:.3f} s"
    for size in limit.size + 1, limit.size * limit.far:
        seconds, refusal = await attempt(folder, limit, size)
        assert refusal, f"{size:,} is accepted"
        assert limit.says in refusal and len(refusal) < 1000, f"at {size:,}: {refusal[:1000]}"
        assert seconds < full + REFUSAL_SECONDS, f"refusing {size:,} takes {seconds:.1f} s"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    peak >>= 10 * (sys.platform == "darwin")
    print(
        f"{limit.name:24}{limit.size:>14,}{small * 1000:9.0f}{full * 1000:9.0f}"
        f"{seconds * 1000:9.0f}{peak:9}"
    )


def holds(folder, limit):
    if pid := os.fork():
        if status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            print(f"FAILED: {limit.name}, with status {status}")
        return not status
    try:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))
        asyncio.run(asyncio.wait_for(try_out(folder, limit), 10 * CAP_SECONDS))
        os._exit(0)
    except BaseException:
        print(traceback.format_exc(-2, chain=False)[:2000], end="")
    finally:
        os._exit(1)


def main(folder, names):
    logging.disable(logging.ERROR)
    chosen = [each for each in LIMITS if not names or any(name in each.name for name in names)]
    print(f"{'CPU time in ms':24}{'limit':>14}{'at 1/8':>9}{'at it':>9}{'far past':>9}{'MiB':>9}")
    passed = 0
    for limit in chosen:
        with tempfile.TemporaryDirectory(dir=folder) as own:
            passed += holds(Path(own), limit)
    print(f"{passed} of {len(chosen)} limits hold.")
    return 0 < passed == len(chosen)
