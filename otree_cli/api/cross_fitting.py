"""Judge a log in memory: each row by models that were trained on other folds."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from otree_cli.algorithms.base import LogLearner
from otree_cli.api.memory import check_fits
from otree_cli.api.reader import LogReader
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.folds import TIME_CUTS, Fold, forward_folds, make_folds
from otree_cli.core.listener import Listener
from otree_cli.core.log import Log
from otree_cli.core.model import (
    Model,
    ScoringModel,
    best_allowed,
    decide_in_blocks,
    narrowed,
    rows_of,
    usable_actions,
)
from otree_cli.core.seeds import as_random, stream
from otree_cli.core.threads import cores, one_thread_each
from otree_cli.evaluation.values import Judged
from otree_cli.features.encoding import Encoder, covariates, fit_encoder
from otree_cli.features.hashing import canonical_order
from otree_cli.features.selection import Features


class CrossFitting:
    """With a `learner`, also trains the final policy on all rows."""

    def __init__(self, reader: LogReader, listener: Listener, learner: LogLearner | None = None) -> None:
        self._reader = reader
        self._listener = listener
        self.learner = learner
        self.method = "The reward model is trained on other rows than those that it is used on."

    def judge(self, log: Log[Features], choices: list[Ints]) -> tuple[Judged, Ints]:
        """Returns the rows in an order of its own, and that order."""
        from otree_cli.learners.stacking import cross_fit_rewards

        seed = self._reader.seed
        encoder = fit_encoder(log.features)
        check_fits(
            "The log", len(log) * (log.action_count / 4 + encoder.width / 2 * (log.features.sparse is None))
        )
        order = canonical_order(log, seed)
        log = log.take(order)
        choices = [chosen[order] for chosen in choices]
        low, high = self.reward_range = float(log.rewards.min()), float(log.rewards.max())
        scaled = log.with_rewards((log.rewards - low) / (high - low or 1))
        # Compiled code lets go of the interpreter, so the folds can share the cores as threads.
        with (
            one_thread_each(),
            ThreadPoolExecutor(cores()) as threads,
        ):
            judged = Judged(log, choices, np.zeros((0, 0)))
            finish = self._cross_validate(self.learner, scaled, threads) if self.learner else None
            modelled = threads.submit(
                cross_fit_rewards, scaled.with_features(covariates(log)), stream(seed, "rewards")
            )
            judged = finish(judged) if finish else judged
        return replace(judged, modelled=low + (high - low) * modelled.result()), order

    def _cross_validate(
        self, learner: LogLearner, log: Log[Features], threads: ThreadPoolExecutor
    ) -> Callable[[Judged], Judged]:
        """Start the training, and give a function that waits for it and fills in the held-out choices."""
        random = stream(self._reader.seed, "folds")
        forward = [] if log.times is None else forward_folds(log.times, random, log.units)
        folds = forward or make_folds(log.actions, 5 if len(log) < 5000 else 3, random, log.units)
        # Folds that trained on each other's rows err together.
        crossed = not forward or len(folds) > len(TIME_CUTS)
        self.method = (
            "Each row is judged by a policy that was learned from earlier rows alone."
            if forward
            else f"Each row is judged by a policy that was learned without it ({len(folds)} folds)."
        )
        self._listener.progress("fitting", 0, len(folds) + 1)
        final = threads.submit(_train, learner, log)
        trained = [threads.submit(_train, copy.copy(learner), log.take(used)) for used, _ in folds]
        allowed = narrowed(log.allowed, usable_actions(np.bincount(log.actions, minlength=log.action_count)))

        def decide(fold: int, rows: Ints) -> tuple[Ints, Floats | None]:
            encoder, model = trained[fold].result()
            features = encoder.encode(log.features[rows])
            mask = rows_of(allowed, rows)
            if not isinstance(model, ScoringModel):
                return decide_in_blocks(model, features, log.action_count, mask), None
            scores = model.scores(features)
            return best_allowed(scores, mask), scores

        def finish(judged: Judged) -> Judged:
            choices = np.full((2, len(log)), -1)
            scores = np.zeros((2, len(log), log.action_count))
            own = [threads.submit(decide, number, held) for number, (_, held) in enumerate(folds)]
            others = [
                threads.submit(decide, _rival(n, folds, bool(forward)), held)
                for n, (_, held) in enumerate(folds if crossed else ())
            ]
            for number, (_, held) in enumerate(folds):
                self._listener.progress("fitting", number, len(folds) + 1)
                for side, decided in enumerate((own, others or own)):
                    choices[side, held], table = decided[number].result()
                    scores[side, held] = (
                        0 if table is None else self.reward_range[0] + table * np.ptp(self.reward_range)
                    )
            self.encoder, self.model = final.result()
            return replace(
                judged,
                choices=[choices[0]],
                held_out=choices[0] >= 0 if forward else None,
                rivals=choices[1],
                scores=None if table is None else scores[0],
                rival_scores=None if table is None else scores[1],
            )

        return finish


def _train(learner: LogLearner, log: Log[Features]) -> tuple[Encoder, Model]:
    encoder = fit_encoder(log.features, learner.layout)
    return encoder, learner.train(
        log.with_features(encoder.encode(log.features)), as_random(learner.random_state)
    )


def _rival(number: int, folds: list[Fold], forward: bool) -> int:
    """Another fold that has as many rows to train on."""
    sizes = np.array([len(used) for used, _ in folds], float)
    gaps = np.abs(sizes - sizes[number])
    gaps[number] = np.inf
    return int(gaps.argmin()) if forward else (number + 1) % len(folds)
