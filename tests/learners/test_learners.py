import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from otree_cli import (
    ArgmaxRegression,
    AutoPolicy,
    ImportanceWeighting,
    InputError,
    OffsetForest,
    OffsetLinear,
    OffsetTree,
)


def draw(rows, rate=1.0):
    random = np.random.RandomState(0)
    features = random.normal(size=(rows, 3))
    actions = random.randint(3, size=rows)
    best = features.argmax(axis=1)
    return features, actions, (actions == best) * (random.random_sample(rows) < rate), best


def accuracy(policy, rows=900, rate=1.0, scale=1):
    features, actions, rewards, best = draw(rows, rate)
    return (
        policy.set_params(random_state=0).fit(features * scale, actions, rewards).predict(features * scale)
        == best
    ).mean()


@pytest.mark.parametrize("kind", [OffsetTree, ArgmaxRegression, ImportanceWeighting])
@pytest.mark.parametrize(
    "estimator",
    [
        *(
            "logistic",
            "forest",
            "boosting",
            {"name": "tree", "max_depth": 8},
            "sklearn.linear_model.LogisticRegression",
        ),
        *(Ridge(), make_pipeline(StandardScaler(), LogisticRegression())),
    ],
    ids=str,
)
def test_every_kind_of_learner_serves_every_reduction(kind, estimator):
    assert accuracy(kind(estimator)) > 0.72


def test_costing_serves_a_classifier_that_takes_no_weights():
    assert accuracy(OffsetTree(KNeighborsClassifier(), offset="mean")) > 0.8


@pytest.mark.parametrize("offset", ["mean", "learned"])
def test_a_fitting_offset_beats_one_half_on_rare_rewards(offset):
    def tree(offset):
        return accuracy(
            OffsetTree(
                {"name": "forest", "n_estimators": 10, "min_samples_leaf": 50},
                offset=offset,
                weighting="sample_weight",
            ),
            6000,
            0.06,
        )

    assert tree(offset) > tree(0.5) + 0.05


def test_offset_linear_needs_no_scaling_and_its_memory_ignores_k():
    assert accuracy(OffsetLinear(), 3000, scale=np.array([1e5, 1, 1e-4])) > 0.9
    assert (
        OffsetLinear(bits=10).start(2, 9)._policy.table.nbytes
        == OffsetLinear(bits=10).start(5000, 9)._policy.table.nbytes
    )


@pytest.mark.parametrize("noise", [0.05, 3])
def test_auto_adds_forests_only_to_a_clean_log_and_says_what_it_chose(noise):
    """The engine alone finds nothing in these ripples."""
    random = np.random.RandomState(0)
    features = random.uniform(-1, 1, (3000, 4))
    actions = random.randint(2, size=3000)
    effect = np.sign(np.sin(3 * features.sum(axis=1)))
    rewards = 0.5 + (actions * effect + noise * random.normal(size=3000)) / 30
    weights = AutoPolicy(random_state=0).fit(features, actions, rewards).weights_
    assert (weights.keys() == {"smooth", "stepped"}) == (noise == 3)
    assert sum(weights.values()) == pytest.approx(1)


@pytest.mark.parametrize("kind", [OffsetTree, OffsetLinear])
def test_a_dataframe_may_hold_text_and_gaps_and_be_reordered(log, kind):
    features = log[["age", "city", "income"]].mask(log.income < 300)
    policy = kind(random_state=0).fit(features, log.action, log.reward)
    assert (policy.predict(features) == policy.predict(features.iloc[:, ::-1].assign(extra=1))).all()
    with pytest.raises(InputError, match="no column 'age'"):
        policy.predict(features.drop(columns="age"))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (OffsetTree("forrest"), "Did you mean 'forest'"),
        (OffsetTree({"name": "tree", "depth": 3}), "Did you mean 'max_depth'"),
        (OffsetTree({"name": "sklearn.svm.SVC", "C": -1}), "'C' parameter"),
        (OffsetTree(KNeighborsClassifier(), weighting="sample_weight"), "takes no sample weights"),
        (OffsetTree(offset=2), "from 0 to 1"),
        (ArgmaxRegression(LinearSVC()), "Give a regressor"),
        (ImportanceWeighting(eliminations=3), "power of two"),
        (OffsetForest(0), "n_estimators must be a whole number"),
    ],
)
def test_wrong_settings_are_named(policy, message):
    with pytest.raises(InputError, match=message):
        accuracy(policy)


def test_kernels_work_where_no_cache_can_be_written():
    code = (
        "import numba.core.caching as caching\n"
        "def refuse(self): raise PermissionError\n"
        "caching._CacheLocator.ensure_cache_path = refuse\n"
        "from otree_cli.algorithms.perceptron import explore\n"
        "print(explore(1, 4, 0.5, 0.9), explore.stats.cache_path)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ).split() == [
        "(1,",
        "0.625)",
        "None",
    ]
