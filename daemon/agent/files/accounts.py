"""One record for each of a job's files, over all its processes on this node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ....core.records import File, Traffic
from ....core.traffic import LAYERS, OTHER_FILES, by_path
from ....rules.patterns.network import classify, names_of
from ....sensors.probed import Probed
from ...outbox import Outbox

MAX_FILES = 1000
# Fewer accesses than this show no pattern. Most such files were read or written whole, in one go.
MIN_ACCESSES = 4
# A job may have written anything in its page, and sums of these must fit the wire's 64 bits.
_MOST = 2**56


def _layers(tallies: NDArray[np.uint64]) -> dict[str, Traffic]:
    return {
        name: Traffic(reads[0], reads[1], reads[2] / 1e9, writes[0], writes[1], writes[2] / 1e9)
        for name, (reads, writes) in zip(LAYERS, (tallies * (tallies < _MOST)).tolist(), strict=True)
        if reads[0] or writes[0]
    }


def _account(probed: Probed, index: int, path: str) -> File:
    slot = probed.page.files[index]
    spills, syncs, stall_ns, prefetches = (
        (slot[name] * (slot[name] < _MOST)).tolist() for name in ("spills", "syncs", "stall_ns", "prefetches")
    )
    layers = _layers(slot["tallies"])
    direct = layers.get("system", Traffic())
    reads, writes = direct.reads + spills[0], direct.writes + spills[1]
    return File("", path, layers, 1, reads, writes, syncs, stall_ns / 1e9, prefetches)


def accounts_of(probed: Probed) -> Iterator[File]:
    if others := _layers(probed.page.other_files):
        yield File("", OTHER_FILES, others, 1)
    histories = {index: probed.accesses.history(index) for index in probed.accesses.paths}
    verdicts = iter(classify(np.concatenate(list(histories.values()))) if histories else ())
    for index, windows in histories.items():
        file = _account(probed, index, probed.accesses.paths[index])
        accesses = int(probed.page.files["accesses"][index])
        reading, writing, sizes = (defaultdict[str, float](float) for _ in range(3))
        for _, probabilities in zip(windows, verdicts, strict=False):
            names, weight = names_of(probabilities), max(accesses, 1) / len(windows)
            pattern = names["pattern"] if accesses >= MIN_ACCESSES else "sequential"
            (writing if names["access"] == "writing" else reading)[pattern] += weight
            sizes[names["sizes"]] += weight
        if file.layers:
            yield replace(file, reading=dict(reading), writing=dict(writing), sizes=dict(sizes))


class Accounts:
    """The totals of each file that a job uses, over all its processes."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._keys = {OTHER_FILES: outbox.new_key()}
        self._ended: dict[str, File] = {}
        self._written: dict[str, File] = {}

    def _bounded(self, file: File) -> File:
        if file.path not in self._keys and len(self._keys) <= MAX_FILES:
            self._keys[file.path] = self._outbox.new_key()
        return file if file.path in self._keys else File("", OTHER_FILES, file.layers)

    def retire(self, files: Iterable[File]) -> None:
        """Those of a process that has ended."""
        for file in map(self._bounded, files):
            self._ended |= by_path([*filter(None, [self._ended.get(file.path)]), file])

    def record(self, live: Iterable[File]) -> None:
        for path, file in by_path([*self._ended.values(), *map(self._bounded, live)]).items():
            if (keyed := replace(file, key=self._keys[path])) != self._written.get(path):
                self._written[path] = keyed
                self._outbox.write(keyed)
