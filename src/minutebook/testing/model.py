"""A scripted model that runs in the test's own process."""

import asyncio
from typing import Any

from minutebook.models.protocol import Emit, ModelSpec, Reply, Request
from minutebook.models.settings import read_options
from minutebook.testing.script import Script, Turn, deltas


class ScriptedModel(Script):
    """`Agent("a", model=ScriptedModel(call("add", a=1, b=2), "It is 3."))`

    It takes those settings of `Model` that need no server, such as `prices` and `context_window`.
    """

    def __init__(self, *turns: Turn, name: str = "scripted", **settings: Any) -> None:
        super().__init__(turns)
        self.spec = ModelSpec(name, settings=read_options(settings))

    async def respond(self, request: Request, emit: Emit) -> Reply:
        reply = await self.play(request)
        for delta in deltas(reply):
            emit(delta)
        await asyncio.sleep(0)
        return reply
