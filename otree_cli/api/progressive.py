"""Judge a stream: each row by models that have seen only the rows before it."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.api.reader import LogReader
from otree_cli.core.arrays import Bools, Ints
from otree_cli.core.log import Log
from otree_cli.core.model import (
    StreamingModel,
    StreamingRewardModel,
    best_allowed,
    narrowed,
    rows_of,
    usable_actions,
)
from otree_cli.evaluation.values import Judged
from otree_cli.features.selection import Features
from otree_cli.models.bilinear import BilinearModel
from otree_cli.models.shortlist import ShortlistModel


class Progressive:
    """With a `model`, that learns from the stream, and ends as the final policy.

    Where rows share units, a model would remember a unit's earlier rows. Two more then each learn from half
    the units, and judge the other half.
    """

    def __init__(self, reader: LogReader, model: StreamingModel | None = None) -> None:
        self.encoder = reader.encoder
        self.reward_range = reader.index.reward_range
        self._learning = model is not None
        self._by_position = reader.by_position
        self._counts = np.zeros(0)
        self._halves = [copy.deepcopy(model) for _ in range(2) if model and reader.roles.unit]
        self._rewards: StreamingRewardModel
        if isinstance(model, StreamingRewardModel) and not self._halves:
            self._rewards = model
        else:
            self._rewards = (
                BilinearModel.new(bits=20)
                if reader.by_position or reader.catalogue
                else ShortlistModel.new(0, 18, candidates=0)
            )
        self.method = "The reward model is trained on the rows before each row."
        if model:
            self.model = model
            self.method = (
                "Each row is judged before it is learned from: this is the average over training, which "
                "understates the final policy."
            )

    def judge(self, log: Log[Features], choices: list[Ints]) -> tuple[Judged, Ints]:
        encoded = log.with_features(self.encoder.encode(log.features))
        rivals = None
        (low, high) = self.reward_range
        own = self._learning and self._rewards is self.model
        if self._learning:
            choices = [np.empty(len(log), np.int64)]
            self._counts = np.pad(self._counts, (0, log.action_count - len(self._counts))) + np.bincount(
                log.actions, minlength=log.action_count
            )
            # The model learns from what was allowed, and chooses only what the log has shown.
            offered = (
                log.allowed if self._by_position else narrowed(log.allowed, usable_actions(self._counts))
            )
            scaled = encoded.with_rewards((log.rewards - low) / (high - low or 1))
            if own:
                encoded = replace(encoded, allowed=offered)
            else:
                self.model.update(scaled, choices[0])
                self._redo_unoffered(scaled, offered, choices[0])
            if self._halves:
                choices[0], rivals = self._by_halves(scaled, offered)
        modelled = self._rewards.model_rewards(encoded, choices[0], choosing=own)
        scores = modelled if own and modelled.shape[1] == log.action_count else None
        return Judged(log, choices, modelled, rivals=rivals, scores=scores), np.arange(len(log))

    def _redo_unoffered(self, log: Log[Any], offered: Bools | None, chosen: Ints) -> None:
        """The model has now seen these rows, so they get the commonest action that is offered."""
        if offered is not None:
            offered = np.broadcast_to(offered, (len(log), log.action_count))
            rows = np.flatnonzero(~offered[np.arange(len(log)), chosen])
            chosen[rows] = best_allowed(self._counts[None], offered[rows])

    def _by_halves(self, log: Log[Any], offered: Bools | None) -> tuple[Ints, Ints]:
        assert log.units is not None
        chosen, rivals = np.empty((2, len(log)), np.int64)
        for rows in np.array_split(np.arange(len(log)), 20):
            parts = [rows[(log.units[rows] >> 40) % 2 == half] for half in (0, 1)]
            logs = [log.take(part) for part in parts]
            for half, (part, own) in enumerate(zip(parts, logs, strict=True)):
                chosen[part], rivals[part] = (
                    self._halves[n].decide(own.features, rows_of(offered, part)) for n in (1 - half, half)
                )
            for model, own in zip(self._halves, logs, strict=True):
                model.update(own)
        return chosen, rivals
