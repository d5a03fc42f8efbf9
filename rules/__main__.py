"""Parses a rule file for an agent. It prints MessagePack: the rule base, or why the file is bad."""

import sys
from pathlib import Path

import msgspec

from ..core.errors import UserError
from ..core.text import printable
from .loader import load_live_rules

try:
    answer = load_live_rules(Path(sys.argv[1]))
except (UserError, OSError) as error:
    answer = printable(str(error))
sys.stdout.buffer.write(msgspec.msgpack.encode(answer))
