"""Finding a model when the user has named none."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any

from minutebook.cli.building.models import Choice
from minutebook.errors import ConfigError
from minutebook.models.address import locate
from minutebook.models.errors import ModelError
from minutebook.models.providers import PROVIDERS, Provider

OLLAMA_TIMEOUT_SECONDS = 2.0
MAX_OLLAMA_CANDIDATES = 10
_MAX_ANSWER_BYTES = 4 * 1024 * 1024
_BAD_ANSWER = (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError)


def find(say: Callable[[str], None]) -> Choice:
    if choice := at_hand(say):
        return choice
    from minutebook.models.embedded import choose_default

    try:
        return Choice([choose_default(say)], "built in, as no model or key is set")
    except ConfigError as error:
        fix = "set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY, or give --model"
        raise ConfigError(f"no model is set: {fix}. Without one, {error}") from error
    except ModelError as error:
        fix = "check the network, set a provider's key, or give --model"
        raise ModelError(f"{error}; {fix}", error.kind) from error


def at_hand(say: Callable[[str], None]) -> Choice | None:
    """A model that needs no download."""
    for row in PROVIDERS.values():
        if row.default_model and row.key():
            return Choice([f"{row.name}:{row.default_model}"], f"{_key_variable(row)} is set")
    if not shutil.which("ollama"):
        return None
    try:
        if name := _ollama_model():
            return Choice([f"ollama:{name}"], "found in Ollama")
        say("Ollama has no chat model on this machine; `ollama pull qwen3` gets one")
    except _BAD_ANSWER:
        say("Ollama is installed but does not answer; `ollama serve` starts it")
    return None


def _ollama_model() -> str | None:
    """The newest that calls tools, else the newest that chats. Never one in Ollama's cloud."""
    models = _ask_ollama("tags")["models"]
    names: list[str] = [each["name"] for each in models if not each.get("remote_host")]
    chatting = []
    for name in names[:MAX_OLLAMA_CANDIDATES]:
        abilities = [] if "embed" in name else ["completion"]  # for servers too old to say
        with suppress(*_BAD_ANSWER):
            abilities = _ask_ollama("show", {"model": name})["capabilities"]
        if "completion" in abilities:
            if "tools" in abilities:
                return name
            chatting.append(name)
    return next(iter(chatting), None)


def _ask_ollama(path: str, body: object = None) -> Any:
    url = locate("ollama", None, None).url
    assert url and url.hostname
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    with closing(connect(url.hostname, url.port, timeout=OLLAMA_TIMEOUT_SECONDS)) as connection:
        connection.request(
            "POST" if body else "GET",
            f"{url.path.removesuffix('/v1')}/api/{path}",
            json.dumps(body) if body else None,
            {"Content-Type": "application/json"},
        )
        return json.loads(connection.getresponse().read(_MAX_ANSWER_BYTES))


def _key_variable(row: Provider) -> str:
    return next(name for name in row.key_variables if os.environ.get(name, "").strip())
