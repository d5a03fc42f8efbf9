"""Made-up traces, as arrays of ticks by tasks by metrics, for the tests and the benchmarks."""

import csv
import gzip
import io

import numpy as np

NAMES = ["cpu", "memory", "sent"]


def lock_step(ticks, tasks, metrics, seed=0, noise=0.01, phases=4):
    """Every task goes through the same short phases. `noise` is an sd, in a range of about 1."""
    random = np.random.default_rng(seed)
    levels = random.permuted(np.tile(np.linspace(0, 1, phases)[:, None], metrics), axis=0)
    order = np.repeat(np.arange(ticks) % phases, random.integers(3, 9, ticks))[:ticks]
    return 1 + levels[order][:, None] + random.normal(0, noise, (ticks, tasks, metrics))


def master_and_workers(ticks, tasks, metrics=12, seed=0):
    """Task 0 is the master. Memory is steady."""
    values = lock_step(ticks, tasks, metrics, seed)
    values[:, 0] = lock_step(ticks, 1, metrics, seed + 1)[:, 0]
    values[:, :, 1] = 1.2 + np.random.default_rng(seed).normal(0, 0.003, (ticks, tasks))
    values[:, 0, 1] += 0.8
    return values


def inject(values, at, straggler, leaker, spiker):
    values[at:, straggler, 0] -= 0.35
    values[at:, leaker, 1] += np.linspace(0, 0.6, len(values) - at)
    values[at + 14 : at + 17, spiker, 2] += 0.6
    return values


def write_trace(path, values):
    names = [*NAMES, *(f"m{i}" for i in range(len(NAMES), values.shape[2]))][: values.shape[2]]
    with path.open("w") as file:
        print("time", "task", *names, sep=",", file=file)
        for time, rows in enumerate(values.round(5).tolist()):
            file.writelines(
                f"{time},t{task},{str(row)[1:-1]}\n".replace(" ", "") for task, row in enumerate(rows)
            )
    return path


def parse(text):
    """The header, and each row's values by its time and task."""
    header, *rows = csv.reader(io.StringIO(text))
    return header, {(float(row[0]), row[1]): [float(cell or "nan") for cell in row[2:]] for row in rows}


def read_text(path):
    return gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()


def worst_errors(original, restored):
    """Each metric's, as a share of its range. Both texts must have the same rows and gaps."""
    (header, truth), (same_header, found) = parse(original), parse(restored)
    assert (same_header, found.keys()) == (header, truth.keys())
    truth, found = np.array([*truth.values()]), np.array([found[key] for key in truth])
    assert (np.isnan(truth) == np.isnan(found)).all()
    errors, ranges = np.fmax.reduce(abs(found - truth)), np.fmax.reduce(truth) - np.fmin.reduce(truth)
    return np.divide(errors, ranges, out=np.where(errors > 0, np.inf, 0), where=ranges > 0)
