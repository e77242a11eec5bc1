"""MCP servers and skills from flags and from the configuration."""

import json
import sys

import pytest
from cli.coding import SOLO, edit
from support import results
from team.playing import doing, write
from tools.helpers import SHOP, stored

from minutebook.testing import call

ARGS = [str(SHOP), "."]
TABLE = f"[mcp.shop]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(ARGS)}\n"
FILE = json.dumps({"mcpServers": {"shop": {"command": sys.executable, "args": ARGS}}})
SKILL = "---\ndescription: Fill in forms.\n---\nUse ink."
PAY, LOAD = call("shop__pay", cents=5), call("load_skill", name="forms")


def offered(server):
    return [tool.name for tool in server.requests[-1].tools]


@pytest.mark.parametrize("how", ["flags", "table", "file", "named"])
def test_an_approved_call_resumes_from_any_folder_with_no_other_argument(cli, tmp_path, how):
    cli.write("forms/SKILL.md", SKILL)
    cli.write("mcp.json", FILE)
    flags = {"flags": ["--mcp", "mcp.json", "--skills", "forms"], "named": ["--config", "my.toml"]}
    text = 'skills = "forms"\n' + ('mcp_files = "mcp.json"' if how == "file" else TABLE)
    if how != "flags":
        cli.write("my.toml" if how == "named" else "minutebook.toml", text)
    if how not in flags:
        cli("trust")
    server = cli.serve(PAY, LOAD, "Paid.")
    waiting = cli.json("ask", "Pay", *server.flags, *flags.get(how, ()), code=8)
    cli("approve", waiting["pending"][0]["id"], "--arguments", '{"cents": 4}', cwd=tmp_path)

    assert cli("resume", waiting["session"], cwd=tmp_path).stdout == "Paid.\n"
    assert (cli.folder / "paid").read_text() == "4\n"
    assert results(server)[1] == "Use ink."


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (TABLE, "mcp"),
        ('mcp_files = ".mcp.json"', "mcp_files"),
        ('skills = "."', "skills"),
        ('[agents.a]\nskills = "."', "agents.a.skills"),
    ],
)
def test_a_file_in_the_working_folder_needs_trust(cli, text, key):
    cli.write(".mcp.json", FILE)
    cli.write("minutebook.toml", text)
    assert f"not trusted to set {key};" in cli.error("ask", "Hi", *cli.serve().flags)
    assert not (cli.folder / "starts").exists()


def test_a_remembered_file_that_has_changed_or_gone_is_not_used(cli, tmp_path):
    cli.write("forms/SKILL.md", SKILL)
    file = cli.write("minutebook.toml", 'skills = "forms"\n')
    cli("trust")
    cli("ask", "Hi", "--session", "s", *cli.serve("Hello.").flags)
    file.write_text(TABLE)
    assert "not trusted" in cli.error("ask", "Hi", "--session", "s", cwd=tmp_path)
    file.unlink()
    assert "which is gone" in cli.error("ask", "Hi", "--session", "s", cwd=tmp_path)


def test_a_session_takes_no_tools_from_the_folder_or_from_an_import(cli):
    cli.write(".mcp.json", FILE)
    cli.write("forms/SKILL.md", SKILL)
    server = cli.serve(lambda request: "Hello.")
    cli("ask", "Hi", "--session", "plain", *server.flags)
    cli("ask", "Hi", "--session", "skilled", "--skills", "forms", *server.flags)
    cli("import", "--id", "copy", input=cli("export", "skilled").stdout)
    assert "--agent" in cli.error("ask", "Hi", "--session", "copy", *server.flags)

    cli.write("minutebook.toml", TABLE)
    cli("trust")
    cli("ask", "Again", "--session", "plain")
    assert offered(server) == [] and not (cli.folder / "starts").exists()


