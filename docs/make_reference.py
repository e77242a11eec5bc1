"""Writes api.md from the source. Run it after you change a public name, signature or docstring."""

import ast
import inspect
import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import minutebook

PAGE = Path(__file__).with_name("api.md")
OPENING = """\
# API reference

Every public name, as `docs/make_reference.py` reads it from the source.
[The other pages](README.md) explain them. A function that is marked async is awaited.
"""
GUIDES = {
    "hooks": "[Hooks](hooks.md). A point's two types are its subject and what a hook may return",
    "tools": "[MCP](mcp.md), [skills](skills.md), [the workspace](workspace.md) and the like",
    "rooms": "[Rooms](rooms.md)",
    "server": "[The server](server.md)",
    "team": "[The coding team](coding.md)",
    "tui": "[The TUI](tui.md)",
    "testing": "[Testing agents](testing.md)",
}
# These have no underscore, as other parts of Minutebook call them.
INTERNAL = {
    "Agent": "member find adopt check_budget tool_specs toolsets team redaction",
    "Attempt": "spend",
    "Caller": "scope may_use may_answer require stored_id shown_id",
    "Compaction": "chain",
    "Context": "scope on_progress",
    "Limits": "within exceeded",
    "MCPServer": "own_files",
    "Replied": "call_name",
    "Runtime": "store",
    "Settings": "public",
    "Team": "listed_as agent",
    "TeamOptions": "budget",
    "Telemetry": "attend observe leave work ask call body",
    "Tool": "parse invoke",
    "Workspace": "judge",
}
HANDLES = "Memories", "Room", "Session", "Task"  # only a runtime makes them
Function = ast.FunctionDef | ast.AsyncFunctionDef


def is_ours(thing):
    return thing.__module__.startswith("minutebook.")


@cache
def body_of(module):
    return ast.parse(inspect.getsource(sys.modules[module])).body


def node_of(name, module):
    """The statement that defines a name, through any imports. Of overloads, the last."""
    for node in reversed(body_of(module)):
        match node:
            case ast.ImportFrom() if name in [each.name for each in node.names]:
                return node_of(name, node.module)
            case ast.Assign(targets=[ast.Name(id)]) | ast.AnnAssign(ast.Name(id)) if id == name:
                return node
            case _ if getattr(node, "name", None) == name:
                return node
    raise LookupError(f"{module} does not define {name}")


def members(cls, kind):
    """Its statements of a kind by name, with those that it inherits."""
    nodes = [node_of(c.__name__, c.__module__) for c in reversed(cls.__mro__) if is_ours(c)]
    found = [each for node in nodes for each in node.body if isinstance(each, kind)]
    return {getattr(each, "name", None) or each.target.id: each for each in found}


def code(text):
    text = re.sub(r"Annotated\[(\w+), Meta\(.*?\)\]", r"\1", text)
    text = text.replace("_Amount", "float").replace("_Count", "int")
    text = re.sub(r"(: |\[|\| )'([A-Z][^']*)'", r"\1\2", text)  # forward references
    text = re.sub(r"field\(default_factory=(\w+)\)", r"\1()", text)
    text = re.sub(r"\b([a-z]|accounts)\.(?=[A-Z])", "", text)
    return "`" + re.sub(r" ?= ?", " = ", text) + "`"


def line(text, docstring, indent=""):
    summary = " ".join((docstring or "").split("\n\n")[0].split())
    is_prose = summary and not summary.startswith("Args:")
    return f"{indent}- {text}" + (f"<br>{summary}" if is_prose else "")


def prefix(node):
    yields = any(isinstance(each, ast.Yield) for each in ast.walk(node))
    return "async " * (isinstance(node, ast.AsyncFunctionDef) and not yields)


def parameters(node):
    return re.sub(r"^(self|cls)\b(, )?(/, )?", "", ast.unparse(node.args))


def function(node):
    """What follows its name."""
    returns = ast.unparse(node.returns).strip("'")
    if "property" in " ".join(map(ast.unparse, node.decorator_list)):
        return f": {returns}"
    return f"({parameters(node)}) -> {returns}"


def hidden(cls):
    return " ".join(INTERNAL.get(each.__name__, "") for each in cls.__mro__).split()


def constructor(cls):
    if cls.__name__ in HANDLES:
        return ""
    if init := members(cls, Function).get("__init__"):
        return f"({parameters(init)})"
    if not (fields := members(cls, ast.AnnAssign)):
        return ""
    shown = []
    for name, parameter in inspect.signature(cls).parameters.items():
        if name not in fields or name.startswith("_") or name in hidden(cls):
            continue
        if name in ("seq", "at") and minutebook.Entry in cls.__mro__[1:]:
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in shown:
            shown.append("*")
        shown.append(ast.unparse(fields[name]))
    return f"({', '.join(shown)})" if shown else ""


def describe(name, thing, module):
    title = f"**`{name}`**"
    if inspect.ismodule(thing):
        return line(title, thing.__doc__)
    node = node_of(name, thing.__module__ if inspect.isclass(thing) else module)
    if isinstance(node, ast.AnnAssign):
        return line(f"{title}: {code(ast.unparse(node.annotation))}", None)
    if isinstance(node, ast.Assign):
        return line(f"{title} = {code(ast.unparse(node.value))}", None)
    if isinstance(node, Function):
        return line(prefix(node) + title + code(function(node)), ast.get_docstring(node))
    if signature := constructor(thing):
        title += code(signature)
    bases = [base for base in thing.__bases__ if base.__name__ in minutebook.__all__]
    if kinds := [base.__name__ for base in bases if base is not minutebook.Entry]:
        title += f", a kind of `{kinds[0]}`"
    lines = [line(title, ast.get_docstring(node))]
    inherited = [member for base in bases for member in members(base, Function)]
    for member, method in members(thing, Function).items():
        if not member.startswith("_") and member not in hidden(thing) + inherited:
            text = prefix(method) + code(member + function(method))
            lines.append(line(text, ast.get_docstring(method), "  "))
    return "\n".join(lines)


def section(heading, note, things, module=None):
    entries = [describe(name, thing, module) for name, thing in things.items()]
    return f"\n## {heading}\n\n{note}.\n\n" + "\n".join(entries) + "\n"


def exported(module):
    return {name: getattr(import_module(module), name) for name in import_module(module).__all__}


def render():
    rest = dict(sorted({**exported("minutebook.api"), "Task": minutebook.Task}.items()))

    def take(base):
        names = [name for name, c in rest.items() if inspect.isclass(c) and issubclass(c, base)]
        return {name: rest.pop(name) for name in names}

    errors, entries = take(Exception), take(minutebook.Entry)
    sections = [
        section(
            "`minutebook`",
            "See [agents](agents.md), [sessions](sessions.md) and [models](models.md)",
            rest,
            "minutebook.api",
        ),
        section("Errors", "These are in `minutebook` too", errors),
        section("Entries", "So are these [events](events.md). Each has `seq` and `at`", entries),
    ]
    for name, guide in GUIDES.items():
        module = f"minutebook.{name}"
        things = {k: v for k, v in exported(module).items() if k not in minutebook.__all__}
        sections.append(section(f"`{module}`", f"See {guide}", things, module))
    return OPENING + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render())
