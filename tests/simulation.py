"""Made-up jobs and views of them, for tests with no kernel and no clock."""

from math import nan

import numpy as np
from support import flat_machine

from trimtab.core.identity import TaskId
from trimtab.core.records import Job
from trimtab.core.samples import Samples
from trimtab.sensors.catalogue import SENSORS
from trimtab.sensors.signals import Signals

UNPROBED = dict.fromkeys(("can_stop_spin", "can_shrink", "can_limit_blas", "can_slice", "shrunk"), 0.0)


def thread(on, mask=None, cpu=1.0, wait=0.0):
    return {"current_cpu": on, "mask": frozenset(mask or {on}), "cpu": cpu, "wait": wait}


def signals_of(start, end, threads, idle, topology=None, given=None, **known):
    """`idle` has a share for each CPU. `known` sets any metric or signal."""
    names = [metric.name for metric in SENSORS["threads"].metrics]
    values = np.array([[entry.get(name, nan) for name in names] for entry in threads], float)
    keys = [f"t{i}" for i in range(len(threads))]
    given = frozenset(given or range(len(idle)))
    use = sum(entry["cpu"] for entry in threads) / len(given)
    reach = given & frozenset().union(*(entry["mask"] for entry in threads))
    crowd = {
        "asked_threads": sum(entry["cpu"] + entry["wait"] for entry in threads),
        "reachable_cpus": len(reach),
        "foreign_cpus": max(sum(1 - idle[cpu] for cpu in reach) - use * len(given), 0),
    }
    return Signals(
        start=start,
        threads=Samples("threads", end, keys, values),
        masks=[entry["mask"] for entry in threads],
        process_keys=keys,
        idle=dict(enumerate(idle)),
        given=given,
        topology=topology or flat_machine(len(idle)),
        latest={},
        extra={"blocked_share": 0.0, "mean_use": use, "gpu": 0.0} | UNPROBED | crowd | known,
    )


def new_job(key, **fields):
    nobody = TaskId(1, 0)
    defaults = {
        "argv": ["app"], "mode": "run", "host": "node1", "boot_id": "boot", "started_unix": 1e9,
        "started_clock": 0.0, "root": nobody, "owner": nobody, "cpus": [0, 1],
    }  # fmt: skip
    return Job(key, **defaults | fields)
