"""A policy's file tells whether its verdict was withheld."""

import json
import zipfile
from pathlib import Path

import pytest

import otree_cli
from otree_cli.storage.policy_files import load_decider

FIXTURES = Path(__file__).parents[1] / "fixtures"
LEAK = "Its verdict was withheld when it was fitted, for the warnings `leak`, `unbalanced`."
UNRECORDED = "Its log got no verdict when it was fitted, by a release that did not record why."


def unsound(policy):
    policy.save("policy.otree")
    return load_decider(Path("policy.otree")).unsound


@pytest.fixture
def leaky(two_tastes):
    return two_tastes.assign(spent=20 * two_tastes.reward)


@pytest.mark.parametrize("save_recommended", [False, True])
def test_a_withheld_verdict_is_in_the_file(fit, leaky, save_recommended):
    policy, report = fit(leaky, save_recommended=save_recommended)
    assert report.verdict == "withheld"
    assert unsound(policy) == LEAK


def test_any_other_verdict_is_sound(fit, two_tastes, random):
    noise = two_tastes.assign(reward=random.permutation(two_tastes.reward))
    for verdict, log in {"gain": two_tastes, "no_gain": noise, "insufficient_data": two_tastes[:30]}.items():
        policy, report = fit(log)
        assert (report.verdict, unsound(policy)) == (verdict, "")
    assert unsound(otree_cli.new_policy()) == ""


def test_going_on_from_a_policy_does_not_clear_it(leaky, random):
    first = otree_cli.fit(leaky[:1500], propensity="uniform", algo="shortlist")[0]
    later = leaky[1500:].assign(spent=random.permutation(leaky.spent[1500:]))
    policy, report = otree_cli.fit(later, from_policy=first)
    assert report.verdict != "withheld"
    assert unsound(policy) == LEAK


def test_a_policy_for_rows_with_their_own_actions_tells_too(random):
    taken = random.randint(2, size=600).tolist()
    labels = [(f"0:{-random.randint(2)}:0.5 ", "")[:: 1 - 2 * action] for action in taken]
    Path("log.vw").write_text(
        "".join(f"shared |u x:{random.rand():.4f}\n{a}|a tea\n{b}|a soda\n\n" for a, b in labels)
    )
    first = otree_cli.fit("log.vw")[0]
    assert unsound(first) == ""
    assert unsound(otree_cli.fit("log.vw", from_policy=first)[0]).endswith("warning `training_log`.")


@pytest.mark.parametrize(
    ("version", "stored", "expected"),
    [
        (2, {}, ""),
        (2, {"trusted": False}, UNRECORDED),
        (3, {}, ""),
        (
            3,
            {"trusted": False, "conclusion": ["No verdict is given until the warning is dealt with."]},
            UNRECORDED,
        ),
        (3, {"trusted": False, "conclusion": ["No gain was shown, and no action is recommended."]}, ""),
    ],
)
def test_a_released_file_tells_what_it_can(version, stored, expected):
    with zipfile.ZipFile(FIXTURES / f"version-{version}/argmax.otree") as old:
        members = {name: old.read(name) for name in old.namelist()}
    header = json.loads(members["policy.json"])
    header["explanation"] |= stored
    with zipfile.ZipFile("old.otree", "w") as changed:
        for name, content in (members | {"policy.json": json.dumps(header)}).items():
            changed.writestr(name, content)
    assert unsound(otree_cli.load_policy("old.otree")) == expected
