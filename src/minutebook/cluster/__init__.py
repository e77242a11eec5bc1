"""Many machines: Temporal chooses the process that drives a session, and notices when it fails.

Only this file loads without `temporalio`.
"""

from typing import NamedTuple, Protocol


class Next(NamedTuple):
    """In how many seconds a session needs a driver again, and under which name it is listed."""

    seconds: float
    listed_as: str


class Held(Exception):
    """A process that the store takes to be alive has the claim."""

    def __init__(self, retry: Next | None = None) -> None:
        self.retry = retry  # if that is no worker, and the sweep would not come back by itself


class Sessions(Protocol):
    """The runtime, as a worker sees it."""

    async def drive(self, uid: str, force: bool) -> Next | None:
        """Drive a session to rest. None means that only input moves it on. Raises `Held`."""

    def doubt(self, uid: str) -> None:
        """Have its driver find out whether it still has the claim."""
