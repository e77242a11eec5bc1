"""The keys of minutebook.toml, and errors that say what is wrong with one."""

import difflib
import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, inspect

from minutebook.agent.approvals import OnTimeout, Policy
from minutebook.models.providers import Api
from minutebook.models.settings import Settings

_Text = Annotated[str, Meta(min_length=1)]
Names = _Text | Annotated[list[_Text], Meta(min_length=1)]
_Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Tools = Literal["none", "read-only", "all"]


class LimitsTable(Struct, frozen=True):
    max_rounds: Annotated[int, Meta(ge=1)] | None = None
    usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    tokens: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    seconds: _Seconds | None = None


class ModelTable(Settings, frozen=True, kw_only=True):
    name: _Text
    api: Api | None = None
    base_url: _Text | None = None
    api_key_env: _Text | None = None
    fallback: Names | None = None


class ServerTable(Struct, frozen=True):
    command: _Text | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: _Text | None = None
    url: _Text | None = None
    headers: dict[str, str] = {}
    sse: bool = False
    tools: list[_Text] | None = None
    exclude: list[_Text] | None = None
    approval: bool | dict[str, bool] = True
    idempotent: bool | list[_Text] | Literal["hints"] = False
    required: bool = False
    timeout: _Seconds | None = None
    connect_timeout: _Seconds | None = None
    enabled: bool = True


class AgentTable(Struct, frozen=True):
    python: _Text | None = None
    approval: Policy | None = None
    model: Names | None = None
    instructions: str | None = None
    limits: LimitsTable = LimitsTable()
    mcp: list[_Text] | None = None
    skills: _Text | list[_Text] | None = None
    tools: Tools | None = None


class SandboxTable(Struct, frozen=True):
    mode: Literal["auto", "external"] | None = None
    allow_network: bool | None = None
    allow_write: list[_Text] = []
    allow_read: list[_Text] = []
    pass_env: list[_Text] = []


class PolicyTable(Struct, frozen=True):
    allow: list[_Text] = []
    ask: list[_Text] = []
    forbid: list[_Text] = []


class RolesTable(Struct, frozen=True):
    liaison: Names | None = None
    leader: Names | None = None
    architect: Names | None = None
    coder: Names | None = None
    reviewer: Names | None = None
    debugger: Names | None = None
    docs: Names | None = None


class CodeTable(Struct, frozen=True):
    model: Names | None = None
    models: RolesTable = RolesTable()
    limits: LimitsTable = LimitsTable()
    solo: bool | None = None
    keep: bool | None = None
    setup_command: _Text | None = None
    test_command: _Text | None = None
    test_timeout: _Seconds | None = None
    baseline: bool | None = None
    allow_failing: bool | None = None
    max_retries: Annotated[int, Meta(ge=0)] | None = None
    max_coders: Annotated[int, Meta(ge=1)] | None = None
    max_runtime: _Seconds | None = None
    approval: Policy | None = None
    approval_timeout: _Seconds | None = None
    on_timeout: OnTimeout | None = None


class Document(Struct, frozen=True):
    model: Names | None = None
    instructions: str | None = None
    store: _Text | None = None
    limits: LimitsTable = LimitsTable()
    models: dict[str, ModelTable] = {}
    agents: dict[str, AgentTable] = {}
    mcp: dict[str, ServerTable] = {}
    mcp_files: Names | None = None
    skills: Names | None = None
    tools: Tools | None = None
    sandbox: SandboxTable = SandboxTable()
    policy: PolicyTable = PolicyTable()
    code: CodeTable = CodeTable()


_HINTS = {
    "mcpservers": "write a table [mcp.NAME] for each, or name a JSON file in mcp_files",
    "disabled": "write enabled = false under [mcp.NAME]",
    "api_key": "keys do not belong in a file; name their variable with api_key_env",
    "budget_usd": "write usd under [limits] or [code.limits]",
    "deadline": "write seconds under [limits] or [code.limits]",
    "no_baseline": "write baseline = false under [code]",
    "tester": "the Tester is no model; write test_command under [code]",
    "provider": 'it is part of the name, as in name = "openai:gpt-5"',
}
_KINDS: dict[type, str] = {
    inspect.StrType: "text in quotes",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false",
    inspect.ListType: "a list of names",
    inspect.DictType: "a table",
    inspect.StructType: "a table",
}


def listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def read(data: dict[str, Any]) -> Document:
    """Raises ValueError."""
    _check_table(data, Document, "")
    return msgspec.convert(data, Document)


def _check_table(table: dict[str, Any], shape: type[Struct], path: str) -> None:
    fields = {field.name: field for field in msgspec.structs.fields(shape)}
    for key, value in table.items():
        if key not in fields:
            raise ValueError(f"unknown key {path + key!r}; {_suggestion(key, shape)}")
        _check_value(value, fields[key].type, path + key)
    for field in fields.values():
        if field.required and field.name not in table:
            raise ValueError(f"[{path[:-1]}] lacks the key {field.name!r}")


def _check_value(value: object, wanted: Any, path: str) -> None:
    options = _options(wanted)
    match options[0]:
        case inspect.StructType(cls) if isinstance(value, dict):
            return _check_table(value, cls, f"{path}.")
        case inspect.DictType(_, inspect.StructType(cls)) if isinstance(value, dict):
            for name, each in value.items():
                if not isinstance(each, dict):
                    raise ValueError(f"{path}.{name} must be in a table such as [{path}.main]")
                _check_table(each, cls, f"{path}.{name}.")
            return None
    try:
        msgspec.convert(value, wanted)
        if not isinstance(value, float) or math.isfinite(value):
            return None
    except msgspec.ValidationError:
        pass
    # A table or a list may hold a secret.
    is_private = "extra_" in path or path.endswith((".env", ".headers", ".args", "store"))
    given = "" if isinstance(value, dict | list) or is_private else f", not {value!r:.60}"
    raise ValueError(f"{path} must be {' or '.join(map(_describe, options))}{given}")


def _options(wanted: Any) -> list[inspect.Type]:
    info = inspect.type_info(wanted)
    types = info.types if isinstance(info, inspect.UnionType) else (info,)
    return [each for each in types if not isinstance(each, inspect.NoneType)]


def _describe(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.LiteralType):
        return "one of " + ", ".join(f'"{value}"' for value in kind.values)
    if isinstance(kind, inspect.DictType) and isinstance(kind.value_type, inspect.StrType):
        return "a table of text in quotes"
    bounds = (("gt", "above"), ("ge", "from"), ("le", "up to"))
    limits = [
        f"{word} {n:,.0f}" for at, word in bounds if (n := getattr(kind, at, None)) is not None
    ]
    filled = ["that is not empty"] if getattr(kind, "min_length", 0) else []
    return " ".join([_KINDS.get(type(kind), "something else"), *limits, *filled])


def _suggestion(key: str, shape: type[Struct]) -> str:
    known, spelled = shape.__struct_fields__, key.lower().replace("-", "_")
    if spelled in _HINTS:
        return _HINTS[spelled]
    elsewhere = [] if spelled in known else list(_homes(spelled))
    if shape is ModelTable and spelled == "model":
        return "did you mean 'name'?"
    if elsewhere:
        return f"it belongs {' or '.join(elsewhere)}"
    close = difflib.get_close_matches(spelled, known, 1)
    return f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}"


def _homes(key: str) -> Iterator[str]:
    for shape, home in (
        (Document, "above the first table"),
        (LimitsTable, "under [limits]"),
        (ModelTable, "under [models.NAME]"),
        (AgentTable, "under [agents.NAME]"),
        (ServerTable, "under [mcp.NAME]"),
        (CodeTable, "under [code]"),
        (RolesTable, "under [code.models]"),
        (SandboxTable, "under [sandbox]"),
        (PolicyTable, "under [policy]"),
    ):
        if key in shape.__struct_fields__:
            yield home
