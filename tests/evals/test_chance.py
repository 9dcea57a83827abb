"""The statistics, checked on simulated agents whose true rates are known."""

import math
import random
from datetime import UTC, datetime

import pytest

from agentloop.core.budget import Usage
from agentloop.evals import Comparison, Report
from agentloop.evals.reports import Mark, Reliability, Result, Share

# The beta distribution of the cases' own chances: all-or-nothing, spread out, alike, and nearly perfect.
AGENTS = [(0.2, 0.1), (2, 1), (70, 30), (5, 0.3)]


def trials(rng, chance, count):
    return Share(sum(rng.random() < chance for _ in range(count)), count)


def report(*cases):
    results = [
        Result(str(case), 1, str(case), "done", "", [Mark("outcome", "", "", trial < share.count, "", "")], 0, Usage())
        for case, share in enumerate(cases)
        for trial in range(share.of)
    ]
    return Report("agent", [], datetime.now(UTC), False, results)


def test_pass_k_is_the_share_of_a_cases_sets_of_k_trials_that_all_passed():
    summary = report(Share(3, 4), Share(4, 4), Share(0, 4)).summary

    assert [each.rate for each in summary.reliability] == pytest.approx([7 / 12, 1.5 / 3, 1.25 / 3, 1 / 3])


def test_repeats_of_a_case_that_always_ends_alike_do_not_narrow_the_interval():
    once, often = (report(*[Share(n, n)] * 6, *[Share(0, n)] * 4).summary.reliability[0] for n in (1, 50))

    assert once == often and once.high - once.low > 0.5


@pytest.mark.parametrize(("fixed", "broken", "p"), [(5, 0, 0.0625), (6, 0, 0.03125), (9, 1, 22 / 1024), (3, 3, 1)])
def test_with_one_trial_each_the_comparison_is_mcnemars_exact_test(fixed, broken, p):
    before = [0] * fixed + [1] * broken
    comparison = Comparison.of(*(report(*(Share(each ^ flip, 1) for each in before), Share(1, 1)) for flip in (0, 1)))

    assert (comparison.p_value, comparison.is_significant) == (pytest.approx(p), p < 0.05)


def test_one_case_that_flips_in_all_of_its_trials_is_not_taken_for_many():
    steady = [Share(20, 20)] * 9

    assert Comparison.of(report(Share(20, 20), *steady), report(Share(0, 20), *steady)).p_value == 1


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 50])
@pytest.mark.parametrize(("a", "b"), AGENTS)
def test_the_estimate_is_unbiased_and_the_interval_holds_the_truth(a, b, count):
    rng = random.Random(1)
    evals = [[trials(rng, rng.betavariate(a, b), 5) for _ in range(count)] for _ in range(1000)]

    for k in (1, 3, 5):
        truth = math.prod((a + i) / (a + b + i) for i in range(k))
        found = [Reliability.of(cases, k) for cases in evals]
        assert sum(each.rate for each in found) / 1000 == pytest.approx(truth, abs=0.015)
        assert sum(each.low <= truth <= each.high for each in found) >= 925
        assert sum(each.high - each.low for each in found) / 1000 < 2 / math.sqrt(count)


def alarms(a, b, count, repeats, loss, times):
    rng, raised = random.Random(2), 0
    for _ in range(times):
        chances = [rng.betavariate(a, b) for _ in range(count)]
        before = report(*(trials(rng, chance, repeats[0]) for chance in chances))
        after = report(*(trials(rng, chance * (1 - loss), repeats[1]) for chance in chances))
        raised += Comparison.of(before, after).is_significant
    return raised / times


@pytest.mark.slow
@pytest.mark.parametrize(("count", "repeats"), [(20, (1, 1)), (20, (4, 4)), (20, (1, 5)), (120, (2, 2))])
@pytest.mark.parametrize(("a", "b"), AGENTS[:2])
def test_an_agent_that_has_not_changed_is_seldom_said_to_have(a, b, count, repeats):
    assert alarms(a, b, count, repeats, loss=0, times=400) <= 0.075


@pytest.mark.slow
def test_a_real_loss_is_noticed():
    assert alarms(2, 1, 50, (4, 4), loss=0.25, times=200) >= 0.85
