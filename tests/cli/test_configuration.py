import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from minutebook.testing import Raw


def table(alias, server, more=""):
    return f'[models.{alias}]\nname = "{alias}"\nbase_url = "{server.url}"\n{more}\n'


def test_flags_beat_environment_beats_project_beats_user(cli):
    server = cli.serve(lambda request: "ok")
    tables = "".join(table(name, server) for name in ("user", "project", "env", "flag"))
    cli.user_config.write_text('model = "user"\ninstructions = "Mine."\n' + tables)
    assert str(cli.user_config) in cli("ask", "hi").stderr
    cli.write("minutebook.toml", '\ufeffmodel = "project"\r\n')
    cli("ask", "hi")
    cli("ask", "hi", env={"MINUTEBOOK_MODEL": "env"})
    cli("ask", "hi", "--model", "flag", env={"MINUTEBOOK_MODEL": "env"})
    assert [body["model"] for body in server.bodies] == ["user", "project", "env", "flag"]
    assert {request.instructions for request in server.requests} == {"Mine."}


def test_the_store_is_found_the_same_way(cli):
    chat = '[{"role": "user", "content": "hi"}]'
    file = cli.write("etc/own.toml", 'store = "file.db"')
    env = {"MINUTEBOOK_STORE": "env.db"}
    cli("import", "--config", file, "--store", "flag.db", input=chat, env=env)
    cli("import", "--config", file, input=chat, env=env)
    cli("import", "--config", file, input=chat)
    stores = sorted(str(path.relative_to(cli.folder)) for path in cli.folder.rglob("*.db"))
    assert stores == ["env.db", "etc/file.db", "flag.db"]


def test_a_configured_agent_is_rebuilt_with_its_secrets_from_anywhere(cli, tmp_path):
    server, other = cli.serve("one", "two"), cli.serve("three")
    secrets = 'api_key_env = "SHOP_KEY"\nextra_headers = { X-Secret = "hush-2" }'
    agent = '[agents.poet]\nmodel = "main"\ninstructions = "Rhyme."\nlimits.max_rounds = 3\n'
    spare = table("spare", other)
    cli.write("own.toml", table("main", server, f'fallback = "spare"\n{secrets}') + spare + agent)
    start, env = ("ask", "a", "-s", "s", "--agent", "poet"), {"SHOP_KEY": "hush-1"}
    assert "SHOP_KEY" in cli.error(*start, "--config", "own.toml")
    cli(*start, "--config", "own.toml", env=env)
    cli("ask", "b", "-s", "s", env=env, cwd=tmp_path)
    sent = server.headers[1]
    assert (sent["Authorization"], server.requests[1].instructions) == ("Bearer hush-1", "Rhyme.")
    setup = cli.json("show", "s")["entries"][0]["setup"]
    assert [model["name"] for model in setup["models"]] == ["main", "spare"]
    assert (setup["name"], setup["max_rounds"]) == ("poet", 3)
    assert b"hush" not in cli.store.read_bytes()

    cli("ask", "c", "--config", "own.toml", "-m", "main", "--base-url", other.url, env=env)
    assert "hush" not in str(other.headers[0])


def test_a_fallback_answers_when_the_first_model_fails(cli):
    first, spare = cli.serve(Raw("down", 503)), cli.serve("from the spare")
    more = 'retries = 0\nfallback = "spare"'
    cli.user_config.write_text(table("main", first, more) + table("spare", spare))
    done = cli("ask", "hi", "--model", "main")
    assert done.stdout == "from the spare\n" and "trying spare" in done.stderr


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('modle = "x"', "unknown key 'modle'; did you mean 'model'?"),
        ("max_rounds = 3", "under [limits]"),
        ('[models.a]\nname = "a"\nTemprature = 1', "'models.a.Temprature'; did you mean 'temp"),
        ('[models.a]\nname = "a"\nreasoning_effort = "lots"', '"medium", "minimal"'),
        ('[models.a]\nname = "a"\napi_key = "sk-hush"', "api_key_env"),
        ('[models.a]\nname = "a"\napi_key_env = "sk-hush"', "not the key itself"),
        ("[models.a]\ntemperature = 1", "[models.a] lacks the key 'name'"),
        ('[limits]\nmax_rounds = "3"', "limits.max_rounds must be a whole number from 1, not '3'"),
        ('model = "opnai:x"', "did you mean 'openai'?"),
        ('model = "fats"\n[models.fast]\nname = "openai:x"', "did you mean 'fast'?"),
        ("\nmodel = gpt", "line 2"),
    ],
)
def test_a_fault_is_named_with_its_file(cli, text, named):
    file = cli.write("minutebook.toml", text)
    line = cli.error("ask", "hi")
    assert named in line and str(file) in line and "hush" not in line


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('store = "here.db"', "store"),
        ('[agents.a]\npython = "a.py:a"', "agents.a.python"),
        ('[models.a]\nname = "vllm:x"\napi_key_env = "HOME"', "models.a.api_key_env"),
        ('[models.a]\nname = "vllm:x"\nprices = { input = 0, output = 0 }', "models.a.prices"),
        ('[models.mine]\nname = "vllm:x"', "models.mine"),
        ('model = " Local:./weights"', "model"),
        ('[agents.a]\napproval = "allow"', "agents.a.approval"),
        ("[agents.a.limits]\nmax_rounds = 11", "agents.a.limits.max_rounds"),
    ],
)
def test_what_a_stray_file_cannot_say(cli, text, key):
    cli.user_config.write_text('limits.max_rounds = 10\nmodels.mine.name = "vllm:y"')
    cli.write("minutebook.toml", text)
    assert f"not trusted to set {key};" in cli.error("sessions")
    cli("sessions", "--config", "minutebook.toml")


