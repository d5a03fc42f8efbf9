"""The clock behind every interval and rate."""

import math
import os
import time

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def now() -> float:
    """Seconds since boot. It never steps, and tasks' start times in /proc count on it too."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def next_tick(time_now: float, interval_seconds: float) -> float:
    """The next multiple of the interval, so that everything due at about one time shares a wake-up.

    A multiple less than a fifth of an interval away is skipped: rates over so short a time are noise.
    """
    return round((math.floor(time_now / interval_seconds + 0.2) + 1) * interval_seconds, 6)
