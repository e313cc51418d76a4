"""Vowpal Wabbit as a player in an online experiment. It needs the `bench` extra."""

from typing import Any

import numpy as np
from vowpalwabbit import Workspace

MOST_DENSE = 1000


class VowpalWabbit:
    """Each action has its own copy of the features, as with `--cbify --cb_explore_adf`.

    It often does better on dense rows if they are standardised, here by the rows so far.
    """

    def __init__(self, flags: str, standardise: bool = False, random_state: int = 0) -> None:
        self.flags = flags
        self.standardise = standardise
        self.random = np.random.RandomState(random_state)

    def start(self, k: int, n_features: int) -> None:
        self.k = k
        self.moments = np.zeros((3, n_features)) if self.standardise and n_features <= MOST_DENSE else None
        self.workspace = Workspace(f"--cb_explore_adf --noconstant {self.flags} --quiet")

    def play(self, x: Any) -> tuple[int, float]:
        self.lines = self._example(x)
        chances = np.array(self.workspace.predict(self.lines))
        action = int(self.random.choice(self.k, p=chances / chances.sum()))
        return action, min(float(chances[action]), 1.0)

    def learn(self, x: Any, action: int, reward: float, propensity: float) -> None:
        self.lines[action] = f"0:{1 - reward}:{propensity} {self.lines[action]}"
        self.workspace.learn(self.lines)

    def _example(self, x: Any) -> list[str]:
        cells: Any = zip(x.indices.tolist(), x.data.tolist(), strict=True)
        if self.moments is not None:
            row = x.toarray()[0]
            rows, means, squares = self.moments
            deviations = row - means
            rows += 1
            means += deviations / rows
            squares += deviations * (row - means)
            cells = enumerate((row - means) / np.sqrt(squares / rows + 1e-12))
        features = " ".join(f"f{index}:{value:.6g}" for index, value in cells if value)
        return [f"|a{action} constant {features}" for action in range(self.k)]
