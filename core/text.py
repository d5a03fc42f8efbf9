"""Users' text (process names, commands, tags) made safe to store and to show."""

import os
from collections.abc import Sequence


def decode(raw: bytes | str) -> str:
    """Valid Unicode from a kernel or command-line string. Bytes that are not UTF-8 become escapes."""
    return os.fsencode(raw).decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """One line with no control characters, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_cell(text: str) -> str:
    """A CSV cell that a spreadsheet shows and does not compute."""
    text = printable(text)
    number = text.removeprefix("-").replace(".", "", 1).isdecimal()
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not number else text


def series(words: Sequence[str], most: int = 4) -> str:
    """'a', 'a and b', 'a, b and c', or 'a, b, c and 9 more'."""
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def size(amount: float) -> str:
    """'512 bytes', '1.5 KiB' or '20 GiB'."""
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if amount < 1024 or unit == "GiB":
            break
        amount /= 1024
    return f"{amount:,.{0 if unit == 'bytes' or amount >= 10 or amount.is_integer() else 1}f} {unit}"


def duration(seconds: float) -> str:
    """'4.2 s', '95 s', '12 minutes', '3 hours' or '9 days'."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return f"{seconds:.{1 if seconds < 10 else 0}f} s"


def variables(block: bytes) -> dict[str, str]:
    """An environment, from its entries with a NUL after each."""
    entries = (os.fsdecode(entry).partition("=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in entries if equals}
