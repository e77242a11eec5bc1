"""Seeded schedules of users, runtimes and crashes, each checked against the promises."""

import asyncio
import gc
import logging
import random
import signal
import sys
import time
import traceback
from collections import Counter

from faults import promises
from faults.cast import AgentPlay, Cast, RoomPlay
from faults.simulation import CURRENT, Clock, Disk, Process

import minutebook as mb

HANG_SECONDS = 60  # on the virtual clock, where a schedule takes well under one
SPIN_SECONDS = 10  # of CPU time
MAX_FAILURES = 10
COUNTED = (mb.SubagentStarted, mb.Requested, mb.Steered, mb.Compacted)


class Schedule(logging.Handler):
    def __init__(self, cast, disk, seed):
        super().__init__(logging.ERROR)
        self.cast, self.disk, self.rng = cast, disk, random.Random(seed)
        self.play = (RoomPlay if self.rng.random() < 0.2 else AgentPlay)(cast)
        self.notes, self.crashes, self.asking = [], 0, {}
        self.size = 4 if self.rng.random() < 0.03 else 1
        cast.begin(self.rng, self.note, calls=self.rng.choice([1, 1, 2]) * self.size**2)

    def note(self, kind, *fact):
        """A dead process's tasks run on for a moment here, but nobody hears from them."""
        if not (process := CURRENT.get()).is_dead:
            self.notes.append((kind, *fact))
            if kind == "request":
                self.asking[fact[0]] = process

    def emit(self, record):
        self.note("fault", f"logged: {record.getMessage()}")

    async def run(self):
        CURRENT.set(store := Process(self.disk, self.rng))
        async with asyncio.timeout(HANG_SECONDS), self.cast.runtime(store) as runtime:
            await self.play.open(runtime)
            await asyncio.gather(self.live(is_first=True), self.live())
            await self.play.finish(runtime)
            await self.play.probe(runtime)
            journals = await promises.check(runtime, store, self.notes)
        assert len(asyncio.all_tasks()) == 1, f"tasks outlive their runtime: {asyncio.all_tasks()}"
        return journals

    async def live(self, is_first=False):
        """One process, and if it dies perhaps another in its place."""
        rng, users = self.rng, []

        def on_death():
            self.crashes += 1
            self.notes += [("reply", key) for key, who in self.asking.items() if who is store]
            for user in users:
                user.cancel()

        CURRENT.set(store := Process(self.disk, rng, rng.randrange(1, 10 * self.size), on_death))
        async with self.cast.runtime(store, background=rng.random() < 0.25) as runtime:
            if not is_first or rng.random() < 0.25 * self.size:
                users.append(asyncio.create_task(self.user(runtime)))
            if is_first:
                users.append(asyncio.create_task(self.play.start(runtime)))
            for outcome in await asyncio.gather(*users, return_exceptions=True):
                is_excused = store.is_dead and isinstance(outcome, mb.MinutebookError)
                if isinstance(outcome, Exception) and not is_excused:
                    raise outcome
        if store.is_dead and rng.random() < 0.2 * self.size:
            await self.live()

    async def user(self, runtime):
        for _ in range(self.size):
            await asyncio.sleep(self.rng.random() * 0.012)
            await self.play.act(runtime)


def _spinning(number, frame):
    raise KeyboardInterrupt(f"a hang: {SPIN_SECONDS} s of CPU time")  # no task swallows this one


def _show(disk):
    for place, body in disk.connections()[1].execute("SELECT place, body FROM entries"):
        print(f"session {place >> 32}, entry {place & 0xFFFFFFFF}: {body[:200].decode('latin-1')}")


def main(folder, amount, seed):
    cast, disk, clock = Cast(), Disk(folder / "sessions.db"), Clock()
    loop = asyncio.SelectorEventLoop(clock)
    tally, shapes, failed, began = Counter(), set(), [], time.process_time()
    signal.signal(signal.SIGPROF, _spinning)
    gc.freeze()
    gc.set_threshold(20_000)
    for each in range(seed, seed + amount):
        disk.wipe()
        schedule = Schedule(cast, disk, each)
        clock.now, clock.rng, logging.root.handlers = 0.0, schedule.rng, [schedule]
        signal.setitimer(signal.ITIMER_PROF, SPIN_SECONDS)
        try:
            journals = loop.run_until_complete(schedule.run())
        except BaseException as error:
            if amount == 1:
                _show(disk)
            traceback.print_exc(limit=-3, file=sys.stdout)
            print(f"FAILED. To see its journals: scripts/faults schedules 1 --seed {each}")
            failed.append(loop)  # and kept, or its tasks would end in another schedule's time
            if len(failed) == MAX_FAILURES or isinstance(error, KeyboardInterrupt):
                return False
            loop, disk = asyncio.SelectorEventLoop(clock), Disk(folder / f"{each}.db")
            continue
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            logging.root.handlers = [logging.NullHandler()]
        shapes.add(hash(tuple(tuple(type(e).__name__ for e in log.entries) for log in journals)))
        tally.update(note[0] for note in schedule.notes)
        tally.update({kind: sum(len(log[kind]) for log in journals) for kind in COUNTED})
        tally.update(crashes=schedule.crashes, rooms=isinstance(schedule.play, RoomPlay))
    print(
        f"{amount - len(failed):,} of {amount:,} schedules passed, {tally['rooms']:,} in rooms:"
        f" {tally['crashes']:,} crashes, {tally['request']:,} model calls,"
        f" {tally['start']:,} tool calls, {len(shapes):,} distinct journals."
    )
    print("Entries:", ", ".join(f"{tally[kind]:,} {kind.__name__}" for kind in COUNTED))
    print(f"{(time.process_time() - began) / amount * 1000:.1f} ms of CPU time each")
    return not failed
