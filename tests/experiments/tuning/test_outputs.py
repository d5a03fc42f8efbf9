"""What counts as the baseline's answer."""

import pytest

from trimtab.experiments.tuning.outputs import Reference


def outputs(text):
    return {"its output": text.encode().splitlines()}


@pytest.mark.parametrize(
    ("first", "second", "tried", "tolerance", "answer"),
    [
        ("sum 42", "sum 42", "sum 42", 0, "same"),
        ("sum 42", "sum 42", "sum 43", 0.1, None),
        ("sum 42", "sum 42", "sum 42\nmore", 0, None),
        ("sum 42", "sum 42", "", 0, None),
        ("accuracy 93%", "accuracy 93%", "accuracy 92%", 0, None),
        ("loss 0.50000001", "loss 0.50000001", "loss 0.50000002", 0, None),
        ("loss 0.50000001", "loss 0.50000001", "loss 0.50000002", 1e-5, "rounding"),
        # A parallel sum moves by itself.
        ("1.0000000000001", "1.0000000000002", "1.0000000000003", 0, "rounding"),
        ("1.0000000000001", "1.0000000000002", "1.001", 0, None),
        # Timings that agreed by chance, and counts of threads.
        ("sum 7 in 0.52 s\nElapsed: 3\n99.8% CPU", "", "sum 7 in 0.31 s\nElapsed: 2\n97.1% CPU", 0, "same"),
        ("sum 7 in 0.52 s", "", "sum 8 in 0.31 s", 0, None),
        ("threads 2 sum 7\nusing 2 OpenMP threads", "", "threads 1 sum 7\nusing 1 OpenMP threads", 0, "same"),
        # A result on a line of timings.
        ("sum 1234.56 loop 0.5 s", "sum 1234.56 loop 0.6 s", "sum 1234.56 loop 0.1 s", 0, "same"),
        ("sum 1234.56 loop 0.5 s", "sum 1234.56 loop 0.6 s", "sum 1234.57 loop 0.1 s", 0, None),
        ("mask {0} loop 0.5 s", "mask {0} loop 0.6 s", "mask {0, 1} loop 0.3 s", 0, "unchecked"),
        ("", "", "", 0, "unchecked"),
    ],
)  # fmt: skip
def test_answers(first, second, tried, tolerance, answer):
    reference = Reference(outputs(first), tolerance)
    assert reference.add(outputs(second or first)) is None
    assert reference.check(outputs(tried)).answer == answer
    assert reference.varying() is None


@pytest.mark.parametrize(
    ("line", "other", "is_result"), [("pid 71", "pid 72", False), ("loss 0.3", "loss 0.4", True)]
)
def test_what_the_baseline_changes_by_itself_is_named(line, other, is_result):
    reference = Reference(outputs(f"n 5\n{line}"), 0)
    reference.add(outputs(f"n 5\n{other}"))
    assert reference.varying() == (f"its output had '{line}', and then '{other}'", is_result)
    assert reference.check(outputs(f"n 6\n{line}")).answer is None
    assert reference.add(outputs("n 5")) == "its output had 2 lines, and then 1"
