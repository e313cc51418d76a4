from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otree_cli.algorithms.registry import ALGORITHMS

MINE = """
import numpy as np

class Slots:
    def sample(self, rows, random):
        return np.ones((rows, 1)), np.tile([0.9, 0.2, 0.5], (rows, 1))

class Stubborn:
    def start(self, count, width):
        self.rewards = []
    def play(self, x):
        return 0, 1.0
    def learn(self, x, action, reward, propensity):
        self.rewards.append(reward)
        if len(self.rewards) == 400:
            np.save("rewards.npy", self.rewards)
"""


def test_regret_grows_from_the_round_at_which_the_rewards_change(otree):
    Path("mine.py").write_text(MINE)
    Path("config.yaml").write_text(
        "kind: online\nrepeats: 2\nhorizon: 400\nchange_at: 160\nrewards: {name: continuous, noise: 0.1}\n"
        "datasets: [./mine.py:Slots]\nalgorithms: [./mine.py:Stubborn]"
    )
    otree("run config.yaml --jobs 1 --out out")
    curve = pd.read_csv("out/regret.csv")
    assert curve.cumulative_regret.tolist() == pytest.approx(0.4 * (curve.rounds - 160).clip(0), abs=1e-5)
    assert pd.read_csv("out/runs.csv").regret.tolist() == pytest.approx([0.4 * 240 / 400] * 2)
    rewards = np.load("rewards.npy")
    assert rewards[:160].min() > 0.8 > 0.6 > rewards[160:].max()
    assert Path("out/regret.pdf").read_bytes().startswith(b"%PDF")


def test_every_environment_can_be_played(experiment):
    names = "synlinear, syncurved, syncatalogue, synsep, synnonsep, {name: glass, draws: 300}, ecoli, lymph"
    runs = experiment(f"kind: online\nrepeats: 1\nhorizon: 300\ndatasets: [{names}]\nalgorithms: [auto]")
    assert runs.rows.tolist() == [300] * 7 + [148]
    assert "lymph has 148 rounds, fewer than the horizon" in runs.attrs["notes"]
    assert (runs.regret[:5] > 0).all()


@pytest.mark.parametrize("kind", ["online", "offline"])
def test_a_config_runs_thompson_with_its_settings(experiment, kind):
    Path("set.vw").write_text("1 | a\n2 | b\n3 | c\n" * 100)
    algorithms = "[thompson, {name: thompson, id: random, epsilon: 1}]"
    runs = experiment(f"kind: {kind}\nrepeats: 1\ndatasets: [set.vw]\nalgorithms: {algorithms}")
    errors = runs.set_index("algorithm").error
    assert errors["thompson"] < 0.15
    assert (errors["random"] > 0.5) == (kind == "online")  # A test set is decided without exploring.


def test_every_player_learns_from_several_labels_and_from_rows_without_features(experiment):
    Path("set.vw").write_text("1,2 | a\n3 | b\n1,3 |\n" * 300)
    players = [name for name, entry in ALGORITHMS.items() if entry.can("online")]
    runs = experiment(f"kind: online\nrepeats: 1\ndatasets: [set.vw]\nalgorithms: {players}")
    assert len(runs) == len(players)
    assert runs.error.max() < 0.4  # At random, 4/9.
