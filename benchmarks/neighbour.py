"""A job beside a one-CPU neighbour that comes and goes every 3 s: no fixed setting is right for long."""

import math
import random
import statistics

from harness import TRIMTAB, example, result, scratch, stencil, together

from trimtab.control.trials import student_t

ROUNDS = 4
FIXED = ("OMP_NUM_THREADS=1", "OMP_NUM_THREADS=2", "OMP_WAIT_POLICY=passive", "GOMP_SPINCOUNT=1000")


def compare(name: str, command: list[str], options: list[str]) -> None:
    commands = {setting: ["env", setting, *command] for setting in FIXED}
    commands["trimtab"] = [TRIMTAB, "run", *options, "--", *command]
    times: dict[str, list[float]] = {setting: [] for setting in commands}
    for turn in range(ROUNDS):
        for setting in random.Random(turn).sample(list(commands), len(commands)):
            times[setting].append(together(commands[setting], 1, 120, neighbour_seconds=3))
    print(f"{name}: trimtab {statistics.median(times['trimtab']):.2f} s")
    for setting in FIXED:
        logs = [math.log(fixed / ours) for fixed, ours in zip(times[setting], times["trimtab"], strict=True)]
        mean, half = statistics.mean(logs), student_t(ROUNDS - 1) * statistics.stdev(logs) / math.sqrt(ROUNDS)
        detail = f"95% interval {math.exp(mean - half):.2f} to {math.exp(mean + half):.2f}"
        result(f"  {setting} / trimtab", math.exp(mean), 1.15, detail, at_least=True)


with scratch():
    compare("Stencil, with --allow shrink", stencil(70000), ["--allow", "shrink"])
    compare("HistGradientBoosting", example("boosting.py", 800), [])
