"""Each program of the corpus does under trimtab, calm and crowded, what it does alone: `sameness.py [PART…]`.

Its status, its files and each line of its stdout and stderr must be the same, bit for bit, wherever plain
runs agree with each other.
"""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterator

from harness import TRIMTAB, scratch, started
from programs import Outcome, Program, chosen

from trimtab.clients import open_run

NEIGHBOURS = 3
# A difference counts once this many more plain runs have agreed with the first on that point.
CONFIRMATIONS = 3
_SUMMARY = re.compile(rb"^trimtab: run \w+ took .*", re.MULTILINE | re.DOTALL)

Facts = dict[str, object]


def facts(program: Program, outcome: Outcome) -> Facts:
    found: Facts = {"status": outcome.status, "the files' names": sorted(outcome.files)}
    found |= {f"file {name}": digest for name, digest in outcome.files.items()}
    for stream, data in (("stdout", outcome.stdout), ("stderr", _SUMMARY.sub(b"", outcome.stderr))):
        lines = data.split(b"\n")
        if program.ignore:
            lines = [line for line in lines if not re.search(program.ignore.encode(), line)]
        found[f"the lines of {stream}"] = len(lines)
        found |= {f"{stream}, line {number}": line for number, line in enumerate(lines, 1)}
    return found


def steady(first: Facts, second: Facts) -> Facts:
    return {name: value for name, value in first.items() if second.get(name) == value}


@contextlib.contextmanager
def neighbours(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(started(["sh", "-c", "while :; do :; done"]))
        yield


def check(program: Program, tally: Counter[str]) -> list[str]:
    """Prints a line, and gives what went wrong."""
    program.make_inputs()
    plain = program.execute()
    if plain.status != program.status:
        return [f"alone it ends with {plain.status}: {plain.stderr[-500:]!r}"]
    first = facts(program, plain)
    expected = first
    faults, taken = [], set()
    for load, count in (("calm", 0), ("crowded", NEIGHBOURS)):
        with neighbours(count):
            watched = program.execute([TRIMTAB, "run", "--"])
            found = facts(program, watched)
            for _ in range(CONFIRMATIONS):
                if steady(expected, found) != expected:
                    expected = steady(expected, facts(program, program.execute()))
        differing = [name for name in expected if found.get(name) != expected[name]]
        faults += [
            f"{load}, {name}: {found.get(name)!r:.150} for {expected[name]!r:.150}" for name in differing[-3:]
        ]
        if not _SUMMARY.search(watched.stderr):
            faults.append(f"{load}: trimtab did not watch it")
            continue
        with open_run("last") as run:
            taken |= {action["actuator"] for action in run.report["actions"]}
    varying = len(first) - len(expected)
    tally.update(["acted"] if taken else [])
    tally.update(["varying"] if varying else [])
    notes = [f"{varying} of {len(first)} lines and files vary by themselves"] if varying else []
    notes += [f"actions: {', '.join(sorted(taken))}"] if taken else []
    print(f"{program.name:28} {plain.seconds:5.1f} s  {'DIFFERS' if faults else 'same':8}", "; ".join(notes))
    return faults


def main() -> int:
    programs, tally = chosen(sys.argv[1:]), Counter[str]()
    with scratch():
        for program in programs:
            faults = check(program, tally)
            tally.update([] if faults else ["same"])
            print("".join(f"    {program.name}: {fault}\n" for fault in faults), end="", flush=True)
    print(
        f"{tally['same']} of {len(programs)} programs were the same. Trimtab acted on {tally['acted']},"
        f" and {tally['varying']} vary by themselves in part."
    )
    return 0 if tally["same"] == len(programs) else 1


if __name__ == "__main__":
    sys.exit(main())
