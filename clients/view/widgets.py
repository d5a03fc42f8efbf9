"""The view's parts. All text goes through `line`, so that none is read as markup or as control codes."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text
from textual.widget import Widget

from ...core.text import printable
from .picture import Row, StyledLine

MAX_COLUMN = 20
MAX_MAP_LINES = 4


def fitted(text: str, width: int) -> str:
    text = printable(text[: 4 * width + 1])
    return (
        set_cell_size(text, width)
        if cell_len(text) <= width
        else set_cell_size(text, max(width - 1, 0)) + "…"
    )


def line(text: str, width: int, style: str = "") -> Text:
    return Text(fitted(text, width), style, no_wrap=True)


class Lines(Widget):
    """The last of them that fit."""

    lines: Sequence[StyledLine] = ()

    def show(self, lines: Sequence[StyledLine]) -> None:
        if lines != self.lines:
            self.lines = lines
            self.refresh()

    def render(self) -> Text:
        width, height = self.size
        return Text("\n").join(line(text, width, style) for text, style in self.lines[-height:])


def map_lines(cpus: Sequence[tuple[int, list[str]]], width: int) -> list[StyledLine]:
    """Each CPU's busy threads by name if that fits, and otherwise their number."""
    named = "  ".join(f"{cpu}[{' '.join(names) or 'idle'}]" for cpu, names in cpus)
    style = "yellow" if any(len(names) > 1 for _, names in cpus) else ""
    if len(named) + 5 <= width:
        return [StyledLine(f"CPUs {named}", style)] if cpus else []
    marks = ["·123456789+"[min(len(names), 10)] for _, names in cpus]
    each = max((width - 10) // 9, 1) * 8
    return [
        StyledLine(
            f"CPU {cpus[i][0]:<5} " + " ".join("".join(marks[j : j + 8]) for j in range(i, i + each, 8)),
            style,
        )
        for i in range(0, len(marks), each)
    ][:MAX_MAP_LINES]


class TableWidget(Widget):
    """It formats only the rows in sight, so its cost does not grow with the job."""

    headers: Sequence[str] = ()
    rows: Sequence[Row] = ()
    cursor = top = 0

    @property
    def shown(self) -> range:
        return range(self.top, self.top + max(self.size.height - 1, 1))

    @property
    def chosen(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def show(self, headers: Sequence[str], rows: Sequence[Row], key: str | None) -> None:
        """The cursor goes to the row with this key."""
        self.headers, self.rows = headers, rows
        if not (self.cursor < len(rows) and rows[self.cursor].key == key):
            self.cursor = next((i for i, row in enumerate(rows) if row.key == key), self.cursor if key else 0)
        self.move(0)

    def move(self, rows: int) -> None:
        self.cursor = max(min(self.cursor + rows, len(self.rows) - 1), 0)
        height = len(self.shown)
        self.top = max(min(self.top, self.cursor, len(self.rows) - height), self.cursor - height + 1, 0)
        self.refresh()

    def render(self) -> Text:
        rows, titles = self.rows[self.top : self.shown.stop], [header.lstrip(">*") for header in self.headers]
        if not titles:
            return Text()
        cells = [titles, *(row.cells() for row in rows)]
        widths = [min(max(5, *(cell_len(own[i]) for own in cells)), MAX_COLUMN) for i in range(len(titles))]
        wide = next((i for i, header in enumerate(self.headers) if header.startswith("*")), 0)
        widths[wide] = max(self.size.width - 1 - sum(widths) + widths[wide] - len(widths), 8)

        def joined(own: Sequence[str]) -> str:
            columns = zip(own, widths, self.headers, strict=True)
            return " ".join(
                fitted(cell.rjust(width) if title[0] == ">" else cell, width)
                for cell, width, title in columns
            )

        lines = [line("  " + joined(titles), self.size.width, "bold underline")]
        for i, (row, own) in enumerate(zip(rows, cells[1:], strict=True), self.top):
            mark, style = ("> ", "bold") if i == self.cursor else ("  ", row.style)
            lines.append(line(mark + joined(own), self.size.width, style))
            if i == self.cursor:
                lines[-1].stylize("reverse", 0, widths[0] + 2)
        return Text("\n").join(lines)
