"""Trimtab's own CPU time."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from support import python

from trimtab.sensors.own_time import OwnTime

BURNS = """
import time
while time.process_time() < 0.3:
    pass
print(flush=True)
input()
"""


def test_a_child_that_another_thread_starts_later_counts_also_once_it_has_ended():
    own = OwnTime([])
    before = own.seconds()
    with ThreadPoolExecutor(1) as thread:
        child = thread.submit(subprocess.Popen, python(BURNS), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        child.result().stdout.readline()
        own.find_children()
        assert own.seconds() - before >= 0.3
        child.result().communicate(b"\n")
    assert own.seconds() - before >= 0.3
