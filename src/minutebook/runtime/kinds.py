"""What code that handles any kind of session needs to know of each."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from minutebook.agent import entries as e
from minutebook.agent.state import AgentState
from minutebook.engine.machine import State
from minutebook.journal.entry import Codec, Entry
from minutebook.rooms import entries as r
from minutebook.rooms.state import RoomState

if TYPE_CHECKING:
    from minutebook.runtime.host import Host, Live

KINDS = ("agent", "room", "task")


class Kind(NamedTuple):
    codec: Codec
    empty: Callable[[], State]


@cache
def kind_of(name: str) -> Kind:
    if name == "task":  # loaded late, as the coding team brings all its tools along
        from minutebook.team import entries, state

        return Kind(entries.CODEC, state.TaskState)
    return Kind(r.CODEC, RoomState) if name == "room" else Kind(e.CODEC, AgentState)


class _Codecs(dict[str, Codec]):
    def __missing__(self, name: str) -> Codec:
        return kind_of(name).codec


CODECS = _Codecs()


def live_task(host: "Host", id: str) -> "Live":
    from minutebook.runtime.live_task import LiveTask

    return LiveTask(host, id)


def input_id(entry: Entry) -> str | None:
    """What the store knows this input by, if it may be sent again."""
    if isinstance(entry, r.TalkerMessage):
        return entry.id and f"{entry.talker_id}:{entry.id}"
    return entry.id if isinstance(entry, e.MessageSent) else None
