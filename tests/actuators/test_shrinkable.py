"""Each entry of the shipped list is checked here."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from support import build, need, python, refusal, trimtab

from trimtab.actuators.shrinkable import read_list

DATA = """
import hashlib, numpy
X = numpy.random.default_rng(0).random((6000, 6))
X[:, 5] = (X[:, 5] * 4).round()
"""
KMEANS = """
from sklearn.cluster import KMeans
for algorithm in ("lloyd", "elkan"):
    print(KMeans(5, algorithm=algorithm, random_state=0).fit(X).inertia_)
"""
BOOSTING = """
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
options = dict(max_iter=5, categorical_features=[5], random_state=0)
for classes in (2, 3):
    model = HistGradientBoostingClassifier(**options).fit(X, (X.sum(1) % classes).astype(int))
    print(hashlib.sha256(model.predict_proba(X).tobytes()).hexdigest())
for loss in ("squared_error", "poisson", "absolute_error"):
    model = HistGradientBoostingRegressor(loss, **options).fit(X, X.sum(1), sample_weight=X[:, 0])
    print(hashlib.sha256(model.predict(X).tobytes()).hexdigest())
"""
FFTW = """
#include <fftw3.h>
#include <stdio.h>
#define RUN(P) { P##complex *data = P##alloc_complex(1 << 16); unsigned long sum = 0; \\
    P##init_threads(); P##plan_with_nthreads(4); \\
    P##plan plan = P##plan_dft_2d(256, 256, data, data, FFTW_FORWARD, FFTW_ESTIMATE); \\
    for (int i = 0; i < 1 << 16; i++) data[i][0] = i % 17, data[i][1] = i % 5; \\
    for (int i = 0; i < 4; i++) P##execute(plan); \\
    for (int i = 0; i < 1 << 16; i++) for (unsigned k = 0; k < sizeof *data; k++) \\
        sum = sum * 31 + ((unsigned char *)data[i])[k]; \\
    printf("x%lx\\n", sum); }
int main(void) { RUN(fftw_) RUN(fftwf_) }
"""


def kmeans():
    return python(DATA + KMEANS)


def boosting():
    return python(DATA + BOOSTING)


def fftw():
    return [build(FFTW, "-lfftw3_omp", "-lfftw3", "-lfftw3f_omp", "-lfftw3f", "-lm")]


def magick():
    need("gm")
    steps = "-resize 900x700 -blur 0x2 -rotate 17 -sharpen 0x1 -equalize -median 1 -modulate 110 -shear 5"
    return ["gm", "convert", "rose:", *steps.split(), "rgb:-"]


@pytest.mark.parametrize(
    ("command", "entries", "identical"),
    [(boosting, 6, True), (kmeans, 2, False), (fftw, 2, True), (magick, 1, False)],
)
def test_listed_libraries_give_the_same_answer(command, entries, identical):
    """Each call of each region gets a size from one to four. The identical ones print all their bits."""
    settings = ["env", "OMP_NUM_THREADS=4", "OMP_WAIT_POLICY=passive"]
    outcome = json.loads(trimtab("verify", "--json", "--runs", "2", "--", *settings, *command()).stdout)
    assert outcome["verdict"] == "same" if identical else outcome["safe"]
    covered = [e for e in read_list() if any(fnmatchcase(path, e.library) for path in outcome["libraries"])]
    assert ([entry.identical for entry in covered], len(read_list())) == ([identical] * entries, 11)


def test_the_users_list_replaces_the_shipped_one():
    path = Path("config/trimtab/shrinkable.txt")
    path.parent.mkdir(parents=True)
    path.write_text("\ufeff# mine\r\n\r\nsolver  'relax*'  # checked\r\n/opt/lib/*.so Identical\r\n")
    assert read_list() == [("*/solver", "relax*", False), ("/opt/lib/*.so", "*", True)]
    path.write_text("a b c\n")
    assert "line 1: more than two patterns" in refusal("run", "true")
