"""`tune`, sweeps over the simulators, and what the tables say of the logger and of Costing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otree_cli.experiments.reproduction import table_rows

TUNED = "{name: argmax-per-action, learner: {name: tree}, tune: {learner.max_depth: [1, 2, 3, 30]}}"


def test_tune_picks_the_same_settings_when_the_test_labels_are_shuffled(experiment):
    random = np.random.RandomState(0)
    frame = pd.DataFrame(random.normal(size=(1200, 3)), columns=["x", "y", "z"])
    corners = (frame.x > 0) + 2 * (frame.y > 0)
    frame["label"] = np.where(random.random_sample(1200) < 0.3, random.randint(4, size=1200), corners)
    frame[:900].to_csv("train.csv", index=False)

    def run(labels):
        frame[900:].assign(label=labels).to_csv("test.csv", index=False)
        runs = experiment(
            f"repeats: 8\ndatasets: [{{path: train.csv, test: test.csv}}]\nalgorithms: [{TUNED}]"
        )
        return runs.error.mean(), pd.read_csv("out/tuning.csv").settings.tolist()

    error, settings = run(frame.label[900:])
    shuffled_error, shuffled_settings = run(random.permutation(frame.label[900:]))
    assert shuffled_settings == settings
    assert len(set(settings)) > 1
    assert settings.count("learner.max_depth=1") == 0  # Too shallow to find a corner.
    assert error < 0.4 < 0.65 < shuffled_error


def test_tune_tells_apart_learners_with_the_same_values_and_keeps_a_sweep(experiment):
    config = "repeats: 1\ndatasets: [vehicle]\nalgorithms: [{name: argmax-per-action, %s}]"
    experiment(
        config % "tune: {learner: [{name: forest, min_samples_leaf: 1}, {name: forest, max_depth: 1}]}"
    )
    assert "min_samples_leaf" in pd.read_csv("out/tuning.csv").settings[0]
    clash = "tune: {learner: [tree, forest]}, sweep: {learner.max_depth: [1, 5]}"
    assert "would replace the swept 'learner.max_depth'" in experiment(config % clash, code=2)


def test_a_sweep_of_the_logger_and_the_rewards_gives_rows_a_figure_and_the_loggers_error(otree):
    Path("config.yaml").write_text(
        "repeats: 2\ndatasets: [vehicle]\nalgorithms: [argmax-per-action]\n"
        "logging: {name: softmax, sweep: {temperature: [0.3, 1000]}}\n"
        "rewards: {name: noisy, sweep: {flip: [0, 0.45]}}"
    )
    otree("run config.yaml --jobs 1 --out out")
    header, _, *rows = table_rows(Path("out/table.md").read_text(encoding="utf-8"))[:6]
    assert header == ["data set", "argmax-per-action", "logger"]
    assert rows[1][0] == r"vehicle\[temperature=0.3 flip=0.45\]"
    errors, logger = (np.array([float(row[column].split()[0]) for row in rows]) for column in (1, 2))
    assert logger[0] == logger[1] < 0.6
    assert logger[2] == pytest.approx(0.75, abs=0.005)
    assert errors[2] < errors[3] - 0.1
    assert Path("out/sweep.pdf").read_bytes().startswith(b"%PDF")
    assert not Path("out/critical-difference.pdf").exists()


def test_a_point_of_a_sweep_has_the_log_of_a_run_at_that_setting(experiment):
    config = "repeats: 2\ndatasets: [glass]\nalgorithms: [offset]\nlogging: "
    swept = experiment(config + "{sweep: {name: [uniform, skewed]}}", out="swept")
    assert swept.error[2:].tolist() == experiment(config + "skewed").error.tolist()


@pytest.mark.parametrize(
    ("algorithm", "logging", "is_said"),
    [
        ("offset", "{name: softmax, temperature: 0.5}", True),
        ("{name: offset, weighting: sample_weight}", "{name: softmax, temperature: 0.5}", False),
        ("iw", "{name: softmax, temperature: 0.5}", True),
        ("iw", "uniform", False),
        ("offset", "uniform", False),
        ("offset", "{name: skewed, ratio: 3}", False),
    ],
)
def test_costing_says_when_it_kept_too_few_rows(experiment, algorithm, logging, is_said):
    runs = experiment(f"repeats: 1\ndatasets: [satimage]\nalgorithms: [{algorithm}]\nlogging: {logging}")
    assert ("Set weighting to sample_weight" in runs.attrs["notes"]) == is_said


@pytest.mark.parametrize(("rare", "is_said"), [(0.01, True), (0.4, False)])
def test_fit_says_so_too(otree, rare, is_said):
    random = np.random.RandomState(0)
    is_rare = random.random_sample(1000) < rare
    log = {"x": random.random_sample(1000), "action": is_rare * 1, "reward": random.randint(2, size=1000)}
    pd.DataFrame(log).assign(propensity=np.where(is_rare, rare, 1 - rare)).to_csv("log.csv", index=False)
    assert ("Costing kept only" in otree("fit log.csv --algo offset --out policy.otree").output) == is_said
