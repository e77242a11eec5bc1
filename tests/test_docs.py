"""The Python in the docs runs, their links lead somewhere, and the references match the code."""

import ast
import asyncio
import inspect
import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
import types
from importlib import import_module
from pathlib import Path

import pytest
from msgspec.inspect import DictType, StructType, type_info

from minutebook import Model, Reply, RoomConfig, Text, TextDelta, ToolCall, Usage
from minutebook.cli.settings.schema import Document, read
from minutebook.cli.verbs import minutebook
from minutebook.models.embedded import EmbeddedModel

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(DOCS.glob("*.md"))]
COMMAND = re.compile(r"(?:^|[|;&] |-m |=\S+ )(?:minutebook|scripts/run) ([a-z]+)([^|;&]*)")


def blocks(text, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def sample(schema, root):
    """Some value that fits."""
    if "$ref" in schema:
        return sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if choices := schema.get("enum"):
        return choices[0]
    if schema.get("type") == "object":
        return {
            name: sample(schema["properties"][name], root) for name in schema.get("required", [])
        }
    return {"integer": 7, "number": 7, "boolean": True, "array": []}.get(schema.get("type"), "7")


async def obliging(model, request, emit):
    """Calls each tool once for each message, and then answers."""
    if request.tools and request.messages[-1].role == "user":
        parts = [
            ToolCall(t.name, json.dumps(sample(t.parameters, t.parameters))) for t in request.tools
        ]
    else:
        schema = request.output and request.output.schema
        parts = [Text(json.dumps(sample(schema, schema)) if schema else "All done.")]
        emit(TextDelta(parts[0].text))
    return Reply(tuple(parts), Usage(10, 5))


async def no_window(model):
    return None


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page.read_text())], ids=lambda page: page.name
)
async def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in Model, EmbeddedModel:
        monkeypatch.setattr(kind, "respond", obliging)
        monkeypatch.setattr(kind, "window", no_window, raising=False)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    for block in blocks(page.read_text()):
        code = compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if "asyncio.run(" in block:
            await asyncio.to_thread(eval, code, vars(module))
        elif inspect.iscoroutine(running := eval(code, vars(module))):
            await running


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_index_lists_every_page():
    linked = re.findall(r"\]\(([\w-]+\.md)", (DOCS / "README.md").read_text())
    assert {page.name for page in DOCS.glob("*.md")} - {"README.md"} == set(linked)


def test_the_api_reference_is_what_the_source_gives():
    page = (DOCS / "api.md").read_text()
    render = runpy.run_path(DOCS / "make_reference.py")["render"]
    assert page.splitlines() == render().splitlines(), "run docs/make_reference.py"
    for module in "", ".hooks", ".rooms", ".server", ".team", ".testing", ".tools", ".tui":
        names = import_module(f"minutebook{module}").__all__
        assert [name for name in names if f"**`{name}`**" not in page] == []


def options_of(verb):
    parameters = minutebook.commands[verb].params
    names = [name for each in parameters for name in each.opts + each.secondary_opts]
    return {"--help", "-h", *(name for name in names if name.startswith("-"))}


def options_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def snippets(page):
    """Each line of shell, and each piece of code in the prose."""
    text = page.read_text().replace("\\\n", "")
    for block in blocks(text, "sh"):
        yield from block.splitlines()
    text = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    yield from re.findall(r"^    (\S.*)", text, re.MULTILINE)
    yield from (" ".join(each.split()) for each in re.findall(r"`([^`]+)`", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_name_real_verbs_and_options(page):
    for snippet in snippets(page):
        bare = re.sub(r""""[^"]*"|'[^']*'| #.*""", "", snippet)
        assert not re.match("from minutebook.* import", bare), "fence it, so that it is run"
        for verb, rest in COMMAND.findall(bare):
            assert verb in minutebook.commands, snippet
            assert options_in(rest) <= options_of(verb), snippet


def rows(page, heading):
    """The cells of the table whose first column has this heading."""
    table = (DOCS / page).read_text().partition(f"\n| {heading} |")[2].partition("\n\n")[0]
    return [line[2:].split(" | ") for line in table.splitlines()[2:]]


def test_the_command_reference_has_every_verb_and_option_and_no_other():
    page, listed = (DOCS / "cli.md").read_text(), set()
    for usage, about in rows("cli.md", "Verb"):
        verbs = re.findall(r"`([a-z]+)", usage)
        listed.update(verbs)
        own = options_in(" ".join(re.findall(r"`(-[^`]*)`", about)) + usage)
        assert own <= {option for verb in verbs for option in options_of(verb)}, usage
    assert listed == set(minutebook.commands)

    real = {option for verb in listed for option in options_of(verb) if option.startswith("--")}
    named = {option for option in options_in(page) if option.startswith("--")}
    assert named <= real
    assert {re.sub("^--no-", "--", each) for each in real} == {
        re.sub("^--no-", "--", each) for each in named
    }


def keys_of(kind, path=""):
    if isinstance(kind, DictType) and isinstance(kind.value_type, StructType):
        yield from keys_of(kind.value_type, f"{path}.NAME")
    elif not isinstance(kind, StructType) or path.endswith((".limits", ".models")):
        yield path  # a table within a table has a single row
    else:
        for field in kind.fields:
            yield from keys_of(field.type, f"{path}.{field.name}".lstrip("."))


def test_the_configuration_reference_has_every_key_and_no_other():
    listed = set()
    for cell, _ in rows("configuration.md", "Key"):
        first, *others = re.findall(r"`([\w.]+)`", cell.replace(".ROLE", ""))
        table = first.rpartition(".")[0]
        listed |= {first, *(table + each if each.startswith(".") else each for each in others)}
    assert listed == set(keys_of(type_info(Document)))


def test_every_variable_of_ours_is_documented():
    def variables(files):
        return {name for f in files for name in re.findall(r"\bMINUTEBOOK_\w+", f.read_text())}

    listed = {name.strip("`") for name, _ in rows("configuration.md", "Variable")}
    assert listed == variables(ROOT.glob("src/**/*.py"))


def test_the_toml_examples_are_valid():
    found = [(page.name, block) for page in PAGES for block in blocks(page.read_text(), "toml")]
    assert found
    for name, block in found:
        (RoomConfig.parse if name == "rooms.md" else read)(tomllib.loads(block))


def test_users_code_is_statically_typed(tmp_path):
    (tmp_path / "user.py").write_text("""
from typing import assert_type
from minutebook import Agent, Context, Runtime, hooks, run_sync, tool

@tool(idempotent=True)
def add(ctx: Context[int], n: int) -> int:
    return ctx.deps + n

@hooks.before_call
async def gate(ctx: Context[int], call: hooks.Call) -> hooks.Deny | None:
    return None

@hooks.before_call  # type: ignore[arg-type]
def unsupported(ctx: Context[int], call: hooks.Call) -> hooks.Retry:
    return hooks.Retry()

async def main(runtime: Runtime) -> None:
    typed = Agent("a", "m", output=list[int], tools=[add], hooks=[gate])
    assert_type((await runtime.session(typed).run("hi")).output, list[int])
    assert_type(run_sync(Agent("a", "m"), "hi").output, str)
    assert_type(add(Context(1), 2), int)
""")
    cache = f"--cache-dir={ROOT}/.mypy_cache"
    command = [sys.executable, "-m", "mypy", "--strict", cache, tmp_path / "user.py"]
    environment = os.environ | {"MYPYPATH": f"{ROOT}/src"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
