"""Finds a native stack's callers with elfutils' libdw, from a copy of its registers and memory.

libdw is given no way to reach the process, so nothing is stopped or traced.
"""

import ctypes
import os
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, c_bool, c_int, c_uint, c_uint64, c_void_p
from functools import cache
from typing import NamedTuple

MAX_DEPTH = 48
_GO_ON, _STOP = 0, 1


class Registers(NamedTuple):
    """The numbers that one architecture gives to the registers that an unwinder needs."""

    sampled: dict[int, int]
    """From perf's number to DWARF's, in perf's order. The stack and instruction pointers come last."""

    @property
    def stack_pointer(self) -> int:
        return list(self.sampled.values())[-2]


REGISTERS = {
    "x86_64": Registers({1: 3, 6: 6, 7: 7, 8: 16}),
    "aarch64": Registers({29: 29, 30: 30, 31: 31, 32: 32}),
}.get(os.uname().machine)


class StackCopy(NamedTuple):
    """A thread at one moment."""

    address: int
    registers: Mapping[int, int]
    """By DWARF's numbers. Some may be unknown."""
    memory: bytes
    """From the stack pointer up."""


_NextThread = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
_GetThread = CFUNCTYPE(c_bool, c_void_p, c_int, c_void_p, c_void_p)
_ReadMemory = CFUNCTYPE(c_bool, c_void_p, c_uint64, POINTER(c_uint64), c_void_p)
_SetRegisters = CFUNCTYPE(c_bool, c_void_p, c_void_p)
_OnFrame = CFUNCTYPE(c_int, c_void_p, c_void_p)
# Separate debugging files are not needed, and libdw's own search for them may go out to the network.
_NO_DEBUGINFO = CFUNCTYPE(c_int)(lambda: -1)


def _pointers(*functions: object) -> "ctypes.Array[c_void_p]":
    """A struct of function pointers."""
    return (c_void_p * len(functions))(*(ctypes.cast(function, c_void_p) for function in functions))  # type: ignore[reportArgumentType]


@cache
def _libdw() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libdw.so.1")
    except OSError:
        return None
    for name, result, arguments in (
        ("dwfl_begin", c_void_p, [c_void_p]),
        ("dwfl_end", None, [c_void_p]),
        ("dwfl_linux_proc_report", c_int, [c_void_p, c_int]),
        ("dwfl_report_end", c_int, [c_void_p, c_void_p, c_void_p]),
        ("dwfl_attach_state", c_bool, [c_void_p, c_void_p, c_int, c_void_p, c_void_p]),
        ("dwfl_getthread_frames", c_int, [c_void_p, c_int, _OnFrame, c_void_p]),
        ("dwfl_thread_state_registers", c_bool, [c_void_p, c_int, c_uint, POINTER(c_uint64)]),
        ("dwfl_thread_state_register_pc", None, [c_void_p, c_uint64]),
        ("dwfl_frame_pc", c_bool, [c_void_p, POINTER(c_uint64), c_void_p]),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def can_unwind() -> bool:
    return REGISTERS is not None and _libdw() is not None


class Unwinder:
    """For one process, with the libraries that it has loaded now. Use it from one thread."""

    def __init__(self, pid: int) -> None:
        self._pid, self._session = pid, None
        self._copy, self._words, self._base = StackCopy(0, {}, b""), memoryview(b""), 0
        self._found: list[int] = []
        if not (library := _libdw()) or not REGISTERS:
            return
        self._library, self._stack_pointer = library, REGISTERS.stack_pointer
        # libdw keeps pointers to all of these.
        self._on_frame = _OnFrame(self._note_frame)
        self._callbacks = (
            _NextThread(lambda *_: 0), _GetThread(lambda *_: True), _ReadMemory(self._read_word),
            _SetRegisters(self._set_registers), None, None,
        )  # fmt: skip
        self._for_threads = _pointers(*self._callbacks)
        self._for_files = _pointers(library.dwfl_linux_proc_find_elf, _NO_DEBUGINFO, None, None)
        session = self._session = library.dwfl_begin(self._for_files)
        if session and (
            library.dwfl_linux_proc_report(session, pid)
            or library.dwfl_report_end(session, None, None)
            or not library.dwfl_attach_state(session, None, pid, self._for_threads, None)
        ):
            self.close()

    def unwind(self, copy: StackCopy) -> tuple[int, ...]:
        """Addresses from the innermost out, as far as they can be told."""
        self._found = []
        if self._session and self._stack_pointer in copy.registers:
            self._copy, self._base = copy, copy.registers[self._stack_pointer]
            self._words = memoryview(copy.memory[: len(copy.memory) & ~7]).cast("Q")
            self._library.dwfl_getthread_frames(self._session, self._pid, self._on_frame, None)
        return tuple(self._found) or (copy.address,)

    def _set_registers(self, thread: int, _: object) -> bool:
        for number, value in self._copy.registers.items():
            self._library.dwfl_thread_state_registers(thread, number, 1, c_uint64(value))
        self._library.dwfl_thread_state_register_pc(thread, self._copy.address)
        return True

    def _read_word(self, _session: int, address: int, result: "ctypes._Pointer[c_uint64]", _: object) -> bool:
        index = (address - self._base) >> 3
        inside = 0 <= index < len(self._words)
        # A function's last instructions have popped registers that are still said to be below the stack.
        result[0] = self._words[index] if inside else 0
        return inside or -16 <= index < 0

    def _note_frame(self, frame: int, _: object) -> int:
        address = c_uint64()
        if not self._library.dwfl_frame_pc(frame, address, None):
            return _STOP
        self._found.append(address.value)
        return _GO_ON if len(self._found) < MAX_DEPTH else _STOP

    def close(self) -> None:
        if self._session:
            self._library.dwfl_end(self._session)
            self._session = None
