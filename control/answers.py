"""People's commands, each waiting for the job to show that it has been carried out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .events import Answer
from .leases import Lease

READ_BACK_SECONDS = 1.0


@dataclass
class AnswerLine:
    """One sentence of an answer, and the leases that must be read back before it is true."""

    text: str
    awaited: list[Lease] = field(default_factory=list)
    meanwhile: str | None = None
    """What is true before then, if not the same."""

    def __str__(self) -> str:
        if not self.awaited:
            return self.text
        return (
            f"{self.meanwhile or self.text}; the job will take that {self.awaited[0].actuator.spec.taken_up}"
        )


@dataclass
class _Command:
    """A person's command that awaits its answer."""

    deadline: float
    lines: list[AnswerLine]
    failure: str | None = None


class Answers:
    """A command is answered once all of it has been read back, or after a second."""

    def __init__(self) -> None:
        self._commands: dict[int, _Command] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._commands)

    def open(self, now: float, ticket: int, lines: list[AnswerLine]) -> None:
        self._commands[ticket] = _Command(now + READ_BACK_SECONDS, lines)

    def _lines(self, lease: Lease) -> list[tuple[_Command, AnswerLine]]:
        commands = self._commands.values()
        return [(command, line) for command in commands for line in command.lines if lease in line.awaited]

    def awaits(self, lease: Lease) -> bool:
        return bool(self._lines(lease))

    def reword(self, lease: Lease) -> None:
        for _, line in self._lines(lease):
            line.text = lease.action.text

    def settle(self, lease: Lease, failure: str | None = None) -> None:
        for command, line in self._lines(lease):
            line.awaited.remove(lease)
            if failure:
                command.failure = command.failure or failure
                line.text = ""

    def due(self, now: float) -> Iterator[Answer]:
        for ticket, command in list(self._commands.items()):
            if now >= command.deadline or not any(line.awaited for line in command.lines):
                del self._commands[ticket]
                lines = [str(line) for line in command.lines if line.text]
                yield Answer(
                    ticket, not command.failure, [command.failure, *lines] if command.failure else lines
                )
