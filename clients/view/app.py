"""The view's keys, and its two threads: one that asks and paints, and one for each command."""

import threading
import time
from collections.abc import Sequence
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Input

from ...core.cpulist import name_ranks
from ...core.errors import UserError
from ..remote import ReachableJob, command
from .painter import Painter
from .picture import Location, Picture, StyledLine
from .tasks import ORDERS
from .widgets import Lines, TableWidget, map_lines

LOOK_SECONDS = 0.25
WIDE_LOOK_SECONDS = 1.0
KEYS = " p:pin t:threads s:spin k:set a:accept r:rules u:undo n:note ?:help q:quit"
HELP = """\
Up Down PgUp PgDn Home End  move       Enter  go in       Escape  go back
o  order by rank, CPU or wait          l  the whole log, or the table again
p  pin: spread, fill, by-node or 0-3   t  threads: a number, or auto
s  spin: off, on or auto               k  any KNOB=VALUE, the program's too
a  accept the advice: repair it now    r  pause the rules, or let them act
u  undo, and pause the rules           n  leave a note on the timeline
q  quit, and leave everything as it is

Inside a class or a rank, p, t, s, k and u steer only those ranks.
CPU is time on a CPU, and WAIT is time spent ready to run but without one.
The map has each CPU's busy threads: by name, or else how many."""
_PROMPTS = {
    "pin": "spread, fill, by-node, or a list such as 0-3",
    "threads": "a number, or auto",
    "spin": "off, on or auto",
    "note": "your text",
}


class Painted(Message):
    """A new picture, from the polling thread."""

    def __init__(self, asked: Location, picture: Picture) -> None:
        super().__init__()
        self.asked, self.picture = asked, picture


class Answered(Message):
    """The reply to a command."""

    def __init__(self, line: StyledLine) -> None:
        super().__init__()
        self.line = line


