"""Call a researcher's own estimator, logging policy, environment or algorithm, and check what it returns."""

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
from otree_cli.experiments.variants import Variant, told
from otree_cli.features.selection import Features
from otree_cli.simulation.environments import Environment
from otree_cli.simulation.logging import from_few_rows
from otree_cli.simulation.sources import Generated
from otree_cli.simulation.supervised import Labelled

_ESTIMATOR_ARGUMENTS = ("actions", "rewards", "propensities", "target", "predicted")
_SUM_TOLERANCE = 1e-4
"""Enough for probabilities of 32 bits."""


class _WrongReturn(Exception):
    pass


@contextlib.contextmanager
def _blaming(noun: str, part: Variant) -> Iterator[None]:
    try:
        yield
    except _WrongReturn as error:
        raise InputError(f"the {noun} {part.name} {error}.") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"the {noun} {part.name} raised {type(error).__name__}: {error}") from error


def _numbers(value: Any, what: str, shape: tuple[int | None, ...], high: float | None = None) -> Floats:
    """Finite, of this shape, and with `high`, from 0 to that. None in the shape stands for any length."""
    try:
        given = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if value is None or given.dtype.kind not in "biufO":
            raise TypeError
        array = given.astype(np.float64)
    except (TypeError, ValueError):
        wanted = "numbers" if shape else "a number"
        raise _WrongReturn(f"gave {' '.join(repr(value).split())[:50]} as {what}, not {wanted}") from None
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        wanted = str(shape).replace("None", "any") if shape else "one number"
        raise _WrongReturn(f"gave {what} of shape {array.shape}, not {wanted}")
    low, high = (-LARGEST_NUMBER, LARGEST_NUMBER) if high is None else (0, high)
    if len(wrong := array[~((low - 1e-9 <= array) & (array <= high + 1e-9))]):
        wanted = "finite" if low else f"from 0 to {high:g}"
        raise _WrongReturn(f"gave {wrong[0]:g} {'in' if shape else 'as'} {what}, which must be {wanted}")
    return np.asarray(np.clip(array, low, high))


def _actions(value: Any, what: str, shape: tuple[int, ...], count: int) -> Ints:
    actions = _numbers(value, what, shape, count - 1)
    if (actions % 1).any():
        raise _WrongReturn(f"gave a fraction as {what}, not one of the actions 0 to {count - 1}")
    return actions.astype(np.intp)


