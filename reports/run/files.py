"""A run's files: how much went through each, in what pattern, and what would make that cheaper."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ...core.records import File
from ...core.traffic import LAYERS, OTHER_FILES, by_path, together, volume

FILE_HEADERS = ("READ", "WRITTEN", "CALLS", "SYSTEM s", "STDIO s", "MPI-IO s", "PATTERN", "FILE")
MAX_LISTED_FILES = 10
MAX_SUMMARISED = 4
SMALL_BYTES = 2048
MANY_CALLS = 2000
MANY_SYNCS = 200
# With fewer reads than this, a file's pattern is that of all its accesses.
TELLING_READS = 64
STALLED_SHARE = 0.1
# The summary repeats the advice for a file that took this share of the run, and this many seconds.
COSTLY_SHARE = COSTLY_SECONDS = 0.1


def _size(amount: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if amount < 1024 or unit == "GiB":
            break
        amount /= 1024
    return f"{amount:,.{0 if unit == 'bytes' or amount >= 10 or amount.is_integer() else 1}f} {unit}"


def _seconds(file: File) -> float:
    """MPI-IO's time includes that of its system calls."""
    parts = [volume(file), *file.layers.values()]
    return max(traffic.read_seconds + traffic.write_seconds for traffic in parts)


def _pattern(file: File) -> str | None:
    votes = dict(file.reading)
    if sum(votes.values()) < TELLING_READS:
        votes = {name: votes.get(name, 0) + file.writing.get(name, 0) for name in votes | file.writing}
    return max(votes, key=votes.__getitem__, default=None)


def _advice(file: File, wall_seconds: float) -> Iterator[str]:
    moved, pattern = volume(file), _pattern(file)
    for verb, calls, amount in (
        ("reads", file.kernel_reads, moved.read_bytes),
        ("writes", file.kernel_writes, moved.written_bytes),
    ):
        if calls >= MANY_CALLS and amount < SMALL_BYTES * calls:
            cure = "buffer them" if pattern == "sequential" else "gather them into larger ones"
            flushes = verb == "writes" and "stdio" in file.layers and "system" not in file.layers
            yield (
                f"{calls:,} {verb} of {_size(round(amount / calls))}: {cure}"
                + ", and flush less often" * flushes
            )
    if file.syncs >= MANY_SYNCS:
        yield f"{file.syncs:,} syncs: sync less often"
    waited = file.stalled_seconds / max(file.processes, 1)
    if waited > max(STALLED_SHARE * wall_seconds, COSTLY_SECONDS) and pattern in ("strided", "random"):
        cure = (
            "store the data in the order in which it is read"
            if pattern == "strided"
            else "sort them by offset"
        )
        cure += ", or announce them with posix_fadvise"
        yield f"{pattern} reads that waited {waited:.1f} s for storage: {cure}"


def _ranked(records: Iterable[File]) -> list[File]:
    """Costliest first."""
    files = by_path(file for file in records if file.layers).values()
    return sorted(
        files, key=lambda file: (-_seconds(file), -volume(file).read_bytes - volume(file).written_bytes)
    )


def _describe(file: File, wall_seconds: float) -> dict[str, Any]:
    moved = volume(file)
    return {
        "path": file.path,
        "pattern": _pattern(file),
        "access": ("both" if moved.read_bytes else "writing") if moved.written_bytes else "reading",
        "sizes": max(file.sizes, key=file.sizes.__getitem__, default=None),
        **msgspec.structs.asdict(moved),
        "seconds": _seconds(file),
        "layers": msgspec.to_builtins(file.layers),
        "processes": file.processes,
        "syncs": file.syncs,
        "stalled_seconds": file.stalled_seconds,
        "prefetches": file.prefetches,
        "advice": list(_advice(file, wall_seconds)),
    }


def describe_files(records: Iterable[File], wall_seconds: float) -> dict[str, Any]:
    files = _ranked(records)
    others = together(volume(file) for file in files if file.path == OTHER_FILES)
    return {
        "files": [_describe(file, wall_seconds) for file in files if file.path != OTHER_FILES],
        "other_files": msgspec.structs.asdict(others),
    }


def file_rows(records: Iterable[File], most: int = MAX_LISTED_FILES) -> list[list[object]]:
    rows: list[list[object]] = []
    for file in _ranked(records)[:most]:
        moved, layers = volume(file), (file.layers.get(name) for name in LAYERS)
        rows.append([
            *(_size(amount) if amount else None for amount in (moved.read_bytes, moved.written_bytes)),
            f"{moved.reads + moved.writes:,}" if moved.reads + moved.writes else None,
            *(layer and f"{layer.read_seconds + layer.write_seconds:.3f}" for layer in layers),
            _pattern(file), file.path or "(other files)",
        ])  # fmt: skip
    return rows


def file_advice(records: Iterable[File], wall_seconds: float, *, costly: bool) -> list[str]:
    """For the files that took much of the run, or else for the rest."""
    least = max(COSTLY_SHARE * wall_seconds, COSTLY_SECONDS)
    files = (
        file for file in _ranked(records) if (_seconds(file) / max(file.processes, 1) >= least) == costly
    )
    lines = [f"{file.path} had {text}" for file in files for text in _advice(file, wall_seconds)]
    return lines[: MAX_SUMMARISED if costly else MAX_LISTED_FILES]
