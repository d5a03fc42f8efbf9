"""The sensors that read what a job's probes count."""

from math import nan

from ..core.metric import GIB, describe
from ..core.scopes import PROCESS, Scope
from .base import JobSensor, Reading


class Probe(JobSensor):
    """Each probed process's OpenMP regions, MPI calls and progress."""

    spec = describe("probe", PROCESS, "fast",
        ("omp_regions", "counter", "", 1e4, "Outermost parallel regions"),
        ("omp_time", "counter", "seconds", 1, "Time in them"),
        ("omp_barriers", "counter", "", 1e4, "Barriers inside them"),
        ("omp_team", "gauge", "", 8, "Threads that the latest one asked for"),
        ("mpi_calls", "counter", "", 1e4, "MPI calls"),
        ("mpi_collectives", "counter", "", 1e4, "Those that were collective"),
        ("mpi_time", "counter", "seconds", 1, "Time in MPI calls, which is mostly waiting"),
        ("mpi_sent", "counter", "bytes", GIB, "Data that the rank put into them"),
        ("progress", "counter", "", 1e3, "Progress that the program reported"),
    )  # fmt: skip

    def read(self) -> Reading:
        rows: Reading = {}
        for probed in self.job.probes.live.values():
            h = probed.header
            openmp = (h.regions, h.region_ns / 1e9, h.barriers, h.team) if h.regions or h.team else [nan] * 4
            waited = probed.mpi_seconds
            mpi = (h.mpi_calls, h.mpi_collectives, waited, h.mpi_bytes) if waited else [nan] * 4
            if h.slots_used or h.reports or h.regions or h.team:
                rows[probed.key] = (*openmp, *mpi, h.progress if h.reports else nan)
        return rows


class Program(JobSensor):
    """The sensors and knobs that the program has registered."""

    spec = describe("program", Scope("variable", of_job=True), "fast",
        ("value", "gauge", "", 1, "One of the program's own sensors or knobs"),
    )  # fmt: skip

    def read(self) -> Reading:
        rows: Reading = {}
        for pid, probed in self.job.probes.live.items():
            values = probed.page.variables["value"]
            rows |= {f"sensor:{name}:{pid}": [values[i]] for i, name in probed.sensors.items()}
            rows |= {f"knob:{knob.name}:{pid}": [values[i]] for i, knob in probed.knobs.items()}
        return rows
