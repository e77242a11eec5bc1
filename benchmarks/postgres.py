"""200 concurrent sessions on PostgreSQL, against LangGraph with its PostgreSQL saver.

It starts a server of its own with fsync on, and gives each sample a new database.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import subprocess
import sys
from pathlib import Path

import psutil
from peers import HERE, Peer, trial
from script import Script
from speed import Sample, timed

sys.path.append(str(HERE.parent / "tests"))
from databases import Postgres

PEERS = ["minutebook", "langgraph", "langgraph:async", "langgraph:delta"]
PACKAGES = {
    "minutebook": ["--reinstall-package", "minutebook", f"{HERE.parent}[postgres]"],
    "langgraph": ["langgraph-checkpoint-postgres", "psycopg[binary,pool]"],
}
COUNTERS = """
    SELECT pg_current_wal_insert_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot()),
        pg_database_size(current_database())
"""
_numbers = itertools.count()


def install(peer: Peer) -> None:
    if not peer.venv.exists():
        peer.install()
    command = ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", str(peer.venv)]
    subprocess.run([*command, *PACKAGES[peer.driver]], check=True)


def counters(server: Postgres, database: str) -> list[float]:
    """Bytes of WAL, transactions that wrote, bytes stored, and the server's CPU seconds."""
    stored = [float(each) for each in server.admin(COUNTERS, database=database).split("|")]
    root, cpu = psutil.Process(server.process.pid), 0.0
    for process in root, *root.children():
        try:
            cpu += sum(process.cpu_times()[:4])  # with the children that have ended
        except psutil.NoSuchProcess:
            return counters(server, database)
    return [*stored, cpu]


def sample(server: Postgres, peer: Peer, sessions: int, rounds: int) -> Sample:
    database = f"bench{next(_numbers)}"
    server.admin(f"CREATE DATABASE {database} OWNER app")
    with trial(peer) as t:
        (t.dir / "postgres").write_text(server.url(database).partition("?")[0])
        t.run("timed", "--sessions", "0")  # so that making the tables is not counted
        before = counters(server, database)
        result = timed(t, Script(rounds=rounds, latency_ms=50), sessions)
        after = counters(server, database)
    server.admin(f"DROP DATABASE {database}")
    wal, commits, stored, cpu = (b - a for a, b in zip(before, after, strict=True))
    total = sessions * rounds
    return {
        "rounds/s": total / result["wall"],
        "CPU ms/round": result["cpu"] * 1e3 / total,
        "database CPU ms/round": cpu * 1e3 / total,
        "commits/s": commits / result["wall"],
        "commits/round": commits / total,
        "stored bytes/round": stored / total,
        "WAL bytes/round": wal / total,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venvs", type=Path, required=True)
    parser.add_argument("--peers", nargs="+", default=PEERS)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    speeds = {}
    with Postgres(durable=True) as server:
        for name in args.peers:
            install(peer := Peer(name, args.venvs.resolve()))
            samples = [
                sample(server, peer, args.sessions, args.rounds) for _ in range(args.repeats)
            ]
            medians = {key: statistics.median(each[key] for each in samples) for key in samples[0]}
            print(
                name, *(f"\n  {value:10,.2f} {key}" for key, value in medians.items()), flush=True
            )
            speeds[name] = medians["rounds/s"]
    if (ours := speeds.pop("minutebook", None)) and speeds:
        best = max(speeds, key=speeds.__getitem__)
        print(f"minutebook makes {ours / speeds[best]:.1f} times the rounds/s of {best}")


if __name__ == "__main__":
    main()
