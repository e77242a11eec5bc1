"""Damaged streams, skills and patches. Each must give a result or a clear error, and soon."""

import asyncio
import json
import logging
import random
import signal
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial

import minutebook as mb
from minutebook.models.sse import EventParser
from minutebook.testing import Raw, ScriptedServer
from minutebook.testing.apis import anthropic, chat, gemini, responses
from minutebook.tools.files import patch
from minutebook.tools.skills.skill import Skill

SLOW_SECONDS = 2  # of CPU time, for one input
APIS = {"chat": chat, "responses": responses, "messages": anthropic, "gemini": gemini}
CLEAR_KINDS = {
    *("invalid_response", "connection", "server", "rate_limit", "invalid_request", "auth"),
    *("empty_reply", "content_filter", "not_found", "overloaded"),
}
VALUES = [None, True, 0, -1, 1.5, 10**30, 2**63, 1e308, "", " ", "x", "\ud83d", "\0", "<think>"]
VALUES += [[], {}, [None], [[]], [{}], ["x"], {"x": 1}, "{", '{"a":', "[" * 5000, "x" * 100_000]
FIELDS = """error usage index id type name arguments content text refusal signature thought data
    reasoning reasoning_details tool_calls function finish_reason stop_reason status item output
    summary encrypted_content thoughtSignature functionCall args parts promptFeedback input
    extra_content incomplete_details message code""".split()  # noqa: SIM905
STREAM_JUNK = [b"\n", b"\r", b"\r\n", b"\n\n", b":", b"data:", b"data: [DONE]\n\n", b"\xff", b"\0"]
STREAM_JUNK += [b"event: error\n", b"error: ", b"\xef\xbb\xbf", b'"', b"\\", b"[", b"{", b"NaN"]
SKILL = b"""---
name: pdf
description: >
  Fills in forms. Use when: a PDF is given.
metadata: {version: "1", tags: [a, b]}
allowed-tools:
  - Read
disable-model-invocation: false
---
# Forms

Read [the guide](guide.md).
"""
SKILL_JUNK = b"""--- ... : - ? &a *a !!python/name:os.name !x << [ ] { } " ' | > # % @ ` \\ \\U9 \t
    \\UFFFFFFFF "\\ud83d" \xff \xef\xbb\xbf \xc2\x85 \xe2\x80\xa8 \0 \x1b name: %YAML""".split(b" ")
SKILL_JUNK += [b"\n", b"\r", b" ", b"\n---\n", b"\n? [a]\n: b\n", b'\nname: "\\ud83d"\n']
PATCHES = [
    b"*** Begin Patch\n*** Add File: a\n+1\n*** Update File: b\n*** Move to: c\n@@ def f\n x\n-y\n"
    b"+z\n*** End of File\n*** Delete File: d\n*** End Patch\n",
    b'diff --git a/a "b/\\303\\251"\nold mode 100644\nnew mode 100755\nrename from a\nrename to '
    b'"\\303\\251"\ndiff --git a/b b/b\nindex 1..2\n--- a/b\n+++ b/b\n@@ -1,2 +1,2 @@\n x\n-y\n+z\n'
    b"\\ No newline at end of file\n--- /dev/null\n+++ b/c\n@@ -0,0 +1 @@\n+1\n",
]
PATCH_JUNK = [b"\n", b"\r\n", b"@@", b"+", b"-", b" ", b'"', b"\\", b"\\7", b"9", b"\0", b" b/"]


def mangled(rng, data, junk):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 5, 40, len(data)])
        other = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.choice(junk), rng.choice(junk), data[other : other + 30]])
        data = data[:start] + piece * rng.choice([1] * 12 + [2, 300, 5000]) + data[end:]
    return data


