"""Minutebook with its default settings, on SQLite or PostgreSQL."""

from collections.abc import AsyncIterator

import minutebook
from drivers.base import API_KEY, MAX_ROUNDS, SYSTEM, OnText, Runtime, Setup
from drivers.cli import main
from minutebook import Agent, Model, SessionNotFound, TextDelta


async def open_runtime(setup: Setup) -> AsyncIterator[Runtime]:
    async def work(n: int) -> str:
        """Do one piece of work."""
        return await setup.work(n)

    model = Model(setup.model, base_url=setup.url, api_key=API_KEY)
    agent = Agent("bench", model=model, instructions=SYSTEM, tools=[work], max_rounds=MAX_ROUNDS)
    async with minutebook.Runtime(setup.postgres or setup.db) as runtime:

        async def send(session: str, text: str, on_text: OnText) -> None:
            async for event in runtime.session(agent, session).stream(text):
                if isinstance(event, TextDelta):
                    on_text(event.text)

        async def recover(session: str, on_text: OnText) -> bool:
            try:
                await runtime.session(agent, session).resume()
            except SessionNotFound:
                return False
            return True

        yield Runtime(send, recover)


if __name__ == "__main__":
    main(open_runtime)
