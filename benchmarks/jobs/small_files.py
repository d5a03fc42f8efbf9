"""Reads 20,000 files of 4 KiB, or the same bytes from one. argv: make|evict|files|packed DIR"""

import os
import random
import sys
import zlib

what, d, N = sys.argv[1], sys.argv[2], 20000
names = [f"{d}/{i}.bin" for i in range(N)]
order = list(range(N))
random.Random(0).shuffle(order)
if what == "make":
    os.makedirs(d, exist_ok=True)
    with open(f"{d}/packed", "wb") as p:
        for i in order:
            b = random.Random(i).randbytes(4096)
            open(names[i], "wb").write(b)
            p.write(b)
    os.sync()
elif what == "evict":
    for n in [*names, f"{d}/packed"]:
        f = os.open(n, os.O_RDONLY)
        os.posix_fadvise(f, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(f)
elif what == "files":
    print(sum(zlib.crc32(open(names[i], "rb").read()) for i in order))
else:
    p = open(f"{d}/packed", "rb")
    print(sum(zlib.crc32(p.read(4096)) for _ in order))
