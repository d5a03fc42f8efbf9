"""Records each process's regions, finds where they were written, and says which may be shrunk."""

import os
import threading
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from math import sqrt

from ...core.records import Job, Region
from ...core.text import decode
from ...probe.page import SLOTS, Kind
from ...sensors.probed import Probed, Site
from ...sensors.slow_reader import SlowReader
from ...sensors.symbols import SourceLine, locate
from ..outbox import Outbox

MAX_RECORDS = 50000
REFRESH_SECONDS = 15.0
# How long the end of a job waits for the last sources to be found.
LOCATE_SECONDS = 2.0


class Regions:
    """A job's parallel regions: their names, their totals, and whether their teams may shrink."""

    def __init__(self, job: Job, outbox: Outbox) -> None:
        self._job, self._outbox = job, outbox
        self._reader = SlowReader()
        self._sources: dict[Site, SourceLine | None] = {}
        """None while it is being looked for."""
        self._allowances: dict[Site, str | None] = {}
        self._records: dict[str, tuple[Site, Region]] = {}
        self._due = job.started_clock + REFRESH_SECONDS

    def allowance_for(self, site: Site) -> str | None:
        """What `--allow` must name before a region's team may shrink."""
        if site not in self._allowances:
            path = os.fsdecode(site.name)
            listed = [pair for pair in self._job.shrinkable if fnmatchcase(path, pair[0])]
            if any(function != "*" for _, function in listed):
                self._locate([site])
                if (source := self._sources[site]) is None:
                    return "shrink"
                listed = [pair for pair in listed if fnmatchcase(source.function or "", pair[1])]
            identical = any(pair in self._job.identical for pair in listed)
            self._allowances[site] = None if identical else "threads" if listed else "shrink"
        return self._allowances[site]

    def update(self, now: float, live: Iterable[Probed], ended: Iterable[Probed]) -> None:
        for probed in ended:
            self._record(probed)
        if now >= self._due:
            self._due = now + max(REFRESH_SECONDS, self._outbox.at(now) / 20)
            for probed in live:
                self._record(probed)
            self._add_sources()

    def current(self, probed: Probed) -> list[Region]:
        """As of now. Nothing is recorded."""
        self._locate(site for site in probed.sites.values() if site.kind == Kind.OPENMP)
        return [region for index in probed.sites if (region := self._read(probed, index))]

    def close(self, live: Iterable[Probed]) -> None:
        for probed in live:
            self._record(probed)
        self._add_sources()
        done = threading.Event()
        self._reader.submit(done.set)
        self._reader.close()
        done.wait(LOCATE_SECONDS)
        self._add_sources()

    def _record(self, probed: Probed) -> None:
        if probed.header.overflowed:
            self._outbox.note(
                "regions", f"Some regions or knobs went unrecorded: a process has room for {SLOTS} and 64."
            )
        for index, site in probed.sites.items():
            known = self._records.get(key := f"{probed.number}.{index}")
            if known and known[1].count == probed.page.slots["count"][index]:
                continue
            if not known and len(self._records) >= MAX_RECORDS:
                self._outbox.note(
                    "regions", f"Some regions went unrecorded: the limit is {MAX_RECORDS} for a job."
                )
            elif region := self._read(probed, index):
                self._records[key] = site, region
                self._outbox.write(region)

    def _read(self, probed: Probed, index: int) -> Region | None:
        _, _, team, count, total, squares, least, most, sent, shrunk, _ = probed.page.slots[index].item()
        if not count:
            return None
        site, deviations = probed.sites[index], squares - total * total / count
        name, openmp = decode(site.name), site.kind == Kind.OPENMP
        region = Region(
            f"{probed.number}.{index}", probed.key, site.kind.name.lower(),
            f"{name.rpartition('/')[2]}+{site.offset:#x}" if openmp else name,
            count, total / 1e9, total / count / 1e9,
            sqrt(deviations / (count - 1)) / 1e9 if count > 1 and 0 < deviations < 1e60 else 0.0,
            least / 1e9, most / 1e9, sent, team or None, shrunk, name if openmp else None,
        )  # fmt: skip
        region.function, region.file, region.line = self._sources.get(site) or SourceLine()
        return region

    def _add_sources(self) -> None:
        self._locate({site for site, _ in self._records.values() if site.kind == Kind.OPENMP})
        for site, region in self._records.values():
            if (source := self._sources.get(site)) and source != (region.function, region.file, region.line):
                region.function, region.file, region.line = source
                self._outbox.write(region)

    def _locate(self, sites: Iterable[Site]) -> None:
        by_library: dict[bytes, list[Site]] = {}
        for site in sites:
            if site not in self._sources:
                self._sources[site] = None
                by_library.setdefault(site.name, []).append(site)
        for batch in by_library.values():
            self._reader.submit(partial(self._read_sources, batch))

    def _read_sources(self, sites: list[Site]) -> None:
        self._sources.update(zip(sites, locate(sites[0].name, [site.offset for site in sites]), strict=True))
