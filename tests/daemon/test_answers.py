"""Programs that break in a smaller team keep their answers under heavy contention, with default options."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from support import EXAMPLES, TRIMTAB, actions, build, need, python, recorded, require, trimtab, until

from trimtab.core.records import Action

SKLEARN = """
import ctypes, hashlib, numpy, os
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors
ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
X, answers = numpy.random.default_rng(0).random((2500, 20)), set()
while not answers or not ({once} or os.path.exists("stop")):
    answers.add({answer})
    open("warm{once}", "w").close()
print(answers)
"""
NEIGHBOURS = "hashlib.md5(NearestNeighbors(algorithm='brute').fit(X).kneighbors(X[:300])[1]).hexdigest()"
KMEANS = "round(KMeans(8, random_state=0).fit(X).inertia_, 5)"
OPENBLAS = """
#include <cblas.h>
#include <stdio.h>
#include <unistd.h>
double a[200 * 200], c[200 * 200];
int main(void) {
    int wrong = openblas_get_parallel() != 2;
    for (int i = 0; i < 200 * 200; i++) a[i] = 2;
    while (access("stop", F_OK)) {
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 200, 200, 200, 1, a, 200, a, 200, 0, c, 200);
        for (int i = 0; i < 200 * 200; i++) wrong |= c[i] != 800, c[i] = 0;
    }
    puts(wrong ? "wrong" : "right");
}
"""


def actuators():
    return {action["actuator"] for action in actions()}


def until_steered(spawn, *command):
    """The output of a job that runs until a second after the first action, however slowly trimtab starts."""
    job = spawn([TRIMTAB, "run", *command], stdout=subprocess.PIPE)
    until(lambda: recorded(Action), 60)
    time.sleep(1)
    Path("stop").touch()
    return job.communicate(timeout=60)[0]


@pytest.mark.parametrize("mode", ["cached", "threadprivate"])
def test_brittle_programs(crowd, spawn, mode):
    program = build("brittle.c", "-fopenmp")
    crowd(3)
    assert (until_steered(spawn, program, mode, 60, "stop"), actuators()) == ("right\n", {"spin"})


def test_openblas_on_openmp(crowd, spawn):
    # Debian's default may be any of its three builds.
    library = next(Path("/usr/lib").glob("*/openblas-openmp"), None)
    require(library and (library / "libopenblas.so").exists(), "Debian's libopenblas-openmp-dev")
    headers = Path("/usr/include", library.parent.name, library.name)
    program = build(OPENBLAS, f"-I{headers}", f"-L{library}", f"-Wl,-rpath,{library}", "-lopenblas")
    crowd(3)
    assert (until_steered(spawn, program), actuators()) == ("right\n", {"spin"})


@pytest.mark.parametrize(
    ("answer", "taken"), [(NEIGHBOURS, "spin"), (KMEANS, "threads")], ids=["neighbours", "kmeans"]
)
def test_scikit_learn_with_two_runtimes(crowd, spawn, answer, taken):
    alone = spawn(python(SKLEARN.format(once=True, answer=answer)), stdout=subprocess.PIPE)
    job = spawn(
        [TRIMTAB, "run", "--allow=threads", *python(SKLEARN.format(once=False, answer=answer))],
        stdout=subprocess.PIPE,
    )
    expected = alone.communicate(timeout=60)[0]
    until(Path("warmFalse").exists, 60)
    crowd(3)
    until(lambda: taken in {action.actuator for action in recorded(Action)}, 60)
    time.sleep(1.5)
    Path("stop").touch()
    assert job.communicate(timeout=60)[0] == expected != ""
    assert actuators() & {"threads", taken} == {taken}


def test_gromacs(crowd):
    need("gmx")
    subprocess.run([EXAMPLES / "water/prepare.sh"], capture_output=True, check=True)
    mdrun = "gmx -nobackup mdrun -s water.tpr -ntmpi 1 -ntomp 2 -pin off -notunepme -reprod -nsteps 900 -c"
    subprocess.run([*mdrun.split(), "alone.gro"], capture_output=True, check=True)
    crowd(3)
    trimtab("run", "--", *mdrun.split(), "crowded.gro")
    assert (Path("crowded.gro").read_text(), actuators()) == (Path("alone.gro").read_text(), {"spin"})


def test_lammps_is_the_same_bit_for_bit_with_exact(crowd):
    lmp = os.environ.get("LAMMPS_OPENMP")
    require(lmp, "LAMMPS_OPENMP, the path of a LAMMPS that has OpenMP")
    dump = "write_dump all custom ${out} id x y z vx vy vz modify sort id format float %.17g\n"
    Path("in").write_text((EXAMPLES / "in.lj").read_text() + dump)
    command = [
        "env",
        "OMP_NUM_THREADS=2",
        lmp,
        "-sf",
        "omp",
        "-in",
        "in",
        "-var",
        "steps",
        "2000",
        "-var",
        "out",
    ]
    subprocess.run([*command, "alone"], capture_output=True, check=True)
    crowd(3)
    trimtab("run", "--exact", "--", *command, "crowded")
    assert (Path("crowded").read_text(), actuators()) == (Path("alone").read_text(), {"spin"})
