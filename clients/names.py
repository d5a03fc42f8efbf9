"""What tasks and regions are called in every output."""

from ..core.records import Region, Task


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
            name = f"{node}{'' if task.rank is None else f'rank{task.rank}:'}{task.name}:{task.pid}"
        else:
            name = f"{programs.get((node, task.pid), node + str(task.pid))}/{task.tid}"
        if name in taken:  # a reused PID
            name += "@" + task.key.rpartition(".")[2]
        if task.tid is None:
            programs[node, task.pid] = name
        names[task.key] = name
        taken.add(name)
    return names


def region_name(region: Region, *, short: bool = False) -> str:
    file = region.file.rpartition("/")[2] if short and region.file else region.file
    place = f"at {file}:{region.line}" if file else f"in {region.name}"
    return f"{region.function} {place}" if region.function else region.name
