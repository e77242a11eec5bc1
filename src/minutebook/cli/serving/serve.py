"""`minutebook serve`: from flags and configuration to a running server."""

import gc
import ipaddress
import os
import secrets
import sys

from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.cli.output import note, say
from minutebook.cli.serving import served
from minutebook.cli.serving.served import KEY_VARIABLE
from minutebook.cli.settings import config as configuration
from minutebook.errors import ConfigError
from minutebook.server import Server, standalone


def serve(
    flags: Flags,
    names: tuple[str, ...],
    host: str,
    port: int,
    public_url: str | None,
    grace: float,
    temporal: str | None,
) -> None:
    if not host.strip():
        raise ConfigError("--host is empty; give 0.0.0.0 to listen on every address")
    config = configuration.load(flags.config)
    agents = [served.agent(flags, config, name) for name in names or config.names("agents")]
    offered = served.models_for_rooms(flags, config)
    given = os.environ.pop(KEY_VARIABLE, "").strip()  # so that no tool's process inherits it
    key = given or secrets.token_urlsafe(32)
    server = Server(
        stores.location(flags),
        agents,
        models=offered,
        key=key,
        public_url=public_url,
        grace=grace,
        temporal=temporal,
    )
    with standalone.listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        bound = ipaddress.ip_address(address)
        if not bound.is_loopback and not (public_url or "").startswith("https:"):
            note("other machines can connect, and without a TLS proxy keys travel in the clear")
        shown = "127.0.0.1" if bound.is_unspecified else f"[{bound}]" if ":" in address else address
        local = f"http://{shown}:{port}"

        def announce() -> None:
            note(f"agents: {', '.join(agent.name for agent in agents) or 'none'}")
            note(f"models for rooms: {', '.join(offered) or 'none; give --model'}")
            if temporal:
                note(f"sessions run on the workers of {temporal}")
            say(f"Serving on {local}")
            if not given:
                say(f"Open {(public_url or local).rstrip('/')}/#key={key}")
                note(f"that key lasts until the server stops; set {KEY_VARIABLE} to keep one")
            sys.stdout.flush()

        gc.freeze()
        standalone.run(server, listener, announce)
