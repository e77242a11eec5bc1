"""Real PostgreSQL and PgBouncer servers on loopback, for the tests and the benchmarks."""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "hunter2-secret"
# Neither program runs as root.
AS_USER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def program(name):
    folders = [os.environ.get("MINUTEBOOK_TEST_POSTGRES", ""), os.environ["PATH"], "/usr/sbin"]
    folders += sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    if found := shutil.which(name, path=os.pathsep.join(filter(None, folders))):
        return found
    import pytest

    pytest.skip(f"{name} is not installed; see scripts/postgres")


class Server:
    process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="minutebook-"))
        if AS_USER:
            shutil.chown(self.folder, AS_USER["user"])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        try:
            self.set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def url(self, database="app", **settings):
        """That of a new, empty store."""
        settings = {"schema": f"s{secrets.token_hex(6)}", **settings}
        query = "&".join(f"{key}={value}" for key, value in settings.items())
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{self.port}/{database}?{query}"

    def start(self):
        with (log := self.folder / "log").open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, cwd=self.folder, **AS_USER
            )
        deadline = time.monotonic() + 60
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.02)

    def stop(self, crash=False):
        if self.process:
            self.process.send_signal(self.CRASH if crash else signal.SIGINT)
            self.process.wait()

    def restart(self, crash=False):
        """This blocks, so call it with asyncio.to_thread to have the loop go on meanwhile."""
        self.stop(crash)
        self.start()


class Postgres(Server):
    """Unless `durable`, it skips fsync, which only matters if the whole machine fails."""

    CRASH = signal.SIGQUIT

    def __init__(self, durable=False):
        self.settings = {"max_connections": 200, "fsync": "on" if durable else "off"}

    def set_up(self):
        command = [program("initdb"), "--no-sync", "-U", "admin", "-E", "UTF8", "--locale=C"]
        command += ["--auth-local=trust", "--auth-host=md5", "data"]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **AS_USER)
        self.start()
        self.admin(
            "SET password_encryption = md5",  # SCRAM costs each connection some milliseconds
            f"CREATE USER app PASSWORD '{PASSWORD}'",
            "CREATE DATABASE app OWNER app",
            database="postgres",
        )

    def command(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, **self.settings}
        settings["unix_socket_directories"] = self.folder
        return [program("postgres"), "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]

    def is_ready(self):
        status = self.folder / "data/postmaster.pid"
        return status.exists() and "ready" in status.read_text().split()

    def admin(self, *statements, database="app"):
        """Run statements as the superuser, and return what they print."""
        psql = Path(program("postgres")).resolve().with_name("psql")
        command = [psql, "-XAtq", "-v", "ON_ERROR_STOP=1", "-h", self.folder, "-p", str(self.port)]
        command += ["-U", "admin", database, *(f"--command={each}" for each in statements)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Bouncer(Server):
    CRASH = signal.SIGKILL

    def __init__(self, postgres):
        self.postgres = postgres

    def set_up(self):
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\nserver_login_retry = 1\n"
        )
        self.start()

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
