import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli

FIT = "fit log.csv --out policy --algo argmax-per-action --json"


@pytest.fixture
def fit(otree):
    def fit(frame, flags="", code=0):
        frame.to_csv("log.csv", index=False)
        return otree(f"{FIT} {flags}", code=code)

    return fit


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


def test_fit_finds_a_real_gain_and_predict_acts_on_it(otree, log):
    log.rename(columns=str.upper).to_csv("log.csv", index=False)
    result = otree("fit log.csv --out policy")
    assert "\nA gain was shown" in result.stdout
    assert result.stdout.endswith("Recommendation: choose case by case, as the policy does.\n")
    assert "(categories): CITY" in result.stdout
    assert max(map(len, result.stdout.partition("\nAgainst ")[0].splitlines())) <= 80
    Path("new.csv").write_text("id,income,extra,city,age\n001,5,x,Paris,20\n002,,y,Oslo,70\n")
    assert otree("predict policy new.csv --keep id").stdout == "id,action\n001,mail\n002,None\n"
    Path("new.csv").write_text("income,city\n5,Oslo\n")
    assert "no column 'AGE'" in otree("predict policy new.csv --out out.csv", code=2).stderr
    assert not Path("out.csv").exists()


def test_fit_and_evaluate_print_one_schema(otree, fit, log):
    fitted = fit(log)
    scored = otree("evaluate policy log.csv --json --plot plot.png")
    keys = {
        "rows",
        "effective_sample_size",
        "estimates",
        "logged",
        "best_constant",
        "gain",
        "action_shares",
        "warnings",
        "verdict",
    }
    assert fitted.keys() == scored.keys() >= keys
    assert set(fitted["estimates"]) == {"ips", "snips", "dm", "dr"}
    assert fitted["estimates"]["dr"]["low"] < 0.85 < fitted["estimates"]["dr"]["high"]
    assert (fitted["verdict"], fitted["best_constant"]["action"], fitted["logged"]["value"]) == (
        "gain",
        "None",
        pytest.approx(log.reward.mean()),
    )
    assert (scored["verdict"], codes(scored)) == ("withheld", {"training_log"})
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_order_of_rows_and_columns_changes_nothing(fit, log):
    assert fit(log.sort_values("action").iloc[:, ::-1]) == fit(log)


def test_units_costs_and_words_give_the_same_policy(fit, log):
    plain = fit(log)
    money = fit(log.assign(reward=4 * log.reward - 1))
    costs = fit(log.assign(reward=-log.reward), "--cost reward")
    assert fit(log.assign(reward=log.reward.map({0: "No", 1: "yes"}))) == plain
    assert money["action_shares"] == costs["action_shares"] == plain["action_shares"]
    assert money["estimates"]["dr"]["high"] == pytest.approx(4 * plain["estimates"]["dr"]["high"] - 1)
    assert costs["estimates"]["dr"]["low"] == pytest.approx(-plain["estimates"]["dr"]["high"])
    assert costs["gain"] == plain["gain"]


def test_prices_change_the_policy_and_every_figure(otree, fit, log):
    report = fit(log, "--action-cost mail=0.9")
    assert report["action_shares"]["mail"] < 0.1
    assert report["logged"]["value"] == pytest.approx((log.reward - 0.9 * (log.action == "mail")).mean())
    assert otree("evaluate policy log.csv --json")["logged"] == pytest.approx(report["logged"])
    assert "Did you mean 'mail'" in fit(log, "--action-cost mial=1", code=2).stderr


def test_policies_that_decide_alike_get_the_same_estimates(otree, fit, log):
    fit(log)
    chosen = read(io.StringIO(otree("predict policy log.csv").stdout)).action
    log.assign(rule=chosen).to_csv("ruled.csv", index=False)
    by_file = otree("evaluate policy log.csv --json")
    by_column = otree("evaluate ruled.csv --decisions rule --json")
    assert (by_file["estimates"], by_file["gain"]) == (by_column["estimates"], by_column["gain"])
    assert by_column["estimates"]["ips"]["value"] == pytest.approx(
        (log.reward * (chosen == log.action)).mean() / 0.3333
    )


def test_exploring_output_is_the_next_log(otree, fit, log):
    fit(log)
    log.assign(income=log.income + 1).to_csv("log.csv", index=False)  # Tomorrow's rows.
    otree("predict policy log.csv --keep all --epsilon 0.3 --seed 0 --out next.csv")
    frame = read("next.csv")
    old = [f"superseded_{name}" for name in ("action", "reward", "propensity")]
    assert list(frame) == ["age", "city", "income", *old, "action", "propensity"]
    assert frame.propensity.value_counts(normalize=True).to_dict() == pytest.approx(
        {"0.8": 0.8, "0.1": 0.2}, abs=0.05
    )
    frame["reward"] = (frame.action == np.where(frame.age.astype(int) < 45, "mail", "None")) * 1
    frame.to_csv("next.csv", index=False)
    assert otree("evaluate policy next.csv --json")["verdict"] == "gain"
    assert list(fit(frame)["features"]) == ["age", "city", "income"]


