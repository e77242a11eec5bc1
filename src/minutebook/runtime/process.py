"""Fitting a process out to hold many sessions, for a long time."""

import asyncio
import sys
from contextlib import suppress

_READ_BYTES = 16 * 1024


def fit_out() -> None:
    """Only for a process that is ours, as it changes all of it."""
    _allow_many_files()
    # asyncio allocates 256 KiB for each read, and then shrinks that. It fits no hole in glibc's
    # heap, which so grows for as long as there is traffic.
    with suppress(AttributeError):
        asyncio.selector_events._SelectorTransport.max_size = _READ_BYTES  # type: ignore[attr-defined]


def _allow_many_files() -> None:
    """Each observer and each model call has a socket, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
