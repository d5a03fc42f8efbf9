"""lock: a fork while a thread holds a lock. dead: a Pool worker is killed, and map waits for ever."""

import multiprocessing as mp
import os
import signal
import sys
import threading
import time

lock = threading.Lock()


def work(i):
    if sys.argv[1] == "dead" and i == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    t = sum(k * k for k in range(2_000_000))
    with lock:
        return t + i


def log():
    with lock:
        time.sleep(0.5)


if sys.argv[1] == "lock":
    threading.Thread(target=log).start()
    time.sleep(0.1)
print(sum(mp.Pool(2).map(work, range(12))))
