"""Call a user's estimator, logging policy, environment or algorithm, and check what it returns."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, SparseRows, as_rows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_ACTIONS
from otree_cli.core.log import Log
from otree_cli.core.policy import Categorical, Distribution
from otree_cli.core.seeds import Random, next_seed
from otree_cli.experiments.variants import Variant, n_actions_keyword
from otree_cli.features.selection import Features
from otree_cli.simulation.environments import Environment, SyntheticProblem
from otree_cli.simulation.logging import cross_fit_on_sample
from otree_cli.simulation.supervised import Labelled

_ESTIMATOR_ARGUMENTS = ("actions", "rewards", "propensities", "target", "predicted")
_SUM_TOLERANCE = 1e-4
"""How far probabilities may sum from 1: enough for single precision."""


class _BadReturnValue(Exception):
    pass


@contextlib.contextmanager
def _errors_named_for(noun: str, part: Variant) -> Iterator[None]:
    try:
        yield
    except _BadReturnValue as error:
        raise InputError(f"the {noun} {part.name} {error}.") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"the {noun} {part.name} raised {type(error).__name__}: {error}") from error


def _numbers(value: Any, what: str, shape: tuple[int | None, ...], high: float | None = None) -> Floats:
    """Check that a value is finite numbers of this shape (None is any length), in [0, high] if given."""
    try:
        raw = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if value is None or raw.dtype.kind not in "biufO":
            raise TypeError
        array = raw.astype(np.float64)
    except (TypeError, ValueError):
        wanted = "numbers" if shape else "a number"
        raise _BadReturnValue(f"gave {' '.join(repr(value).split())[:50]} as {what}, not {wanted}") from None
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        wanted = str(shape).replace("None", "any") if shape else "one number"
        raise _BadReturnValue(f"gave {what} of shape {array.shape}, not {wanted}")
    low, high = (-LARGEST_NUMBER, LARGEST_NUMBER) if high is None else (0, high)
    if len(wrong := array[~((low - 1e-9 <= array) & (array <= high + 1e-9))]):
        wanted = "finite" if low else f"from 0 to {high:g}"
        raise _BadReturnValue(f"gave {wrong[0]:g} {'in' if shape else 'as'} {what}, which must be {wanted}")
    return np.asarray(np.clip(array, low, high))


def _actions(value: Any, what: str, shape: tuple[int, ...], count: int) -> Ints:
    actions = _numbers(value, what, shape, count - 1)
    if (actions % 1).any():
        raise _BadReturnValue(f"gave a fraction as {what}, not one of the actions 0 to {count - 1}")
    return actions.astype(np.intp)


def _pair(value: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise _BadReturnValue(f"must return the pair {what}, and gave one {type(value).__name__}")
    return value[0], value[1]


def _check_same(first: Floats, second: Floats, remedy: str) -> None:
    """Each cell makes its own copy of a log, so the copies must agree."""
    if first.shape != second.shape or not np.allclose(first, second, atol=1e-6):
        cause = "gave two results for one seed, so algorithms would not meet the same data"
        raise _BadReturnValue(f"{cause}. {remedy}, or take random_state in the constructor")


@dataclass(frozen=True)
class UserEnvironment(SyntheticProblem):
    part: Variant

    def checksum(self) -> str:
        return f"generated:{self.part.identity}:{self.rows}"

    def check_repeatable(self) -> None:
        first, second = (self.environment(Random(0)) for _ in range(2))
        with _errors_named_for("environment", self.part):
            _check_same(first.table(), second.table(), "Draw only from the `random` that sample is given")

    def environment(self, random: Random, problem: Random | None = None) -> Environment:
        with _errors_named_for("environment", self.part):
            instance = self.part.make(next_seed(problem or random), 0)
            contexts, rewards = _pair(instance.sample(self.rows, random), "(X, expected_rewards) from sample")
            means = _numbers(rewards, "expected_rewards", (self.rows, None), 1)
            if not 2 <= means.shape[1] <= MAX_ACTIONS:
                raise _BadReturnValue(
                    f"gave expected_rewards for {means.shape[1]} action(s), not 2 to 10,000"
                )
            if not hasattr(contexts, "tocsr"):
                matrix = _numbers(contexts, "X", (self.rows, None))
                return Environment.of_means(Features.of_matrix(matrix), means)
            if contexts.shape[0] != self.rows:
                raise _BadReturnValue(f"gave X of shape {contexts.shape}, not ({self.rows}, any)")
            _numbers(contexts.tocsr().data, "X", (None,))
            return Environment.of_means(Features(self.rows, {}, as_rows(contexts.tocsr())), means)


@dataclass(frozen=True)
class UserLogging:
    part: Variant

    def __str__(self) -> str:
        return self.part.identity

    def distribution(self, labelled: Labelled, rows: Ints, random: Random) -> Distribution:
        count = labelled.environment.action_count
        seed = next_seed(random)

        def probabilities(sample: Labelled, contexts: Matrix) -> Floats:
            policy = self.part.make(seed, count)
            policy.fit(sample.features[sample.rows], sample.environment.take(sample.rows).table())
            table = policy.probabilities(contexts.copy())
            return _numbers(table, "probabilities", (contexts.shape[0], count), 1)

        def checked_probabilities(sample: Labelled, contexts: Matrix) -> Floats:
            with _errors_named_for("logging policy", self.part):
                table = probabilities(sample, contexts)
                _check_same(table, probabilities(sample, contexts), "Draw only from NumPy's global stream")
                sums = table.sum(axis=1, keepdims=True)
                if len(wrong := sums[abs(sums - 1) > _SUM_TOLERANCE]):
                    raise _BadReturnValue(f"gave a row of probabilities that sum to {wrong[0]:g}, not to 1")
            return np.asarray(table / sums)

        return Categorical(cross_fit_on_sample(labelled, checked_probabilities, random)[rows])


def make_estimator(part: Variant, seed: int) -> Callable[..., Any]:
    """A user's estimator with its settings: as keywords for a function, or in a class's constructor."""
    loaded = part.load()
    np.random.seed(seed)
    function: Callable[..., Any]
    function = part.make(seed, 0) if isinstance(loaded, type) else partial(loaded, **part.settings)
    try:
        inspect.signature(function).bind(*_ESTIMATOR_ARGUMENTS)
    except (TypeError, ValueError) as error:
        call = ", ".join([*_ESTIMATOR_ARGUMENTS, *(f"{key}=..." for key in part.settings)])
        raise InputError(f"The estimator {part.name} cannot be called with ({call}): {error}.") from None
    return function


def user_estimate(part: Variant, seed: int, log: Log[Any], target: Floats, predicted: Floats) -> float:
    """Call a user's estimator on copies, so that it cannot change what the next estimator sees."""
    arguments = [array.copy() for array in (*log.feedback(), target, predicted)]
    with _errors_named_for("estimator", part):
        return float(_numbers(make_estimator(part, seed)(*arguments), "its estimate", ()))


def fit_user_policy(part: Variant, seed: int, log: Log) -> Callable[[Matrix], Ints]:
    policy = part.make(seed, log.action_count)
    policy.fit(log.features, *log.feedback(), **n_actions_keyword(policy.fit, log.action_count))

    def predict(contexts: Matrix) -> Ints:
        chosen = policy.predict(contexts)
        with _errors_named_for("algorithm", part):
            return _actions(chosen, "predict's actions", (contexts.shape[0],), log.action_count)

    return predict


def play_user_algorithm(part: Variant, player: Any, rows: SparseRows, payoffs: SparseRows) -> Ints:
    """Play a user's algorithm a round at a time, so that it sees only the rewards of its actions."""
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((rows.values, rows.indices, rows.indptr), shape=rows.shape)
    played = np.empty(len(rows), np.int64)
    for row, context in enumerate(matrix):
        answer = player.play(context)
        with _errors_named_for("player", part):
            action, propensity = _pair(answer, "(action, propensity) from play")
            played[row] = _actions(np.squeeze(action), "its action", (), payoffs.width)
            _numbers(np.squeeze(propensity), "its propensity", (), 1)
        reward = payoffs[row : row + 1].dense()[0, played[row]]
        player.learn(context, action, float(reward), propensity)
    return played
