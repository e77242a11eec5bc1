"""From names in flags, the environment or the configuration to a chain of models."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec

from minutebook.cli.output import note
from minutebook.cli.settings.config import Config
from minutebook.cli.settings.schema import ModelTable, listed
from minutebook.errors import ConfigError
from minutebook.models.address import locate
from minutebook.models.errors import unknown_name
from minutebook.models.model import Model
from minutebook.models.protocol import LanguageModel, ModelSpec
from minutebook.models.settings import Settings

KEY_VARIABLE = "MINUTEBOOK_API_KEY"


class Choice(NamedTuple):
    names: Sequence[str]
    source: str  # where they came from, in the user's terms


class Link(NamedTuple):
    """One model of a chain, and its name in the configuration if it has one."""

    model: LanguageModel
    alias: str = ""


def configured(
    config: Config, base_url: str | None, preferred: Choice | None = None
) -> Choice | None:
    """The default model that the user has set. For a `base_url` there must be one."""
    if name := os.environ.get("MINUTEBOOK_MODEL", "").strip():
        return Choice([name], "MINUTEBOOK_MODEL")
    files = (file for file in config.files if file.document.model)
    choice = preferred or next((Choice(listed(f.document.model), str(f.path)) for f in files), None)
    if base_url and not choice:
        raise ConfigError("--base-url needs --model, the name that this server has for it")
    return choice


def seal(base_url: str | None) -> str:
    """A mark of the present key at this host, too short to give the key away."""
    if not base_url or not (key := _own_key()):
        return ""
    url = locate(None, None, base_url).url
    assert url
    given = f"{url.scheme} {url.hostname} {url.port} {key}"
    return hashlib.sha256(os.fsencode(given)).hexdigest()[:4]


def takes_key(base_url: str | None, sealed: str) -> bool:
    """Whether the key is the one that the user gave for this recorded host, with --base-url."""
    return bool(sealed) and seal(base_url) == sealed


@cache  # so that a team's roles do not each say it
def tell_key_is_withheld(base_url: str) -> None:
    if _own_key():
        note(f"{KEY_VARIABLE} is not sent to {base_url}; if it is for there, give --base-url")


def chain(
    choice: Choice,
    config: Config,
    base_url: str | None = None,
    with_key: bool = True,
    **overrides: Any,
) -> list[Link]:
    """Each chosen model, followed by its fallbacks. Only the chosen ones move to `base_url`."""
    seen: set[str] = set()
    key = _own_key() if with_key else None

    def links(name: str, source: str, url: str | None) -> Iterator[Link]:
        if name in seen:
            return
        seen.add(name)
        if found := config.model(name):
            table, path = found
            where = f"{path}, [models.{name}]"
            yield Link(_explained(where, table, url, key, **overrides), "" if url else name)
            for fallback in listed(table.fallback):
                yield from links(fallback, where, None)
        elif ":" not in name and not url and (known := config.names("models")):
            raise ConfigError(f"{source}: {unknown_name('model', name, known)}")
        else:
            yield Link(_explained(source, name, url, key, **overrides))

    return [link for name in choice.names for link in links(name, choice.source, base_url)]


def recorded(
    specs: Sequence[ModelSpec],
    aliases: Sequence[str],
    sealed: str,
    config: Config,
    base_url: str | None,
    own: Sequence[LanguageModel],
) -> list[Link]:
    """A session's models. The configuration, or its agent's `own`, give back their secrets."""
    links: list[Link] = []
    for number, spec in enumerate(specs):
        alias = aliases[number] if number < len(aliases) else ""
        if base_url and number == 0:
            spec, alias = msgspec.structs.replace(spec, base_url=base_url), ""
        if found := config.model(alias):
            links.append(Link(_explained(f"{found[1]}, [models.{alias}]", found[0]), alias))
        elif number and (same := [model for model in own if model.spec == spec]):
            links.append(Link(same[0]))
        elif not alias and takes_key(spec.base_url, sealed):
            links.append(Link(Model.from_spec(spec, _own_key())))
        else:
            url = spec.base_url
            if url and number == 0 and not locate(spec.provider, None, url).takes_key:
                tell_key_is_withheld(url)
            links.append(Link(Model.from_spec(spec)))
    return links


def _explained(
    source: str,
    model: str | ModelTable,
    base_url: str | None = None,
    key: str | None = None,
    **overrides: Any,
) -> LanguageModel:
    try:
        return _model(model, base_url, key if base_url else None, overrides)
    except ConfigError as error:
        problem = str(error).replace(
            "a base_url", "--base-url" if source == "--model" else "a base_url"
        )
        raise ConfigError(f"{source}: {problem}") from error


def _model(
    model: str | ModelTable, base_url: str | None, key: str | None, overrides: dict[str, Any]
) -> LanguageModel:
    if isinstance(model, str):
        return Model(model, base_url=base_url, api_key=key, **overrides)
    if base_url:  # the table's key and headers are meant for the table's host
        settings = model.public()
    else:
        settings = model
        if model.api_key_env and not (key := os.environ.get(model.api_key_env, "").strip()):
            raise ConfigError(f"it needs a key: set {model.api_key_env}")
    given: dict[str, Any] = msgspec.to_builtins(settings)
    options = {
        name: given[name] for name in Settings.__struct_fields__ if name in given
    } | overrides
    return Model(model.name, model.api, base_url=base_url or model.base_url, api_key=key, **options)


def _own_key() -> str | None:
    return os.environ.get(KEY_VARIABLE, "").strip() or None
