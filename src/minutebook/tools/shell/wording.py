"""What a model is told about commands."""

import os
import re
from pathlib import Path

from minutebook.tools.shell.layout import Layout, real
from minutebook.tools.shell.settings import Sandbox

_SHELL = (
    "Run a bash command in the workspace, {root}, and get its exit code with stdout and stderr"
    " together. Each call is a new shell that starts there: cd and export do not carry over. There"
    " is no stdin and no terminal. The middle of long output is left out. All that the command"
    " starts is killed when it exits, so use shell_start for a server, not &. The project's"
    " virtualenv, if it has one, is on PATH. To read, search or edit files, prefer the file tools."
)
_SANDBOXED = (
    " It runs in a sandbox, where it can write only to the workspace{more}, and to a private"
    " $TMPDIR and $HOME that later commands share. .git is read-only: git status, diff and log"
    " work, but add, commit, stash and checkout do not. Secret files such as .env cannot be read,"
    " unless the command names them, which asks the user."
    " An empty folder named .git or minutebook.toml is the sandbox's own: ignore it. {network}"
)
_OFFLINE = "There is no network, except a localhost of its own."
_OUR_PYTHON = " The Python environment is read-only, except to a command with network=true."
_UNSANDBOXED = " There is no sandbox, so never set network or leave_sandbox."
_ALL_ASK = " The user must approve each command that is not plainly read-only."

_ASK_NETWORK = (
    "[The sandbox has no network. If the task needs it, call again with network=true and a"
    " reason, and the user will be asked.]"
)
_ASK_TO_LEAVE = (
    " Work within that if you can. If the task cannot be done so, call again with"
    " leave_sandbox=true and a reason, and the user will be asked.]"
)
_NO_NETWORK = re.compile(
    r"network is unreachable|could(n't| not) resolve|name resolution|name or service not known"
    r"|ENETUNREACH|EAI_AGAIN|ENOTFOUND|ENOTCACHED|dns error|nodename nor servname|GOPROXY=off"
    r"|network (connectivity is|was) disabled|offline mode|--offline|\(from versions: none\)"
    r"|NewConnectionError|failed to connect to|unknown host",
    re.IGNORECASE,
)
_DENIED = re.compile(
    r"read-only file ?system|EROFS|permission denied|EACCES|operation not permitted|EPERM"
    r"|resource busy|EBUSY",
    re.IGNORECASE,
)
_PATH = re.compile(r"(?<![\w.:/~])~?(?:/[\w.@+-]+)+")
_MAX_PATHS = 50


def describe_shell(root: Path, kind: str, sandbox: Sandbox, has_our_python: bool) -> str:
    about = _SHELL.format(root=root)
    if kind in ("external", "none"):
        return about + _UNSANDBOXED + _ALL_ASK * (kind == "none")
    more = "".join(f", {path}" for path in sandbox.allow_write)
    network = "It has the network." if sandbox.allow_network else _OFFLINE
    return about + _SANDBOXED.format(more=more, network=network) + _OUR_PYTHON * has_our_python


def denial(command: str, output: str, failed: bool, layout: Layout, online: bool) -> str | None:
    """Why a sandboxed command failed, if the sandbox seems to be the cause."""
    if not failed:  # as in `git commit | tail`
        output = "\n".join(re.findall(r"(?m)^.*: Read-only file system$", output))
    if not online and _NO_NETWORK.search(output):
        return _ASK_NETWORK
    if _DENIED.search(output):
        return (
            "[This may be the sandbox. Only the workspace, $TMPDIR and $HOME are writable. .git and"
            " minutebook.toml are read-only, as is what the policy forbids to write. Secret files"
            " such as .env are unreadable unless the command names them and the user approves."
            " Folders that hold any of those cannot be moved or removed." + _ASK_TO_LEAVE
        )
    for name in _PATH.findall(f"{command}\n{output}")[:_MAX_PATHS] if failed else ():
        path = real(name)
        is_there = any(shown.is_relative_to(path) for shown in layout.rules)
        if layout.access(path) == "hide" and os.path.exists(path) and not is_there:
            return f"[The sandbox hides {path}, like most of the user's files.{_ASK_TO_LEAVE}"
    return None


def disarmed(dot_git: Path, name: str) -> str:
    return (
        f"\n[{dot_git} was renamed to {name}: its hooks or settings could make git run programs"
        " outside the sandbox. Make such repositories in $TMPDIR.]\n"
    )


def timed_out(seconds: float, longest: float) -> str:
    more = f"give a longer timeout (up to {longest:g}), or " * (seconds < longest)
    return f"[Killed after {seconds:g} seconds. If it needs longer, {more}use shell_start.]"


def no_such_command(id: str, known: list[str]) -> str:
    others = f"These exist: {'; '.join(known)}" if known else "There are none."
    return (
        f"there is no background command {id[:50]!r}. Its end was already reported, or it was"
        " killed, as they all are when the session is restarted. If you still need it, start it"
        f" again with shell_start. {others}"
    )
