"""Holds what a witness saw, and what the store has, against promises 1 to 6."""

from collections import defaultdict

import minutebook as mb
from minutebook import rooms


class Grouped(defaultdict):
    """A journal by the type of its entries."""

    def __init__(self, entries):
        super().__init__(list)
        self.entries = entries
        for entry in entries:
            for kind in type(entry).__mro__:
                self[kind].append(entry)

    def of(self, kind, field):
        return sorted(getattr(entry, field) for entry in self[kind])


async def journal(runtime, id):
    return Grouped([each async for each in runtime.session(id=id).events(follow=False)])


async def check(runtime, store, notes):
    """For the session or room "it", which must be at rest. Gives the journals of its tree."""
    seen = defaultdict(list)
    for kind, *fact in notes:
        seen[kind].append(fact)
    assert not seen["fault"], seen["fault"]
    root = await store.get("it")
    tree = await store.descendants(root)
    agents = {info.uid: await journal(runtime, info.id) for info in tree}
    if root.kind == "room":
        top = await _room(runtime.room("it"), seen)
    else:
        top = agents[root.uid] = await journal(runtime, "it")
        _session(top, seen)
    for each in agents.values():
        pairs(each)
    _effects(agents, seen)
    _one_driver(notes)
    _growth(seen)
    return [top, *(agents[info.uid] for info in tree)]


def _kept(stored, seen):
    lost = {text for (text,) in seen["sent"]} - set(stored)
    assert not lost, f"promise 1: acknowledged, and lost: {lost}"
    assert len(set(stored)) == len(stored), f"promise 1: a message is stored twice: {stored}"


def _answers(decisions, seen):
    for id, decision in seen["answer"]:
        assert decisions.get(id) == decision, f"promise 1: the answer to {id} is lost"


def _session(log, seen):
    _kept(log.of(mb.MessageSent, "text"), seen)
    _answers({each.request: each.decision for each in log[mb.Answered]}, seen)
    ended = {each.run: each.status for each in log[mb.RunEnded]}
    unrun = {*log.of(mb.MessageSent, "seq")} - {*ended, *log.of(mb.Steered, "message")}
    assert not unrun, f"promise 1: the messages at {unrun} never ran"
    assert list(ended) == sorted(ended), "runs ended out of order"
    for run, status in seen["result"]:
        assert status in ("waiting", "paused", ended.get(run)), f"promise 1: run {run} changed"


async def _room(room, seen):
    await room.end()
    log = Grouped([event async for event in room.events(0)])
    _kept(log.of(rooms.TalkerMessage, "content"), seen)
    _answers({each.id: each.decision for each in log[rooms.ApprovalAnswered]}, seen)
    assert log.of(rooms.TurnStarted, "turn") == log.of(rooms.TurnEnded, "turn"), "an open turn"
    replies = [text for text in log.of(rooms.BotMessage, "content") if text.startswith("reply")]
    assert len(set(replies)) == len(replies), f"a reply is in the transcript twice: {replies}"
    kinds = set(log.of(rooms.RoomError, "kind"))
    assert kinds <= {"server", "empty_reply", "cancelled", "limit"}, log[rooms.RoomError]
    return log


def pairs(log):
    called = [ref for each in log[mb.Replied] for ref in each.calls]
    called += [f"{each.run}.0.0" for each in log[mb.RunStarted] if each.about]
    assert sorted(called) == log.of(mb.ToolResult, "call"), "promise 3: calls and results differ"
    for opening, closing in (
        ((mb.ToolStarted, "call"), (mb.ToolFinished, "call")),
        ((mb.RunStarted, "run"), (mb.RunEnded, "run")),
        ((mb.RoundStarted, "round"), (mb.RoundEnded, "round")),
        ((mb.Requested, "id"), (mb.Answered, "request")),
    ):
        assert log.of(*opening) == log.of(*closing), f"promise 3: an open {opening[0].__name__}"
    assert set(log.of(mb.RunErrored, "kind")) <= {"server", "empty_reply"}, log[mb.RunErrored]


def _effects(agents, seen):
    recorded, approved = set(), set()
    for uid, log in agents.items():
        recorded |= {f"{uid}-{call}" for call in log.of(mb.ToolStarted, "call")}
        allowed = {each.request for each in log[mb.Answered] if each.decision == "approved"}
        approved |= {each.arguments for each in log[mb.Requested] if each.id in allowed}
    keys, names = {}, {}
    for key, name in seen["start"]:
        assert key in recorded, f"promise 2: {name} ran, and its start is not stored"
        assert name not in keys or name.startswith("safe"), f"promise 2: {name} ran twice"
        assert keys.setdefault(name, key) == key, f"promise 2: {name} has two keys"
        assert names.setdefault(key, name) == name, f"promise 2: two calls share {key}"
        assert not name.startswith(("forbidden", "outside")), f"promise 4: {name} ran"
        if name.startswith(("guarded", "eventual")):
            assert f'{{"name": "{name}"}}' in approved, f"promise 4: {name} ran unapproved"


def _one_driver(notes):
    asking = set()
    for kind, *fact in notes:
        if kind == "request":
            assert fact[0] not in asking, "promise 5: two drivers asked the model at once"
            asking.add(fact[0])
        elif kind == "reply":
            asking.discard(fact[0])
        elif kind == "killed":
            asking.clear()


def _growth(seen):
    last = {}
    for prefix, digests, is_cleared in seen["request"]:
        before = last.get(prefix, [])
        assert is_cleared or digests[: len(before)] == before, f"promise 6: rewritten: {prefix}"
        last[prefix] = [] if is_cleared else digests
