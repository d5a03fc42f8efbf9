"""Printing. Every line passes through here, so users' text never reaches a terminal as control codes."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ..core.atomic_write import replacing as replacing
from ..core.text import printable

T = TypeVar("T")
LONG_RUN_SECONDS = 600
LARGE_FILE_BYTES = 8 * 2**20


def say(*lines: str) -> None:
    """To stderr. If that is closed or full, the job's own exit status still counts for more."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:
            print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def show(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, cut: bool = True) -> None:
    """On a terminal, the last column is cut to fit."""
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console

    cells = [
        list(headers),
        *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(cell_len(row[i]) for row in cells) for i in range(len(headers) - 1)]
    room = (
        max(Console().width - sum(widths) - 2 * len(widths), 20)
        if cut and sys.stdout.isatty()
        else sys.maxsize
    )
    for *first, last in cells:
        last = last if cell_len(last) <= room else set_cell_size(last, room - 3) + "..."
        print("  ".join([*map(set_cell_size, first, widths), last]))


def progress(items: Iterable[T], doing: str, total: int) -> Iterable[T]:
    """With a bar, if stderr is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)


@contextlib.contextmanager
def seconds_bar(total: float) -> Iterator[Callable[[float], None]]:
    """For playing a long run. Tell it how far that has come."""
    if not sys.stderr.isatty() or total < LONG_RUN_SECONDS:
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading the run", total=total)
        yield lambda seconds: bar.update(task, completed=seconds)


def working_on(path: Path) -> contextlib.AbstractContextManager[object]:
    """A spinner, if stderr is a terminal and the file is large. Print nothing inside it."""
    if not (sys.stderr.isatty() and path.is_file() and path.stat().st_size > LARGE_FILE_BYTES):
        return contextlib.nullcontext()
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(f"Working through {printable(path.name)}"))
