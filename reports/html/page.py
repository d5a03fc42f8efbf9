"""A page is a list of parts. It has no script, and loads nothing."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from ...core.atomic_write import replacing
from ...core.text import printable

# Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#000000"]
WIDTH_INCHES = 10
MAX_CELL = 2000
_STYLE: dict[Any, Any] = {
    "text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False,
    "axes.prop_cycle": f"cycler('color', {[colour[1:] for colour in COLOURS]})", "legend.frameon": False,
    "figure.constrained_layout.use": True, "svg.hashsalt": "trimtab", "axes.titlelocation": "left",
}  # fmt: skip


class Part(NamedTuple):
    """One heading, paragraph, table or plot of a page."""

    kind: str
    """'heading', 'picture', 'table', 'fold', 'end of fold', or the class of a paragraph."""
    text: str
    data: Any = None


class Listing(NamedTuple):
    """A table's cell with some lines of source."""

    title: str
    lines: list[tuple[int, str]]
    line: int


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """Make and save figures inside this."""
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore"),
    ):  # of letters that the font lacks
        yield


def label(text: object, most: int = 32) -> str:
    text = printable(str(text)[: 2 * most])
    return text if len(text) <= most else text[: most - 1] + "…"


def picture(figure: Figure, alt: str) -> Part:
    figure.savefig(saved := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None})
    return Part("picture", alt, "data:image/svg+xml;base64," + base64.b64encode(saved.getvalue()).decode())


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Part:
    """The header of a column of numbers starts with '>'."""
    return Part("table", "", [headers, *rows])


def _shown(value: object) -> object:
    if isinstance(value, Markup | jinja2.Undefined) or (
        isinstance(value, str) and value.startswith("data:image/")
    ):
        return value
    return "-" if value is None else label(value, MAX_CELL)


def write_page(path: Path, title: str, parts: Iterable[Part]) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_shown)
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text())
    with drawing():
        text = template.render(title=title, parts=list(parts))
    with replacing(path) as file:
        file.write(text.encode())
