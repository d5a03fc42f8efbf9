import csv
import io
import math
import struct

import pytest
from support import python, require, trimtab

from trimtab.sensors.counters import EVENTS, open_event, scaled


def can_count(name):
    try:
        open_event(*EVENTS[name], 0)
    except OSError:
        return False
    return True


def test_multiplexed_counts_are_scaled():
    assert scaled(struct.pack("3Q", 100, 8, 2)) == 400
    assert math.isnan(scaled(struct.pack("3Q", 0, 8, 0)))


@pytest.mark.alone
def test_counters_are_opt_in_and_absent_ones_are_said_to_be():
    require(can_count("task clock"), "the right to open software counters")
    busy = python("import time\nwhile time.process_time() < 2.8: pass")

    def column(name):
        rows = csv.DictReader(io.StringIO(trimtab("export", "last", "--scope", "job").stdout))
        return [float(row[name]) for row in rows if row[name]]

    said = trimtab("run", "--counters", *busy).stderr
    assert column("perf_cpus")[-1] == pytest.approx(1, abs=0.25)
    assert bool(column("perf_cycles")) == can_count("cycles") == ("Counters of cycles" not in said)
    trimtab("run", *busy)
    assert column("perf_cpus") == []
