"""File I/O: the patterns of real programs, hints on a cold cache, and what the probe adds to a cached call."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import EXAMPLES, TRIMTAB, result, scratch, seconds

from trimtab.rules.patterns import network, synthetic, training

FIO = "fio --name=job --filename=data --size=32m --invalidate=0"
HDF5 = f"{sys.executable} -c \"import h5py, numpy as np; f = h5py.File('cube.h5', '%s'); %s\""
ROWS = "with recursive n(i) as (select 1 union all select i + 1 from n where i < %d)"
# Each has its true pattern, access and sizes, the file that shows them, and a command. None is not scored.
CASES = [
    ("sequential", "writing", "uniform", "data", "dd if=/dev/urandom of=data bs=64k count=512"),
    ("sequential", "reading", "uniform", "data", "dd if=data of=/dev/null bs=512"),
    ("sequential", "reading", "uniform", "data", "dd if=data of=/dev/null bs=1M skip=3"),
    ("sequential", "writing", "uniform", "copy", "dd if=data of=copy ibs=4k obs=3000"),
    ("sequential", "reading", "uniform", "data", f"{FIO} --rw=read --bs=4k"),
    ("sequential", "writing", "uniform", "data", f"{FIO} --rw=write --bs=64k --ioengine=sync"),
    ("sequential", "reading", "varying", "data", f"{FIO} --rw=read --bsrange=1k-32k --ioengine=pvsync2"),
    ("sequential", "both", "uniform", "data", f"{FIO} --rw=rw --bs=8k"),
    ("sequential", "reading", "uniform", "data", f"{FIO} --rw=read --size=16m --offset_increment=16m --numjobs=2"),
    ("sequential", "reading", "uniform", "data", f"{FIO} --rw=read --size=16m --offset_increment=16m --numjobs=2 --thread"),
    ("strided", "reading", "uniform", "data", f"{FIO} --rw=read:60k --bs=4k"),
    ("strided", "reading", "uniform", "data", f"{FIO} --rw=read:4k --bs=4k --ioengine=sync"),
    ("strided", "writing", "uniform", "data", f"{FIO} --rw=write:112k --bs=16k"),
    ("strided", "reading", "uniform", "data", f"{FIO} --rw=read:1m --bs=512 --ioengine=pvsync --io_size=64k"),
    ("strided", "reading", "uniform", "data", f"{FIO} --rw=read --zonemode=strided --zonesize=16k --zoneskip=112k --io_size=4m"),
    ("random", "reading", "uniform", "data", f"{FIO} --rw=randread --bs=4k"),
    ("random", "writing", "uniform", "data", f"{FIO} --rw=randwrite --bs=16k --ioengine=sync"),
    ("random", "both", "uniform", "data", f"{FIO} --rw=randrw --bs=4k"),
    ("random", "reading", "varying", "data", f"{FIO} --rw=randread --bsrange=1k-64k"),
    ("random", "reading", "uniform", "data", f"{FIO} --rw=randread --random_distribution=zipf:1.1"),
    ("random", "reading", "uniform", "data", f"{FIO} --rw=randread:4 --rw_sequencer=sequential"),
    ("random", "reading", "uniform", "data", f"{FIO} --rw=randread --bs=256k"),
    ("sequential", None, "uniform", "base.db", f'sqlite3 base.db "create table t(i integer primary key, v); {ROWS % 200000} insert into t select i, randomblob(150) from n"'),
    ("sequential", "reading", "uniform", "base.db", 'sqlite3 base.db "select sum(length(v)) from t"'),
    ("random", "reading", "uniform", "base.db", f'sqlite3 base.db "{ROWS % 5000} select sum((select length(v) from t where t.i = n.i * n.i * 7919 % 200000)) from n"'),
    ("random", "reading", None, "base.db", "shuf -i 1-200000 -n 2000 | sed 's/.*/select length(v) from t where i = &;/' | sqlite3 base.db"),
    ("sequential", "writing", "uniform", "backup.db", 'sqlite3 base.db ".backup backup.db"'),
    ("sequential", "writing", "uniform", "all.tar", "tar cf all.tar data base.db"),
    ("sequential", "reading", "uniform", "base.db", "tar cf all.tar data base.db"),
    ("sequential", "reading", "uniform", "all.tar", "mkdir -p out; tar xf all.tar -C out"),
    ("sequential", "writing", None, "out/data", "tar xf all.tar -C out"),
    ("sequential", "writing", "uniform", "cube.h5", HDF5 % ("w", "d = f.create_dataset('d', (128, 256, 256), 'f8'); [d.__setitem__(i, np.ones((256, 256))) for i in range(128)]")),
    ("sequential", "reading", "uniform", "cube.h5", HDF5 % ("r", "[f['d'][i] for i in range(128)]")),
    ("strided", "reading", "uniform", "cube.h5", HDF5 % ("r", "[f['d'][:, i] for i in range(0, 256, 32)]")),
    ("strided", "reading", "uniform", "cube.h5", HDF5 % ("r", "f['d'][::2]")),
    ("strided", "reading", "uniform", "cube.h5", HDF5 % ("r", "f['d'][:, 7, 9]")),
    ("strided", "both", "uniform", "cube.h5", HDF5 % ("r+", "f['d'][:, 5] = 2")),
    ("random", "reading", "uniform", "cube.h5", HDF5 % ("r", "[f['d'][i, j] for i, j in np.random.default_rng(0).integers(128, size=(500, 2))]")),
]  # fmt: skip

# Calls through the probe, and straight to the C library, in alternate batches. It prints the median of each pair.
COST = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#define PAIRS 1001
#define CALLS 512
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec * 1e9 + t.tv_nsec; }
static int rising(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }
#define COMPARE(NAME, FUNCTION, ARGUMENTS) { \\
    __typeof__(FUNCTION) *sides[] = {dlsym(dlopen("libc.so.6", RTLD_NOW), #FUNCTION), FUNCTION}; \\
    double bare[PAIRS], added[PAIRS], ns[2]; \\
    for (int turn = 0; turn < 2 * PAIRS; turn++) { \\
        int side = (turn + turn / 2) % 2; \\
        lseek(file, 0, SEEK_SET); rewind(in); rewind(out); \\
        double begun = now(); \\
        for (long i = 0; i < CALLS; i++) sides[side] ARGUMENTS; \\
        ns[side] = (now() - begun) / CALLS; bare[turn / 2] = ns[0]; added[turn / 2] = ns[1] - ns[0]; } \\
    qsort(bare, PAIRS, sizeof *bare, rising); qsort(added, PAIRS, sizeof *added, rising); \\
    printf("%s,%f,%f\\n", NAME, bare[PAIRS / 2], added[PAIRS / 2]); }
static void *once(void *file) { char data[64]; return (void *)pread((long)file, data, 64, 0); }
int main(void) {
    char data[80] = {0};
    int file = open("data", O_RDWR), null = open("/dev/null", O_WRONLY);
    FILE *in = fopen("input", "r"), *out = fopen("copy", "w");
    COMPARE("read", read, (file, data, 64))
    COMPARE("pread with a stride", pread, (file, data, 64, i % 256 * 8192))
    COMPARE("write", write, (file, data, 64))
    COMPARE("write to a device", write, (null, data, 64))
    COMPARE("fread", fread, (data, 8, 1, in))
    COMPARE("fwrite", fwrite, (data, 80, 1, out))
    pthread_t thread;
    pthread_create(&thread, 0, once, (void *)(long)file);
    pthread_join(thread, 0);
    COMPARE("pread of a file that threads share", pread, (file, data, 64, i % 256 * 8192))
}
"""


