"""What the summary says, and what it does not."""

import pytest
from runs import MadeUp, crowded, held, tried

from trimtab.core.records import Note
from trimtab.reports.run.names import short_function


def test_nothing_wrong_needs_a_run_that_was_watched_and_ended_well():
    assert "Found nothing wrong" in MadeUp().text
    for run in (
        MadeUp(status=137),
        MadeUp(status=1),
        MadeUp(ticks=0),
        MadeUp(Note("stopped", "It stopped.")),
    ):
        assert "nothing wrong" not in run.text


def test_a_short_run_is_not_given_a_clean_bill():
    assert "only in a longer run" in MadeUp(seconds=2).text
    assert "longer run" not in MadeUp().text


def test_it_leads_with_the_cause_the_cost_and_the_cure():
    assert MadeUp(held("io_wait", advice="read less", blocked_share=0.4)).text.splitlines()[1:] == [
        "It was io_wait. That cost about 8.0 s.",
        "Changed nothing.",
        "Next time: read less",
    ]


def test_a_loss_is_called_one():
    said = MadeUp(crowded(), tried("spin", 0.4, 0.625)).text
    assert "a loss, with 50% less progress" in said and "no clear gain" not in said
    assert "no clear gain" in MadeUp(crowded(), tried("spin", 0.9, 1.2)).text


def test_a_gain_is_in_seconds_and_only_where_the_clock_would_show_it():
    assert "which saved about 19 s" in MadeUp(crowded(), tried("spin", 2, 3)).text
    brief = MadeUp(crowded(), tried("spin", 2, 3, undone_at=1.3))
    throttled = MadeUp(crowded(), crowded("throttled"), tried("spin", 12, 18))
    for run in (brief, throttled):
        assert "the clock may not show it" in run.text and "×" not in run.text


def test_the_opt_in_that_would_have_helped_is_shown():
    assert "--allow threads" in MadeUp(crowded(), Note("allow threads", "Try --allow threads.")).text
    assert "--allow" not in MadeUp(crowded(seconds=0.4), Note("allow threads", "Try --allow threads.")).text


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("main._omp_fn.0", "main._omp_fn.0"),
        ("__heat_MOD_step._omp_fn.1", "heat::step._omp_fn.1"),
        ("a::run(int, std::function<void (int, int)> const&) [clone ._omp_fn.0]", "a::run"),
        ("void a::(anonymous namespace)::f<float, b<int> >(c&) const", "a::f"),
        ("void at::invoke<at::each<n::norm<float>(T&, long)::{lambda(long)#1}>(long)>(long)", "n::norm"),
        ("x" * 200, "x" * 77 + "..."),
    ],
)
def test_names_are_shortened(name, short):
    assert short_function(name) == short
