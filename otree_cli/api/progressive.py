"""Judge a stream: each row by models that have seen only the rows before it."""

from dataclasses import replace

import numpy as np

from otree_cli.algorithms.streaming import StreamingPolicy
from otree_cli.api.reader import LogReader
from otree_cli.core.arrays import Ints
from otree_cli.core.log import Log
from otree_cli.core.model import narrowed
from otree_cli.core.rows import SparseRows
from otree_cli.evaluation.tally import usable_actions
from otree_cli.evaluation.values import Judged
from otree_cli.features.running_scales import Scales
from otree_cli.features.selection import Features
from otree_cli.models.linear_tree import predict_rewards


class Progressive:
    """With a `learner`, its model ends as the final policy.

    Where rows share units, a model would remember a unit's earlier rows. Two more then each learn from half
    the units, and judge the other half.
    """

    def __init__(self, reader: LogReader, learner: StreamingPolicy | None = None) -> None:
        self.learner, self.encoder, self.reward_range = learner, reader.encoder, reader.reward_range
        self._table, self._scales = np.zeros(2**19, np.float32), Scales.new()
        self._counts = np.zeros(len(reader.actions))
        self.method = "The reward model is trained on the rows before each row."
        if learner:
            self.model, *self._halves = (
                learner.new_model(len(reader.actions)) for _ in range(3 if reader.roles.unit else 1)
            )
            self.method = (
                "Each row is judged before it is learned from: this is the average over training, which "
                "understates the final policy."
            )

    def judge(self, log: Log[Features], choices: list[Ints]) -> tuple[Judged, Ints]:
        (low, high), modelled, rivals = self.reward_range, np.empty(len(log)), None
        scaled = log.with_rewards((log.rewards - low) / (high - low or 1)).with_features(
            self.encoder.encode(log.features)
        )
        if self.learner:
            self._counts += np.bincount(log.actions, minlength=log.action_count)
            choices = [np.empty(len(log), np.int64)]
            self.model.update(
                replace(scaled, allowed=narrowed(log.allowed, usable_actions(self._counts))), choices[0]
            )
            if self._halves:
                choices[0], rivals = self._by_halves(scaled)
        for part, block in self._scales.blocks(scaled.features, learning=True):
            predict_rewards(
                self._table,
                *block.arrays,
                log.actions[part],
                scaled.rewards[part],
                choices[0][part],
                modelled[part],
            )
        return Judged(log, choices, low + (high - low) * modelled[:, None], rivals=rivals), np.arange(
            len(log)
        )

    def _by_halves(self, log: Log[SparseRows]) -> tuple[Ints, Ints]:
        assert log.units is not None
        (chosen, rivals), usable = np.empty((2, len(log)), np.int64), usable_actions(self._counts)
        for rows in np.array_split(np.arange(len(log)), 20):
            parts = [rows[(log.units[rows] >> 40) % 2 == half] for half in (0, 1)]
            logs = [log.take(part) for part in parts]
            for half, (part, own) in enumerate(zip(parts, logs, strict=True)):
                chosen[part], rivals[part] = (
                    self._halves[n].decide(own.features, narrowed(own.allowed, usable))
                    for n in (1 - half, half)
                )
            for model, own in zip(self._halves, logs, strict=True):
                model.update(own)
        return chosen, rivals
