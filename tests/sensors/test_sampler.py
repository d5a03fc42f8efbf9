import os
import threading

import pytest
from support import until, write_tree

from trimtab.core.metric import describe
from trimtab.core.scopes import NODE
from trimtab.core.settings import SensorSettings
from trimtab.sensors import sampler
from trimtab.sensors.base import NodeSensor
from trimtab.sensors.node import Load, Node
from trimtab.sensors.sampler import Samplers


def made_up(*, may_block=False, **methods):
    spec = describe("made_up", NODE, "fast", ("count", "counter", "", 1, ""), may_block=may_block)
    return type("MadeUp", (NodeSensor,), {"spec": spec, "read": lambda _: {"node": [1]}, **methods})


@pytest.fixture
def beside_load(monkeypatch):
    def start(kind):
        monkeypatch.setattr(sampler, "SENSOR_CLASSES", [kind, Load])
        return Samplers(Node(), {})

    return start


def names(taken):
    return [samples.sensor for samples in taken]


class LibraryError(Exception):
    pass


def fail(*_):
    raise LibraryError("the library gave up")


@pytest.mark.parametrize("may_block", [False, True])
@pytest.mark.parametrize("method", ["__init__", "present", "read", "take_records"])
def test_any_exception_costs_only_its_sensor(beside_load, method, may_block):
    samplers = beside_load(made_up(may_block=may_block, close=fail, **{method: fail}))
    assert "load" in names(samplers.poll_and_wait(1.0))
    assert list(samplers.take_records()) == []
    assert samplers.by_name["made_up"].failure == "the library gave up"
    assert samplers.by_name["load"].failure is None
    samplers.by_name["made_up"].peek(1.5)
    samplers.close()


def test_a_row_of_the_wrong_width_is_a_failure(beside_load):
    samplers = beside_load(made_up(read=lambda _: {"node": [1, 2]}))
    assert names(samplers.poll(1.0)) == ["load"]
    assert samplers.by_name["made_up"].failure


def test_a_read_that_hangs_is_made_once_and_the_sensor_comes_back(beside_load):
    released, reads = threading.Event(), []

    def read(_):
        reads.append(released.wait())
        return {"node": [5]}

    samplers = beside_load(made_up(may_block=True, read=read))
    assert [names(samplers.poll(now)) for now in range(1, 20)] == [["load"]] * 19
    assert "has not returned" in samplers.by_name["made_up"].failure
    released.set()
    assert names(until(lambda: samplers.poll(19.5))) == ["made_up"]
    assert (len(reads), samplers.by_name["made_up"].failure) == (1, None)


def test_an_absent_device_gets_no_thread_and_is_looked_for_once_a_minute(beside_load):
    asked, threads = [], set(threading.enumerate())
    samplers = beside_load(made_up(may_block=True, read=fail, present=lambda _: asked.append(1)))
    for now in range(1, 130):
        assert names(samplers.poll(now)) == ["load"]
    assert len(asked) == 3
    assert set(threading.enumerate()) <= threads


def test_a_sensor_that_is_switched_off_is_closed(beside_load):
    closed = []
    samplers = beside_load(made_up(close=lambda _: closed.append(1)))
    samplers.poll(1.0)
    samplers.configure("made_up", SensorSettings(enabled=False))
    assert (closed, names(samplers.poll(2.0))) == ([1], ["load"])


def test_a_frequency_file_that_sleeps_does_not_hold_up_the_loop(tmp_path):
    write_tree(tmp_path, {"proc/stat": "cpu 1 0 1 1\ncpu0 1 0 1 1\n"})
    (folder := tmp_path / "sys/devices/system/cpu/cpu0/cpufreq").mkdir(parents=True)
    os.mkfifo(folder / "scaling_cur_freq")  # opening it sleeps until there is a writer
    samplers = Samplers(Node(tmp_path), {})
    assert all("cpus" in names(samplers.poll(now)) for now in range(1, 30))
    assert "has not returned" in samplers.by_name["frequency"].failure
    (folder / "scaling_cur_freq").open("w").close()
