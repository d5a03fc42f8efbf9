"""Which functions took a run's CPU time, from its sampled stacks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..core.records import Frame, StackSamples

IMPORTS = Frame("imports", "")
# These are part of the function that they are written in.
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")
_IMPORTER = "<frozen importlib._bootstrap"

Stack = tuple[Frame, ...]


class Function(NamedTuple):
    """One function, with the line on which it spent most."""

    name: str
    share: float
    """Of the sampled CPU time. A function of the user's own also has that of the libraries that it called."""
    file: str
    line: int | None
    own: bool

    @property
    def place(self) -> str:
        return Frame(self.name, self.file, self.line).place


def stacks_of(samples: Iterable[StackSamples]) -> Iterator[tuple[Stack, float]]:
    """Each from the outermost frame in, with its CPU seconds."""
    for record in samples:
        for indices, seconds in record.stacks:
            stack: list[Frame] = []
            for frame in (record.frames[index] for index in indices if 0 <= index < len(record.frames)):
                if stack and frame.name.endswith(_COMPREHENSIONS) and frame.file == stack[-1].file:
                    stack[-1] = Frame(stack[-1].name, frame.file, frame.line, frame.own)
                else:
                    stack.append(frame)
            if stack and seconds > 0:
                yield tuple(stack), seconds


def charged_to(stack: Stack) -> Frame:
    """The innermost frame that the user can change, or else the innermost."""
    for frame in reversed(stack):
        if frame.file.startswith(_IMPORTER):
            return IMPORTS
        if frame.own:
            return frame
    return stack[-1]


def functions_of(samples: Iterable[StackSamples]) -> list[Function]:
    """Largest first. The shares add up to 1."""
    lines = defaultdict[tuple[str, str, bool], dict[int | None, float]](lambda: defaultdict(float))
    for stack, seconds in stacks_of(samples):
        frame = charged_to(stack)
        lines[frame.name, frame.file, frame.own][frame.line] += seconds
    total = sum(sum(by_line.values()) for by_line in lines.values())
    found = [
        Function(
            name, round(sum(by_line.values()) / total, 4), file, max(by_line, key=by_line.__getitem__), own
        )
        for (name, file, own), by_line in lines.items()
    ]
    return sorted(found, key=lambda function: -function.share)