def _pair(value: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise _WrongReturn(f"must return the pair {what}, and gave one {type(value).__name__}")
    return value[0], value[1]


def _check_same(one: Floats, other: Floats, remedy: str) -> None:
    """Each cell makes its own copy of a log, so the copies must agree."""
    if one.shape != other.shape or not np.allclose(one, other, atol=1e-6):
        cause = "gave two results for one seed, so algorithms would not meet the same data"
        raise _WrongReturn(f"{cause}. {remedy}, or take random_state in the constructor")


@dataclass(frozen=True)
class OwnEnvironment(Generated):
    part: Variant

    def checksum(self) -> str:
        return f"generated:{self.part.identity}:{self.rows}"

    def check_repeatable(self) -> None:
        one, other = (self.environment(Random(0)) for _ in range(2))
        with _blaming("environment", self.part):
            _check_same(one.table(), other.table(), "Draw only from the `random` that sample is given")

    def environment(self, random: Random, problem: Random | None = None) -> Environment:
        with _blaming("environment", self.part):
            own = self.part.make(next_seed(problem or random), 0)
            contexts, rewards = _pair(own.sample(self.rows, random), "(X, expected_rewards) from sample")
            means = _numbers(rewards, "expected_rewards", (self.rows, None), 1)
            if not 2 <= means.shape[1] <= MAX_ACTIONS:
                raise _WrongReturn(f"gave expected_rewards for {means.shape[1]} action(s), not 2 to 10,000")
            if not hasattr(contexts, "tocsr"):
                matrix = _numbers(contexts, "X", (self.rows, None))
                return Environment.of_means(Features.of_matrix(matrix), means)
            if contexts.shape[0] != self.rows:
                raise _WrongReturn(f"gave X of shape {contexts.shape}, not ({self.rows}, any)")
            _numbers(contexts.tocsr().data, "X", (None,))
            return Environment.of_means(Features(self.rows, {}, as_rows(contexts.tocsr())), means)


@dataclass(frozen=True)
class OwnLogging:
    part: Variant

    def __str__(self) -> str:
        return self.part.identity

    def distribution(self, labelled: Labelled, rows: Ints, random: Random) -> Distribution:
        count = labelled.environment.action_count
        seed = next_seed(random)

        def probabilities(few: Labelled, contexts: Matrix) -> Floats:
            own = self.part.make(seed, count)
            own.fit(few.features[few.rows], few.environment.take(few.rows).table())
            return _numbers(
                own.probabilities(contexts.copy()), "probabilities", (contexts.shape[0], count), 1
            )

        def chances(few: Labelled, contexts: Matrix) -> Floats:
            with _blaming("logging policy", self.part):
                table = probabilities(few, contexts)
                _check_same(table, probabilities(few, contexts), "Draw only from NumPy's global stream")
                sums = table.sum(axis=1, keepdims=True)
                if len(wrong := sums[abs(sums - 1) > _SUM_TOLERANCE]):
                    raise _WrongReturn(f"gave a row of probabilities that sum to {wrong[0]:g}, not to 1")
            return np.asarray(table / sums)

        return Categorical(from_few_rows(labelled, chances, random)[rows])


def make_estimator(part: Variant, seed: int) -> Callable[..., Any]:
    """A function takes its settings as keywords. A class takes them in its constructor."""
    found = part.load()
    np.random.seed(seed)
    function: Callable[..., Any] = (
        part.make(seed, 0) if isinstance(found, type) else partial(found, **part.settings)
    )
    try:
        inspect.signature(function).bind(*_ESTIMATOR_ARGUMENTS)
    except (TypeError, ValueError) as error:
        call = ", ".join([*_ESTIMATOR_ARGUMENTS, *(f"{key}=..." for key in part.settings)])
        raise InputError(f"The estimator {part.name} cannot be called with ({call}): {error}.") from None
    return function


def own_estimate(part: Variant, seed: int, log: Log[Any], target: Floats, predicted: Floats) -> float:
    """It gets copies, so that it cannot change what the next estimator sees."""
    arguments = [array.copy() for array in (*log.feedback(), target, predicted)]
    with _blaming("estimator", part):
        return float(_numbers(make_estimator(part, seed)(*arguments), "its estimate", ()))


def own_policy(part: Variant, seed: int, log: Log) -> Callable[[Matrix], Ints]:
    own = part.make(seed, log.action_count)
    own.fit(log.features, *log.feedback(), **told(own.fit, log.action_count))

    def predict(contexts: Matrix) -> Ints:
        chosen = own.predict(contexts)
        with _blaming("algorithm", part):
            return _actions(chosen, "predict's actions", (contexts.shape[0],), log.action_count)

    return predict


def play_by_turns(part: Variant, player: Any, rows: SparseRows, payoffs: SparseRows) -> Ints:
    """A round at a time, so that it never holds a reward that it did not play for."""
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((rows.values, rows.indices, rows.indptr), shape=rows.shape)
    played = np.empty(len(rows), np.int64)
    for row, context in enumerate(matrix):
        answer = player.play(context)
        with _blaming("player", part):
            action, propensity = _pair(answer, "(action, propensity) from play")
            played[row] = _actions(np.squeeze(action), "its action", (), payoffs.width)
            _numbers(np.squeeze(propensity), "its propensity", (), 1)
        reward = payoffs[row : row + 1].dense()[0, played[row]]
        player.learn(context, action, float(reward), propensity)
    return played
