"""The sandbox on macOS. It has not been tested on a Mac."""

import json
from pathlib import Path

from minutebook.tools.shell.layout import Layout

PROGRAM = "/usr/bin/sandbox-exec"

_BASE = """(version 1)
(deny default)
(allow file-read* process-exec process-fork ipc-posix-sem ipc-posix-shm* pseudo-tty system-socket)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-write* file-ioctl (literal "/dev/null") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow mach-lookup (global-name-prefix "com.apple.system.opendirectoryd"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_ONLINE = """(allow network* (local ip) (remote ip))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name-prefix "com.apple.SystemConfiguration")
  (global-name-prefix "com.apple.trustd") (global-name "com.apple.networkd"))"""
_RULES = {
    "write": "(allow file-read* file-write* (subpath {0}))",
    "read": "(allow file-read* (subpath {0})) (deny file-write* (subpath {0}))",
    "hide": "(deny file-read* file-write* (subpath {0})) (allow file-read-metadata (subpath {0}))",
}


def arguments(layout: Layout, temp: Path, online: bool) -> list[str]:
    """In a profile the last rule that matches decides."""
    lines = [_BASE, *[_ONLINE] * online]
    lines += [_RULES[access].format(_quoted(path)) for path, access in layout.ordered()]
    lines.append(_RULES["write"].format(_quoted(temp)))
    lines.append(f"(allow network* (subpath {_quoted(temp)}))")
    lines += [f"(deny file-write-unlink (literal {_quoted(pin)}))" for pin in sorted(layout.pins())]
    return ["-p", "\n".join(lines)]


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
