"""Whether a job has gone on doing the same thing, so that it can be read less often."""

CALM_SECONDS = 4.0
# A change of the CPUs in use by this many, and by this share, ends the calm.
CHANGE_CPUS = 0.35
CHANGE_SHARE = 0.2
# So does a file traffic that grows or shrinks by this factor, above this floor.
CHANGE_FACTOR = 8.0
FLOOR_BYTES_PER_SECOND = 2**20
# Over less time, a host that takes a CPU away for a moment would look like a change.
MIN_SECONDS = 0.9


class Calm:
    """It is told the totals of each sample, and of any other trouble."""

    def __init__(self, now: float) -> None:
        self._since = self._read_at = now
        self._totals = self._rates = (0.0, 0.0)

    def lasts(self, now: float) -> bool:
        return now - self._since >= CALM_SECONDS

    def disturb(self, now: float) -> None:
        self._since = now

    def note(self, now: float, cpu_seconds: float, file_bytes: float) -> None:
        if (seconds := now - self._read_at) < MIN_SECONDS:
            return
        cpus = (cpu_seconds - self._totals[0]) / seconds
        traffic = max((file_bytes - self._totals[1]) / seconds, FLOOR_BYTES_PER_SECOND)
        usual_cpus, usual_traffic = self._rates
        other_cpus = abs(cpus - usual_cpus) > max(CHANGE_CPUS, CHANGE_SHARE * usual_cpus)
        if other_cpus or not usual_traffic / CHANGE_FACTOR < traffic < usual_traffic * CHANGE_FACTOR:
            self._since, self._rates = now, (cpus, traffic)
        self._read_at, self._totals = now, (cpu_seconds, file_bytes)
