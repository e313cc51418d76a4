"""An online algorithm, played a round at a time, and the file of such a player."""

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

import otree_cli
from otree_cli.algorithms.registry import ALGORITHMS, name_of
from otree_cli.api.checks import UserMatrix, check_actions, check_feedback
from otree_cli.api.estimator import SEEN_COLUMNS, SEEN_ROWS, Estimator
from otree_cli.core.arrays import Array, Ints, SparseRows
from otree_cli.core.errors import InputError, check_number, check_whole
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.core.log import Log
from otree_cli.core.policy import OnlinePolicy
from otree_cli.core.seeds import as_random
from otree_cli.features.encoding import EncodingLayout
from otree_cli.features.selection import Features
from otree_cli.features.training_rows import TrainingRows
from otree_cli.io.source import is_frame
from otree_cli.storage.archive import damaged, pack, read_packed, write_packed
from otree_cli.storage.policy_files import check_policy


class OnlineEstimator(Estimator):
    """Call `start` or `fit`, and then `play_stream`; or with the same result, `play` and `learn`."""

    def start(self, actions: int | Iterable[Hashable], n_features: int) -> Self:
        """Forget everything, and get ready for these action labels, or for this many numbered ones."""
        self.check_settings()
        check_whole("n_features", n_features, 0, 2**32)
        labels = np.arange(actions) if isinstance(actions, int | np.integer) else list(actions)
        if not len(labels):
            raise InputError("There must be at least one action.")
        self._reset(check_actions(labels, len(labels))[0], n_features, "rows")
        self._random = as_random(self.random_state)
        if hasattr(self, "new_policy"):  # `auto` waits for the first context.
            self._policy = self.new_policy(len(self.actions_), max(1, n_features))
        return self

    def fit(
        self, X: UserMatrix, actions: ArrayLike, rewards: ArrayLike, propensities: ArrayLike | None = None
    ) -> Self:
        """Learn from a log, in one pass in a random order."""
        super().fit(X, actions, rewards, propensities)
        self.rounds_ = np.shape(actions)[0]
        self._random = as_random(self.random_state)
        return self

    def partial_fit(
        self, X: UserMatrix, actions: ArrayLike, rewards: ArrayLike, propensities: ArrayLike | None = None
    ) -> Self:
        """After `start` or `fit`, learn from the next rows of a log, in order."""
        rows = self._encode(X)
        codes = self._codes(actions, rows.shape[0], "actions")
        feedback = check_feedback(rewards, propensities, len(codes), len(self.actions_), self.needs_range)
        log = Log(rows, codes, *feedback, self._offered)
        self._learning_from(rows).update(log)
        self._note(rows, codes, log.rewards)
        if is_frame(X) and self.rounds_ == len(rows):
            self.feature_names_in_ = np.array(X.columns, object)
        return self

    def play(self, x: UserMatrix) -> tuple[Hashable, float]:
        """The action for one context, and the probability with which it was chosen."""
        row = self._one_row(x)
        distribution = self._fitted(row).distribution(row, self._offered)
        self._draw = self._random.random_sample(1)
        played = distribution.sample(self._draw)
        return self.actions_[played].tolist()[0], float(distribution.probability(played)[0])

    def learn(self, x: UserMatrix, action: Hashable, reward: float, propensity: float = 1.0) -> Self:
        """Learn what the action that `play` gave has paid, in [0, 1]."""
        row = self._one_row(x)
        reward = float(reward) if isinstance(reward, bool | np.bool_) else reward
        check_number("reward", reward, *((0, 1) if self.needs_range else (-LARGEST_NUMBER, LARGEST_NUMBER)))
        check_number("propensity", propensity, 1e-30, 1)
        code = self._codes([action], 1, "action")
        feedback = (code, np.full(1, float(reward)), np.full(1, float(propensity)))
        self._learning_from(row).learn(Log(row, *feedback, self._offered, draws=self._draw))
        self._training_rows.add_row(row, self._name_of(self.actions_[code[0]]), reward)
        return self

    def play_stream(self, X: UserMatrix, labels: ArrayLike | Sequence[Hashable]) -> Array:
        """Play and learn from each row in turn, and return the actions played.

        A bandit learner is told only whether it played the label.
        """
        rows = self._rounds(X)
        payoffs = SparseRows.one_hot(self._codes(labels, rows.shape[0], "labels"), len(self.actions_))
        policy = self._learning_from(rows)
        played = policy.play(rows, self._offered, payoffs, self._random.random_sample(len(rows)))
        self._note(rows, played, 1.0 * (played == payoffs.indices))
        return self.actions_[played]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that it has learned, so that `load` can play on from here."""
        built_in = type(self).__module__.startswith("otree_cli.") and hasattr(self, "actions_")
        if not built_in or self._encoder or not isinstance(self._policy, OnlinePolicy | None):
            raise InputError("Only a built-in learner of arrays can be saved. Use otree_cli.fit, or pickle.")
        settings = tuple(pair for pair in self.get_params().items() if pair[0] != "random_state")
        seen = np.array(list(self._seen.columns.values())).T if self._seen else None
        state = {"_model": self._policy, "rounds_": self.rounds_, "_draw": self._draw, "_seen": seen}
        state["_witness"] = self._training_rows.sketch()
        stored = tuple((key, False, value) for key, value in state.items())
        labels = tuple(self.actions_.tolist())
        random = tuple(self._random.get_state())[1:]
        player = (name_of(self), settings, labels, self.n_features_in_, random, stored)
        write_packed(Path(path), pack(player=player))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        content = read_packed(Path(path))
        if "player" not in content:
            raise InputError(f"{path} holds no online learner. If `otree fit` wrote it, use load_policy.")
        try:
            player = _restore(content["player"])
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise damaged(Path(path)) from error
        if not isinstance(player, cls):
            raise InputError(f"{path} holds a {name_of(player)} learner, which is no {cls.__name__}.")
        return player

    def _reset(self, labels: Array, width: int, layout: EncodingLayout) -> None:
        super()._reset(labels, width, layout)
        self.rounds_ = 0
        self._draw = np.ones(1)

    def _learning_from(self, rows: SparseRows) -> OnlinePolicy:
        if not isinstance(policy := self._fitted(rows), OnlinePolicy):
            raise InputError("What auto fitted to a log cannot learn more. Call start(), or use Shortlist.")
        self.rounds_ += len(rows)
        room = SEEN_ROWS - len(self._seen or ())
        if room > 0 and len(rows) and self._encoder is None and 0 < rows.width <= SEEN_COLUMNS:
            new = Features.of_matrix(rows[0:room].dense())
            self._seen = Features.join([self._seen, new]) if self._seen else new
        return policy

    def _codes(self, labels: ArrayLike | Sequence[Hashable], rows: int, name: str) -> Ints:
        distinct, codes = check_actions(labels, rows, name)
        known = {label: code for code, label in enumerate(self.actions_.tolist())}
        if unknown := [label for label in distinct.tolist() if label not in known]:
            raise InputError(f"{unknown[0]!r} is not one of the actions given to start().")
        return np.array([known[label] for label in distinct.tolist()], np.int64)[codes]

    def _rounds(self, X: UserMatrix) -> Any:
        rows = self._encode(X)
        if isinstance(rows, SparseRows) and not (lengths := rows.indptr[1:] - rows.indptr[:-1]).all():
            raise InputError(f"Row {lengths.argmin()} is empty: a round needs at least one feature.")
        return rows

    def _one_row(self, x: UserMatrix) -> Any:
        x = x if hasattr(x, "tocsr") or isinstance(x, SparseRows) or is_frame(x) else np.asarray(x)
        rows = self._rounds(x.reshape((1, x.shape[0])) if len(x.shape) == 1 else x)
        if rows.shape[0] != 1:
            raise InputError(f"A round has one context, not {rows.shape[0]}.")
        return rows


def _restore(description: Any) -> OnlineEstimator:
    name, settings, actions, width, random, stored = description
    player: OnlineEstimator = getattr(otree_cli, ALGORITHMS[name].path.partition(":")[2])(**dict(settings))
    if "recover" in player.get_params().keys() - dict(settings).keys():
        player.set_params(recover=False)
    player.start(actions, width)
    player._random.set_state(cast(Any, ("MT19937", *random)))
    state: Any = {key: _restore(value)._policy if nested else value for key, nested, value in stored}
    player.rounds_ = int(state["rounds_"])
    player._draw = np.full(1, 0.0) if state.get("_explored") else state.get("_draw", player._draw)
    player._seen = None if state.get("_seen") is None else Features.of_matrix(state["_seen"])
    player._training_rows = TrainingRows(state.get("_witness"))
    if not player._training_rows.sketch().is_sound():
        raise ValueError("an unsound sketch")
    if "_model" in state or "_player" in state:
        player._policy = state.get("_model", state.get("_player"))
    else:  # The second release stored the parts of some policies one by one.
        own = vars(player._policy)
        later = (part for part in fields(cast(Any, player._policy)) if part.default_factory is not MISSING)
        own |= {part.name: cast(Any, part.default_factory)() for part in later}
        own |= {key.strip("_"): value for key, value in state.items() if key.strip("_") in own}
    if player._policy is not None:
        check_policy(player._policy, "rows", max(1, width), len(actions))
    return player
