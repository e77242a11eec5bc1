"""The agent that the soak serves. Loading it also lets SIGUSR1 ask the server for its tasks."""

import asyncio
import os
import signal

from minutebook import Agent, Model, tool


def lookup(order: str) -> str:
    """Find an order."""
    return f"Order {order} is late. " * 40


@tool(approval=True)
async def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded."


def count_tasks(number, frame):
    print(len(asyncio.all_tasks()), flush=True)


signal.signal(signal.SIGUSR1, count_tasks)
url = os.environ["SOAK_MODEL_URL"]
model = Model("flaky", base_url=url, idle_timeout=1, retry_delay=0.05, rest=0.2)
helper = Agent("helper", model, tools=[lookup])
shop = Agent("shop", model, tools=[lookup, refund, helper])
