"""The limits that the docs state. Each case does a job of a given size, or is refused."""

import asyncio
import json
from collections.abc import Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import uvicorn
from support import results

import minutebook as mb
from minutebook import Agent, Bot, RoomConfig
from minutebook.cli import inputs
from minutebook.cli.settings import config
from minutebook.server import Server, standalone
from minutebook.team import Team, TeamOptions, setting
from minutebook.testing import Raw, ScriptedModel, ScriptedServer, call
from minutebook.tools import Skills, Workspace, mcp_servers
from minutebook.tools.policy import Judge, Policy

MIB = 2**20
LIMITS = []


class Refused(Exception):
    """A refusal that did not come as an exception."""


class Limit(NamedTuple):
    name: str
    case: Callable
    size: int
    says: str  # what the refusal must mention
    far: int = 100  # times the limit


def limit(size, says, **options):
    def add(case):
        LIMITS.append(Limit(case.__name__, case, size, says, **options))
        return case

    return add


def words(size):
    return ("a word, " * (size // 8 + 1))[: size - 1] + "."


def model():
    return ScriptedModel(lambda request: "Fine.")


async def tell(place, tool, made):
    """Has a model make a call. An error that it is told is a refusal."""
    caller = ScriptedModel(made, "Done.")
    session = place.runtime.session(Agent("a", caller, tools=[tool]))
    with place.timed():
        await session.run("Go")
    if (told := results(caller)[0]).startswith(
        ("Error", "The call", "The tool")
    ) or "Only images" in told:
        raise Refused(told)


async def run(place, text="Hi", id=None, **options):
    with place.timed():
        await place.runtime.session(Agent("a", model()), **options).run(text, id=id)


# Sessions.


@limit(32 * MIB, "33,554,432", far=10)
async def session_message(place, size):
    await run(place, words(size))


@limit(32 * MIB, "33,554,432", far=10)
async def session_result(place, size):
    text = words(size)
    await tell(place, mb.tool(lambda: text, name="big"), call("big"))


@limit(256, "256", far=100_000)
async def session_id(place, size):
    with place.timed():
        await place.runtime.session(Agent("a", model()), "x" * size).run("Hi")


@limit(256, "256", far=100_000)
async def session_message_id(place, size):
    await run(place, id="x" * size)


@limit(256, "256", far=100_000)
async def session_owner(place, size):
    await run(place, owner="x" * size)


@limit(64 * 1024, "65,536", far=1000)
async def session_metadata(place, size):
    await run(place, metadata={"k": "x" * (size - len('{"k": ""}'))})


@limit(100, "100", far=10_000)
async def session_nesting(place, size):
    async def take(value: object) -> str:
        return "Taken."

    arguments = '{"value": ' + "[" * (size - 1) + "1" + "]" * (size - 1) + "}"
    await tell(place, take, mb.ToolCall("take", arguments))


@limit(1000, "1,000", far=10_000)
async def memory_fact(place, size):
    text = words(size)
    with place.timed():
        await place.runtime.memories("ann").add(text)


@limit(256, "268,435,456", far=100)
async def model_stream_mib(place, size):
    def event(delta, finish=None):
        choice = {"delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()

    piece = event({"content": "x" * (MIB // 16 - 80)}) * 16
    with ScriptedServer(Raw([*[piece] * size, event({}, "stop")])) as server, place.timed():
        await server.model().complete("Go")


# Rooms.


async def talk(place, bots=None, text="Hi", name="Sam"):
    async with mb.Runtime(place.folder / "rooms.db", models={"m": model()}) as runtime:
        with place.timed():
            room = await runtime.create_room(RoomConfig(bots() if bots else [Bot("Ada")]))
            await room.say(text, name)
            await room.run()


@limit(32, "32", far=1000)
async def room_bots(place, size):
    await talk(place, lambda: [Bot(f"Bot{number}") for number in range(size)])


@limit(40, "40", far=1_000_000)
async def room_name(place, size):
    await talk(place, name="x" * size)


@limit(16_000, "16,000", far=1000)
async def room_message(place, size):
    await talk(place, text=("@A\nAda:" * size)[: size - 1] + ".")


@limit(64_000, "64,000", far=1000)
async def room_prompt(place, size):
    prompt = words(size)
    await talk(place, lambda: [Bot("Ada", prompt)])


@limit(200, "200")
async def room_invitations(place, size):
    async with mb.Runtime(":memory:", models={"m": model()}) as runtime:
        room = await runtime.create_room(RoomConfig([Bot("Ada")]))
        with place.timed():
            for number in range(size - len(room.tokens)):
                await room.invite(f"Guest{number}")


# Files that people write.


def padded(place, name, head, size, line, tail=""):
    """Far past a limit, the file is mostly a hole."""
    room = min(size, 40 * MIB) - len(head) - len(tail)
    body = line * (room // len(line))
    return place.file(name, head + body.ljust(room) + tail, size)


def find_skills(place):
    with place.timed():
        found = Skills(place.folder).find()
    if found.problems:
        raise Refused(found.problems[0])


@limit(MIB, "1 MiB", far=10_000)
async def skill_size(place, size):
    padded(place, "s/SKILL.md", "---\ndescription: x\n---\n", size, "-- \n")
    find_skills(place)


@limit(16_384, "16,384", far=60)
async def skill_front_matter(place, size):
    front = "---\ndescription: x\nmore: [" + "[a]," * (size // 4 - 8) + "]"
    place.file("s/SKILL.md", front.ljust(size - 1) + "\n---\n")
    find_skills(place)


@limit(20, "20 deep", far=400)
async def skill_nesting(place, size):
    place.file("s/SKILL.md", f"---\ndescription: x\nmore:\n  {'[' * size}{']' * size}\n---\n")
    find_skills(place)


@limit(64, "64", far=200)
async def skill_name(place, size):
    place.file("s/SKILL.md", f"---\nname: {'x' * size}\ndescription: x\n---\n")
    find_skills(place)


@limit(4096, "4,096", far=3)
async def skill_description(place, size):
    place.file("s/SKILL.md", f"---\ndescription: Use: {words(size - 5)}\n---\n")
    find_skills(place)


@limit(5 * MIB, "5 MiB", far=2000)
async def skill_file(place, size):
    place.file("s/SKILL.md", "---\ndescription: x\n---\n")
    padded(place, "s/a.txt", "", size, "a line\n")
    await tell(place, Skills(place.folder), call("read_skill_file", name="s", path="a.txt"))


@limit(500, "500", far=8)
async def skill_count(place, size):
    for number in range(size):
        place.file(f"s{number}/SKILL.md", f"---\ndescription: {size} {number}\n---\n")
    find_skills(place)


@limit(5000, "5,000", far=4)
async def skill_folders(place, size):
    place.file("0/SKILL.md", "---\ndescription: x\n---\n")
    for number in range(1, size - 1):
        (place.folder / str(number)).mkdir()
    find_skills(place)


@limit(4 * MIB, "4 MiB", far=2000)
async def config_mcp(place, size):
    head = '{"mcpServers": {"a": {"command": "a"}}, "more": ['
    file = padded(place, "mcp.json", head, size, '"//", /* "a" */ 1, // b\n', "]}")
    with place.timed():
        mcp_servers(file)


@limit(4 * MIB, "4 MiB", far=2000)
async def config_room(place, size):
    file = padded(place, "room.toml", '[[bots]]\nname = "Ada"\n', size, "# a comment\n")
    with place.timed():
        RoomConfig.load(file)


@limit(MIB, "1 MiB", far=10_000)
async def config_toml(place, size):
    file = padded(place, "my.toml", 'instructions = """', size, "a line\n", '"""')
    with place.timed():
        config.load(str(file))


@limit(MIB, "1 MiB", far=10_000)
async def config_agents_md(place, size):
    padded(place, "AGENTS.md", "", size, "a line\n")
    with place.timed():
        setting.describe(place.folder, lambda path: True)


@limit(32 * MIB, "32 MiB", far=300)
async def cli_attachment(place, size):
    file = place.file("a.png", size=size)
    with place.timed():
        inputs.message([" "], [str(file)])


# The workspace and the coding team.


def files(place):
    return Workspace(place.folder).only("read_file", "apply_patch", "glob", "grep")


@limit(50_000_000, "50", far=200)
async def files_read(place, size):
    place.file("a.txt", "a line of text\n" * (min(size, 50_000_000) // 15 - 1) + "x" * 15, size)
    await tell(place, files(place), call("read_file", path="a.txt"))


@limit(3_750_000, "3,750,000", far=10)
async def files_image(place, size):
    (place.folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n".ljust(size, b"\0"))
    await tell(place, files(place), call("read_file", path="a.png"))


@limit(500, "500")
async def files_patch(place, size):
    patch = "".join(f"*** Add File: {number}.txt\n+x\n" for number in range(size))
    await tell(place, files(place), call("apply_patch", patch=f"{patch}*** End Patch"))


@limit(2000, "2000", far=1000)
async def files_pattern(place, size):
    place.file("a.txt", "a" * 1000)
    await tell(place, files(place), call("grep", pattern=("a?" * size)[:size]))


@limit(64, "64", far=6)
async def files_alternatives(place, size):
    place.file("a.txt")
    pattern = "{a," + ",".join(map(str, range(size - 1))) + "}.txt"
    await tell(place, files(place), call("glob", pattern=pattern))


def judge(place, command):
    with place.timed():
        ruling = Judge(Policy(forbid=["rm"]), place.folder).command(command, sandboxed=True)
    if ruling.verdict != "allow":
        raise Refused(ruling.reason)


@limit(100_000, "long")
async def policy_characters(place, size):
    judge(place, f"echo '{words(size - 7)}'")


@limit(32, "too complex", far=300)
async def policy_nesting(place, size):
    judge(place, "echo " + "$(echo " * size + ")" * size)


@limit(200_000, "200,000")
async def task_request(place, size):
    team, text = Team(model(), TeamOptions(workspace=str(place.folder))), words(size)
    with place.timed():
        await place.runtime.task(team).send(text)


# The server.


@asynccontextmanager
async def serving(place):
    server = Server(":memory:", [Agent("a", model())], key="k")
    host = uvicorn.Server(uvicorn.Config(server, lifespan="off", log_config=None))
    with standalone.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with server.lifespan():
            task = asyncio.create_task(host.serve([listener]))
            try:
                async with aiohttp.ClientSession(
                    url, headers={"Authorization": "Bearer k"}
                ) as http:
                    yield http
            finally:
                host.should_exit = True
                await task


async def post(place, body):
    async with serving(place) as http:
        with place.timed():
            async with http.post("/v1/agents/a/messages", data=body.encode()) as response:
                if not response.ok:
                    raise Refused((await response.json())["message"])


@limit(4 * MIB, "4,194,304", far=10)  # the time is mostly the client's
async def server_body(place, size):
    await post(place, '{"content": "Hi"}'.ljust(size))


@limit(200_000, "200,000", far=20)
async def server_message(place, size):
    await post(place, json.dumps({"content": words(size)}))


@limit(100, "100", far=10_000)
async def server_depth(place, size):
    deep = "[" * (size - 2) + "1" + "]" * (size - 2)
    await post(place, f'{{"content": "Hi", "metadata": {{"a": {deep}}}}}')
