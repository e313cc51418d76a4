"""The policies and learners that earlier releases stored decide as they did, and learn as today's do."""

import json
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest

from otree_cli import InputError, KernelUCB, LinearThompson, evaluate, fit, load_policy, new_policy
from otree_cli.features.training_rows import RowSketch, TrainingRows
from otree_cli.storage.archive import parts, read_packed
from otree_cli.storage.migrations import VERSION
from otree_cli.storage.tags import TAGS, tag_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = {v: json.loads((FIXTURES / f"version-{v}/expected.json").read_text()) for v in (2, 3, 4)}
MADE = {v: runpy.run_path(str(FIXTURES / f"version-{v}/make.py")) for v in EXPECTED}
LEARN_AS_TODAYS = {
    (2, "bilinear.otree"): "after",
    (2, "KernelUCB.player"): "played",
    (3, "live-shortlist.otree"): "after",
}
"""These now adjust for allowed actions, count their plays, and excuse a run of high rewards as a sorted
batch, which their release did not."""


@pytest.mark.parametrize(("version", "file"), [(v, file) for v in EXPECTED for file in EXPECTED[v]])
def test_a_stored_file_answers_as_it_did(version, file, tmp_path):
    name, _, kind = file.partition(".")
    made = MADE[version]
    answers = made["policy_answers"](name, tmp_path) if kind == "otree" else made["player_answers"](name)
    expected = dict(EXPECTED[version][file])
    assert answers.pop("scores", []) == pytest.approx(expected.pop("scores", []), abs=1e-5)
    if (version, file) in LEARN_AS_TODAYS:
        del answers[LEARN_AS_TODAYS[version, file]], expected[LEARN_AS_TODAYS[version, file]]
    assert answers == expected


@pytest.mark.parametrize("file", ["version-1/offset-vw", "version-2/bilinear-adf", "version-3/live-bilinear"])
def test_a_migrated_policy_is_saved_in_the_current_version_and_stays_the_same(file):
    load_policy(FIXTURES / f"{file}.otree").save("once")
    load_policy("once").save("twice")
    assert json.loads(zipfile.ZipFile("once").read("policy.json"))["version"] == VERSION
    assert Path("once").read_bytes() == Path("twice").read_bytes()
    assert load_policy("twice")._decider.schema.encoder.old_hashes == 4 - int(file[8])


def test_every_tag_is_held_by_a_stored_file():
    """So a class cannot lose its tag, or change its fields, without a test that fails."""
    files = [*FIXTURES.glob("version-*/*.otree"), *FIXTURES.glob("version-*/*.player")]
    stored = {tag_of(type(part)) for file in files for part, _ in parts(tuple(read_packed(file).values()))}
    assert stored == set(TAGS)


def test_an_old_policy_notices_a_change_and_adjusts_for_allowed_actions():
    policy = load_policy(FIXTURES / "version-2/shortlist.otree")
    log = MADE[2]["table"](9000, 5)
    log.loc[3000:, "reward"] = 1 - log.reward
    later, report = fit(log, from_policy=policy)
    assert "changed 1 time" in report.notes["change"]
    assert later._decider.reward_transform.set_effects.effects.any()
    assert "training_log" in [warning.code for warning in evaluate(later, log).warnings]


def test_an_old_live_policy_goes_on_as_a_new_one_that_learned_the_same_rows():
    policy = new_policy("shortlist", bits=12)
    for context, _, action, reward in MADE[3]["requests"](150, 0):
        policy.learn(context, action, reward, 1 / 3)
    assert MADE[3]["policy_answers"]("live-shortlist", None) == MADE[3]["_live_answers"](policy)


def test_old_learners_get_the_state_that_todays_have():
    kernel = KernelUCB.load(FIXTURES / "version-2/KernelUCB.player")
    assert kernel.recover
    assert kernel._policy.plays.tolist() == np.bincount(kernel._policy.history[:100, -2].astype(int)).tolist()
    assert kernel._policy.detector.shape == KernelUCB().start(3, 4)._policy.detector.shape
    rule = LinearThompson().start(3, 4)._policy.rule
    assert [
        LinearThompson.load(FIXTURES / f"version-{v}/LinearThompson.player")._policy.rule for v in (2, 3)
    ] == [rule, rule]


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_policy_knows_its_training_log_also_after_it_has_gone_on(version):
    def is_known(report):
        return "training_log" in [warning.code for warning in report.warnings]

    first, fresh, later = (MADE[version]["table"](400, seed) for seed in (0, 7, 8))
    policy = load_policy(FIXTURES / f"version-{version}/shortlist.otree")
    assert is_known(fit(first, from_policy=policy)[1])
    fit(later, from_policy=policy)[0].save("on")
    for stored in (policy, "on", FIXTURES / f"version-{version}/argmax.otree"):
        assert [is_known(evaluate(stored, log)) for log in (first, fresh)] == [True, False]


def test_old_hashes_also_tell_a_log_that_shares_some_rows():
    def sketch(hashes):
        rows = TrainingRows()
        rows.add(hashes, ["a"], np.zeros(len(hashes), int), np.zeros(len(hashes)))
        rows.add_old(hashes)
        return rows.sketch()

    hashes = np.random.RandomState(0).randint(2**63, size=6000).astype(np.uint64)
    old = RowSketch(old_sum=int(hashes[:3000].sum()), old_rows=np.sort(hashes[:3000])[:512])
    assert [old.overlaps(sketch(hashes[start : start + 3000]), 0.5) for start in (1500, 3000)] == [
        True,
        False,
    ]


def test_a_policy_of_version_1_says_that_it_cannot_learn():
    policy = load_policy(FIXTURES / "version-1/offset-linear.otree")
    with pytest.raises(InputError, match="cannot go on learning"):
        policy.learn({"age": 30, "city": "Oslo", "income": 1}, "mail", 1)
