"""`minutebook worker`, as a process."""

import asyncio
import os
import sys
from pathlib import Path

from cluster.temporal_server import free_port
from team.playing import Cast

TEAM = """
import sys
sys.path.append({tests!r})
from team.playing import Cast
team = Cast().team({project!r})
"""


async def worker(folder, *arguments):
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "minutebook", "worker", "--model", "openai:unused", *arguments),
        cwd=folder,
        env=os.environ | {"OPENAI_API_KEY": "unused"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )


async def test_it_says_when_it_has_no_temporal(tmp_path):
    closed = f"127.0.0.1:{free_port()}"
    for arguments, says in ((), "--temporal"), (("--temporal", closed), f"Temporal at {closed}"):
        process = await worker(tmp_path, "--store", "s.db", *arguments)
        _, complaint = await process.communicate()
        assert process.returncode == 4 and says in complaint.decode()


async def test_it_takes_a_team_and_stops_cleanly(tmp_path, temporal, join):
    (project := tmp_path / "project").mkdir()
    (project / "app.txt").write_text("bad\n")
    source = TEAM.format(tests=str(Path(__file__).parents[1]), project=str(project))
    (tmp_path / "crew.py").write_text(source)
    named = ("--agent", "crew.py:team", "--store", "s.db", "--temporal", temporal.address)
    process = await worker(tmp_path, *named)
    try:
        assert await process.stdout.readline(), await process.stderr.read()
        client, unused = await join(store=tmp_path / "s.db"), Cast()
        report = await client.task(unused.team(project)).run("Make it good")
        assert report.touched_files == ["app.txt"] and not unused.calls()
        process.terminate()
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
