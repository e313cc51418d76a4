"""`NA` is a category among words, and missing everywhere else."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otree_cli import InputError, fit, load_policy, new_policy
from otree_cli.features.selection import LeftOut, Selection, select_features
from otree_cli.io.frames import from_frame
from otree_cli.logs.structure import unit_keys

FIXTURES = Path(__file__).parents[1] / "fixtures"


def countries(rows=900):
    random = np.random.RandomState(0)
    log = pd.DataFrame({"country": random.choice(["NA", "ZA", ""], rows)})
    log["action"] = random.choice(["road", "air"], rows)
    return log.assign(reward=1 * ((log.country == "NA") == (log.action == "road")), propensity=0.5)


@pytest.mark.parametrize("algo", ["rule", "shortlist", "offset"])
def test_namibia_is_not_a_blank(algo):
    countries().to_csv("log.csv", index=False)
    policy = fit("log.csv", algo=algo)[0]
    cells = ["NA", "na", "", "N/A", "ZA"]
    expected = ["road", "road", "air", "air", "air"]
    assert policy.predict(pd.DataFrame({"country": cells})).tolist() == expected
    assert [policy.decide({"country": cell}, epsilon=0)[0] for cell in cells] == expected


def test_a_new_policy_tells_na_from_a_gap_in_a_row_and_in_a_table():
    policy = new_policy(actions=["road", "air"])
    for row in countries().itertuples():
        policy.learn({"country": row.country}, row.action, row.reward, 0.5)
    assert [policy.decide({"country": cell}, epsilon=0)[0] for cell in ("NA", None)] == ["road", "air"]
    assert policy.predict(pd.DataFrame({"country": ["NA", ""]})).tolist() == ["road", "air"]


def test_it_stays_missing_among_numbers_answers_dates_and_ids():
    cells = {
        "size": ["1", "NA", "3"],
        "member": ["yes", "NA", "no"],
        "met": ["2025-01-04", "NA", "2025-02-03"],
    }
    frame = pd.DataFrame({name: values * 40 for name, values in cells.items()})
    frame["voucher"] = [f"v{n}" if n % 3 == 0 else "NA" for n in range(120)]
    table = from_frame(frame)
    features, left_out = select_features(table, Selection(), ())
    assert all(np.isnan(features.columns[name][1]) for name in ("size", "member", "met (day)"))
    assert left_out == {"voucher": LeftOut.ID_OR_TEXT}
    assert len(set(unit_keys(table, "voucher"))) == 120


def test_it_is_no_unit_to_hold_out(otree):
    fit(countries(), algo="rule")[0].save("p.otree")
    Path("new.csv").write_text("country,who\nZA,ann\nZA,NA\n")
    refusal = otree("predict p.otree new.csv --holdout 0.1 --unit who --baseline air", code=2)
    assert "'who' is missing" in refusal.output


def test_it_stays_missing_among_outcomes():
    log = countries().assign(reward=["won", "lost", "NA"] * 300)
    with pytest.raises(InputError, match="is missing"):
        fit(log, algo="rule", success="won")


def stored_with_hashed_text():
    for path in sorted(FIXTURES.glob("version-[123]*/*.otree")):
        decider = load_policy(path)._decider
        if decider.schema.encoder.layout == "hashed" and "text" in decider.schema.encoder.kinds.values():
            yield decider


def test_an_earlier_releases_policy_goes_on_hashing_it_as_a_gap():
    kinds = set()
    for decider in stored_with_hashed_text():
        encoder = decider.schema.encoder
        kinds.add(type(encoder).__name__)
        hashes = []
        for cell in ("NA", ""):
            row = {name: cell if kind == "text" else 1 for name, kind in encoder.kinds.items()}
            in_table = encoder.encode(encoder.read(from_frame(pd.DataFrame([row]))))
            alone = decider.read(row, decider.schema.actions).features
            hashes.append([in_table.indices.tolist(), alone.indices.tolist()])
        assert hashes[0] == hashes[1]
    assert kinds == {"Encoder", "GrowingEncoder"}