class View(App[None]):
    """The terminal application of `attach`."""

    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    CSS = """
    #title, #said, #keys, Input { height: 1; }
    #trends { height: 3; }
    TableWidget, #log { height: 1fr; }
    #log, Input { display: none; }
    Input, Input:focus { border: none; padding: 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(key, f"move({rows})")
            for key, rows in (("up", -1), ("down", 1), ("home", -(10**9)), ("end", 10**9))
        ),
        *(Binding(key, f"page({pages})") for key, pages in (("pageup", -1), ("pagedown", 1))),
        *(Binding(key, f"ask('{knob}')") for key, knob in zip("ptsnk", [*_PROMPTS, ""], strict=True)),
        ("enter,right", "enter", ""),
        ("escape,left,backspace", "leave", ""),
        ("o", "order", ""),
        ("a", "accept", ""),
        ("r", "rules", ""),
        ("u", "undo", ""),
        ("l", "cover('log')", ""),
        ("question_mark,h", "cover('help')", ""),
        ("q,ctrl+c", "quit", ""),
    ]

    def __init__(self, live: ReachableJob | None, painter: Painter | None = None) -> None:
        super().__init__()
        self._painter = painter or Painter()
        if live:
            self._painter.follow(live)
        self.place = Location(live and live.job.key)
        self.picture = Picture(self.place)
        self._trail: list[tuple[Location, str | None]] = []
        """Where Escape leads, each with the row to return to."""
        self._wanted_row: str | None = None
        self._knob = self._cover = ""
        self._order, self._shown, self._said = ORDERS[0], range(16), StyledLine("")
        self._wake, self._left = threading.Event(), False
        self._table, self._input = TableWidget(), Input()
        self._parts = {
            name: Lines(id=name) for name in ("title", "trends", "log", "map", "story", "said", "keys")
        }

    def compose(self) -> ComposeResult:
        title, trends, *rest = self._parts.values()
        yield from (title, trends, self._table, *rest, self._input)

    def on_mount(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def on_unmount(self) -> None:
        self._left = True

    def _follow(self) -> None:
        while not self._left:
            self._wake.clear()
            began, place = time.monotonic(), self.place
            try:
                picture = self._painter.paint(place, self._shown, self._order)
            except Exception as error:
                picture = Picture(place, problem=f"Cannot show this ({error!r}). Trying again.")
            self.post_message(Painted(place, picture))
            spent = time.monotonic() - began
            seconds = LOOK_SECONDS if picture.place.node else WIDE_LOOK_SECONDS
            # With a large job, it rests longer than it works, which leaves the interpreter to the keys.
            self._wake.wait(max(seconds - spent, min(3 * spent, 2)))

    def on_painted(self, painted: Painted) -> None:
        if painted.asked != self.place:
            return
        same, picture, table = painted.picture.place == self.picture.place, painted.picture, self._table
        if picture.problem and same and not picture.rows and picture.place.job:  # the last sight stays up
            picture = self.picture._replace(problem=picture.problem)
        self.picture = picture
        table.show(
            picture.headers, picture.rows, (table.chosen and table.chosen.key) if same else self._wanted_row
        )
        self._draw()

    def on_resize(self) -> None:
        self._draw()

    def _draw(self) -> None:
        picture, (width, height), parts = self.picture, self.size, self._parts
        state, path = f" {picture.state} ", " › ".join(picture.path)
        room = max(width - len(state) - 1, 1)
        path = path if len(path) <= room else "…" + path[1 - room :]
        parts["title"].show([StyledLine(f" {path:{room}}{state}", "bold reverse")])
        parts["trends"].show(picture.trends)
        parts["log"].show([*map(StyledLine, HELP.splitlines())] if self._cover == "help" else picture.story)
        parts["map"].show(map_lines(picture.cpu_map, width))
        parts["story"].show([] if self._cover else picture.story[-max(height // 4, 1) :])
        for name in ("map", "story"):
            parts[name].styles.height = len(parts[name].lines)
            parts[name].display = bool(parts[name].lines)
        parts["said"].show([StyledLine(picture.problem, "bold red") if picture.problem else self._said])
        parts["keys"].show([StyledLine(KEYS if picture.live else " Enter:open ?:help q:quit", "reverse")])
        parts["log"].display, self._table.display = bool(self._cover), not self._cover
        parts["trends"].display = bool(picture.trends)
        self._shown = range(self._table.top, self._table.top + height)

    def _say(self, text: str, style: str = "bold") -> None:
        self._said = StyledLine(text, style)
        self._draw()

    def _go(self, place: Location, row: str | None) -> None:
        self.place, self._wanted_row = place, row
        self._say("")
        self._wake.set()

    def action_move(self, rows: int) -> None:
        self._table.move(rows)

    def action_page(self, pages: int) -> None:
        self._table.move(pages * len(self._table.shown))

    def action_enter(self) -> None:
        if (row := self._table.chosen) and row.inside and row.inside != self.place:
            self._trail.append((self.place, row.key))
            self._go(row.inside, None)

    def action_leave(self) -> None:
        if self._input.display:
            self._close_prompt()
        elif self._cover:
            self.action_cover(self._cover)
        elif self.place.job:
            self._go(*(self._trail.pop() if self._trail else (Location(), self.place.job)))

    def action_cover(self, cover: str) -> None:
        self._cover = "" if cover == self._cover else cover
        self._draw()

    def action_order(self) -> None:
        self._order = ORDERS[(ORDERS.index(self._order) + 1) % len(ORDERS)]
        self._say(f"Ordered by {self._order}.")
        self._wake.set()

    def action_ask(self, knob: str) -> None:
        if not self._in_a_job():
            return
        whose = name_ranks(self.picture.ranks) if self.picture.ranks and knob != "note" else "the whole job"
        hint = _PROMPTS.get(knob) or f"KNOB=VALUE, such as {self.picture.knobs or 'interval=0.1'}"
        self._knob, self._input.value = knob, ""
        self._say(f"{knob.capitalize() or 'Set'} for {whose}: {hint}")
        self._input.display, self._parts["keys"].display = True, False
        self._input.focus()

    def _close_prompt(self) -> None:
        self._input.display, self._parts["keys"].display = False, True
        self.set_focus(None)
        self._say("")

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        self._close_prompt()
        knob, value = (self._knob, submitted.value) if self._knob else submitted.value.partition("=")[::2]
        if value.strip():
            self._steer({knob.strip(): value.strip()}, () if knob == "note" else self.picture.ranks)
        elif knob and not self._knob:
            self._say(f"Write it like {knob}=VALUE.", "bold red")

    def action_accept(self) -> None:
        self._steer({"accept": "all"})

    def action_rules(self) -> None:
        self._steer({"rules": "off" if self.picture.automatic else "on"})

    def action_undo(self) -> None:
        self._steer({}, self.picture.ranks, undo=True)

    def _in_a_job(self) -> ReachableJob | None:
        if not self.picture.live:
            self._say("Press Enter on a job first.")
        return self.picture.live

    def _steer(self, knobs: dict[str, str], ranks: Sequence[int] = (), *, undo: bool = False) -> None:
        def send(live: ReachableJob) -> None:
            try:
                line = StyledLine(command(live, knobs, undo=undo, ranks=ranks).replace("\n", " "), "bold")
            except UserError as error:
                line = StyledLine(f"Refused: {error}", "bold red")
            self.post_message(Answered(line))

        if live := self._in_a_job():
            self._say("Sending…")
            threading.Thread(target=send, args=[live], daemon=True).start()

    def on_answered(self, answered: Answered) -> None:
        self._say(*answered.line)
        self._wake.set()
