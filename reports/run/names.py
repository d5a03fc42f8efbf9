"""What tasks and regions are called in every output."""

import re
from collections.abc import Iterable

from ...core.records import Region, Task
from ...core.snapshot import LiveTask

MAX_READ_CHARACTERS = 4096
MAX_NAME_CHARACTERS = 80


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Rank 2 comes before rank 10."""

    def parts(name: str) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]

    return sorted(names, key=parts)


def task_name(task: Task | LiveTask, process: str | None = None) -> str:
    """A thread is named after its `process`, if that name is known."""
    process = process or f"{'' if task.rank is None else f'rank{task.rank}:'}{task.name}:{task.pid}"
    return process if task.tid is None else f"{process}/{task.tid}"


def task_names(tasks: list[Task]) -> dict[str, str]:
    """For each task's key, a name unique in its run: 'rank1:lmp:4242', or with '/4250' for a thread.

    A task on another node than the job's first has 'HOST/' before that.
    """
    programs: dict[tuple[str, int], str] = {}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for task in tasks:  # a process comes before its threads
        node = "".join(task.key.rpartition("/")[:2])
        if task.tid is None:
            name = node + task_name(task)
        else:
            name = task_name(task, programs.get((node, task.pid), node + str(task.pid)))
        if name in taken:  # a reused PID
            name += "@" + task.key.rpartition(".")[2]
        if task.tid is None:
            programs[node, task.pid] = name
        names[task.key] = name
        taken.add(name)
    return names


def _without_brackets(text: str) -> str:
    """What is outside <...> and (...). A bracket that is never closed hides nothing."""
    kept: list[list[str]] = [[]]
    for character in text:
        if character in "<(":
            kept.append([" "])
        elif character in ">)" and len(kept) > 1:
            kept.pop()
        else:
            kept[-1].append(character)
    return "".join(character for level in kept for character in level)


def short_function(name: str) -> str:
    """A demangled name without its types. A template that only runs a lambda is named after the lambda's
    function, and a Fortran procedure as module::procedure."""
    name = name[:MAX_READ_CHARACTERS].replace("(anonymous namespace)::", "").partition(" [clone ")[0]
    if fortran := re.fullmatch(r"__(\w+?)_MOD_(.+)", name):
        name = f"{fortran[1]}::{fortran[2]}"
    elif "::" in name or name.endswith((")", ") const")):
        words = _without_brackets(name.partition("::{lambda")[0]).replace(",", " ").split()
        name = next((word for word in reversed(words) if word not in ("const", "&")), name)
    return name if len(name) <= MAX_NAME_CHARACTERS else name[: MAX_NAME_CHARACTERS - 3] + "..."


def _function(region: Region) -> str:
    """Cython's symbols spell out the whole package, with a number before each part. Only the end is kept."""
    module = region.name.partition(".")[0]
    pattern = rf"__pyx_\w*?_{len(module)}{re.escape(module)}_(.+)"
    found = re.fullmatch(pattern, region.function or "")
    return re.sub(r"(^|_)\d+", r"\1", found[1], count=2) if found else short_function(region.function or "")


def region_name(region: Region, *, short: bool = False) -> str:
    file = region.file.rpartition("/")[2] if short and region.file else region.file
    place = f"at {file}:{region.line}" if file else f"in {region.name}"
    # addr2line gives up on the longest names, and as they are they tell a reader nothing.
    readable = region.function and not region.function.startswith("_Z")
    return f"{_function(region)} {place}" if readable else region.name
