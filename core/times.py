"""Moments as people write them on a command line."""

import re
import time
from datetime import datetime

from .errors import UserError

_UNITS = {
    "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400,
    "day": 86400, "w": 604800, "week": 604800, "month": 30 * 86400, "y": 365 * 86400, "year": 365 * 86400,
}  # fmt: skip
_AGO = re.compile(rf"(?:now)?-?(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)})s?(?: ago)?", re.ASCII)
LATEST_UNIX = 1e11


def parse_time(text: str) -> float:
    """Seconds since 1970. A date with no zone is local."""
    word = text.strip().lower()
    today = datetime.now().toordinal()
    try:
        if word == "now":
            unix = time.time()
        elif word in ("today", "yesterday"):
            unix = datetime.fromordinal(today if word == "today" else today - 1).timestamp()
        elif match := _AGO.fullmatch(word):
            unix = time.time() - float(match[1]) * _UNITS[match[2]]
        elif re.fullmatch(r"@\d+(\.\d+)?|\d{9,}(\.\d+)?|0", word):
            unix = float(word.removeprefix("@"))
        else:
            month = re.fullmatch(r"\d{4}-\d\d", word)
            unix = datetime.fromisoformat(f"{word}-01" if month else word.upper()).timestamp()
    except (ValueError, OverflowError):
        raise UserError(f"'{text}' is no time; write it like 2026-03-01, '2026-03-01 14:00' or 7d") from None
    return min(max(unix, 0.0), LATEST_UNIX)
