"""The main screen: where each thing is, and the keys that move between them."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widgets import Static

from minutebook.tui import panels, verdicts
from minutebook.tui.box import Box
from minutebook.tui.lines import ACCENT, BAD, DIM, GOOD, WARN, Line, count, prose
from minutebook.tui.log import CALLS_HEADING
from minutebook.tui.pager import Pager
from minutebook.tui.watch import Watch

VIEWS = ("chat", "plan", "diff", "tests", "log", "calls", "models")
WIDE = 120  # columns, from which the conversation stays in sight beside the other views
TALL = 34  # rows, from which there is room for the whole team
_WELCOME = prose("Say what to change, or ask about the code.", DIM)


class Board(Screen[None]):
    AUTO_FOCUS = "Box"
    BINDINGS = [  # noqa: RUF012
        Binding("tab", "cycle(1)"),
        Binding("shift+tab", "cycle(-1)"),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "turn(-1)"),
        Binding("pagedown", "turn(1)"),
        Binding("home", "go(False)"),
        Binding("end", "go(True)"),
        Binding("ctrl+p", "jump(-1)"),
        Binding("ctrl+n", "jump(1)"),
    ]

    def __init__(self, watch: Watch, banner: str | None) -> None:
        super().__init__()
        self.box = Box()
        self.waiting = 0
        self._source = watch
        self._banner = banner
        self._view = "chat"  # which the keys scroll
        self._beside = "diff"  # the last other view
        names = (*VIEWS, "header", "warnings", "team", "steps", "above", "keys")
        follow = ("chat", "tests", "log", "calls")
        self._pagers = {name: Pager(id=name, follows=name in follow) for name in names}
        self._tabs = Static(id="tabs")
        self._tabs.auto_links = False  # or what can be clicked loses its colours
        self._labels = Text()

    def compose(self) -> ComposeResult:
        pagers = self._pagers
        yield from (pagers["header"], pagers["warnings"])
        with Vertical(id="main"):
            with Horizontal(id="top"):
                yield from (pagers["team"], pagers["steps"])
            yield self._tabs
            yield pagers["chat"]
            with Vertical(id="pane"):
                yield pagers["above"]
                yield from (pagers[name] for name in VIEWS[1:])
        yield from (self.box, pagers["keys"])
        for name, title in ("team", "Team"), ("steps", "Plan"), ("chat", "Conversation"):
            pagers[name].border_title = title

    def on_mount(self) -> None:
        self.action_view("chat")

    def on_resize(self) -> None:
        self.draw()

    def draw(self) -> None:
        self.set_class(self.app.size.width >= WIDE, "wide")
        self.set_class(self.app.size.height >= TALL, "tall")
        watch, pagers = self._source, self._pagers
        status, team = watch.status, watch.task.team
        providers = team.provider_status() if team else {}
        options = status.options if status else team.options if team else None
        pagers["header"].show([panels.header(options, status, providers)])
        pagers["warnings"].show(panels.warnings(self._banner, status))
        pagers["team"].show(watch.roster.lines(status, 8 if self.has_class("tall") else 3))
        pagers["steps"].show(panels.plan(status, in_full=False))
        pagers["steps"].go(sum(each.state == "done" for each in status.plan) if status else 0)
        pagers["chat"].show(watch.conversation.lines + watch.roster.drafts() or _WELCOME)
        pagers["plan"].show(panels.plan(status, in_full=True))
        pagers["diff"].show(watch.diff_lines)
        pagers["tests"].show(watch.output.lines)
        pagers["log"].show(watch.log.events.lines)
        pagers["calls"].show(watch.log.calls.lines)
        pagers["models"].show(panels.models(status, providers, watch.usage))
        above = {"tests": verdicts.summary(status), "calls": [CALLS_HEADING]}
        pagers["above"].show(above.get(self._beside, []))
        pagers["keys"].show([self._keys()])
        self.box.placeholder = self._placeholder()
        if (labels := self._tab_labels()) != self._labels:
            self._labels = labels
            self._tabs.update(labels, layout=False)

    def action_view(self, name: str) -> None:
        self._view = name
        self._beside = self._beside if name == "chat" else name
        self.set_class(name == "chat", "chatting")
        for each in VIEWS[1:]:
            self._pagers[each].display = each == self._beside
        self.query_one("#pane").border_title = self._beside.capitalize()
        self.draw()

    def action_cycle(self, step: int) -> None:
        self.action_view(VIEWS[(VIEWS.index(self._view) + step) % len(VIEWS)])

    def action_move(self, rows: int) -> None:
        self._pagers[self._view].move(rows)

    def action_turn(self, pages: int) -> None:
        self._pagers[self._view].turn(pages)

    def action_jump(self, direction: int) -> None:
        self._pagers[self._view].jump(direction)

    def action_go(self, to_end: bool) -> None:
        pager = self._pagers[self._view]
        pager.go(len(pager.lines) if to_end else 0)

    def _tab_labels(self) -> Text:
        files, status = self._source.diff.files, self._source.status
        notes: dict[str, list[tuple[str, str]]] = {}
        if files:
            added, removed = sum(f.added for f in files), sum(f.removed for f in files)
            notes["diff"] = [(f"+{added} ", GOOD), (f"-{removed} ", BAD)]
        if test := status and (status.test or status.baseline):
            sign, style = verdicts.mark(test)
            notes["tests"] = [(f"{sign} ", style)]
        labels = []
        for name in VIEWS:
            style = f"bold {ACCENT} on #2c3442" if name == self._view else DIM
            label = Text.assemble(f" {name.capitalize()} ", *notes.get(name, ()), style=style)
            labels.append(label.on(click=f"screen.view('{name}')"))
        return Text(" ").join(labels)

    def _keys(self) -> Line:
        keys = "Tab view · ↑↓ scroll · ^C stop · ^R roll back · ^Q quit · F1 help"
        if self.waiting and self.is_active:
            text = f"{count(self.waiting, 'question')} for you: press Ctrl+O"
            return Line(text, f"bold {WARN}", "? ", WARN, "cut", "Tab view · F1 help")
        status = self._source.status
        return Line(
            keys,
            DIM,
            fit="cut",
            tail=f" {status.queued} queued" if status and status.queued else "",
        )

    def _placeholder(self) -> str:
        status = self._source.status
        if not status:
            return "What should the team do?"
        if status.pending:
            return "A note sent now denies what is waiting, and gives the reason"
        return "Ask for more" if status.phase == "idle" else "Steer the team with a note"
