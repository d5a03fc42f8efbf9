"""A live job's stacks, with alike ones grouped so that the odd one stands out."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...core.cpulist import name_ranks
from ...core.records import Frame
from ...core.snapshot import Stacks, ThreadStack
from ...core.text import counted, series

MAX_FRAMES = 12


class LocatedThread(NamedTuple):
    """A thread, and where it runs."""

    node: str
    thread: ThreadStack


class Group(NamedTuple):
    """Threads that are in the same place."""

    state: str
    frames: list[Frame]
    """From the innermost out."""
    members: list[LocatedThread]

    @property
    def helpers(self) -> bool:
        """Whether they are a library's own threads, with none of the program's code under way."""
        main = any(member.thread.pid == member.thread.tid for member in self.members)
        return not main and self.state != "runs" and not any(frame.own for frame in self.frames)


def _likeness(thread: ThreadStack) -> tuple[object, ...]:
    """A thread that runs is on another line each time, and in another of the library's functions."""
    frames = thread.frames
    if thread.state == "runs":
        last = max((index for index, frame in enumerate(frames) if frame.own), default=len(frames) - 1)
        frames = [*frames[:last], *(Frame(frame.name, frame.file) for frame in frames[last : last + 1])]
    return thread.name, thread.pid == thread.tid, thread.state, *frames


def grouped(by_node: Mapping[str, Stacks]) -> list[Group]:
    """The smallest first, and libraries' own threads last."""
    groups: dict[tuple[object, ...], Group] = {}
    for node, stacks in by_node.items():
        for thread in stacks.threads:
            group = groups.setdefault(_likeness(thread), Group(thread.state, thread.frames[::-1], []))
            group.members.append(LocatedThread(node, thread))
    return sorted(groups.values(), key=lambda group: (group.helpers, len(group.members)))


def _who(group: Group, *, nodes: bool) -> str:
    threads = [member.thread for member in group.members]
    processes = list({(member.node, member.thread.pid): member.thread for member in group.members}.values())
    if all(thread.rank is not None for thread in threads):
        who = name_ranks({thread.rank for thread in threads if thread.rank is not None})
    else:
        pids = series([str(thread.pid) for thread in processes])
        who = f"{threads[0].name} ({'PID' if len(processes) == 1 else 'PIDs'} {pids})"
    if threads[0].pid != threads[0].tid:
        who = (
            f"{f'thread {threads[0].tid}' if len(threads) == 1 else counted(len(threads), 'thread')} of {who}"
        )
    if nodes:
        who += f" on {series(sorted({member.node for member in group.members}))}"
    return who[0].upper() + who[1:] if who.startswith(("rank", "thread")) else who


def _frame_line(frame: Frame) -> str:
    place = f"{frame.file}:{frame.line}" if frame.line else frame.file.rpartition("/")[2]
    return f"  {'>' if frame.own else ' '} {frame.name}" + (
        "" if frame.name.startswith("[") else f"  {place}"
    )


def stack_lines(groups: list[Group], *, nodes: bool, everything: bool) -> Iterator[str]:
    for group in groups:
        if group.helpers and not everything:
            continue
        verb, _, rest = group.state.partition(" ")
        state = f"{verb.removesuffix('s')} {rest}".strip() if len(group.members) > 1 else group.state
        yield f"{_who(group, nodes=nodes)} {state}" + (":" if group.frames else ".")
        skipped = 0
        for depth, frame in enumerate(group.frames):
            if everything or frame.own or depth < MAX_FRAMES // 2:
                yield from [f"    … {skipped} more"] if skipped else []
                yield _frame_line(frame)
                skipped = 0
            else:
                skipped += 1
        yield ""
    if hidden := 0 if everything else sum(len(group.members) for group in groups if group.helpers):
        yield f"And {counted(hidden, 'idle thread')} of libraries; --all shows them, and every frame."


def stacks_json(groups: list[Group]) -> list[dict[str, object]]:
    return [
        {
            "state": group.state,
            "count": len(group.members),
            "ranks": sorted({m.thread.rank for m in group.members if m.thread.rank is not None}),
            "threads": [
                {"node": node, "pid": thread.pid, "tid": thread.tid, "name": thread.name, "rank": thread.rank}
                for node, thread in group.members
            ],
            "frames": [{"name": f.name, "file": f.file, "line": f.line, "own": f.own} for f in group.frames],
        }
        for group in groups
    ]
