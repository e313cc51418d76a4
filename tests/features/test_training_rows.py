"""A policy is not credited for rows or columns that it should not have had."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import otree_cli

FEATURES = [f"f{number:02}" for number in range(30)]


def noise(rows=400, seed=0):
    random = np.random.RandomState(seed)
    log = pd.DataFrame(random.normal(size=(rows, 30)).round(3), columns=FEATURES)
    return log.assign(
        action=random.choice(["a", "b"], rows), reward=random.randint(2, size=rows), propensity=0.5
    )


def codes(report):
    return {warning.code for warning in report.warnings}


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize("fitted", [False, True])
def test_evaluate_knows_the_rows_of_partial_fit(form, fitted):
    log = noise()
    other = noise(seed=2)
    player = otree_cli.LinUCB()
    if fitted:
        player.fit(form(other[FEATURES]), other.action, other.reward)
    else:
        player.start(["a", "b"], 30)
    player.partial_fit(form(log[FEATURES]), log.action, log.reward)
    assert "training_log" in codes(otree_cli.evaluate(player, log))
    assert "training_log" not in codes(otree_cli.evaluate(player, noise(seed=1)))


def test_evaluate_knows_the_rows_of_a_sparse_fit():
    log = noise()
    cells = log[FEATURES].to_numpy()
    player = otree_cli.LinUCB().fit(sparse.csr_matrix(cells), 1 + (log.action == "b"), 0 * log.reward)
    with open("log.vw", "w") as file:  # noqa: PTH123
        for action, row in zip(log.action, cells, strict=True):
            words = " ".join(f"{index}:{value}" for index, value in enumerate(row) if value)
            file.write(f"{1 + (action == 'b')}:0:0.5 | {words}\n")
    assert "training_log" in codes(otree_cli.evaluate(player, "log.vw"))


def test_going_on_with_a_log_that_was_learned_before_is_no_gain():
    policy = otree_cli.fit(noise(), algo="linucb")[0]
    report = otree_cli.fit(pd.concat([noise(), noise(100, 1)]), from_policy=policy)[1]
    assert "training_log" in codes(report)
    assert report.verdict != "gain"
    assert "training_log" not in codes(otree_cli.fit(noise(seed=1), from_policy=policy)[1])


def test_a_class_that_takes_the_outcome_for_a_feature_gets_no_verdict():
    log = noise()
    tree = otree_cli.OffsetTree(random_state=0).fit(log[["f00", "action", "reward"]], log.action, log.reward)
    report = otree_cli.evaluate(tree, noise(seed=1))
    assert report.verdict == "withheld"
    assert "leak" in codes(report)


def test_a_started_player_finds_the_columns_that_a_frame_named():
    log = noise()[["f00", "f01", "action", "propensity"]]
    log["reward"] = 1 * ((log.f00 > 0) == (log.action == "a"))
    player = otree_cli.LinUCB().start(["a", "b"], 2).partial_fit(log[["f00", "f01"]], log.action, log.reward)
    best = np.where(log.f00 > 0, "a", "b")
    assert (player.predict(log[["f01", "f00"]]) == best).mean() > 0.9
    assert (otree_cli.predict(player, log[["f01", "f00"]]).action == best).mean() > 0.9
    assert otree_cli.explain(player).features.feature[0] == "f00"


def test_a_kept_column_that_serves_as_a_feature_is_named():
    log = noise()
    player = otree_cli.LinUCB().fit(log[["f00", "f01"]].to_numpy(), log.action, log.reward)
    with pytest.warns(UserWarning, match="taken to be 'id', 'f00'"):
        otree_cli.predict(player, pd.DataFrame({"id": [1], "f00": [0.5]}), keep="id")


def test_limits_say_that_they_turn_off_the_policys_own_exploring():
    policy = otree_cli.fit(noise(), algo="epsilon-greedy")[0]
    with pytest.warns(UserWarning, match="only --epsilon explores"):
        otree_cli.predict(policy, noise(), cap={"a": 9999})


def test_a_failed_fit_keeps_the_earlier_model():
    log = noise()
    tree = otree_cli.OffsetTree(random_state=0).fit(log[FEATURES], log.action, log.reward)
    before = tree.predict(log[FEATURES]).tolist()
    with pytest.raises(otree_cli.InputError, match="infinite"):
        tree.fit(log[FEATURES].assign(f00=np.inf), log.action, log.reward)
    assert tree.predict(log[FEATURES]).tolist() == before


def test_mistakes_with_classes_are_named():
    log = noise()
    player = otree_cli.LinUCB().fit(log[FEATURES], log.action, log.reward)
    with pytest.raises(otree_cli.InputError, match="fitted otree_cli model"):
        otree_cli.evaluate(otree_cli.LinUCB, log)
    with pytest.raises(otree_cli.InputError, match="zz"):
        player.set_params(zz=1)
    with pytest.raises(otree_cli.InputError, match="sample_weight needs one value"):
        player.score(log[FEATURES], log.action, log.reward, sample_weight=[1, 2])
