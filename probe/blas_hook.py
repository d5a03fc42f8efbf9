"""Limits a Python job's BLAS pools. The preloaded library runs this in the job's own interpreter.

It runs in the main thread between two bytecodes, as a signal handler does. That interpreter may be older than
trimtab's, and lack trimtab and threadpoolctl, so this file is loaded by its path and so is threadpoolctl.
"""

from __future__ import annotations

import os
import signal
import sys
import traceback
import warnings
from importlib import util
from types import FrameType
from typing import Any

BUSY, DECLINED = -1, 0
# Where the threads of multiprocessing, concurrent.futures, joblib, tqdm and Jupyter wait.
_WAITING = {
    ("threading.py", "wait"), ("threading.py", "_wait_for_tstate_lock"), ("threading.py", "join"),
    ("selectors.py", "select"), ("connection.py", "_recv"), ("thread.py", "_worker"),
    ("pool.py", "_handle_tasks"), ("pool.py", "worker"), ("poll.py", "poll"), ("heartbeat.py", "run"),
}  # fmt: skip

_module: Any = None
_limited: list[tuple[Any, int, int]] = []
"""Each pool, with the threads that it had and the threads that it was given."""


def _waiting(frame: FrameType) -> bool:
    code = frame.f_code
    return (code.co_filename.rpartition("/")[2], code.co_name) in _WAITING


def _others_wait() -> bool:
    """OpenBLAS does not promise that a change during a call is safe."""
    here = sys._getframe()
    return all(frame is here or _waiting(frame) for frame in sys._current_frames().values())


def _restore() -> None:
    while _limited:
        pool, had, given = _limited.pop()
        if pool.num_threads == given:  # or else the program has set its own since
            pool.set_num_threads(had)


def _pools(threadpoolctl: str) -> list[Any]:
    global _module
    if _module is None:
        spec: Any = util.spec_from_file_location("_trimtab_threadpoolctl", threadpoolctl)
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _module = module
        os.register_at_fork(after_in_child=_restore)
    # Limiting an OpenBLAS that is built on OpenMP would shrink all of the program's teams.
    pools = _module.ThreadpoolController().select(internal_api="openblas").lib_controllers
    return [pool for pool in pools if pool.threading_layer == "pthreads"]


def _from_signal_handler(error: Exception) -> bool:
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def limit(threadpoolctl: str, threads: int) -> int:
    """With 0 threads it restores. It gives the size that the largest pool had, or BUSY or DECLINED."""
    try:
        if not _others_wait():
            return BUSY
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pools = _pools(threadpoolctl) if threads else []
        if not _others_wait():
            return BUSY
        _restore()
        largest = max((pool.num_threads for pool in pools), default=DECLINED)
        for pool in pools:
            if pool.num_threads > threads:
                _limited.append((pool, pool.num_threads, threads))
                pool.set_num_threads(threads)
        return largest
    except Exception as error:
        if _from_signal_handler(error):
            raise
        return DECLINED
