"""The sandbox on Linux. It uses only options that bubblewrap 0.6 has."""

import os
import subprocess
from pathlib import Path

from minutebook.tools.shell.layout import Layout

TEMP = Path("/tmp")
_APART = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts")
_BOUND = ("--cap-drop", "ALL", "--new-session", "--die-with-parent")


def arguments(layout: Layout, temp: Path, folder: Path, own_network: bool) -> list[str]:
    words: list[object] = [*_APART, *_BOUND, *["--unshare-net"] * own_network]
    words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    rules, pins = dict(layout.ordered()), layout.pins()
    links = {link: to for link, to in layout.links.items() if layout.access(link.parent) == "hide"}
    if rules.get(TEMP) == "hide":
        del rules[TEMP]
        words += ["--bind", temp, TEMP]
        # Commands write `temp`, so mount points are made in a folder that they cannot touch.
        for first in {TEMP / path.parts[2] for path in [*rules, *links] if TEMP in path.parents}:
            if (temp / first.name).is_symlink():
                (temp / first.name).unlink()
            if first not in links:
                rules.setdefault(first, "hide")
    emptied = []
    for path, access in sorted(rules.items(), key=lambda rule: rule[0].parts):
        if access == "write":
            words += ["--bind", path, path]
            # A mount point cannot be renamed, even once it is covered. Covered, it is no border
            # that files cannot be moved across.
            if inside := sorted((pin for pin in pins if path in pin.parents), reverse=True):
                words += [word for pin in inside for word in ("--tmpfs", pin)]
                words += ["--bind", path, path]
        elif access == "read":
            words += ["--ro-bind" if path in layout.reserved else "--ro-bind-try", path, path]
        elif path.is_dir():
            words += ["--tmpfs", path]
            emptied.append(path)
        else:
            words += ["--ro-bind", os.devnull, path]  # opening it is denied
    words += [word for link, to in links.items() for word in ("--symlink", to, link)]
    words += [word for path, other in layout.swaps.items() for word in ("--ro-bind", other, path)]
    words += [word for path in emptied for word in ("--remount-ro", path)]
    return list(map(str, [*words, "--chdir", folder, "--"]))


def advice(complaint: str) -> str:
    if "namespace" in complaint or "uid map" in complaint or "not permitted" in complaint:
        return (
            ". This machine does not let it make namespaces, as in most containers. On Ubuntu"
            " 24.04 and later, it needs an AppArmor profile that allows them"
        )
    return ""


class Loopback:
    """A network with only a loopback, for commands to share, so that they reach each other."""

    def __init__(self, bwrap: str, nsenter: str, shell: str) -> None:
        holder = [bwrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]
        self._holder = subprocess.Popen(  # it ends with its stdin, so also when we are killed
            [*holder, shell, "-c", "echo $$; read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={},
            cwd="/",
            start_new_session=True,
        )
        assert self._holder.stdout
        pid = self._holder.stdout.readline().decode().strip()
        self.entry = [nsenter, "--preserve-credentials", "--user", "--net", "--target", pid]

    def is_open(self) -> bool:
        return self._holder.poll() is None

    def close(self) -> None:
        self._holder.communicate(b"\n")