def misshapen(rng, value):
    """JSON with one value changed, added or gone."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := rng.random()) < 0.1:
        del value[key]
    elif chance < 0.25 and isinstance(value, dict):
        value[rng.choice(FIELDS)] = rng.choice(VALUES)
    else:
        value[key] = misshapen(rng, value[key])
    return value


def damaged_stream(rng, api):
    calls = [mb.ToolCall("add", '{"a": 1}', f"call_{n}") for n in range(rng.randrange(3))]
    reply = mb.Reply((mb.Reasoning("Let me"), mb.Text("Café 🙂"), *calls), mb.Usage(9, 4), "stop")
    events = (
        APIS[api]
        .write(reply, {"model": "m", "input": [], "messages": []})
        .replace("\r", "")
        .split("\n\n")
    )
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        at = rng.randrange(len(events))
        head, mark, data = events[at].partition("data: ")
        if rng.random() < 0.25:
            events[at : at + rng.randrange(2)] = [rng.choice(events)]
        elif data.startswith("{"):
            events[at] = head + mark + json.dumps(misshapen(rng, json.loads(data)))
    stream = "\n\n".join(events).encode()
    return mangled(rng, stream, STREAM_JUNK) if rng.random() < 0.35 else stream


def parsed(pieces):
    parser, events = EventParser(), []
    for piece in pieces:
        events += parser.feed(piece)
    return events + parser.close(), str(parser.error)


async def add(a: int) -> int:
    return a + 1


class Streams:
    """Each goes over a socket into a session, which must take another message afterwards."""

    def __init__(self):
        self.waiting = []
        self.server = ScriptedServer(lambda _: self.waiting.pop() if self.waiting else "pong")

    async def feed(self, runtime, agent, api, rng):
        stream = damaged_stream(rng, api)
        cuts = [0, *sorted(rng.choices(range(len(stream) + 1), k=rng.randrange(8))), len(stream)]
        pieces = [stream[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        assert parsed(pieces) == parsed([stream]), "the events depend on how the bytes arrive"
        self.waiting[:] = [Raw([piece for piece in pieces if piece])]
        session, outcome = runtime.session(agent), "read"
        try:
            await session.run("Go")
        except mb.RunFailed as failure:
            assert failure.kind in CLEAR_KINDS, (failure.kind, failure)
            outcome = "refused"
            await session.cancel()
        assert (await session.run("ping")).text == "pong"
        await session.usage()
        for kept in self.server.requests, self.server.bodies, self.server.headers:
            kept.clear()
        return outcome


async def feed_skill(file, rng):
    file.write_bytes(mangled(rng, SKILL, SKILL_JUNK))
    try:
        skill = Skill.read(file)
    except mb.ConfigError as error:
        assert str(error).startswith(f"{file}: ") and len(str(error)) < 1000, error
        return "refused"
    assert skill.name and skill.description
    return "read"


async def feed_patch(rng):
    with suppress(mb.ToolError):
        text = mangled(rng, rng.choice(PATCHES), PATCH_JUNK).decode()
        assert all(isinstance(each.path, str) for each in patch.parse(text))
        return "read"
    return "refused"


def _spinning(number, frame):
    raise KeyboardInterrupt("a hang")


async def fuzz(name, feed, seeds):
    tally, slowest = Counter(), 0
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, 10 * SLOW_SECONDS)
        began = time.process_time()
        try:
            async with asyncio.timeout(60):
                outcome = await feed(random.Random(f"{name} {seed}"))
            slowest = max(slowest, seconds := time.process_time() - began)
            assert seconds < SLOW_SECONDS, f"it took {seconds:.1f} s"
        except (Exception, KeyboardInterrupt) as error:
            print(traceback.format_exc(-3, chain=len(seeds) == 1)[-3000:])
            print(f"FAILED in {name}. To run it again: scripts/faults fuzz 1 --seed {seed}")
            if isinstance(error, KeyboardInterrupt):
                raise
            outcome = "failed"
        tally[outcome] += 1
        if tally["failed"] == 10:
            break
    signal.setitimer(signal.ITIMER_PROF, 0)
    counts = ", ".join(f"{tally[each]:,} {each}" for each in ("read", "refused", "failed"))
    print(f"{name}: {counts}; the slowest took {slowest * 1000:.0f} ms")
    return not tally["failed"]


async def fuzz_all(folder, seeds):
    streams = Streams()
    feeds = {"skills": partial(feed_skill, folder / "SKILL.md"), "patches": feed_patch}
    with streams.server as server:
        async with mb.Runtime(":memory:") as runtime:
            for api in APIS:
                agent = mb.Agent("a", server.model(api=api, rest=0), tools=[add])
                await runtime.session(agent).run("Load what is loaded lazily")
                feeds[f"{api} streams"] = partial(streams.feed, runtime, agent, api)
            return all([await fuzz(name, feed, seeds) for name, feed in feeds.items()])


def main(folder, amount, seed):
    signal.signal(signal.SIGPROF, _spinning)
    logging.disable(logging.ERROR)  # the scripted server tells of each client that hangs up on it
    return asyncio.run(fuzz_all(folder, range(seed, seed + amount)))