def test_propensities_must_be_stated_and_make_sense(fit, log):
    message = fit(log.rename(columns={"propensity": "propensity_score"}), code=2).stderr
    assert all(word in message for word in ("'propensity_score'", "uniform", "frequency", "estimate"))
    uneven = log.drop(columns="propensity")[(log.action == "mail") | (log.index < 250)]
    warnings_by_rule = [
        codes(fit(uneven, f"--propensity {rule}")) for rule in ("uniform", "frequency", "estimate")
    ]
    assert warnings_by_rule == [{"not_uniform"}, set(), {"estimated_propensities"}]
    tiny = log.assign(propensity=log.propensity.mask(log.index < 3, 1e-5))
    assert "tiny_propensities" in codes(fit(tiny))
    assert fit(tiny, "--clip 0.1")["warnings"][0]["message"].startswith(
        "3 row(s) had their propensity raised"
    )


@pytest.mark.parametrize(
    ("column", "value"),
    [("propensity", 0), ("propensity", 1.5), ("propensity", None), ("action", None), ("reward", None)],
)
def test_invalid_rows_are_named_or_dropped(fit, log, column, value):
    log[column] = log[column].mask(log.index.isin([3, 9]), value)
    assert "lines 5, 11" in fit(log, code=2).stderr
    report = fit(log, "--drop-invalid")
    assert (report["rows"], codes(report)) == (598, {"dropped_rows"})


def test_weak_logs_get_honest_verdicts(fit, log):
    noise = fit(log.assign(reward=np.random.RandomState(1).randint(2, size=600)))
    assert noise["verdict"] == "no_gain"
    assert "cannot tell yet" in noise["conclusion"]
    assert fit(log.assign(reward=log.reward * (log.index < 20)))["verdict"] == "insufficient_data"
    same = fit(log.assign(reward=7))
    assert (same["verdict"], same["estimates"]["dr"]["value"], codes(same)) == (
        "no_gain",
        7,
        {"constant_reward"},
    )
    assert fit(log[["action", "reward", "propensity"]])["action_shares"]["None"] == 1
    assert fit(log[:2])["verdict"] in ("no_gain", "insufficient_data")


def test_a_leak_withholds_the_verdict_until_it_is_dropped_or_named(fit, log):
    log["bought"] = log.reward * (log.income > 1000)
    report = fit(log)
    assert report["verdict"] == "withheld"
    assert "'bought'" in report["warnings"][0]["message"]
    assert fit(log, "--drop bought")["verdict"] == "gain"
    assert codes(fit(log, "--features age,bought")) == {"unbalanced"}  # It also gives the action away.
    assert (
        fit(log.assign(reward=log.reward * (log.income > 1000)), "--features age,income")["verdict"] == "gain"
    )


def test_evaluate_keeps_to_the_columns_that_the_policy_was_fitted_with(otree, fit, log):
    log["zip"] = np.where(log.index == 5, "X1", log.age % 3)
    log["reward"] += log.income / 5000
    fit(log.assign(revenue=1.2 * log.reward), "--drop revenue --text zip")
    report = otree("evaluate policy log.csv --json")
    assert report["left_out"] == {"revenue": "dropped"}
    assert report["gain"]["value"] > 0.2


def test_a_recommendation_is_never_taken_for_the_logged_action(otree, fit, log):
    for name, flags in (("action", ""), ("arm", "--action arm")):
        fit(log.rename(columns={"action": name}), flags)
        otree("predict policy log.csv --keep all --out scored.csv")
        expected = otree("evaluate policy log.csv --json")["estimates"]
        assert otree("evaluate policy scored.csv --json")["estimates"] == expected
    otree("predict policy log.csv --keep all --epsilon 0.5 --seed 0 --out next.csv")
    assert list(fit(read("next.csv").assign(reward=log.reward))["features"]) == ["age", "city", "income"]


def test_predict_doubts_what_it_must_and_answers_what_it_can(otree, log):
    log.assign(member=np.where(log.age < 45, "yes", "no")).to_csv(
        "log.csv", index=False, sep=";", decimal=","
    )
    otree(FIT)
    Path("new.csv").write_text("age;city;income;member\n20;Oslo;8.250;yes\n")
    assert "two ways" in otree("predict policy new.csv", code=2).stderr
    Path("new.csv").write_text("age;city;income;member\n20;Oslo;8,5;unknown\n;;;\n70;Oslo;1;no\n")
    result = otree("predict policy new.csv")
    assert len(result.stdout.split()) == 3
    assert "1 row(s) with only empty cells" in result.stderr


def test_rare_costs_and_a_refund_are_insufficient_data_too(fit, log):
    rare = log.assign(reward=1 * (log.index < 4))
    assert fit(rare, "--cost reward")["verdict"] == "insufficient_data"
    assert fit(rare.assign(reward=rare.reward - (log.index == 9)))["verdict"] == "insufficient_data"


