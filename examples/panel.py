"""A panel of three bots, which people join from a browser.

    python examples/panel.py openai:gpt-5-mini [PORT]

It needs the `server` extra. Open the links that it prints. The host can pause the panel, change its
bots and make more links. After a restart the same panel goes on.
"""

import secrets
import sys
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI

from minutebook import Bot, RoomConfig, SessionNotFound
from minutebook.server import Server

PANEL = RoomConfig(
    [
        Bot("Ada", "You are an engineer, who asks what it takes to build.", role="engineer"),
        Bot("Bo", "You are an economist, who asks who pays.", role="economist"),
        Bot("Cy", "You are a sceptic, who asks what could go wrong.", role="sceptic"),
    ],
    topic="Should our town centre be free of cars?",
    global_system_prompt="You are on a public panel. Answer in two or three sentences.",
)


def main(model: str, port: str = "8000") -> None:
    key, address = secrets.token_urlsafe(), f"http://127.0.0.1:{port}"
    server = Server("panel.db", models=[model], key=key)

    @asynccontextmanager
    async def lifespan(app: FastAPI):
        async with server.lifespan():
            try:
                await server.runtime.room("panel").info()
            except SessionNotFound:
                room = await server.runtime.create_room(PANEL, id="panel")
                # Only their hashes are stored, so these two are shown once. They go on working.
                print(f"talk: {address}/#room={room.tokens.talker}")
                print(f"watch: {address}/#room={room.tokens.observer}")
            print(f"host: {address}/#key={key}", flush=True)
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/", server)
    uvicorn.run(app, port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
