"""The errors that users are meant to see."""

from collections.abc import Iterable
from typing import Literal

RefusalKind = Literal[
    "key", "permission", "forgery", "job", "setting", "version", "malformed", "oversized", "flood", "busy",
    "failure",
]  # fmt: skip


class UserError(Exception):
    """A mistake that the user can mend. The message is one line, with the cause and the remedy."""


class RefusedError(UserError):
    """A service's refusal. It crosses to the client as a message, and is raised there again."""

    def __init__(self, kind: RefusalKind, reason: str) -> None:
        super().__init__(reason)
        self.kind: RefusalKind = kind


class PointedError(UserError):
    """A mistake at one place in a text, which is shown with a caret under it."""

    def __init__(self, message: str, text: str, at: int) -> None:
        super().__init__(message)
        start, flat = max(at - 60, 0), " ".join(text.replace("\t", " ").split("\n"))
        self.before = ("…" if start else "") + flat[start:at]
        self.after = flat[at : at + 30]


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    import difflib  # only now, so that the agent stays small

    names = list(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean '{close[0]}'?"
    return "use one of: " + ", ".join(names[:16]) + (", ..." if len(names) > 16 else "")
