"""The agent of the real processes. Its tools log their effects, and wait for the test's word."""

import asyncio
import os

from minutebook import Agent, Context, tool
from minutebook.testing import ScriptedModel, call

STAGES = int(os.environ["SHOP_STAGES"])


async def charge(ctx: Context, stage: int, name: str) -> str:
    """Charge."""

    def log(what):
        with open("effects", "a") as effects:
            effects.write(f"{what} {name} {stage} {ctx.session_id} {ctx.call_key} {os.getpid()}\n")

    log("start")
    try:
        while not os.path.exists(f"open-{stage}"):
            await asyncio.sleep(0.25)
    finally:
        log("end")
    return f"by {os.getpid()}"


def turn(request):
    stage = sum(bool(message.tool_calls) for message in request.messages)
    if stage == STAGES:
        return "done"
    return [call(name, stage=stage, name=name) for name in ("charge", "reserve")]


shop = Agent(
    "shop", ScriptedModel(turn), tools=[charge, tool(charge, name="reserve", idempotent=True)]
)
