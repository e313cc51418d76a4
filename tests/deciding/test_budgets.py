import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.sparse import eye, kron, vstack

import otree_cli
from otree_cli.deciding import budget as budgeting
from otree_cli.deciding.budget import allocate
from otree_cli.evaluation import spending

PRICES = {"none": 0, "letter": 0.05, "call": 0.15}
NAMES = list("abcd")
NO_CAPS = np.full(3, np.inf)


def test_steps_keep_their_order_however_the_rows_are_cut_into_blocks(monkeypatch):
    random = np.random.RandomState(0)
    scores = random.randint(4, size=(200, 4)) * 1.0
    prices = random.randint(4, size=(200, 4)) * 1.0
    whole = spending.Steps.of(scores, prices)
    monkeypatch.setattr(spending, "_BLOCK_CELLS", 12)
    np.testing.assert_equal(vars(spending.Steps.of(scores, prices)), vars(whole))
    assert np.bincount(whole.rows).max() == 3


@pytest.mark.parametrize("exact_cells", [0, 2000])
def test_limits_hold_and_are_refused_only_when_no_plan_meets_them(exact_cells, monkeypatch):
    monkeypatch.setattr(budgeting, "_EXACT_CELLS", exact_cells)
    random = np.random.RandomState(0)
    rows = np.arange(5)
    refused = 0
    plans = np.array(list(itertools.product(range(3), repeat=5)))
    counts = (plans[:, :, None] == np.arange(3)).sum(axis=1)
    for _ in range(120):
        scores = random.randint(4, size=(5, 3)) * 1.0
        prices = random.choice([0, 0.1, 0.1, 0.7], 3)
        scores[rows, random.randint(3, size=5)] -= np.where(random.random_sample(5) < 0.4, np.inf, 0)
        budget = random.choice([0.3, 1, 2, np.inf])
        caps = random.choice([0, 1, 2, 3, np.inf, np.inf], 3)
        possible = (counts <= caps).all(axis=1) & (counts @ prices <= budget + 1e-9)
        possible &= np.isfinite(scores[rows, plans]).all(axis=1)
        if possible.any():
            assert allocate(scores, prices, budget, caps, NAMES).tolist() in plans[possible].tolist()
        else:
            refused += 1
            with pytest.raises(otree_cli.InputError, match=r"cannot (all )?be met|The caps allow"):
                allocate(scores, prices, budget, caps, NAMES)
    assert 10 < refused < 80


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("budget", "caps"),
    [(60, [800] * 4), (1e4, [800, 800, 800, 50]), (150, [800, 90, 800, 40]), (1e4, [200] * 4)],
)
def test_a_plan_is_close_to_the_linear_programs_bound(budget, caps, tied):
    random = np.random.RandomState(1)
    prices = np.array([0, 0.2, 0.5, 1])
    scores = random.random_sample((800, 4)) * [0, 1, 2, 3]
    scores = scores[random.randint(5, size=800)] if tied else scores
    chosen = allocate(scores, prices, budget, np.array(caps, float), NAMES)
    limits = vstack([kron(np.ones((1, 800)), eye(4)), np.tile(prices, (1, 800))])
    bound = -linprog(
        -scores.ravel(), limits, [*caps, budget], kron(eye(800), np.ones((1, 4))), np.ones(800)
    ).fun
    assert prices[chosen].sum() <= budget + 1e-9
    assert (np.bincount(chosen, minlength=4) <= caps).all()
    assert scores[np.arange(800), chosen].sum() >= 0.99 * bound


def test_what_a_dear_action_leaves_goes_to_cheap_ones():
    scores = np.tile([0.0, 1, 100], (10, 1))
    assert np.bincount(allocate(scores, np.array([0.0, 1, 10]), 13, NO_CAPS, NAMES)).tolist() == [6, 3, 1]
    assert np.bincount(allocate(scores, np.array([0, 0.1, 10]), 0.3, NO_CAPS, NAMES)).tolist() == [7, 3]


@pytest.mark.parametrize("algo", ["auto", "rule"])
@pytest.mark.parametrize("epsilon", [None, 0.1])
def test_a_policy_keeps_to_its_limits(fitted, campaign, algo, epsilon):
    policy = fitted[algo][0]
    for seed in range(3):
        chosen = otree_cli.predict(
            policy, campaign, budget=90, cap={"letter": 250}, epsilon=epsilon, seed=seed
        )
        assert (70 if epsilon else 89.8) < chosen.action.map(PRICES).sum() <= 90 + 1e-9
        assert 0 < (chosen.action == "letter").sum() <= 250
        assert (campaign.age[chosen.action == "call"] > 50).mean() > 0.8


def test_exploring_within_limits_writes_true_propensities(fitted, campaign):
    rows = pd.concat([campaign] * 4, ignore_index=True)
    chosen = otree_cli.predict(fitted["rule"][0], rows, budget=500, epsilon=0.3, seed=0)
    assert (1 / chosen.propensity).groupby(chosen.action).sum().to_numpy() == pytest.approx(
        len(rows), rel=0.1
    )
    barred = otree_cli.predict(fitted["rule"][0], rows, cap={"call": 0}, epsilon=0.3, seed=0)
    assert set(barred.action) == {"none", "letter"}
    assert set(barred.propensity.round(9)) == {0.15, 0.85}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--budget 5 --eligible open", "the cheapest actions that are open cost 150"),
        ("--cap none=10 --budget 5", "within the caps, the cheapest plan costs 149.5"),
        ("--cap none=1 --cap call=1 --cap letter=1", "The caps allow 3 rows in all"),
        ("--cap call=1 --cap letter=1 --eligible open", "only capped actions"),
        ("--cap call=1 --eligible only", "3,000 rows have no other action"),
        ("--budget 5 --epsilon 0.5", "exploring alone may take"),
        ("--cap cal=5", "no action"),
        ("--cap call=1.5", "whole number"),
    ],
)
def test_an_impossible_limit_says_why(otree, fitted, campaign, tmp_path, flags, message):
    fitted["rule"][0].save("rule.otree")
    campaign.assign(open="letter|call", only="call").to_csv("rows.csv", index=False)
    result = otree(f"predict rule.otree rows.csv --out out.csv {flags}", code=2)
    assert message in " ".join(result.stderr.split())
    assert not (tmp_path / "out.csv").exists()


def test_a_budget_needs_prices(log):
    policy, report = otree_cli.fit(log, algo="rule")
    with pytest.raises(otree_cli.InputError, match="no prices"):
        policy.predict(log, budget=10)
    assert (report.curve.priced, report.curve.start) == (False, "None")


def test_the_curve_beats_random_targeting_and_stops_where_the_best_policy_does(fitted, campaign):
    report = fitted["auto"][1]
    curve = report.to_frames()["curve"]
    assert curve.iloc[0].tolist() == [0] * 5
    assert curve.spend.is_monotonic_increasing
    assert (curve.low > curve.random)[5:12].all()
    assert report.curve.stop.spend == pytest.approx(campaign.best.map(PRICES).mean(), rel=0.15)
    truth = campaign.best.map({"none": 0, "letter": 0.3, "call": 0.2}).mean()
    assert report.curve.stop.gain.low < truth < report.curve.stop.gain.high


def test_evaluate_gives_the_curve_too(campaign):
    policy, report = otree_cli.fit(campaign[:2000], algo="rule", propensity="uniform", drop="best")
    curve = otree_cli.evaluate(policy, campaign[2000:], action_cost=PRICES).curve
    assert (curve.priced, report.curve.priced) == (True, False)
    assert curve.stop.gain.low > 0
