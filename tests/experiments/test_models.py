import subprocess
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
import pytest
from browser import opened
from support import build, python, refusal, trimtab, trimtab_json

from trimtab.analysis.machines import Level, Network, Profile, Work, convolve, place, roof
from trimtab.analysis.stencils import Ecm, Stencil
from trimtab.experiments.generator import c_source

KINDS = ("homogeneous", "heterogeneous", "point-symmetric", "isotropic")
COUNTING = """
import time
from trimtab import probe
probe.sensor("flops").set(1e9), probe.sensor("bytes").set(8e9)
time.sleep(1.5)
"""


def made_up(memory=10e9, hertz=2e9):
    levels = [
        Level(name, size, 1, 1e-9, *[{1: rate}] * 3)
        for name, size, rate in (("L1", 2**15, 1e11), ("memory", None, memory / 1.5))
    ]
    return Profile(
        name="m",
        cores=1,
        hertz=hertz,
        flops={1: 10 * hertz},
        region_seconds={1: 1e-6},
        levels=levels,
        mpi=Network(1e-6, 1e9),
    )


def test_guerreras_figures():
    flops = [(2, "star", 1), (3, "star", 1), (2, "star", 2), (2, "box", 1), (2, "box", 4)]
    assert [Stencil(*kind, "isotropic").flops for kind in flops] == [6, 8, 11, 11, 89]
    assert Stencil(2, "star", 3, "heterogeneous").flops == 25
    assert round(roof(89 / Stencil(2, "box", 4, "isotropic").bytes, 39.93, 176), 2) == 148.07
    ecm = Ecm(640, 360, [22, 6, 10.4])
    assert (round(ecm.gflops(89, 2.2e9), 2), ecm.saturation_cores) == (2.45, pytest.approx(61.6, abs=0.1))


def test_layer_conditions():
    jacobi, cube = Stencil(2, "star", 1, "homogeneous"), Stencil(3, "star", 1, "homogeneous")
    assert [jacobi.lines(size, block, 2**15) for size, block in ((500, None), (5000, None), (5000, 500))] == [
        3,
        5,
        3,
    ]
    assert [cube.lines(size, None, 2**15) for size in (20, 200, 2000)] == [3, 5, 7]


@pytest.mark.parametrize(
    ("dimensions", "shape", "kind", "variable"), [*product((2, 3), ("star", "box"), KINDS, (False, True))]
)
def test_every_kind_agrees_with_numpy(dimensions, shape, kind, variable):
    radius, n = 2 if dimensions == 2 or shape == "star" else 1, 11
    groups = {}
    for offset in sorted(
        product(range(-radius, radius + 1), repeat=dimensions), key=lambda o: np.abs(o).sum()
    ):
        if shape == "box" or np.count_nonzero(offset) <= 1:
            key = [0, offset, frozenset([offset, tuple(-np.array(offset))]), np.abs(offset).sum()][
                KINDS.index(kind)
            ]
            groups.setdefault(key, []).append(offset)
    at, inner = np.arange(n**dimensions).reshape([n] * dimensions), (slice(radius, -radius),) * dimensions
    grid, total = 1.0 + at % 13, sum((1 + g % 3) * len(own) for g, own in enumerate(groups.values()))
    for _ in range(3):
        grid[inner] = sum(
            (1 + g % 3)
            / total
            * (0.95 + 0.01 * ((at + g) % 11) if variable else 1)
            * np.roll(grid, -np.array(offset), range(dimensions))
            for g, own in enumerate(groups.values())
            for offset in own
        )[inner]
    program = build(
        c_source(Stencil(dimensions, shape, radius, kind, variable)), "-O0", "-fopenmp", "-Wall", "-Werror"
    )
    for block in ("0", "3"):
        subprocess.run(
            [program, str(n), block, "3", "grid"],
            check=True,
            capture_output=True,
            env={"OMP_NUM_THREADS": "3"},
        )
        assert np.fromfile("grid") == pytest.approx(grid.ravel(), rel=1e-12)


def test_the_programs_own_check_can_fail():
    wrong = c_source(Stencil(2, "star", 1, "isotropic")).replace("old[at - row]", "old[at]")
    assert (
        "is wrong"
        in subprocess.run([build(wrong, "-fopenmp"), "9", "0", "1"], capture_output=True, text=True).stderr
    )


def test_bounds_and_other_machines():
    home, streaming, dense = made_up(), Work("", 1, 1e9, 1e10, 1, ""), Work("", 1, 2e10, 1e8, 1, "")
    talking = dense._replace(seconds=3, messages=1e6, message_bytes=1e9, mpi_seconds=2)
    assert [
        place(work, home).bound
        for work in (streaming, dense, talking, streaming._replace(footprint=999, flops=1e8))
    ] == [
        "memory",
        "compute",
        "communication",
        "L1",
    ]
    assert [convolve(work, home, home) for work in (streaming, talking)] == [
        pytest.approx([t] * 3) for t in (1, 3)
    ]
    assert [convolve(work, home, made_up(memory=20e9))[0] for work in (streaming, dense)] == pytest.approx(
        [0.5, 1], abs=0.01
    )
    assert [convolve(work, home, made_up(hertz=4e9))[0] for work in (streaming, talking)] == pytest.approx(
        [1, 2.5], abs=0.01
    )


def test_counts_from_the_programs_sensors():
    Path("m.json").write_bytes(msgspec.json.encode(made_up()))
    trimtab("run", *python(COUNTING))
    assert "trimtab machine" in refusal("roofline", "last")
    (found,) = trimtab_json("roofline", "last", "--machine", "m.json")
    assert (found["intensity"], found["bound"]) == (pytest.approx(0.125, rel=0.1), "memory")
    faster = trimtab_json("predict", "last", "--machine", "m.json", "--what-if", "memory=2")
    assert (found["seconds"] - faster["value"], "sensor" in faster["signature"]["source"]) == (
        pytest.approx(0.4, rel=0.1),
        True,
    )


@pytest.mark.alone
def test_from_the_machines_profile_to_a_stencils_roofline(monkeypatch):
    monkeypatch.setenv("OMPI_MCA_btl", "self,vader")
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")
    first, *_, memory = (profile := trimtab_json("machine"))["levels"]
    assert first["load"]["1"] > 2 * memory["load"]["1"]
    assert memory["latency_seconds"] > 5 * first["latency_seconds"]
    assert 0 < profile["mpi"]["latency_seconds"] < 1e-3
    trimtab("stencil", "heat")
    assert "would be lost" in refusal("stencil", "heat", "--radius", 2)
    Path("heat/stencil.c").write_text(Path("heat/stencil.c").read_text().replace("1500000000.0", "1e8"))
    text = Path("heat/stencil.yaml").read_text()
    Path("heat/stencil.yaml").write_text(
        text[: text.index("factors:")]
        + "factors: {size: [150, 3000], flags: [-O2], threads: [1]}\nblocks: 1\n"
        + text[text.index("warmups:") :]
    )
    trimtab("experiment", "run", "heat/stencil.yaml")
    found = trimtab_json("roofline", "heat", "--html", "r.html")
    assert [(one["intensity"], one["ecm"]["calibrates"]) for one in found] == [
        (pytest.approx(0.25), True),
        (pytest.approx(0.25), False),
    ] * 2
    assert found[1]["bound"] in ("memory", "L3")
    assert found[1]["ecm"]["cycles"] >= found[0]["ecm"]["cycles"] > 1
    with opened("r.html") as page:
        assert "ECM" in page.find_element("tag name", "table").text
