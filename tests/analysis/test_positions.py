"""Where each row brings its own actions, a line's position is no action."""

from pathlib import Path

import numpy as np
import pytest

import otree_cli
from otree_cli.logs import validation


def fitted(chances=(1 / 3,) * 3, lines="|A item={}\n"):
    """The played line comes first. The item that suits the taste pays 0.6, and the others 0.1."""
    random = np.random.RandomState(0)
    examples = []
    for taste in random.randint(3, size=1500):
        played = random.choice(3, p=chances)
        cost = -int(random.random_sample() < (0.6 if played == taste else 0.1))
        items = "".join(lines.format(item) for item in np.roll(range(3), -played))
        examples.append(
            f"shared |U taste={taste} noise:{random.random_sample():.2f}\n0:{cost}:0.3333 {items}"
        )
    Path("log.vw").write_text("\n".join(examples))
    return otree_cli.fit("log.vw")[1]


def codes(report):
    return [warning.code for warning in report.warnings]


def test_the_played_line_may_come_first():
    report = fitted()
    assert (report.verdict, codes(report), report.unit) == ("gain", [], None)
    assert report.gain.value == pytest.approx(1 / 3, abs=0.05)


def test_wrong_propensities_still_show_by_the_lines_features():
    assert codes(fitted(chances=(0.6, 0.2, 0.2))) == ["weights_off"]


def test_where_the_played_line_varies_positions_must_fit_the_propensities():
    random = np.random.RandomState(0)
    examples = (
        "".join(f"{'0:1:0.3333 ' * int(n == played)}|A x:{random.random_sample():.3f}\n" for n in range(3))
        for played in random.choice(3, 600, p=[0.8, 0.1, 0.1])
    )
    Path("log.vw").write_text("\n".join(examples))
    assert "weights_off" in codes(otree_cli.fit("log.vw")[1])


def test_lines_that_are_all_alike_are_named_and_no_more_rows_are_asked_for():
    report = fitted(lines="'tag{} |A same\n")
    assert (report.verdict, codes(report), report.rows_needed) == ("no_gain", ["identical_actions"], None)


@pytest.mark.parametrize(("most", "said"), [(2**17, "in 900 units"), (500, "in about ")])
def test_a_stream_counts_its_units_or_says_about(log, otree, monkeypatch, most, said):
    monkeypatch.setattr(validation, "_COUNTED_UNITS", most)
    log.iloc[np.arange(9000) % 600].assign(user_id=np.arange(9000) * 7 % 900).to_csv("log.csv", index=False)
    assert said in otree("fit log.csv --algo shortlist --out p.otree").stdout
    assert otree("fit log.csv --algo shortlist --out p.otree --json")["units"] == pytest.approx(900, rel=0.15)


def test_a_column_for_each_arm_gets_a_way_to_merge_them(log, otree):
    flags = log.assign(letter=1 * (log.action == "mail"), call=1 * (log.action == "007")).drop(
        columns="action"
    )
    flags.to_csv("log.csv", index=False)
    advice = otree("fit log.csv --action letter,call --out p.otree", code=2).stderr
    exec(advice.partition("In pandas: ")[2], {"log": flags})
    assert (flags.action == log.action.map({"mail": "letter", "007": "call", "None": "control"})).all()
