"""The OOM kills among a command's processes, as `trimtab run` can tell them after its agent has given way."""

import os
import signal
from collections.abc import Mapping

from ...core.memory_cgroup import MemoryCgroup

# The agent, the aggregator, the monitor, and the monitor that undoes.
OWN_PROCESSES = 4
# Others may share the cgroup. A failed job that had this share of the limit is taken for the victim.
VICTIM_SHARE = 0.2


class OomKills:
    """Counts the kills in this process's cgroup, from now on."""

    def __init__(self) -> None:
        self._cgroup = MemoryCgroup(os.getpid())
        self._at_start = self._cgroup.oom_kills()
        self._when_alone: int | None = None
        self._said = False

    def is_news(self, *, gone: bool) -> bool:
        """True once, at the first kill after all trimtab's other processes have `gone`."""
        if self._said or not gone:
            return False
        if self._when_alone is None:
            self._when_alone = self._cgroup.oom_kills()
        self._said = self._cgroup.oom_kills() > self._when_alone
        return self._said

    def totals(self, returncode: int, totals: Mapping[str, float]) -> dict[str, float]:
        """For the command's Ending."""
        count, limit = self._cgroup.oom_kills(), self._cgroup.limit_bytes()
        killed = returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
        large = limit is not None and totals.get("largest_process_bytes", 0) > VICTIM_SHARE * limit
        # Trimtab's own deaths are in the count too, so it shows only that the job had one.
        alone = self._at_start + OWN_PROCESSES if self._when_alone is None else self._when_alone
        kills = (killed and count > self._at_start) or (
            large and count > min(alone, self._at_start + OWN_PROCESSES)
        )
        found = {"oom_kills": int(kills), "memory_limit_bytes": limit}
        return {name: value for name, value in found.items() if value}