def output(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=True)


def patterns() -> None:
    right: dict[str, list[bool]] = {"pattern": [], "access": [], "sizes": []}
    for *truths, name, command in CASES:
        output(TRIMTAB, "run", "--observe", "sh", "-c", command)
        files = json.loads(output(TRIMTAB, "report", "last", "--json").stdout)["files"]
        found = next((file for file in files if file["path"] == str(Path(name).absolute())), {})
        for group, truth in zip(right, truths, strict=True):
            right[group] += [found.get(group) == truth] if truth else []
            if truth and found.get(group) != truth:
                print(f"  {found.get(group)} for {truth}: {command}")
    for group, marks in right.items():
        result(
            f"share with the right {group}", np.mean(marks).item(), 0.95, f"of {len(marks)}", at_least=True
        )
    windows, _ = synthetic.examples(2000, seed=1)
    again = network.classify(windows, training.layers_of(training.train()))
    result(
        "retrained against shipped weights, mean difference",
        abs(again - network.classify(windows)).mean(),
        0.01,
    )


def cold() -> None:
    subprocess.run(["cc", "-O2", EXAMPLES / "reader.c", "-o", "reader"], check=True)
    subprocess.run("head -c 1G /dev/urandom > big; sync big", shell=True, check=True)
    device = Path(f"/sys/dev/block/{os.major(dev := Path('big').stat().st_dev)}:{os.minor(dev)}").resolve()
    for queue in (device / "queue/read_ahead_kb", device.parent / "queue/read_ahead_kb"):
        if queue.exists():
            print(f"the kernel reads {queue.read_text().strip()} KiB ahead")
    for name, pattern, piece, stride, passes, target in (
        ("strided, 4 KiB in 16", "strided", 4096, 16384, 2, 1.5),
        ("strided, 64 KiB in 256", "strided", 65536, 262144, 10, 1.5),
        ("a shuffle that repeats", "shuffled", 4096, 32768, 4, 1.5),
        ("a new shuffle each run", "shuffled", 4096, 32768, 7, 0.97),
        ("sequential", "sequential", 65536, 65536, 10, 0.97),
    ):
        os.environ["TRIMTAB_HOME"] = str(Path(name).absolute())
        times: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
        for turn in range(-("repeats" in name), 2 * PAIRS):
            steered = turn % 4 in (0, 3)
            arguments = map(str, [pattern, turn if "new" in name else 0, piece, stride, passes])
            command = [*[TRIMTAB, "run"] * steered, "./reader", "big", *arguments]
            whole = seconds(["sh", "-c", '"$@" 2> said', "sh", *command])
            times[steered] += [(float(re.findall(r"read for (\S+)", Path("said").read_text())[0]), whole)] * (
                turn >= 0
            )
        (alone, alone_whole), (hinted, whole) = (np.median(times[side], axis=0) for side in (False, True))
        ratios = [a[0] / b[0] for a, b in zip(times[False], times[True], strict=True)]
        rate = passes * piece * 2**10 / stride
        result(
            f"{name}: speed under trimtab", alone / hinted, target,
            f"pairs {min(ratios):.2f} to {max(ratios):.2f}; {rate / alone:.0f} and {rate / hinted:.0f} MiB/s;"
            f" {alone:.1f} s alone; {alone_whole / whole:.2f} with trimtab's start and end", at_least=True,
        )  # fmt: skip


def cost() -> None:
    Path("cost.c").write_text(COST)
    for name in ("data", "input"):
        Path(name).write_bytes(bytes(2**22))
    subprocess.run(["cc", "-O2", "-w", "-pthread", "cost.c", "-o", "cost"], check=True)
    for name, bare, added in (
        line.split(",") for line in output(TRIMTAB, "run", "./cost").stdout.splitlines()
    ):
        result(f"{name}, ns added", float(added), 100, f"{float(bare):.0f} alone")


PAIRS = 4
with scratch():
    for part in (patterns, cold, cost):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
