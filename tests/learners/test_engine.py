"""The engine for tables: its binned rows, its kernels beside plain twins, and what each part finds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from otree_cli.core.log import ActionSet, Log
from otree_cli.features.binning import BINS, STEP, Binning, Cells
from otree_cli.learners.engine.actions import Actions
from otree_cli.learners.engine.boosting import Effort, boost
from otree_cli.learners.engine.fitting import fit_engine
from otree_cli.learners.engine.levels import LevelEffects, shrunk_means
from otree_cli.learners.engine.solving import conjugate_gradients
from otree_cli.logs.amounts import amount_ranks


def level_moments(levels, count, values):
    return np.array([np.bincount(levels, terms, count) for terms in (None, values, values**2)])


def binned(numbers, levels=()):
    binning = Binning.of(numbers, [int(column.max()) + 1 for column in levels])
    return binning.apply(Cells(numbers.shape[1], numbers, levels))


def fitted(rows, means, random, noise=1.0, ranks=None):
    """The engine's model of a uniform log, and the share of the possible gain that it gets."""
    count = means.shape[1]
    actions = random.randint(count, size=len(means))
    everyone = np.arange(len(means))
    rewards = means[everyone, actions] + noise * random.normal(size=len(means))
    log = Log(rows, actions, rewards, np.full(len(means), 1 / count), ActionSet(count, ranks=ranks))
    model = fit_engine(log, random).mixed()
    earned = means[everyone, model.table(rows, everyone).argmax(axis=1)].mean()
    single = means.mean(axis=0).max()
    return model, (earned - single) / (means.max(axis=1).mean() - single)


@given(arrays(float, st.integers(1, 900), elements=st.floats(-1e30, 1e30)))
def test_bins_keep_the_order_of_any_numbers_whatever_that_of_the_rows(cells):
    binning = Binning.of(cells[None])
    bins = binning.apply(Cells(len(cells), cells[None])).bins[0]
    assert bins.tolist() == np.searchsorted(binning.edges[0], cells).tolist()
    assert bins.max() < BINS
    assert np.isfinite(binning.values).all()
    assert binning.edges.tolist() == Binning.of(cells[None, ::-1]).edges.tolist()


