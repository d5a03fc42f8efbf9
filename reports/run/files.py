"""A run's files: how much went through each, in what pattern, and what would make that cheaper."""

from collections.abc import Iterable
from typing import Any

import msgspec

from ...control.detectors.io import file_pattern, file_seconds, troubles
from ...core.records import File
from ...core.text import size
from ...core.traffic import LAYERS, OTHER_FILES, by_path, together, volume

FILE_HEADERS = ("READ", "WRITTEN", "CALLS", "SYSTEM s", "STDIO s", "MPI-IO s", "PATTERN", "FILE")
MAX_LISTED_FILES = 10


def _ranked(records: Iterable[File]) -> list[File]:
    """Costliest first."""
    files = by_path(file for file in records if file.layers).values()
    return sorted(
        files, key=lambda file: (-file_seconds(file), -volume(file).read_bytes - volume(file).written_bytes)
    )


def _describe(file: File, wall_seconds: float) -> dict[str, Any]:
    moved = volume(file)
    return {
        "path": file.path,
        "pattern": file_pattern(file),
        "access": ("both" if moved.read_bytes else "writing") if moved.written_bytes else "reading",
        "sizes": max(file.sizes, key=file.sizes.__getitem__, default=None),
        **msgspec.structs.asdict(moved),
        "seconds": file_seconds(file),
        "layers": msgspec.to_builtins(file.layers),
        "processes": file.processes,
        "syncs": file.syncs,
        "stalled_seconds": file.stalled_seconds,
        "prefetches": file.prefetches,
        "advice": [f"{trouble.what}: {trouble.cure}" for trouble in troubles(file, wall_seconds)],
    }


def describe_files(records: Iterable[File], wall_seconds: float) -> dict[str, Any]:
    files = _ranked(records)
    others = together(volume(file) for file in files if file.path == OTHER_FILES)
    return {
        "files": [_describe(file, wall_seconds) for file in files if file.path != OTHER_FILES],
        "other_files": msgspec.structs.asdict(others),
    }


def file_advice(files: Iterable[dict[str, Any]]) -> list[str]:
    """For described files, however little each cost."""
    return [f"{file['path']} had {text}." for file in files for text in file["advice"]][:MAX_LISTED_FILES]


def file_rows(
    records: Iterable[File], most: int = MAX_LISTED_FILES, least_seconds: float = 0
) -> list[list[object]]:
    rows: list[list[object]] = []
    for file in [file for file in _ranked(records) if file_seconds(file) >= least_seconds][:most]:
        moved, layers = volume(file), (file.layers.get(name) for name in LAYERS)
        rows.append([
            *(size(amount) if amount else None for amount in (moved.read_bytes, moved.written_bytes)),
            f"{moved.reads + moved.writes:,}" if moved.reads + moved.writes else None,
            *(layer and f"{layer.read_seconds + layer.write_seconds:.3f}" for layer in layers),
            file_pattern(file), file.path or "(other files)",
        ])  # fmt: skip
    return rows
