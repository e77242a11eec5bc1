"""The variables that commands get, and the home and caches that they have to themselves."""

import hashlib
import os
import re
import shutil
import site
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from minutebook.reading import read_bytes
from minutebook.tools.shell import places
from minutebook.tools.shell.layout import real

_HARMLESS = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TMPDIR|TZ|LANG|LANGUAGE|LC_[A-Z]+|CI|CC|CXX|PKG_CONFIG_PATH"
    r"|LD_LIBRARY_PATH|PYTHON(PATH|DONTWRITEBYTECODE|UTF8)|(PYENV|RBENV)_VERSION|RUSTUP_TOOLCHAIN"
    r"|UV_PYTHON|GOFLAGS|GOTOOLCHAIN|DEVELOPER_DIR|SDKROOT"
)
# Installers need these offline too: their caches and lock files go by the index's address.
_INDEXES = re.compile(
    r"(PIP|UV)_((DEFAULT_|EXTRA_)?INDEX(_URL)?|FIND_LINKS|TRUSTED_HOST|CONSTRAINT|NATIVE_TLS)"
    r"|(NPM_CONFIG|YARN|COREPACK_NPM)_REGISTRY|GO(PROXY|PRIVATE|NOPROXY|NOSUMDB|SUMDB)"
    r"|CARGO_REGISTRIES_\w+_(INDEX|PROTOCOL)|COREPACK_INTEGRITY_KEYS",
    re.IGNORECASE,
)
_CERTIFICATES = re.compile(
    r"SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT"
    r"|(GIT_SSL|CARGO_HTTP)_CAINFO|NPM_CONFIG_CAFILE",
    re.IGNORECASE,
)
_PROXIES = re.compile(r"(HTTPS?|ALL|NO)_PROXY", re.IGNORECASE)
_PLAIN = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "PYTHONUNBUFFERED": "1"}
_PLAIN |= {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "GIT_OPTIONAL_LOCKS": "0"}
# Or they would try for minutes, where their caches have the answer.
_OFFLINE = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "npm_config_offline": "true"}
_OFFLINE |= {"GOPROXY": "off", "PIP_RETRIES": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

_SETTINGS = (
    *(".npmrc", ".cargo/config.toml", ".cargo/config", ".config/uv/uv.toml", ".config/go/env"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".gitconfig", ".config/git/ignore"),
    *(".gitignore_global", ".tool-versions", ".config/mise/config.toml"),
)
_LOGIN = re.compile(rb"(?<=://)(?!git@)[^/\s\"']+@")
# Signing goes too, as it would fail without its key.
_SECRET = re.compile(
    rb"(token|password|secret|_auth|key|extraheader|gpgsign)[\"']?[ \t]*[=:]", re.IGNORECASE
)
_DAY = 24 * 3600


def variables(passed: Iterable[str], online: bool, logins: bool) -> dict[str, str]:
    """Only what is on a list. `logins` keeps the passwords in indexes' addresses."""
    chosen, kinds = {}, [_HARMLESS, _CERTIFICATES, *[_PROXIES] * online]
    for name, value in os.environ.items():
        if _INDEXES.fullmatch(name):
            chosen[name] = value if logins else os.fsdecode(_LOGIN.sub(b"", os.fsencode(value)))
        elif any(kind.fullmatch(name) for kind in kinds):
            chosen[name] = value
    chosen |= places.toolchains() | _PLAIN | ({} if online else _OFFLINE)
    return chosen | {name: os.environ[name] for name in passed if name in os.environ}


def certificates() -> list[Path]:
    named = (value for name, value in os.environ.items() if _CERTIFICATES.fullmatch(name))
    return [Path(value) for value in named if os.path.isabs(value)]


def without_logins(settings: bytes) -> bytes:
    lines = _LOGIN.sub(b"", settings).splitlines(keepends=True)
    return b"".join(line for line in lines if not _SECRET.search(line))


def has_no_login(file: Path) -> bool:
    with suppress(ValueError):  # never through a link: closing the store would drop our locks on it
        return not file.is_symlink() and without_logins(text := read_bytes(file, 2**20)) == text
    return False


class Private:
    """One workspace's folders. Commands write `home` and `temp`, so we never do once they exist."""

    def __init__(self, root: Path) -> None:
        self._folder = real(places.private_folders()) / _name_for(root)
        self.home, self.temp = self._folder / "home", self._folder / "tmp"
        self.settings = self._folder / "settings"
        self.originals: dict[Path, Path] = {}  # the user's own file, for each copy in `settings`

    def prepare(self) -> None:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.settings.mkdir(parents=True, exist_ok=True)
        if not self.home.exists():
            new = Path(tempfile.mkdtemp(dir=self._folder))
            for name in _SETTINGS:
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).symlink_to(self._copy_of(name))
            with suppress(OSError):  # another process was quicker
                new.rename(self.home)
            shutil.rmtree(new, ignore_errors=True)
        if self.temp.exists() and self.temp.stat().st_mtime < time.time() - _DAY:
            shutil.rmtree(self.temp, ignore_errors=True)
        self.temp.mkdir(exist_ok=True)
        for name in _SETTINGS:
            copy, original = self._copy_of(name), Path.home() / name
            try:
                _write(copy, without_logins(original.read_bytes()))
                self.originals[copy] = real(original)
            except OSError:
                copy.unlink(missing_ok=True)

    def variables(self) -> dict[str, str]:
        # The cache is on another mount than the workspace, so uv cannot link from it.
        own = {"HOME": str(self.home), "UV_LINK_MODE": "copy"}
        has_packages = os.path.isdir(Path(site.getuserbase()) / "lib")
        return own | ({"PYTHONUSERBASE": site.getuserbase()} if has_packages else {})

    def keep(self, original: Path, content: bytes) -> Path:
        """A file to show in the place of another."""
        return _write(self._folder / _name_for(original), content)

    def _copy_of(self, name: str) -> Path:
        return self.settings / name.replace("/", "-")


def _name_for(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def _write(path: Path, content: bytes) -> Path:
    """Replacing a file undoes a mount on it, so one that is up to date is left alone."""
    if not path.exists() or path.read_bytes() != content:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
        os.replace(file.name, path)
    return path
