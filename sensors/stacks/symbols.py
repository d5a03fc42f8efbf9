"""From addresses in a process to functions, files and lines.

Names come from the binary's symbol table. Lines come from binutils' addr2line, and only for the user's own
binaries, since a large library's debugging information takes seconds to read.
"""

import contextlib
import os
import re
import subprocess
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.records import Frame
from ...core.text import decode
from ..mappings import AddressSpace

TIMEOUT_SECONDS = 10
MAX_NAME_BYTES = 1024
MAX_LOCATED = 4096
_SYMBOL = np.dtype(
    [("name", "u4"), ("info", "u1"), ("other", "u1"), ("section", "u2"), ("value", "u8"), ("size", "u8")]
)
_FUNCTION, _INDIRECT_FUNCTION = 2, 10
PROBE_FILE = re.compile(r"/probe/(_preload[^/]*\.so|src/\w+\.[ch])$")
_INSTALLED = re.compile(
    r"^/(usr|lib|lib64|bin|sbin|nix)/|/(site|dist)-packages/|/lib(64)?/python\d|" + PROBE_FILE.pattern
)
_PLACE = re.compile(r"(.*):(\d+)(?: \(discriminator \d+\))?")


class CodeAddress(NamedTuple):
    """An instruction, in terms that outlast its process."""

    path: str
    offset: int


def places_of(space: AddressSpace, stack: Iterable[int]) -> tuple[CodeAddress, ...]:
    """From the innermost out, as far as the addresses are in code. Past that the frame pointers were lost."""
    places = []
    for depth, address in enumerate(stack):
        mapping = space.at(address)
        if mapping is None or "x" not in mapping.permissions:
            break
        # A return address may already belong to the next line.
        offset = address - mapping.start + mapping.offset - min(depth, 1)
        places.append(CodeAddress(mapping.path, offset if mapping.path.startswith("/") else 0))
    return tuple(places)


def is_own(path: str) -> bool:
    """Whether a binary is the user's, and was not installed with the system or by a package manager."""
    if not path.startswith("/") or _INSTALLED.search(path) or "python" in Path(path).name:
        return False
    return not any((folder / "conda-meta").is_dir() for folder in Path(path).parents[:3])


def _binutils(command: list[str], lines: Iterable[str]) -> list[str]:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command, input="".join(f"{line}\n" for line in lines).encode(), capture_output=True,
            timeout=TIMEOUT_SECONDS, start_new_session=True,
            env={"PATH": os.environ.get("PATH", os.defpath)},  # with no debuginfod to go and ask
        )  # fmt: skip
        return decode(done.stdout).splitlines()
    return []


def _read_symbols(path: str, offsets: Collection[int]) -> dict[int, tuple[int, str | None]]:
    """For each offset in the file, its address in the binary and the function that covers it."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    found = {}
    with contextlib.suppress(OSError, ELFError, ValueError), Path(path).open("rb") as file:
        elf = ELFFile(file)
        loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]
        table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
        if table is None or elf.elfclass != 64:
            return {}
        names_at = elf.get_section(table["sh_link"])["sh_offset"]
        # pyelftools takes a minute over a large library's symbols, one by one.
        symbols = np.frombuffer(table.data(), _SYMBOL)
        symbols = symbols[
            np.isin(symbols["info"] & 0xF, (_FUNCTION, _INDIRECT_FUNCTION)) & (symbols["size"] > 0)
        ]
        symbols = symbols[np.argsort(symbols["value"], kind="stable")]
        starts = np.ascontiguousarray(symbols["value"])
        for offset in offsets:
            load = next((s for s in loads if 0 <= offset - s["p_offset"] < s["p_filesz"]), None)
            if load is None:
                continue
            address, name = offset - load["p_offset"] + load["p_vaddr"], None
            index = int(np.searchsorted(starts, np.uint64(address), "right")) - 1
            if index >= 0 and address - int(starts[index]) < symbols["size"][index]:
                text = os.pread(file.fileno(), MAX_NAME_BYTES, names_at + int(symbols["name"][index]))
                name = decode(text.partition(b"\0")[0])
            found[offset] = address, name
    return found


def _read_lines(path: str, addresses: Iterable[int]) -> dict[int, list[Frame]]:
    """For each address that has a line, its function and those that it is inlined in, from the outermost."""
    command = ["addr2line", "--addresses", "--functions", "--inlines", "--exe", path]
    lines, found = iter(_binutils(command, map(hex, addresses))), dict[int, list[Frame]]()
    frames: list[Frame] = []
    for line in lines:
        if re.fullmatch("0x[0-9a-f]+", line):
            frames = found[int(line, 16)] = []
        elif (match := _PLACE.fullmatch(next(lines, ""))) and int(match[2]):
            frames.insert(0, Frame(line, match[1], int(match[2]), own=not _INSTALLED.search(match[1])))
    return found


def resolve(places: Iterable[CodeAddress]) -> dict[CodeAddress, list[Frame]]:
    """The frames at each place, from the outermost in. It can be slow."""
    by_path: dict[str, set[int]] = {}
    for path, offset in places:
        by_path.setdefault(path, set()).add(offset)
    found: dict[CodeAddress, list[Frame]] = {}
    for path, offsets in by_path.items():
        # A job may map anything, and opening a device or a FIFO could block.
        symbols = _read_symbols(path, offsets) if path.startswith("/") and Path(path).is_file() else {}
        own = bool(symbols) and is_own(path)
        lines = _read_lines(path, [address for address, _ in symbols.values()][:MAX_LOCATED]) if own else {}
        unnamed = decode(f"[{Path(path).name.strip('[]')}]") if path else "[code made at run time]"
        for offset in offsets:
            address, name = symbols.get(offset, (0, None))
            frame = Frame(name or unnamed, decode(path), None, own=own and name not in (None, "_start"))
            found[CodeAddress(path, offset)] = lines.get(address) or [frame]
    mangled = sorted(
        {frame.name for frames in found.values() for frame in frames if frame.name[:2] in ("_Z", "_R")}
    )
    plain = dict(
        zip(mangled, _binutils(["c++filt", "--no-params"], mangled) if mangled else (), strict=False)
    )
    return {
        place: [Frame(plain.get(f.name, f.name), f.file, f.line, f.own) for f in frames]
        for place, frames in found.items()
    }
