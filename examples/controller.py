"""Steers a job from outside: while its threads wait for CPUs, it gives each one its own.

trimtab run --observe -- COMMAND &  python controller.py
"""

import sys

from trimtab.clients import connect

cluster, job = connect(), sys.argv[1] if len(sys.argv) > 1 else "last"
(pin,) = cluster.actuators(job, name="pin", rank=None)
pinned, troubled = False, 0
for values in cluster.subscribe(cluster.sensors(job, name="job_wait"), interval=0.5):
    waiting = sum(values.values())
    troubled = troubled + 1 if waiting > 0.5 else 0
    print(f"{waiting:.2f} threads wait for a CPU", flush=True)
    if troubled >= 3 and not pinned:
        print(pinned := pin.set("spread"), flush=True)
