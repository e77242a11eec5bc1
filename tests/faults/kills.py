"""`kill -9` at random moments of real processes, each forked from this one to save the imports."""

import asyncio
import ctypes
import gc
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress

import psutil
from faults import promises
from faults.cast import AgentPlay, Cast, RoomPlay
from faults.coding import TaskPlay

from minutebook import Runtime
from minutebook.journal.stores import open_store

HANG_SECONDS = 120
SET_CHILD_SUBREAPER = 36
UNFINISHED = ("queued", "unfinished", "interrupted")
# By kind of play: its share of the kills, the notes before a kill, and the seconds after the last.
PLANS = {AgentPlay: (0.35, 25, 0.004), RoomPlay: (0.25, 20, 0.004), TaskPlay: (0.4, 20, 0.03)}
MAX_KILLS = 6  # of one play


class Trial:
    """One session, room or task, over the lives of several processes."""

    def __init__(self, cast, folder, kind, seed):
        self.cast, self.folder, self.kind, self.seed = cast, folder, kind, seed
        self.rng, self.notes, self.hits = random.Random(seed), [], 0
        self.phases = []  # of a task, as each kill left it

    def run(self, wanted):
        _, most, seconds = PLANS[self.kind]
        for life in range(min(wanted, self.rng.randint(2, MAX_KILLS))):
            self.fork(self.work, life, self.rng.randrange(most), self.rng.random() * seconds)
        self.fork(self.conclude, MAX_KILLS)
        assert ("checked",) in self.notes
        _, left = psutil.wait_procs(psutil.Process().children(recursive=True), timeout=20)
        names = [process.cmdline() for process in left]
        for process in left:
            process.kill()
        assert not left, f"processes are left behind: {names}"

    def fork(self, job, life, notes=None, seconds=0.0):
        hearing, telling = multiprocessing.Pipe(duplex=False)
        if not (pid := os.fork()):
            self.live(job, life, lambda *note: telling.send(note))
        telling.close()
        try:
            # A life's first note says how it found the work, and so what the last kill hit.
            self.hear(hearing, sys.maxsize if notes is None else notes + 1)
            time.sleep(seconds)
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        self.hear(hearing, sys.maxsize)
        hearing.close()
        self.notes.append(("killed",))

    def hear(self, pipe, count):
        with suppress(EOFError, OSError):
            for _ in range(count):
                assert pipe.poll(HANG_SECONDS), "a hang"
                self.notes.append(note := pipe.recv())
                assert note[0] != "fault", note[1]
                if note[0] == "found" and note[1] in UNFINISHED:
                    self.hits += 1
                    self.phases += note[2:]

    def live(self, job, life, note):
        async def with_runtime():
            store = open_store(self.folder / "sessions.db")
            async with self.cast.runtime(store) as runtime:
                info = await store.get("it")
                is_task = info and info.kind == "task"
                phase = [(await runtime.task(id="it").status()).phase] if is_task else []
                note("found", info and info.status, *phase)
                await job(runtime, store, play, info)

        try:
            self.cast.begin(random.Random(f"{self.seed} {life}"), note, calls=12, life=f"{life}-")
            play = self.kind(self.cast, *[self.folder, self.seed] * (self.kind is TaskPlay))
            asyncio.run(with_runtime())
        except BaseException:
            note("fault", traceback.format_exc())
        finally:
            os._exit(0)

    async def work(self, runtime, store, play, info):
        if not info:
            await play.open(runtime)
        for _ in range(3):
            await asyncio.gather(play.start(runtime), play.act(runtime))
            await play.finish(runtime)

    async def conclude(self, runtime, store, play, info):
        if not info:
            await play.open(runtime)
        await play.finish(runtime)
        await play.probe(runtime)
        await getattr(play, "check", promises.check)(runtime, store, self.notes)
        self.cast.note("checked")


async def warm_up():
    async with Runtime(":memory:") as runtime:
        runtime.task(id="it")


def main(folder, amount, seed):
    if sys.platform == "linux":  # orphans become this process's children, so none can hide
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.umask(0o022)
    cast, hits, tally, phases = Cast(), Counter(), Counter(), Counter()
    asyncio.run(warm_up())
    gc.freeze()
    while hits.total() < amount:
        # The seed picks the kind, so the seeds of a kind that has had its share are passed over.
        kind = list(PLANS)[seed % len(PLANS)]
        if amount == 1 or hits[kind] < PLANS[kind][0] * amount:
            (own := folder / str(seed)).mkdir()
            trial = Trial(cast, own, kind, seed)
            try:
                trial.run(MAX_KILLS if amount == 1 else amount - hits.total())
            except AssertionError as error:
                print(f"{error}\nFAILED. To try its like: scripts/faults kills 1 --seed {seed}")
                return False
            hits[kind] += trial.hits
            tally.update(note[0] for note in trial.notes)
            phases.update(trial.phases)
            shutil.rmtree(own)
        seed += 1
    seconds = time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(
        f"{hits.total():,} kills hit unfinished work: {hits[AgentPlay]:,} in agents,"
        f" {hits[RoomPlay]:,} in rooms and {hits[TaskPlay]:,} in coding tasks."
        f" All {tally['checked']:,} finished and passed, with {tally['request']:,} model calls."
    )
    print("Tasks' phases:", ", ".join(f"{count} {name}" for name, count in phases.most_common()))
    print(f"{tally['killed'] - tally['checked']:,} kills in all, and {seconds:.0f} s of CPU time")
    return True
