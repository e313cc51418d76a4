"""The model of each action's reward that an estimators experiment gives to its estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from otree_cli.algorithms.argmax import fit_joint
from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.core.errors import InputError, check_choice, suggestion
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds
from otree_cli.learners.cross_fitted import cross_fit_rewards
from otree_cli.learners.linear import Logistic
from otree_cli.learners.named import NAMED, Learner, resolve_learner
from otree_cli.learners.scorers import Scorer
from otree_cli.simulation.supervised import Labelled, is_multiclass

_FOLDS = 3


@dataclass(frozen=True)
class RewardModel:
    """`ridge`, a base learner with its `settings`, or `auto`, the model that `evaluate` fits to a log."""

    name: str
    settings: dict[str, Any]
    trained_on: str

    @classmethod
    def of(cls, name: str, /, trained_on: str | None = None, **settings: Any) -> "RewardModel":
        model = cls(name, settings, trained_on or ("log" if name == "auto" else "labels"))
        check_choice("trained_on", model.trained_on, ("labels", "log"))
        names = ("ridge", "auto", *NAMED)
        if name not in names and "." not in name:
            raise InputError(f"Unknown reward_model {name!r}. {suggestion(name, names)}")
        if name == "ridge":
            for setting in settings:
                check_choice("setting of ridge", setting, ["C"])
        if name != "auto":
            model._learner()
        elif settings or model.trained_on != "log":
            raise InputError("The reward_model auto is trained on the log, and has no settings.")
        return model

    def from_labels(self, training: Labelled, contexts: Matrix, seed: int) -> Floats:
        """Expected rewards from full labels. Where each row has one label, they are class probabilities."""
        learner = self._learner()
        if self.name != "ridge" and is_multiclass(learner) and training.environment.means is None:
            return training.class_table(learner, contexts, seed)
        return training.reward_table(learner, contexts, seed)

    def from_log(self, log: Log, random: Random) -> Floats:
        """Cross-fitted expected rewards, each from a model of features and action that never saw the row."""
        if self.name == "auto":
            return cross_fit_rewards(log, random)
        table = np.empty((len(log), log.action_count))
        for train_rows, test_rows in make_folds(log.actions, _FOLDS, random, log.units):
            model = fit_joint(self._learner(), log.take(train_rows), random)
            table[test_rows] = model.table(log.features, test_rows)
        return table

    def _learner(self) -> Learner:
        name = "logistic" if self.name == "ridge" else self.name
        learner = resolve_learner({"name": name, **self.settings}, regression=True)
        return _LogisticRegressor(**self.settings) if self.name == "logistic" else learner


class _LogisticRegressor(Logistic):
    """A regressor by logistic probabilities. A reward r is a success of weight r and a failure of 1 - r."""

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Any:
        weights = np.concatenate([targets, 1 - targets])
        kept = weights > 0
        successes = np.arange(len(weights)) < len(rows)
        logits = self.classifier(features, np.tile(rows, 2)[kept], successes[kept], weights[kept], seed)
        return _Sigmoid(logits)


@dataclass(frozen=True)
class _Sigmoid:
    logits: Scorer

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return np.asarray((1 + np.tanh(self.logits.score(features, rows) / 2)) / 2)
