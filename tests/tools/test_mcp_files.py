"""`mcpServers` files, as the programs that keep them and the people who edit them save them."""

import json
import random
import shlex
import sys

import pytest
from tools.helpers import SHOP, Run

from minutebook import ConfigError
from minutebook.testing import call
from minutebook.tools import mcp_servers


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


async def test_claude_desktops_file_asks_before_each_call_that_it_does_not_allow(
    runtime, shop, tmp_path
):
    entry = {"command": sys.executable, "args": [str(SHOP), "shop"], "alwaysAllow": ["add"]}
    off = {"command": "${NOT_SET}", "disabled": True}
    servers = {"shop": entry | {"disabledTools": ["hang"]}, "off": off, "no": {"enabled": "False"}}
    file = save(tmp_path / "config.json", {"globalShortcut": "", "mcpServers": servers})
    calls = call("shop__add", a=1, b=1), call("shop__pay", cents=1)

    run = await Run.of(runtime, mcp_servers(file), *calls)
    assert [each.tool for each in run.result.pending] == ["shop__pay"]
    assert "shop__hang" not in run.offered and not run.notices
    run = await Run.of(runtime, mcp_servers(file, approval=False), *calls)
    assert run.shown == ["2", "paid 1"]


async def test_vs_codes_file_with_comments_inputs_and_an_env_file(
    runtime, shop, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("MCP_INPUT_THE_TOWN", "Oslo")
    save(tmp_path / ".env", "\ufeff# mine\r\nexport A='from file'\r\nB=overridden\r\n")
    text = """\ufeff{ // "servers": 1
      "inputs": [{"id": "size", "type": "promptString", "default": "big"},],
      /* the shop,
         and no more */
      "servers": {"shop": {
        "type": "stdio", "command": "${env:PYTHON}", "envFile": "${workspaceFolder}/.env",
        "args": [SHOP, "${workspaceFolder}${/}shop",],
        "env": {"B": "${input:the-town} ${input:size} ${NONE:-x}", "C": 8, "D": "a//b /*c*/ ,]$E"},
      },},
    }""".replace("SHOP", json.dumps(str(SHOP))).replace("\n", "\r\n")
    servers = mcp_servers(save(tmp_path / ".vscode/mcp.json", text), approval=False)
    seen = json.loads((await Run.of(runtime, servers, call("shop__environment"))).shown[0])
    assert [seen[name] for name in "ABCD"] == ["from file", "Oslo big x", "8", "a//b /*c*/ ,]$E"]


@pytest.mark.parametrize("shop", ["sse"], indirect=True)
async def test_cursors_file_with_a_whole_command_line_and_an_untyped_url(runtime, shop, tmp_path):
    line = shlex.join([sys.executable, str(SHOP), str(shop.folder)])
    servers = {"near": {"command": line}, "far": {"url": shop.url, "headers": {"X-A": " ${A:-b}"}}}
    file = save(tmp_path / ".cursor/mcp.json", {"mcpServers": servers})
    calls = call("near__add", a=1, b=1), call("far__environment")
    run = await Run.of(runtime, mcp_servers(file, approval=False), *calls)
    assert run.shown[0] == "2" and json.loads(run.shown[1])["x-a"] == "b"


def test_vs_codes_settings_and_keys_in_another_case_are_read(tmp_path):
    settings = {"editor.tabSize": 2, "mcp": {"Servers": {"a": {"Command": "x", "env": None}}}}
    assert [each.name for each in mcp_servers(save(tmp_path / "s.json", settings))] == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        ('{\n// c\n"mcpServers": {"a": {"command": "C:\\x"}}}', r"line 3.*each \\ of a path"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 2**23, "limit of 4 MiB"),
        ({"a": {"command": "x"}}, "must be of the form"),
        ('{"mcpServers": {"a": {}}, "mcpServers": {"b": {}}}', "'mcpServers' comes twice"),
        ({"mcpServers": {"a": {}}}, "'a': give either a command or a url"),
        ({"mcpServers": {"a": "x"}}, "'a': it must be an object"),
        ({"mcpServers": {"a": {"command": "x", "args": "-y"}}}, "args must be a list"),
        ({"mcpServers": {"a": {"command": "x", "disabled": "maybe"}}}, "true or false"),
        ({"mcpServers": {"a": {"command": "x", "env": {"K": "${NO_KEY}"}}}}, "variable NO_KEY"),
        ({"servers": {"a": {"command": "${input:api-key}"}}}, "MCP_INPUT_API_KEY"),
        ({"servers": {"a": {"command": "${command:pick}"}}}, "is unknown here"),
        ({"servers": {"a": {"type": "ws", "url": "ws://127.0.0.1"}}}, "its type must be"),
        ({"servers": {"a": {"command": "x", "envFile": "none"}}}, "variables .*none: it cannot"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_its_fix(tmp_path, content, message):
    with pytest.raises(ConfigError, match=f"mcp.json: .*{message}"):
        mcp_servers(save(tmp_path / "mcp.json", content))


def test_any_entry_gives_a_server_or_a_clear_error(tmp_path):
    keys = ["command", "args", "env", "cwd", "url", "type"]
    keys += ["headers", "disabled", "alwaysAllow", "tools", "envFile"]
    values = ["x", "'", "", "\0", "http://127.0.0.1", "http://[", "${", 1, None, [], [{}], {"a": 1}]
    chance, read = random.Random(1), 0
    for _ in range(1000):
        entry = {key: chance.choice(values) for key in ["command", *chance.sample(keys, 2)]}
        try:
            read += len(mcp_servers(save(tmp_path / "mcp.json", {"servers": {"a": entry}})))
        except ConfigError as error:
            assert str(error).startswith(f"{tmp_path}/mcp.json: MCP server 'a': ")
    assert read > 20