@pytest.mark.parametrize("offset", range(STEP))
def test_a_tree_can_tell_any_two_of_a_few_values_apart_however_rare(offset):
    cells = np.repeat(np.arange(20.0), [5000, *[6] * 19])
    assert len(np.unique((binned(cells[None]).bins[0] + offset) // STEP)) == 20


def test_trees_give_what_a_plain_walk_does_and_what_boosting_took_off():
    random = np.random.RandomState(0)
    numbers = random.normal(size=(3, 5000))
    towns = random.randint(1, 9, 5000)
    rows = binned(numbers, [towns])
    actions = Actions(random.randint(3, size=5000).astype(np.int32), 3)
    targets = (actions.logged == 1) * np.sign(numbers[0]) * (towns % 2) + 0.3 * random.normal(size=5000)
    left = targets.astype(np.float32)
    trees = boost(rows, left, actions, Effort(15, 0.5, 2000, 5), random)
    plain = np.zeros((3, 5000))
    first = 0
    for start, stop, offset in zip(trees.starts, trees.starts[1:], trees.offsets, strict=False):
        leaves = np.zeros(5000, int)
        for column, mask in zip(trees.columns[start:stop], trees.masks[start:stop], strict=True):
            leaves = 2 * leaves + (int(mask) >> (rows.bins[column].astype(int) + offset) // STEP & 1)
        plain += trees.values[:, first + leaves]
        first += 2 ** (stop - start)
    assert trees.outputs(rows) == pytest.approx(plain, abs=1e-5)
    assert targets - left == pytest.approx(plain[actions.logged, np.arange(5000)], abs=1e-5)
    assert left.var() < 0.65 * targets.var()


SHAPES = {
    "slope": lambda x, codes: 0.4 * x[0],
    "step": lambda x, codes: 0.4 * np.sign(x[1] - 0.3),
    "two columns only together": lambda x, codes: 0.5 * np.sin(2 * x[2]) * np.tanh(x[3]),
    "a slope for each town": lambda x, codes: 0.4 * np.cos(7 * codes[0]) * x[4],
    "many levels": lambda x, codes: 0.7 * np.cos(7.0 * codes[1]),
    "whole numbers as codes": lambda x, codes: 0.7 * np.cos(7 * x[5]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_engine_finds_each_shape_of_effect(shape):
    random = np.random.RandomState(1)
    numbers = np.vstack([random.normal(size=(5, 20_000)), 1000 + 13 * random.randint(300, size=20_000)])
    codes = [random.randint(1, size, 20_000) for size in (12, 400)]
    means = np.column_stack([np.zeros(20_000), SHAPES[shape](numbers, codes)]) + np.tanh(numbers[[0]]).T
    assert fitted(binned(numbers, codes), means, random)[1] > 0.8


@pytest.mark.parametrize("tail", ["normal", "heavy"])
def test_levels_of_noise_shrink_to_next_to_nothing(tail):
    random = np.random.RandomState(2)
    values = random.normal(size=9000) if tail == "normal" else random.lognormal(0, 1.5, 9000)
    values -= values.mean()
    assert (
        shrunk_means(level_moments(random.randint(3000, size=9000), 3000, values)).std() < 0.06 * values.std()
    )


def test_one_level_that_stands_out_among_noise_keeps_its_effect():
    random = np.random.RandomState(2)
    levels = random.randint(500, size=20_000)
    effects = shrunk_means(level_moments(levels, 500, random.normal(size=20_000) + 1.5 * (levels == 7)))
    assert effects[7] > 1
    assert np.abs(np.delete(effects, 7)).max() < 0.2


@pytest.mark.parametrize("smooth", [True, False])
def test_numbered_actions_share_strength_only_if_neighbours_are_alike(smooth):
    random = np.random.RandomState(3)
    numbers = random.normal(size=(3, 12_000))
    means = -0.5 * (np.linspace(-1, 1, 12) - np.tanh(numbers[[0]].T)) ** 2
    means = means if smooth else means[:, random.permutation(12)]
    rows = binned(numbers)
    related, apart = (
        np.mean([fitted(rows, means, np.random.RandomState(seed), 2, ranks)[1] for seed in range(3)])
        for ranks in (np.arange(12), None)
    )
    assert related > apart + 0.02 if smooth else related == pytest.approx(apart)


@pytest.mark.parametrize(
    ("names", "ranks"),
    [
        (["10%", "0%", "5%"], [2, 0, 1]),
        (["dose_10", "dose_2", "placebo"], [2, 1, 0]),
        (["$5", "-3", "20"], [1, 0, 2]),
        (["5 mg", "10 mg", "2.5 mg"], [1, 2, 0]),
        (["1", "2"], None),
        (["mail1", "call2", "sms3"], None),
        (["a", "b", "3"], None),
    ],
)
def test_actions_are_ranked_by_their_amounts(names, ranks):
    found = amount_ranks(names)
    assert (found if found is None else found.tolist()) == ranks


def test_one_huge_reward_spoils_no_other_context():
    random = np.random.RandomState(4)
    numbers = random.normal(size=(2, 5000))
    actions = random.randint(2, size=5000)
    rewards = 1.0 * (random.random_sample(5000) < 0.3 + 0.3 * (actions == (numbers[0] > 0)))
    rewards[60] = 10_000
    rows = binned(numbers)
    model = fit_engine(Log(rows, actions, rewards, np.full(5000, 0.5), ActionSet(2)), random).mixed()
    assert np.mean(model.table(rows, np.arange(5000)).argmax(axis=1) == (numbers[0] > 0)) > 0.93


def test_a_level_past_the_stored_ones_has_no_effect():
    rows = binned(np.zeros((0, 3)), [np.array([0, 1, 2])])
    effects = LevelEffects(0, np.array([[1], [2]], np.float32))
    assert effects.outputs(rows).tolist() == [[1, 2, 0]]
    assert replace(effects, effects=effects.effects[:0]).outputs(rows).tolist() == [[0, 0, 0]]


def test_conjugate_gradients_solve_as_numpy_does():
    random = np.random.RandomState(5)
    root = random.normal(size=(30, 6))
    matrix, targets = root.T @ root, random.normal(size=6)
    found = conjugate_gradients(matrix.__matmul__, lambda x: x / matrix.diagonal(), targets, 6)
    assert found == pytest.approx(np.linalg.solve(matrix, targets), abs=2e-3)


@given(st.integers(0, 1000), st.integers(1, 600))
def test_bins_and_codes_are_those_of_a_binary_search(seed, values):
    random = np.random.RandomState(seed)
    binning = Binning.of([random.randint(values, size=2000) * 1.0])
    cells = np.append(random.randint(-2, 2 * values + 2, 300) / 2, binning.edges[0, :BINS:9].clip(max=1e9))
    rows = binning.apply(Cells(len(cells), [cells]))
    assert rows.bins[0].tolist() == binning.edges[0].searchsorted(cells).tolist()
    for (_, known), levels in zip(binning.codes, rows.levels, strict=True):
        assert levels.tolist() == ((known.searchsorted(cells) + 1) * np.isin(cells, known)).tolist()
