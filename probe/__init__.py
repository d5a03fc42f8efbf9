"""A Python program's own progress, regions, sensors and knobs. Outside `trimtab run` they do nothing.

For example, after `from trimtab import probe`:

    block = probe.knob("block", 64, low=8, high=4096)
    residual = probe.sensor("residual")
    for step in range(steps):
        with probe.region("solve"):
            residual.set(solve(block.value))
        probe.progress()
"""

import contextlib
import ctypes
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_char_p, c_double, c_int, c_uint64
from pathlib import Path
from typing import Any

__all__ = ["Knob", "Sensor", "get_include", "knob", "progress", "region", "sensor"]

_MAX_NAME_BYTES = 63
_MAX_CHOICES_BYTES = 255


def _find(name: str, result: Any, *arguments: Any) -> Callable[..., Any] | None:
    # PyDLL keeps the GIL, which these calls are too short to be worth releasing.
    function = getattr(ctypes.PyDLL(None), f"trimtab_probe_{name}", None)
    if function:
        function.restype, function.argtypes = result, arguments
    return function


_progress = _find("progress", None, c_double)
_begin = _find("begin", c_uint64)
_end = _find("end", None, c_char_p, c_uint64)
_sensor = _find("sensor", None, c_char_p, c_double)
_knob = _find("knob", c_double, c_char_p, c_double, c_double, c_double, c_int, c_int, c_char_p)


def _encoded(name: str) -> bytes:
    if not 0 < len(name.encode()) <= _MAX_NAME_BYTES or "=" in name:
        raise ValueError(f"a name has 1 to {_MAX_NAME_BYTES} bytes and no '=', unlike {name!r}")
    return name.encode()


def progress(amount: float = 1) -> None:
    """This much more work is done, in any unit. Actions and knobs are judged by it."""
    if _progress:
        _progress(float(amount))


@contextlib.contextmanager
def region(name: str) -> Iterator[None]:
    """Counts and times a block, or as a decorator a function."""
    began = _begin() if _begin else 0
    try:
        yield
    finally:
        if _end:
            _end(name.encode(errors="replace"), began)


class Sensor:
    """A value of the program's own, which trimtab records."""

    def __init__(self, name: str) -> None:
        self._name = _encoded(name)

    def set(self, value: float) -> None:
        if _sensor:
            _sensor(self._name, float(value))

    __call__ = set


def sensor(name: str, value: float | None = None) -> Sensor:
    """The latest value of something, for the record and for the rules."""
    made = Sensor(name)
    if value is not None:
        made.set(value)
    return made


class Knob:
    """A setting of the program's own, which trimtab may change."""

    def __init__(self, arguments: tuple[Any, ...], decode: Callable[[float], Any], default: Any) -> None:
        self._arguments, self._decode, self._default = arguments, decode, default

    @property
    def value(self) -> Any:
        """The value to use now. Read it again wherever the program can take a new one."""
        number = _knob(*self._arguments) if _knob else self._arguments[1]
        return self._default if number == self._arguments[1] else self._decode(number)

    def __call__(self) -> Any:
        return self.value


def _shortest(number: float) -> float:
    """A setting travels as a float32; this gives 0.1 back as 0.1."""
    short = float(f"{number:.7g}")
    return short if struct.pack("f", short) == struct.pack("f", number) else number


def knob(
    name: str,
    default: Any = None,
    low: float | None = None,
    high: float | None = None,
    *,
    choices: Sequence[Any] | None = None,
    tune: bool = True,
) -> Knob:
    """A setting that trimtab may change, within a range or among choices. Each must give a right answer.

    A range of whole numbers gives whole numbers. With `tune=False`, only people and rules set it.
    """
    if choices is not None:
        options = list(choices)
        labels = ",".join(str(getattr(option, "__name__", option)).replace(",", " ") for option in options)
        if not options or len(labels.encode()) > _MAX_CHOICES_BYTES:
            raise ValueError(f"knob {name!r} needs choices whose names fit in {_MAX_CHOICES_BYTES} bytes")
        start = 0 if default is None and None not in options else options.index(default)
        arguments = (_encoded(name), start, 0, len(options) - 1, True, tune, labels.encode())
        made = Knob(arguments, lambda number: options[int(number)], options[start])
    else:
        default = low if default is None else default
        if low is None or high is None or not low <= default <= high:
            raise ValueError(f"knob {name!r} needs choices, or low <= default <= high")
        whole = all(hasattr(number, "__index__") for number in (default, low, high))
        default = operator.index(default) if whole else float(default)
        arguments = (_encoded(name), default, low, high, whole, tune, None)
        made = Knob(arguments, int if whole else lambda x: min(max(_shortest(x), low), high), default)
    made()  # which declares it
    return made


def get_include() -> str:
    """The folder that holds trimtab.h, for a compiler's -I."""
    return str(Path(__file__).with_name("include"))
