"""No program of the corpus is over 1.1 times slower under trimtab, past its start-up: `slowdown.py [PART…]`.

`--receipt` holds the program back until trimtab has started, and gives its time from then on. One that seems
too slow is repeated, in alternating order, and judged by its median ratio.
"""

import statistics
import sys
from pathlib import Path

import msgspec
from harness import TRIMTAB, result, scratch
from programs import Program, chosen

from trimtab.core.records import Receipt

TARGET = 1.1
PAIRS = (1, 3, 7)


def ratio(program: Program, *, watched_first: bool) -> float:
    receipt, seconds = Path("receipt").absolute(), {}
    for watched in (watched_first, not watched_first):
        outcome = program.execute([TRIMTAB, "run", f"--receipt={receipt}", "--"] if watched else [])
        if outcome.status != program.status:
            sys.exit(f"{program.name} ended with {outcome.status}: {outcome.stderr[-500:]!r}")
        seconds[watched] = outcome.seconds
    return msgspec.json.decode(receipt.read_bytes(), type=Receipt).ending.wall_seconds / seconds[False]


def main() -> int:
    programs, medians, firsts = chosen(sys.argv[1:]), {}, []
    with scratch():
        for number, program in enumerate(programs):
            program.make_inputs()
            ratios: list[float] = []
            for pairs in PAIRS:
                while len(ratios) < pairs:
                    ratios.append(ratio(program, watched_first=(number + len(ratios)) % 2 == 1))
                if statistics.median(ratios) <= TARGET:
                    break
            medians[program.name] = statistics.median(ratios)
            firsts.append(ratios[0])
            each = " ".join(f"{one:.2f}" for one in ratios)
            print(f"{program.name:28} {medians[program.name]:.2f}  ({each})", flush=True)
    print(f"The median of the first pairs, which no repeat has selected: {statistics.median(firsts):.3f}")
    worst = max(medians, key=medians.__getitem__)
    result("The worst ratio", medians[worst], TARGET, worst)
    return 0 if medians[worst] <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
