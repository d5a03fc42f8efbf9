"""Files in sysfs that hold one value."""

from math import nan
from pathlib import Path

from ...core.text import decode
from ..files import read_once


def read_text(path: Path) -> str:
    return decode((read_once(str(path)) or b"").strip())


def read_number(path: Path) -> float:
    """NaN if it is absent or denied, or says something else, such as 'N/A (no PMA)'."""
    text = (read_once(str(path)) or b"").strip()
    return float(text) if text.removeprefix(b"-").isdigit() else nan
