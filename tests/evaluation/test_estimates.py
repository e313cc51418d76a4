import numpy as np
import pytest
from scipy import stats

from otree_cli.core.log import ActionSet, Log
from otree_cli.evaluation.intervals import Mean
from otree_cli.evaluation.paired import paired_test
from otree_cli.evaluation.propensities import contradicts_uniform, estimate_propensities
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.sums import EstimatorSums
from otree_cli.learners.cross_fitted import binned
from otree_cli.logs.leaks import LeakTest

REWARDS = np.array([1, 0, 1, 0.5])
PROPENSITIES = np.array([0.5, 0.25, 0.5, 0.2])
MATCHES = np.array([True, True, False, True])
MODELLED = np.array([0.8, 0.2, 0.6, 0.4])


def scored(rewards, propensities, actions, chosen, modelled):
    return ScoredLog(Log(None, actions, rewards, propensities, ActionSet(2)), [chosen], modelled)


@pytest.mark.parametrize("parts", [1, 2, 4])
def test_values_worked_by_hand(parts):
    valuation = EstimatorSums(4)
    actions = 1 * ~MATCHES
    table = np.column_stack([MODELLED, np.full(4, 0.5)])
    for rows in np.split(np.arange(4), parts):
        valuation.add(scored(REWARDS[rows], PROPENSITIES[rows], actions[rows], 0 * rows, table[rows]), rows)
    # The weights are 2, 4, 0, 5.
    values = {name: interval.value for name, interval in valuation.estimates().items()}
    assert values == pytest.approx({"ips": 4.5 / 4, "snips": 4.5 / 11, "dm": 0.5})
    assert valuation.mean(valuation.policy()).value == pytest.approx(0.525)
    assert valuation.policy().groups == pytest.approx([1.2, -0.6, 0.6, 0.9])
    assert valuation.always(1).groups == pytest.approx([0.5, 0.5, 1.5, 0.5])
    assert valuation.mean(valuation.policy()).error == pytest.approx(
        np.std([1.2, -0.6, 0.6, 0.9], ddof=1) / 2
    )


def test_an_interval_is_students_and_longer_toward_a_long_tail():
    even = np.tile([1.0, -1.0], 10)
    assert Mean.of(even, np.ones(20)).interval().high == pytest.approx(
        stats.t.ppf(0.975, 19) * stats.sem(even), rel=1e-3
    )
    rare = Mean.of(np.arange(1000) // 990 * 1.0, np.ones(1000)).interval()
    assert (rare.low, rare.high) == pytest.approx(stats.binomtest(10, 1000).proportion_ci(), abs=0.002)


@pytest.mark.parametrize("chances", [(0.5, 0.5), (0.85, 0.15)])
def test_intervals_cover_a_known_value(chances):
    random = np.random.RandomState(0)
    covered = []
    for _ in range(500):
        x = random.random_sample(1000)
        actions = random.choice(2, 1000, p=chances)
        rewards = random.random_sample(1000) < np.where(actions == 1, x, 1 - x)
        valuation = EstimatorSums(100)
        # A wrong reward model, which only the direct method trusts.
        rows = scored(
            rewards * 1.0, np.array(chances)[actions], actions, 1 * (x > 0.5), 0.3 + 0.5 * x[:, None]
        )
        valuation.add(rows, np.arange(1000) % 100)
        intervals = [*valuation.estimates().values(), valuation.mean(valuation.policy()).interval()]
        covered.append([interval.low <= 0.75 <= interval.high for interval in intervals])
    ips, snips, direct, dr_scores = np.mean(covered, axis=0)
    assert 0.92 <= min(ips, snips, dr_scores) <= max(ips, snips, dr_scores) <= 0.98
    assert direct == 0


def test_overlapping_splits_need_more_evidence():
    gaps = np.array([0.03, -0.01] * 5) + 0.008
    assert (paired_test(gaps, 0).sign, paired_test(-gaps, 0).sign) == (1, -1)
    assert (paired_test(gaps, 0.5).sign, paired_test(gaps[:1], 0).sign) == (0, 0)
    assert paired_test(gaps, 0).p == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue)
    assert paired_test(gaps, 0.5, noise=gaps.var(ddof=1)).p == pytest.approx(paired_test(gaps, 0).p)


def test_a_later_outcome_is_a_leak_and_a_perfect_predictor_is_not():
    random = np.random.RandomState(0)
    actions = random.randint(3, size=5000)
    visits = random.random_sample(5000) < 0.15
    x = random.random_sample(5000)
    spend = visits * (x < 0.1) * random.random_sample(5000)
    test = LeakTest(actions, visits * 1.0)
    assert test.in_numbers(spend)
    assert test.in_numbers(np.where(spend > 0, spend, np.nan))
    assert test.in_categories((spend > 0) * 1)
    assert not test.in_numbers(x)
    assert not LeakTest(actions, 1.0 * (actions == (3 * x).astype(int))).in_numbers(x)


def test_estimated_propensities_are_near_the_true_ones():
    random = np.random.RandomState(0)
    features = random.normal(size=(4000, 3))
    chance = np.where(features[:, 0] > 0, 0.85, 0.25)
    actions = (random.random_sample(4000) < chance) * 1
    log = binned(Log(features, actions, np.zeros(4000), np.full(4000, np.nan), ActionSet(2)))[0]
    assert np.abs(estimate_propensities(log, random) - np.where(actions, chance, 1 - chance)).mean() < 0.05


def test_uniform_counts_pass_and_a_fixed_split_does_not():
    assert not contradicts_uniform(np.array([1030, 980, 990]))
    assert contradicts_uniform(np.array([1150, 925, 925]))


@pytest.mark.parametrize("freedom", [2, 2.5, 5, 30, 99, 100, 5000])
def test_students_quantile_is_exact(freedom):
    for tail in (0.025, 0.0005):
        reach = Mean(0, 1, freedom).interval(tail, tail).high
        assert reach == pytest.approx(stats.t.isf(tail, freedom), rel=1e-4)
