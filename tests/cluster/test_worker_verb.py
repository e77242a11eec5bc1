"""`minutebook worker`, as a process."""

import asyncio
import os
import sys
from pathlib import Path

from cluster.shop import shop
from support import entries, eventually
from team.playing import Cast

from minutebook import ToolFinished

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
    process = await worker(tmp_path, "--store", "s.db")
    _, complaint = await process.communicate()
    assert process.returncode == 4 and "--temporal" in complaint.decode()


async def test_it_takes_a_team_and_lets_tools_finish_after_a_sigterm(tmp_path, temporal, join):
    (project := tmp_path / "project").mkdir()
    (project / "app.txt").write_text("bad\n")
    source = TEAM.format(tests=str(Path(__file__).parents[1]), project=str(project))
    (tmp_path / "crew.py").write_text(source)
    named = ("--agent", "crew.py:team", "--store", "s.db", "--temporal", temporal.address)
    process = await worker(
        tmp_path, *named, "--agent", f"{Path(__file__).with_name('shop.py')}:shop"
    )
    try:
        assert await process.stdout.readline(), await process.stderr.read()
        client, unused = await join(store=tmp_path / "s.db"), Cast()
        report = await client.task(unused.team(project)).run("Make it good")
        assert report.touched_files == ["app.txt"] and not unused.calls()
        await (session := client.session(shop)).send("slow")
        await eventually((tmp_path / "effects").exists, 60)
        process.terminate()
        await asyncio.sleep(0.5)
        (tmp_path / "open-slow").touch()
        assert await process.wait() == 0
        assert [each.error for each in await entries(session, ToolFinished)] == [None] * 2
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
