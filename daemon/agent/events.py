"""What an agent adds to the audit log: people's commands, and its refusals."""

import time
from collections import Counter, deque

from ...core import clock
from ...core.errors import RefusalKind
from ...core.records import Event
from ...core.users import user_name
from ..transport.throttle import REFUSAL_BURST, REFUSALS_PER_SECOND, Throttle

MAX_HELD = 10000
MAX_TEXT = 1000


class Events:
    """The commands and refusals that an agent has yet to send to the audit log."""

    def __init__(self) -> None:
        self._held: deque[Event] = deque(maxlen=MAX_HELD)
        self._throttle = Throttle(REFUSALS_PER_SECOND, REFUSAL_BURST)
        self._unlogged: Counter[tuple[int, str]] = Counter()

    def command(self, who: str, text: str, job: str) -> None:
        self._held.append(Event("", time.time(), "command", who, text[:MAX_TEXT], job))

    def refuse(self, uid: int, kind: RefusalKind, reason: str, job: str = "") -> None:
        if self._throttle.take(clock.now(), (uid, kind)):
            who, unlogged = f"user {user_name(uid)}", self._unlogged.pop((uid, kind), 0)
            self._held.append(
                Event("", time.time(), "refusal", who, reason[:MAX_TEXT], job[:32], kind, unlogged)
            )
        else:
            self._unlogged[uid, kind] += 1

    def take(self) -> list[Event]:
        held = list(self._held)
        self._held.clear()
        return held
