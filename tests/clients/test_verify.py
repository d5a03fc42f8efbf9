import json

import pytest
from support import EXAMPLES, build, refusal, trimtab

from trimtab.core.answers import Agreement, Mismatch, compare

PASSIVE = ["env", "OMP_NUM_THREADS=2", "OMP_WAIT_POLICY=passive"]


def verdict(*arguments, status=1):
    return json.loads(trimtab("verify", "--json", *arguments, status=status).stdout)["verdict"]


def test_a_plain_loop_is_safe():
    command = f"{build(EXAMPLES / 'stencil.c', '-fopenmp')} 50 200 > out; echo took $(date +%N) ns"
    assert verdict("--file", "out", *PASSIVE, "sh", "-c", command, status=0) == "same"
    assert verdict(*PASSIVE, "sh", "-c", command) == "inconclusive"
    assert "did not write other" in trimtab("verify", "--file", "other", "true", status=2).stderr


@pytest.mark.parametrize("mode", ["cached", "threadprivate"])
def test_silent_errors_are_caught(mode):
    assert verdict(*PASSIVE, build("brittle.c", "-fopenmp"), mode, "0.05") == "differs"


@pytest.mark.parametrize(("fault", "expected"), [("abort()", "crashed"), ("pause()", "hung")])
def test_crashes_and_hangs_are_caught(fault, expected):
    source = f"""
#include <omp.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {{ for (int i = 0; i < 99; i++) {{
    _Pragma("omp parallel") if (omp_get_num_threads() < 2) {fault}; }} }}
"""
    assert verdict(*PASSIVE, build(source, "-fopenmp")) == expected


def test_a_program_with_no_openmp_proves_nothing():
    assert verdict("echo", "1") == "inconclusive"
    assert "regular expression" in refusal("verify", "--ignore", "(", "true")


@pytest.mark.parametrize(
    ("second", "tried", "expected"),
    [
        (b"step 10 energy -1.5D0", b"step 10 energy -1.5000000000001D0", Agreement(4, 0, 1)),
        (b"step 10 energy -1.5D0", b"step 10 energy -1.6D0", Mismatch),
        (b"step 10 energy -1.5D0", b"step 11 energy -1.5D0", Mismatch),
        (b"step 10 energy -1.5D0", b"step 10 energy nan", Mismatch),
        (b"step 10 energy -1.7D0", b"step 10 energy 99.0", Agreement(1, 1, 0)),
    ],
)
def test_comparison(second, tried, expected):
    found = compare([b"step 10 energy -1.5D0"], [second], [tried], 1e-9)
    assert isinstance(found, Mismatch) if expected is Mismatch else found == expected
