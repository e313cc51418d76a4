"""Judge a stream: each row by models that have seen only the rows before it."""

import numpy as np

from otree_cli.algorithms.streaming import StreamingPolicy
from otree_cli.api.reader import LogReader
from otree_cli.core.arrays import Ints
from otree_cli.core.log import Log
from otree_cli.evaluation.values import Judged
from otree_cli.features.running_scales import Scales
from otree_cli.features.selection import Features
from otree_cli.models.linear_tree import predict_rewards


class Progressive:
    """With a `learner`, its model ends as the final policy."""

    def __init__(self, reader: LogReader, learner: StreamingPolicy | None = None) -> None:
        self.learner, self.encoder, self.reward_range = learner, reader.encoder, reader.reward_range
        self._table, self._scales = np.zeros(2**19, np.float32), Scales.new()
        self.method = "The reward model is trained on the rows before each row."
        if learner:
            self.model = learner.new_model(len(reader.actions))
            self.method = (
                "Each row is judged before it is learned from: this is the average over training, which "
                "understates the final policy."
            )

    def judge(self, log: Log[Features], choices: list[Ints]) -> tuple[Judged, Ints]:
        (low, high), modelled = self.reward_range, np.empty(len(log))
        scaled = log.with_rewards((log.rewards - low) / (high - low or 1)).with_features(
            self.encoder.encode(log.features)
        )
        if self.learner:
            choices = [np.empty(len(log), np.int64)]
            self.model.update(scaled, choices[0])
        for part, block in self._scales.blocks(scaled.features, learning=True):
            predict_rewards(
                self._table,
                *block.arrays,
                log.actions[part],
                scaled.rewards[part],
                choices[0][part],
                modelled[part],
            )
        return Judged(log, choices, low + (high - low) * modelled[:, None]), np.arange(len(log))
