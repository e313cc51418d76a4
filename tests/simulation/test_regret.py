import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otree_cli.experiments.kinds.bounds import BoundsCell
from otree_cli.experiments.variants import Variant
from otree_cli.reductions import offset
from otree_cli.reductions.tournament import tournament
from otree_cli.simulation.regret import FiniteProblem, argmax_regrets, offset_tree_regrets, weighting_regrets


@settings(max_examples=1000)
@given(
    st.integers(0, 2**31), st.integers(2, 32), st.integers(1, 4), st.sampled_from([1, 2, 4]), st.floats(0, 1)
)
def test_no_problem_and_no_classifiers_break_a_bound(seed, count, contexts, eliminations, level):
    random = np.random.RandomState(seed)
    problem = FiniteProblem.draw(count, contexts, random)
    script = random.random_sample((count - 1, contexts)) < 0.5
    assert offset_tree_regrets(problem, script).holds
    assert offset_tree_regrets(problem, script, level).holds
    bracket, _ = tournament(count, eliminations)
    script = random.random_sample((len(bracket.matches), contexts)) < 0.5
    assert weighting_regrets(problem, script, eliminations).holds
    assert argmax_regrets(problem, problem.means + level * random.normal(size=problem.means.shape)).holds


@pytest.mark.parametrize("name", ["offset", "argmax"])
def test_the_worst_cases_reach_the_bound(name):
    ratios = [BoundsCell(0, count, 0, (), Variant(name, name, {})).worst().ratio for count in range(2, 33)]
    assert ratios == pytest.approx([1] * 31, abs=1e-9)


def test_without_the_filter_optimal_classifiers_still_lose_a_quarter(monkeypatch):
    problem = FiniteProblem.certain([1, 0, 0.75, 0.75])
    filtered = offset_tree_regrets(problem, np.array([[False], [False], [False]]))
    assert (filtered.base, filtered.policy) == (0, 0)
    monkeypatch.setattr(offset, "passes_filter", lambda sides, choices: np.ones(len(sides), bool))
    broken = offset_tree_regrets(problem, np.array([[False], [False], [True]]))  # The root now goes right.
    assert (broken.base, broken.policy, broken.holds) == (0, 0.25, False)
