"""Each entry of the shipped list is checked here."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from support import build, need, python, refusal, trimtab

from trimtab.actuators.shrinkable import read_list

SKLEARN = """
import numpy
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
X = numpy.random.default_rng(0).random((6000, 6))
X[:, 5] = (X[:, 5] * 4).round()
for algorithm in ("lloyd", "elkan"):
    print(KMeans(5, algorithm=algorithm, random_state=0).fit(X).inertia_)
options = dict(max_iter=5, categorical_features=[5], random_state=0)
classes = (X.sum(1) % 3).astype(int)
print(HistGradientBoostingClassifier(**options).fit(X, classes).predict_proba(X)[:, 0].sum())
print(HistGradientBoostingRegressor(**options).fit(X, X.sum(1), sample_weight=X[:, 0]).predict(X).std())
"""
FFTW = """
#include <fftw3.h>
#include <stdio.h>
#define RUN(P) { P##complex *data = P##alloc_complex(1 << 16); double sum = 0; \\
    P##init_threads(); P##plan_with_nthreads(4); \\
    P##plan plan = P##plan_dft_2d(256, 256, data, data, FFTW_FORWARD, FFTW_ESTIMATE); \\
    for (int i = 0; i < 1 << 16; i++) data[i][0] = i % 17, data[i][1] = i % 5; \\
    for (int i = 0; i < 4; i++) P##execute(plan); \\
    for (int i = 0; i < 1 << 16; i++) sum += data[i][0] * (i % 7); \\
    printf("%.17g\\n", sum); }
int main(void) { RUN(fftw_) RUN(fftwf_) }
"""


def sklearn():
    return python(SKLEARN)


def fftw():
    return [build(FFTW, "-lfftw3_omp", "-lfftw3", "-lfftw3f_omp", "-lfftw3f", "-lm")]


def magick():
    need("gm")
    steps = "-resize 900x700 -blur 0x2 -rotate 17 -sharpen 0x1 -equalize -median 1 -modulate 110 -shear 5"
    return ["gm", "convert", "rose:", *steps.split(), "rgb:-"]


@pytest.mark.parametrize(("command", "entries"), [(sklearn, 4), (fftw, 2), (magick, 1)])
def test_listed_libraries_give_the_same_answer(command, entries):
    settings = ["env", "OMP_NUM_THREADS=4", "OMP_WAIT_POLICY=passive"]
    outcome = verified(*settings, *command())
    assert outcome["safe"]
    covered = [
        library for library, _ in read_list() if any(fnmatchcase(p, library) for p in outcome["libraries"])
    ]
    assert (len(covered), len(read_list())) == (entries, 7)


def verified(*command):
    return json.loads(trimtab("verify", "--json", "--runs", "2", "--", *command).stdout)


def test_the_users_list_replaces_the_shipped_one():
    path = Path("config/trimtab/shrinkable.txt")
    path.parent.mkdir(parents=True)
    path.write_text("\ufeff# mine\r\n\r\nsolver  'relax*'  # checked\r\n/opt/lib/*.so\r\n")
    assert read_list() == [("*/solver", "relax*"), ("/opt/lib/*.so", "*")]
    path.write_text("a b c\n")
    assert "line 1: more than two patterns" in refusal("run", "true")