def test_formulas_are_neutralised_and_survive_the_round_trip(otree, fit, log):
    fit(log.assign(action=log.action.map({"mail": "=cmd()", "None": "-10%", "007": "[bold]x"})))
    assert "--raw" in otree("predict policy log.csv --out safe.csv --epsilon 1 --seed 0 --keep age").stderr
    assert set(read("safe.csv").action) == {"'=cmd()", "-10%", "[bold]x"}
    assert "\n=cmd()\n" in otree("predict policy log.csv --raw").stdout
    assert "[bold]x" in otree("evaluate policy log.csv").stdout
    assert set(fit(read("safe.csv").assign(reward=log.reward))["action_shares"]) == {
        "=cmd()",
        "-10%",
        "[bold]x",
    }


def test_refusals_come_before_training(otree, fit, log, monkeypatch):
    assert (
        "otree_cli.PerActionRegression(estimator=" in fit(log, "--set learner=sklearn.svm.SVR", code=2).stderr
    )
    assert "also an input" in otree("fit log.csv --out log.csv", code=2).stderr
    assert "KEY=VALUE" in fit(log, "--set depth", code=2).stderr
    monkeypatch.setattr("otree_cli.io.memory.available_bytes", lambda: 1000)
    assert "--algo shortlist" in fit(log, code=2).stderr
    assert not Path("policy").exists()


def test_simulate_writes_no_label_and_raises_no_warning(otree):
    otree("simulate soybean --out log.csv --logging skewed")
    assert list(read("log.csv"))[-3:] == ["action", "reward", "propensity"]
    assert "class" not in read("log.csv")
    otree("simulate vehicle --out log.csv")
    assert codes(otree(FIT)) == set()


def test_simulate_names_the_label_and_warns_of_labels_spelled_alike(otree):
    Path("set.csv").write_text("size,same,kind\n" + "1,0,old\n2,0,young\n" * 10 + "1,0,OLD\n")
    notes = otree("simulate set.csv --out log.csv").stderr
    assert (
        "the label is 'kind', with 3 classes; the labels 'OLD' and 'old' count as different. "
        "If they are one, spell them alike; left out 'same' (constant)"
    ) in notes


@pytest.mark.slow
def test_vowpal_wabbit_text_goes_through_all_commands_without_heavy_imports(otree):
    Path("words.svm").write_text("".join(f"{n % 3 + 1} {n % 3 + 1}:1 {n % 7 + 9}:0.5\n" for n in range(900)))
    otree("simulate words.svm --out log.vw")
    for algorithm in ("offset", "offset-linear"):
        report = otree(f"fit log.vw --out policy --algo {algorithm} --json")
        assert (report["verdict"], report["is_cost"]) == ("gain", True)
        assert otree("predict policy words.svm").stdout.split()[1:] == ["1", "2", "3"] * 300
        assert otree("evaluate policy log.vw --json")["estimates"]["snips"]["value"] == -1
    for command in (
        "fit log.vw --out policy --algo offset-linear",
        "evaluate policy log.vw",
        "predict policy log.vw",
    ):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "otree_cli", *command.split()],
            capture_output=True,
            text=True,
            check=True,
        )
        assert " numba" in result.stderr
        assert " sklearn" not in result.stderr
        assert " pandas" not in result.stderr


def test_scores_are_calibrated_and_the_action_is_the_best_one(otree):
    random = np.random.RandomState(0)
    x = random.random_sample(6000)
    actions = random.choice(["a", "b"], 6000)
    means = np.column_stack([20 + 10 * x, 17 + 20 * x])
    rewards = np.where(actions == "a", *means.T) + random.normal(0, 3, 6000)
    pd.DataFrame({"x": x, "action": actions, "reward": rewards}).to_csv("log.csv", index=False)
    otree("fit log.csv --out policy --propensity uniform --action-cost b=2")
    decided = pd.read_csv(io.StringIO(otree("predict policy log.csv --scores").stdout))
    scores = decided[["score_a", "score_b"]]
    assert np.abs(scores.to_numpy() - (means - [0, 2])).mean() < 0.25
    assert ("score_" + decided.action == scores.idxmax(axis=1)).all()
    assert otree_cli.load_policy("policy").scores("log.csv").to_numpy() == pytest.approx(scores.to_numpy())
    otree("fit log.csv --out policy --propensity uniform --algo offset")
    refusal = otree("predict policy log.csv --scores", code=2).stderr
    assert "no scores. Fit a new one with --algo auto" in refusal


@pytest.mark.slow
def test_real_logs(otree, outside_data):
    logs = outside_data / "logs"
    quick = "fit --out policy --algo argmax-per-action --set learner=logistic --json"
    leaking = otree(f"{quick} --action segment --reward visit --propensity uniform", logs / "hillstrom.csv")
    assert leaking["warnings"][0]["message"].startswith("'conversion', 'spend' may give 'visit' away")
    clicks = otree(
        f"{quick} --action item_id --reward click --propensity propensity_score", logs / "obd_random.csv.gz"
    )
    assert (clicks["verdict"], codes(clicks)) == ("insufficient_data", {"few_rewards"})
