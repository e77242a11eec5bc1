"""The agent of the real processes. Its tools log their effects, and wait for the test's word."""

import asyncio
import os

from minutebook import Agent, Context, tool
from minutebook.testing import ScriptedModel, call


async def charge(ctx: Context, stage: str, name: str) -> str:
    """Charge."""

    def log(what):
        with open("effects", "a") as effects:
            effects.write(f"{what} {name} {stage} {ctx.session_id} {ctx.call_key} {os.getpid()}\n")

    log("start")
    try:
        while stage != "free" and not os.path.exists(f"open-{stage}"):
            await asyncio.sleep(0.25)
    finally:
        log("end")
    return f"by {os.getpid()}"


def turn(request):
    """A message names the stage at which its calls wait."""
    if (last := request.messages[-1]).call:
        return "done"
    return [call(name, stage=last.text, name=name) for name in ("charge", "reserve")]


shop = Agent(
    "shop", ScriptedModel(turn), tools=[charge, tool(charge, name="reserve", idempotent=True)]
)
