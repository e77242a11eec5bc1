"""Writing a first minutebook.toml, and trusting one."""

import json
from pathlib import Path

from minutebook.cli.flags import Flags
from minutebook.cli.output import note, say
from minutebook.cli.settings import config
from minutebook.cli.settings import trust as records
from minutebook.errors import ConfigError
from minutebook.journal.stores import shown
from minutebook.models.model import Model

_EXAMPLES = """\
# instructions = "Answer briefly."

# [limits]
# max_rounds = 20
# usd = 2.50                        # for a whole session
# seconds = 600                     # for one run

# [models.fast]                     # then: --model fast
# name = "openai:gpt-5-mini"
# temperature = 0.2
# fallback = ["ollama:qwen3"]

# [agents.reviewer]                 # then: --agent reviewer
# model = "fast"
# instructions = "Review what you are given, and list its faults."

# [code]                            # for `minutebook code`
# test_command = "make test"
# models = { reviewer = "fast" }

# [mcp.time]                        # an MCP server; each call asks for approval
# command = "uvx"
# args = ["mcp-server-time"]
"""


def init(flags: Flags, user: bool) -> None:
    path = config.user_file() if user else Path(config.absolute(flags.config or config.NAME))
    content = _first_file(flags, elsewhere=path.parent != Path.cwd()).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise ConfigError(f"{path} exists already; edit it, or move it away first") from None
    records.grant(path, content)  # it says only what the user has just typed
    say(str(path))
    note("edit it, then check it with `minutebook doctor`")


def trust(flags: Flags, revoke: bool) -> None:
    path = Path(config.absolute(flags.config or config.NAME))
    if revoke:
        records.revoke(path)
        return note(f"{path} is not trusted any more")
    if not path.is_file():
        raise ConfigError(f"there is no {path} to trust; `minutebook init` writes one")
    file, own = config.read(path), config.load_from(None).files
    keys = records.guarded_keys(file.data, own)
    records.grant(path, file.content)
    note(f"trusted {path} until it changes" + (f"; it sets {', '.join(keys)}" if keys else ""))


def _first_file(flags: Flags, elsewhere: bool) -> str:
    if flags.base_url and len(flags.model) != 1:
        raise ConfigError("--base-url needs one --model, the name that this server has for it")
    for name in flags.model:
        Model(name, base_url=flags.base_url)  # refuses a bad name or URL
    names = ["main"] if flags.base_url else list(flags.model)
    lines = ["# Flags beat the environment, which beats this file.", ""]
    if names:
        lines.append(f"model = {_toml(names if len(names) > 1 else names[0])}")
    else:
        lines.append('# model = "openai:gpt-5"            # a list is a fallback chain')
    if store := flags.store:  # a path in the file is read from the file's folder
        if elsewhere and config.is_path(store):
            store = config.absolute(store)
        if shown(store) != store:
            raise ConfigError("a password does not belong in a file; set MINUTEBOOK_STORE instead")
        lines.append(f"store = {_toml(store)}")
    text = "\n".join(lines) + "\n" + _EXAMPLES
    if flags.base_url:
        text += f"\n[models.main]\nname = {_toml(flags.model[0])}\n"
        text += f"base_url = {_toml(flags.base_url)}\n"
    return text


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
