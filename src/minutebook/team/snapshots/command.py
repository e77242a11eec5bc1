"""The holds of one traced command."""

from minutebook.team.snapshots.coverage import BULK
from minutebook.team.snapshots.tracer import Tracer
from minutebook.team.snapshots.tracker import Tracker


class Command:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._inside = tracker.tree.at("")
        tracer = Tracer(tracker.tree.root, self._hold, self._release, self._blind)
        self.prefix, self.stop = tracer.prefix, tracer.stop

    def _relative(self, place: str) -> str | None:
        if place.startswith(self._inside) and {".", ".."}.isdisjoint(place.split("/")):
            return place[len(self._inside) :]
        return None

    def _hold(self, places: list[str]) -> list[str]:
        """Gives the holds that can end before the command does."""
        ends, tracker = list(map(self._relative, places)), self._tracker
        if not any(ends):
            return []
        with tracker.lock:
            if len(places) == 1:
                paths = tracker.coverage.affected(ends[0] or "")
            else:  # both ways, as a rename may be an exchange
                paths = [
                    *tracker.moved(places[0], ends[0], ends[1]),
                    *tracker.moved(places[1], ends[1], ends[0]),
                ]
            tracker.hold(self, paths)
            return [path for path in paths if tracker.coverage.closed(path) != BULK]

    def _release(self, paths: list[str]) -> None:
        with self._tracker.lock:
            self._tracker.release(self, paths)

    def _blind(self) -> None:
        with self._tracker.lock:
            self._tracker.note_blind_spot()
