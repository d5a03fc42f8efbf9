"""A thread for reads that can sleep or hang."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

log = logging.getLogger(__name__)

MAX_QUEUED = 20000


class SlowReader:
    """Runs reads in order, off the sampling loop. A read that hangs does not keep the agent from exiting."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        threading.Thread(target=self._work, name="slow-reader", daemon=True).start()

    def submit(self, read: Callable[[], object]) -> None:
        if self._queue.qsize() < MAX_QUEUED:
            self._queue.put(read)

    def close(self) -> None:
        self._queue.put(None)

    def _work(self) -> None:
        while read := self._queue.get():
            try:
                read()
            except OSError:
                pass  # what it was to read has gone, or is denied
            except Exception:
                log.exception("a read failed")
