"""Adds up the accounts of one file, over processes or nodes."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace

from .records import File, Traffic

LAYERS = ("system", "stdio", "mpi")
OTHER_FILES = ""
"""The path of the account for all files that have none of their own."""


def _summed(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return {name: first.get(name, 0) + second.get(name, 0) for name in first | second}


def together(parts: Iterable[Traffic]) -> Traffic:
    return Traffic(*map(sum, zip(*map(astuple, parts), strict=True)))


def added(first: File, second: File) -> File:
    return replace(
        first,
        layers={
            name: together(file.layers[name] for file in (first, second) if name in file.layers)
            for name in first.layers | second.layers
        },
        processes=first.processes + second.processes,
        kernel_reads=first.kernel_reads + second.kernel_reads,
        kernel_writes=first.kernel_writes + second.kernel_writes,
        syncs=first.syncs + second.syncs,
        stalled_seconds=first.stalled_seconds + second.stalled_seconds,
        prefetches=first.prefetches + second.prefetches,
        reading=_summed(first.reading, second.reading),
        writing=_summed(first.writing, second.writing),
        sizes=_summed(first.sizes, second.sizes),
    )


def by_path(files: Iterable[File]) -> dict[str, File]:
    merged: dict[str, File] = {}
    for file in files:
        merged[file.path] = added(merged[file.path], file) if file.path in merged else file
    return merged


def volume(file: File) -> Traffic:
    """MPI-IO ends in system calls, so its own layer counts only where none was seen."""
    return together(
        [traffic for name, traffic in file.layers.items() if name != "mpi"] or file.layers.values()
    )