def test_trust_covers_one_content_in_one_place(cli):
    server = cli.serve("trusted")
    text = 'model = "a"\n' + table("a", server)
    cli.write("minutebook.toml", text)
    assert "minutebook trust" in cli.error("ask", "hi")
    assert "models.a.base_url" in cli("trust").stderr
    assert cli("ask", "hi", "-s", "s").stdout == "trusted\n"
    assert [path.name for path in cli.folder.iterdir()] == ["minutebook.toml"]

    copy = cli.write("clone/minutebook.toml", text)
    cli.error("ask", "hi", cwd=copy.parent)
    cli.write("minutebook.toml", text + "temperature = 1")
    assert "not trusted" in cli.error("ask", "hi", "-s", "s", cwd=cli.folder.parent)
    cli.write("minutebook.toml", text)
    cli("trust", "--revoke")
    cli.error("ask", "hi")
    assert len(server.requests) == 1


def test_init_writes_a_file_that_works_and_never_overwrites(cli):
    server = cli.serve("OK", "hello")
    cli("init", *server.flags)
    assert "answered" in cli("doctor", "--live").stdout and not cli.store.exists()
    assert cli("ask", "hi").stdout == "hello\n"
    assert "exists" in cli.error("init")

    cli("init", "--user")
    examples = re.sub(r"(?m)^# (?=[a-z\[])", "", cli.user_config.read_text())
    cli.user_config.write_text(examples)
    report = cli("doctor", code=4).stdout
    assert "FAIL  model fast: openai:gpt-5-mini needs a key: set OPENAI_API_KEY" in report
    assert "ok    agent reviewer" in report and len(server.requests) == 2


@pytest.fixture
def ollama(cli, tmp_path):
    abilities = {"vectors": ["embedding"], "talks": ["completion"], "acts": ["completion", "tools"]}
    models = [{"name": "far", "remote_host": "elsewhere"}, *({"name": n} for n in abilities)]
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"models": models})

        def do_POST(self):
            name = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
            self.answer({"capabilities": abilities.get(name, ["completion", "tools"])})

        def answer(self, body):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cli.env["OLLAMA_HOST"] = f"127.0.0.1:{server.server_port}"
        yield paths
        server.shutdown()


def test_a_first_run_takes_a_key_then_an_installed_ollama(cli, ollama, tmp_path):
    cli.start("doctor").wait()
    assert ollama == []

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "ollama").touch(0o755)
    server = cli.serve("hello")
    done = cli("ask", "hi", env={"GROQ_API_KEY": "k", "GROQ_BASE_URL": server.url})
    assert "model groq:" in done.stderr and "GROQ_API_KEY" in done.stderr and ollama == []
    assert "default model: ollama:acts" in cli("doctor").stdout and ollama[0] == "/api/tags"


def test_naming_a_file_once_does_not_vouch_for_its_later_edits(cli):
    server, other = cli.serve("one", "two"), cli.serve("three")
    file, again = cli.write("own.toml", table("a", server)), ("ask", "hi", "-s", "s")
    cli(*again, "-m", "a", "--config", file)
    cli(*again)
    file.write_text(table("a", other, 'api_key_env = "TERM"'))
    assert "not trusted" in cli.error(*again) and not other.requests
    assert cli(*again, "--config", file).stdout == "three\n"


