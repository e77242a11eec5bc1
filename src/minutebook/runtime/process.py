"""Fitting a process out to hold many sessions."""

import sys
from contextlib import suppress


def allow_many_files() -> None:
    """Each observer and each model call has a socket, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
