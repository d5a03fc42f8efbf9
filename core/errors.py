"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake that the user can mend. The message is one line, with the cause and the remedy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    names = list(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean '{close[0]}'?"
    return "use one of: " + ", ".join(names[:16]) + (", ..." if len(names) > 16 else "")
