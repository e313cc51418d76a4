"""Judge a log in memory: each row by models that were trained on other folds."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from otree_cli.algorithms.base import LogLearner
from otree_cli.api.memory import check_fits
from otree_cli.api.reader import LogReader
from otree_cli.core.arrays import Ints
from otree_cli.core.folds import make_folds
from otree_cli.core.listener import Listener
from otree_cli.core.log import Log
from otree_cli.core.model import Model, decide_in_blocks
from otree_cli.core.seeds import as_random, stream
from otree_cli.evaluation.values import Judged
from otree_cli.features.encoding import Encoder, fit_encoder
from otree_cli.features.hashing import canonical_order
from otree_cli.features.selection import Features


class CrossFitting:
    """With a `learner`, also trains the final policy on all rows."""

    def __init__(self, reader: LogReader, listener: Listener, learner: LogLearner | None = None) -> None:
        self._reader, self._listener, self.learner = reader, listener, learner
        self.method = "The reward model is trained on other rows than those that it is used on."

    def judge(self, log: Log[Features], choices: list[Ints]) -> tuple[Judged, Ints]:
        """Returns the rows in an order of its own, and that order."""
        from otree_cli.learners.stacking import cross_fit_rewards

        seed, encoder = self._reader.seed, fit_encoder(log.features)
        check_fits(
            "The log", len(log) * (log.action_count / 4 + encoder.width / 2 * (log.features.sparse is None))
        )
        order = canonical_order(log, seed)
        log, choices = log.take(order), [chosen[order] for chosen in choices]
        low, high = self.reward_range = float(log.rewards.min()), float(log.rewards.max())
        scaled = log.with_rewards((log.rewards - low) / (high - low or 1))
        if self.learner:
            choices = [self._cross_validate(self.learner, scaled)]
        modelled = cross_fit_rewards(
            scaled.with_features(encoder.encode(log.features)), stream(seed, "rewards")
        )
        return Judged(log, choices, low + (high - low) * modelled), order

    def _cross_validate(self, learner: LogLearner, log: Log[Features]) -> Ints:
        from otree_cli.learners.stacking import one_thread_each

        def train(learner: LogLearner, rows: Ints) -> tuple[Encoder, Model]:
            encoder = fit_encoder(log.features[rows], learner.layout)
            part = log.take(rows)
            return encoder, learner.train(
                part.with_features(encoder.encode(part.features)), as_random(learner.random_state)
            )

        folds = make_folds(log.actions, 5 if len(log) < 5000 else 3, stream(self._reader.seed, "folds"))
        self.method = f"Each row is judged by a policy that was learned without it ({len(folds)} folds)."
        chosen = np.empty(len(log), np.int64)
        # Compiled code lets go of the interpreter, so the folds can share the cores as threads.
        with one_thread_each(), ThreadPoolExecutor(os.cpu_count()) as threads:
            final = threads.submit(train, learner, np.arange(len(log)))
            trained = threads.map(lambda fold: train(copy.copy(learner), fold[0]), folds)
            for number, ((_, held), (encoder, model)) in enumerate(zip(folds, trained, strict=True), 1):
                chosen[held] = decide_in_blocks(model, encoder.encode(log.features[held]), log.action_count)
                self._listener.progress("fitting", number, len(folds) + 1)
            self.encoder, self.model = final.result()
        return chosen
