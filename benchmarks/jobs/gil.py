"""Pure-Python work in a thread pool (GIL) or a process pool. argv: threads|processes"""

import concurrent.futures as cf
import sys


def tokenise(n):
    t = 0
    for i in range(2_000_000):
        t = (t * 31 + i + n) % 1000003
    return t


with (cf.ThreadPoolExecutor if sys.argv[1] == "threads" else cf.ProcessPoolExecutor)(4) as p:
    print(sum(p.map(tokenise, range(12))))
