"""What every test gets: a home of its own, no provider's key, and real models on request."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import pytest
from databases import Bouncer, Postgres

from minutebook import Runtime

TEMPLATE = Path(__file__).parent / "real/chatml-tools.jinja"
USER_ENVIRON = dict(os.environ)
USER_SETTING = re.compile(
    r"MINUTEBOOK_(?!TEST_|RECORDINGS$).*|XDG_\w+_HOME|(OLLAMA|OTEL)_.*|PG[A-Z]+|HF_TOKEN"
    r"|.*_(API_KEY|AUTH_TOKEN|BASE_URL|API_BASE)"
)
REAL_MODEL_FIXTURES = {"llama_url", "small_model"}


@pytest.fixture(scope="session", autouse=True)
def _without_user_settings(tmp_path_factory):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(cache / "huggingface"))
        for name in filter(USER_SETTING.fullmatch, list(os.environ)):
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # for wider-scoped fixtures
        yield


@pytest.fixture(autouse=True)
def _own_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store" / "sessions.db"


@pytest.fixture
async def runtime(store):
    async with Runtime(store) as runtime:
        yield runtime


@pytest.fixture
async def other(runtime, store):
    """A second runtime on the same file, which knows only what another process would."""
    async with Runtime(store) as other:
        yield other


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL server that all tests share."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty store, in a schema of its own, whose user is no superuser."""
    return postgres.url()


@pytest.fixture
def own_postgres():
    """A server for this test alone, which it may `stop`, `start` and `restart`."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    """PgBouncer in transaction mode, in front of the shared server."""
    with Bouncer(postgres) as bouncer:
        yield bouncer


@pytest.fixture(params=["sqlite", "postgres"])
def stores(request, tmp_path):
    """For simulations: `new()` is an empty store, and one case in `stride` is run on its kind."""
    if request.param == "sqlite":
        numbers = itertools.count()
        return SimpleNamespace(new=lambda: tmp_path / f"{next(numbers)}.db", stride=1)
    stride = int(os.environ.get("MINUTEBOOK_TEST_POSTGRES_STRIDE", "17"))
    return SimpleNamespace(new=request.getfixturevalue("postgres").url, stride=stride)


@pytest.fixture(scope="session")
def user_environ():
    """The environment from before the tests, for installers that need the user's settings."""
    return USER_ENVIRON


@pytest.fixture
def small_model(monkeypatch):
    """The name of a real model for the embedded engine. Tests never download it themselves."""
    from minutebook.models.embedded import default, files

    if not files.on_disk(default.FALLBACK):
        pytest.skip(f"{default.FALLBACK} is not downloaded; see scripts/llama")
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")  # more collapse when another core is busy
    return default.FALLBACK


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """The base URL of a real llama.cpp server with SmolLM2-360M-Instruct."""
    program = shutil.which(os.environ.get("MINUTEBOOK_TEST_LLAMA_SERVER", "llama-server"))
    weights = os.environ.get("MINUTEBOOK_TEST_GGUF", "")
    if not program:
        pytest.skip("no llama-server on PATH or in MINUTEBOOK_TEST_LLAMA_SERVER; see scripts/llama")
    if not os.path.isfile(weights):
        pytest.skip("MINUTEBOOK_TEST_GGUF names no model file; see scripts/llama")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--chat-template-file", TEMPLATE, "-c", "2048", "-np", "1"]
    command += ["-t", "1"]  # more threads collapse when another core is busy
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 90
        while not _is_healthy(port):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"llama-server did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def _is_healthy(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all the real models, so that only one of them computes at a time."""
    for item in items:
        if REAL_MODEL_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.real)
            item.add_marker(pytest.mark.xdist_group("real"))
            item.add_marker(pytest.mark.timeout(300))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    rule = os.environ.get("MINUTEBOOK_TEST_NO_SKIPS")
    if rule and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if rule != "but-recordings" or "recordings" not in reason.lower():
            report.outcome = "failed"
            report.longrepr = f"nothing may skip under MINUTEBOOK_TEST_NO_SKIPS. {reason}"
    return report
