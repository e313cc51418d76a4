"""Judge a log in memory: each row by models that were trained on other folds."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.registry import name_of
from otree_cli.api.decider import Decider
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import Listener
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import OnlinePolicy
from otree_cli.core.seeds import TIME_CUTS, Fold, as_random, forward_folds, make_folds, stream
from otree_cli.core.threads import cores, one_thread_each, quiet_libraries
from otree_cli.evaluation.values import Judged
from otree_cli.features.encoding import covariates, fit_encoder
from otree_cli.features.hashing import canonical_order
from otree_cli.features.selection import Features
from otree_cli.logs.schema import Schema
from otree_cli.logs.source import check_fits
from otree_cli.models.objective import Objective


@dataclass
class CrossFitting:
    """With an `algorithm`, also trains the final `decider` on all rows."""

    _schema: Schema
    _seed: int
    _listener: Listener
    _algorithm: Algorithm | None = None
    method: str = "The reward model is trained on other rows than those that it is used on."

    def judge(self, log: Log[Features], choices: list[Ints]) -> tuple[Judged, Ints]:
        """Returns the rows in an order of its own, and that order."""
        from otree_cli.learners.stacking import cross_fit_rewards

        width = self._schema.encoder.width if log.features.sparse is None else 0
        check_fits("The log", len(log) * (log.action_count / 4 + width / 2))
        order = canonical_order(log, self._seed)
        log = log.take(order)
        judged = Judged(log, [chosen[order] for chosen in choices], np.zeros((0, 0)))
        scale = Objective((float(log.rewards.min()), float(log.rewards.max())))
        scaled = scale.follow(log)[0].with_features(covariates(log))
        # Compiled code lets go of the interpreter, so the folds can share the cores as threads.
        with one_thread_each(), quiet_libraries(), ThreadPoolExecutor(cores()) as threads:
            finish = self._cross_validate(self._algorithm, log, scale, threads) if self._algorithm else None
            modelled = threads.submit(cross_fit_rewards, scaled, stream(self._seed, "rewards"))
            judged = finish(judged) if finish else judged
        return replace(judged, modelled=scale.restore(modelled.result(), log.offered)), order

    def _cross_validate(
        self, algorithm: Algorithm, log: Log[Features], scale: Objective, threads: ThreadPoolExecutor
    ) -> Callable[[Judged], Judged]:
        """Start the training, and give a function that waits for it and fills in the held-out choices."""
        random = stream(self._seed, "folds")
        forward = [] if log.times is None else forward_folds(log.times, random, log.units)
        folds = forward or make_folds(log.actions, 5 if len(log) < 5000 else 3, random, log.units)
        # Folds that trained on each other's rows err together.
        crossed = not forward or len(folds) > len(TIME_CUTS)
        self.method = f"Each row is judged by a policy that was learned without it ({len(folds)} folds)."
        if forward:
            self.method = "Each row is judged by a policy that was learned from earlier rows alone."
        self._listener.progress("fitting", 0, len(folds) + 1)
        counts = tuple(np.bincount(log.actions, minlength=log.action_count).astype(float).tolist())

        def train(own: Algorithm, rows: Log[Features]) -> Decider:
            encoder = fit_encoder(rows.features, own.layout)
            objective, rewards = scale.fit(rows, adjusting=adjusts_for_sets(own, log.offered))
            encoded = rows.with_features(encoder.encode(rows.features)).with_rewards(rewards)
            policy = own.train(encoded, as_random(own.random_state))
            return Decider(name_of(own), replace(self._schema, encoder=encoder), policy, objective, counts)

        final = threads.submit(train, algorithm, log)
        trained = [threads.submit(train, copy.copy(algorithm), log.take(used)) for used, _ in folds]

        def decide(fold: int, rows: Ints) -> tuple[Ints, Floats | float]:
            decider = trained[fold].result()
            held = (decider.schema.encoder.encode(log.features[rows]), log.offered[rows])
            if not algorithm.estimates_rewards:
                return decider.choose(*held), 0.0
            scores = decider.expected_rewards(*held)
            explores = isinstance(decider.policy, OnlinePolicy)
            return decider.choose(*held) if explores else decider.choosable(held[1]).best(scores), scores

        def finish(judged: Judged) -> Judged:
            choices = np.full((2, len(log)), -1)
            scores = np.zeros((2, len(log), log.action_count))
            own = others = [threads.submit(decide, number, held) for number, (_, held) in enumerate(folds)]
            if crossed:
                rivals = [_rival(number, folds, bool(forward)) for number in range(len(folds))]
                others = [threads.submit(decide, rivals[n], held) for n, (_, held) in enumerate(folds)]
            for number, (_, held) in enumerate(folds):
                self._listener.progress("fitting", number, len(folds) + 1)
                for side, decided in enumerate((own, others)):
                    choices[side, held], scores[side, held] = decided[number].result()
            self.decider = final.result()
            if algorithm.estimates_rewards:
                judged = replace(judged, scores=scores[0], rival_scores=scores[1])
            held_out = choices[0] >= 0 if forward else None
            return replace(judged, choices=[choices[0]], held_out=held_out, rivals=choices[1])

        return finish


def adjusts_for_sets(algorithm: Algorithm, offered: ActionSet) -> bool:
    """A reduction needs no adjusting: its byes compare two actions only on rows that allow both."""
    return algorithm.estimates_rewards and offered.named and offered.allowed is not None


def _rival(number: int, folds: list[Fold], forward: bool) -> int:
    """Another fold that has as many rows to train on."""
    sizes = np.array([len(used) for used, _ in folds], float)
    gaps = np.abs(sizes - sizes[number])
    gaps[number] = np.inf
    return int(gaps.argmin()) if forward else (number + 1) % len(folds)
