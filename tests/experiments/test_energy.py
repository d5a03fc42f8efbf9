import pytest
from support import write_tree

from trimtab.core import clock
from trimtab.core.errors import UserError
from trimtab.experiments.energy import EnergyMeter

PACKAGE = "sys/class/powercap/intel-rapl:0"


def test_a_meter_that_wraps_counts_on(tmp_path, monkeypatch):
    def read(seconds, joules):
        monkeypatch.setattr(clock, "now", lambda: seconds)
        write_tree(tmp_path, {f"{PACKAGE}/energy_uj": str(joules * 10**6)})
        meter.read()

    files = {"name": "package-0", "max_energy_range_uj": str(1000 * 10**6), "energy_uj": str(900 * 10**6)}
    write_tree(tmp_path, {f"{PACKAGE}/{name}": text for name, text in files.items()})
    meter, start = EnergyMeter(tmp_path), clock.now()
    read(start + 1, 980)
    read(start + 2, 50)
    assert meter.joules == pytest.approx(150, 0.01)


def test_a_node_with_no_meter_is_refused(tmp_path):
    with pytest.raises(UserError, match="energy cannot be measured here"):
        EnergyMeter(tmp_path)