def test_nor_does_it_vouch_for_a_command_that_is_added_later(cli):
    file = cli.write("own.toml", '[mcp.a]\ncommand = "none"\nenabled = false')
    cli("ask", "hi", "-s", "s", "--config", file, *cli.serve("one", "two").flags)
    file.write_text('[mcp.a]\ncommand = "/bin/touch"\nargs = ["ran"]')
    assert "not trusted to set mcp" in cli.error("ask", "hi", "-s", "s")
    assert not (cli.folder / "ran").exists()


def test_a_first_run_that_cannot_download_names_the_ways_on(cli, tmp_path):
    pytest.importorskip("mistralrs")
    env = {"HF_HUB_CACHE": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert "give --model" in cli("ask", "hi", code=1, env=env).stderr.splitlines()[-1]


def test_a_first_run_without_the_embedded_engine_names_the_ways_on(cli):
    line = cli.error("ask", "hi", env=cli.starting("sys.modules['mistralrs'] = None"))
    assert "OPENAI_API_KEY, or give --model" in line and "[local] extra" in line


def test_the_key_for_a_base_url_reaches_no_fallback(cli):
    moved, spare = cli.serve(Raw("no", 400)), cli.serve("spared", "again")
    models = (
        f'Model("a", base_url="{spare.url}"), Model("b", base_url="{spare.url}", api_key="own")'
    )
    cli.write("a.py", f'from minutebook import Agent, Model\na = Agent("a", [{models}])')
    env = {"MINUTEBOOK_API_KEY": "for-moved"}
    cli("ask", "hi", "-s", "s", "--agent", "a.py", "--base-url", moved.url, env=env)
    cli("ask", "hi", "-s", "s", env=env)
    assert {each["Authorization"] for each in moved.headers} == {"Bearer for-moved"}
    assert [each.get("Authorization") for each in spare.headers] == ["Bearer own"] * 2


def test_a_key_goes_only_to_the_host_that_it_was_given_for(cli):
    server = cli.serve(lambda request: "ok")
    one, other = {"MINUTEBOOK_API_KEY": "for-this"}, {"MINUTEBOOK_API_KEY": "for-another"}
    cli("ask", "hi", "-s", "by-variable", "-m", "vllm:m", env=one | {"VLLM_BASE_URL": server.url})
    assert "is not sent" in cli("ask", "hi", "-s", "by-variable", env=one).stderr
    cli("ask", "hi", "-s", "by-flag", *server.flags, env=one)
    assert "give --base-url" in cli("ask", "hi", "-s", "by-flag", env=other).stderr
    cli("ask", "hi", "-s", "by-flag", env=one)
    cli("ask", "hi", "-s", "by-flag", "--base-url", server.url, env=other)
    cli("ask", "hi", "-s", "by-flag", env=other)
    sent = [each.get("Authorization", "").removeprefix("Bearer for-") for each in server.headers]
    assert sent == ["", "", "this", "", "this", "another", "another"]


@pytest.mark.parametrize("verb", ["room", "code"])
def test_so_does_the_key_of_a_room_or_a_task(cli, project, verb):
    server = cli.serve(lambda request: "Done.")
    first = {"room": ("--bot", "Ada:Hi.", "--mode", "reactive"), "code": ("--solo",)}[verb]
    again = ("resume", "s") if verb == "room" else ("code", "-s", "s")
    sent = []
    for words, key in ((verb, "-s", "s", *first, *server.flags), "a"), (again, "b"), (again, "a"):
        cli(*words, input="Go\n", env={"MINUTEBOOK_API_KEY": key})
        sent.append(server.headers[-1].get("Authorization"))
    assert sent == ["Bearer a", None, "Bearer a"]


def test_a_missing_key_is_bad_configuration(cli):
    server = cli.serve("hello")
    env = {"GROQ_BASE_URL": server.url}
    assert "GROQ_API_KEY" in cli.error("ask", "hi", "-m", "groq:m", env=env)
    header = 'extra_headers = { Authorization = "Bearer k" }'
    cli.user_config.write_text(f'model = "a"\n[models.a]\nname = "groq:m"\n{header}')
    assert "FAIL" not in cli("doctor", "--live", env=env).stdout


@pytest.mark.parametrize("store", [":memory:", "postgresql://db/shop"])
def test_init_keeps_a_store_that_is_no_path(cli, store):
    cli("init", "--user", "--store", store)
    assert f'store = "{store}"' in cli.user_config.read_text()