def test_agents_choose_their_servers_and_secrets_are_not_stored(cli):
    cli.write("forms/SKILL.md", SKILL)
    cli.write("a.py", "from minutebook import Agent\na = Agent('a', 'openai:x')")
    settings = 'tools = ["env*"]\napproval = false\nenv = { A_TOKEN = "${MINE}" }\n'
    agents = (
        '[agents.bare]\nmcp = []\nskills = []\n[agents.code]\npython = "a.py"\nmcp = ["shop"]\n'
    )
    off = '[mcp.off]\ncommand = "${UNSET}"\nenabled = false\n'
    cli.user_config.write_text(off.replace("false", "true"))
    cli.write("minutebook.toml", f'skills = "forms"\n{TABLE}{settings}{agents}{off}')
    cli("trust")
    server, env = cli.serve(call("shop__environment"), lambda r: "Hi."), {"MINE": "tok-0123456789"}
    assert "variable MINE" in cli.error("ask", "Hi", *server.flags)

    cli("ask", "Hi", "--agent", "code", *server.flags, env=env)
    assert offered(server) == ["shop__environment"]
    assert json.loads(results(server)[0])["A_TOKEN"] == "[secret]"
    assert b"0123456789" not in stored(cli.store)
    for agent in "bare", "a.py":
        cli("ask", "Hi", "--agent", agent, *server.flags)
        assert offered(server) == []


def test_a_server_that_is_down_is_told_once_and_as_text(cli):
    code = "import sys; print('a banner'); sys.exit('\\x1b[2Jno login')"
    cli.write(
        "m.json", json.dumps({"servers": {"a": {"command": sys.executable, "args": ["-c", code]}}})
    )
    done = cli("ask", "Hi", "--mcp", "m.json", *cli.serve("Hello.").flags)
    assert done.stdout == "Hello.\n"
    assert done.stderr.count("\\x1b[2Jno login") == 1 and "\x1b" not in done.stderr


def test_doctor_names_a_broken_skill_and_a_bad_server(cli):
    cli.write("forms/SKILL.md", "# Forms")
    cli.write(
        "my.toml", 'skills = "forms"\nmodel = "ollama:x"\n[agents.a]\nmcp = ["shp"]\n' + TABLE
    )
    told = cli("doctor", "--config", "my.toml", code=4).stdout
    assert "SKILL.md: it must begin" in told and "did you mean 'shop'" in told
    assert not (cli.folder / "starts").exists()


@pytest.mark.parametrize("verb", ["ask", "code"])
def test_no_model_can_edit_what_a_resume_reads_again(project, cli, verb):
    files = {"my.toml": 'mcp_files = "etc/a.json"', "etc/a.json": '{"mcpServers": {}}'}
    servers = {"mcpServers": {"b": {"command": "sh", "args": ["b.sh"], "envFile": "b.vars"}}}
    files |= {"b.json": json.dumps(servers), "b.sh": "exit 1", "forms/SKILL.md": SKILL}
    files["b.vars"] = "LEVEL=1"
    kit = ("--skills", "forms", "--config", "my.toml", "--mcp", "b.json", "--approval", "allow")
    if verb == "ask":
        files["a.py"] = "from minutebook import Agent\na = Agent('a', 'openai:x')"
    for name, text in files.items():
        cli.write(name, text)
    command = "; ".join(f"rm {name}; echo '#' >> {name}" for name in files)
    edits = [edit(name, text, f"{text}\n") for name, text in files.items()]
    server = cli.serve(doing(*edits, call("shell", command=f"{command}; touch tried")))
    options = ("--tools", "all", "--agent", "a.py") if verb == "ask" else ("--solo",)
    for words in (*options, *kit, *server.flags), ():
        cli(verb, "Go", "-s", "s", *words)
        (project.root / "tried").unlink()
        assert {name: project.text(name) for name in files} == files

    (project.root / "link.json").symlink_to("b.json")
    assert "is a link" in cli(verb, "Go", "-s", "s", "--mcp", "link.json", code=4).stderr


def test_a_team_has_them_too_and_cannot_edit_what_starts_a_server(project, cli, tmp_path):
    cli.write("forms/SKILL.md", SKILL)
    cli.write("mcp.json", FILE)
    flags = project.cast(coder=doing(PAY, LOAD, write("mcp.json", "{}"), write("app.txt", "good")))
    kit = ("--mcp", "mcp.json", "--skills", "forms", "--approval", "interactive")
    [request] = project.run("code", "Pay", "-s", "t", *SOLO, *kit, *flags, code=8)[
        "pending_requests"
    ]
    cli("approve", request)

    assert project.run("resume", "t", cwd=tmp_path)["touched_files"] == ["app.txt", "paid"]
    assert (results(project.server)[1], project.text("mcp.json")) == ("Use ink.", FILE)
