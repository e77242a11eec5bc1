"""Where this machine keeps credentials, toolchains and Minutebook's own files."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

from minutebook.tools.shell.layout import real

CONFIGURATION = "minutebook.toml"

# Hidden whole, with the home. Only toolchains are then shown again.
PRIVATE = ("/home", "/Users", "/root", "/run", "/var/run", "/tmp", "/var/tmp", "/mnt", "/media")

_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")

# Hidden even where what is around them is shown, as when the workspace is the home.
_CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials"),
    *(".npmrc", ".pypirc", ".pgpass", ".vault-token", ".terraform.d", ".password-store"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml"),
    *(".config/gh", ".config/gcloud", ".config/git/credentials", ".local/share/keyrings"),
    *(".cache/huggingface/token", ".mozilla", ".config/google-chrome", ".config/chromium"),
    *(".bash_history", ".zsh_history", "Library/Keychains"),
    *("/etc/shadow", "/etc/ssh", "/etc/ssl/private"),
)

# The variable that leads each tool to its folder, as commands have another home.
_TOOLCHAINS = {
    "PYENV_ROOT": ".pyenv",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    "POETRY_VIRTUALENVS_PATH": ".cache/pypoetry/virtualenvs",
    "WORKON_HOME": ".local/share/virtualenvs",
    "RUSTUP_HOME": ".rustup",
    "NVM_DIR": ".nvm",
    "VOLTA_HOME": ".volta",
    "COREPACK_HOME": ".cache/node/corepack",
    "PLAYWRIGHT_BROWSERS_PATH": ".cache/ms-playwright",
    "RBENV_ROOT": ".rbenv",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    **dict.fromkeys(("GOROOT", "JAVA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV"), ""),
}


def credentials() -> list[Path]:
    return [Path.home() / name for name in _CREDENTIALS]


def own_data() -> list[Path]:
    """The default store, snapshots, trust records, and every workspace's caches."""
    kinds = (platformdirs.user_data_path, platformdirs.user_state_path)
    return [*(kind("minutebook", appauthor=False) for kind in kinds), private_folders()]


def own_configuration() -> Path:
    return platformdirs.user_config_path("minutebook", appauthor=False)


def private_folders() -> Path:
    return platformdirs.user_cache_path("minutebook", appauthor=False) / "workspaces"


def toolchains() -> dict[str, str]:
    found = {}
    for name, usual in _TOOLCHAINS.items():
        folder = os.environ.get(name) or (usual and str(Path.home() / usual))
        if os.path.isabs(folder) and os.path.isdir(folder):
            found[name] = folder
    return found


def search_path(root: Path, variable: str = "PATH") -> list[Path]:
    """The user's folders of programs, less any that a command could have written to."""
    folders = map(Path, filter(os.path.isabs, os.environ.get(variable, os.defpath).split(":")))
    return [f for f in folders if not any(real(p).is_relative_to(root) for p in (f, *f.parents))]


def program(name: str, path: list[Path]) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*map(str, path), os.defpath]))


def installations(folder: Path) -> Iterator[Path]:
    """What the programs in a folder on PATH need: it, what they link to, and their libraries."""
    targets = []
    if str(folder) not in _SYSTEM:
        with suppress(OSError), os.scandir(folder) as entries:
            targets = [real(entry.path) for entry in entries if entry.is_symlink()]
    for path in [folder, *filter(os.path.isfile, targets)]:
        yield path
        prefix = next((p.parent for p in (path, path.parent) if p.name == "bin"), None)
        if prefix in (Path.home(), Path.home() / ".local"):
            yield prefix / "lib"
        elif prefix and any(os.path.isdir(prefix / name) for name in ("lib", "libexec")):
            yield prefix
        elif package := re.match(r".*?/node_modules/", str(path)):
            yield Path(package[0])


def virtualenv(root: Path, top: Path) -> Path | None:
    """The project's own, here or in a folder above that belongs to the same repository."""
    for folder in (root, *(each for each in root.parents if each.is_relative_to(top))):
        for name in ".venv", "venv", "env", ".env":
            if os.path.isfile(folder / name / "pyvenv.cfg"):
                return folder / name
    return None


def python_behind(venv: Path) -> Path | None:
    """It must prove to be a Python, as a command can point the link anywhere."""
    prefix = real(venv / "bin/python").parent.parent
    with suppress(OSError):
        return prefix if any(prefix.glob("lib/python*/os.py")) else None
    return None


def sockets(known: list[Path]) -> Iterator[Path]:
    """The host's Unix sockets: a read-only mount does not keep a command from connecting."""
    with suppress(OSError):
        rows = os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()[1:]
        names = {fields[7] for row in rows if len(fields := row.split(None, 7)) > 7}
        # One that is mounted into a container is not on that list.
        mounts = os.fsdecode(Path("/proc/self/mounts").read_bytes())
        names |= set(re.findall(r"^\S+ (\S*(?:sock|agent)\S*)", mounts, re.MULTILINE))
        yield from (Path(name) for name in names if name.startswith("/"))
        last_parts = set(map(os.path.basename, names))  # some were bound by a relative name
        yield from (path for path in known if path.name in last_parts)
