"""Every path from a log to a decision gives one answer, or the options are refused by name.

A new option joins `OPTIONS`, and `Case.refusal` if some algorithm or other option rules it out. A new
algorithm joins by being in the registry. OTREE_PATHS_SEED deals other cases.
"""

import itertools
import json
import os
import pickle
import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.deciding.choosing import Control, draw
from otree_cli.deciding.ranking import Ranker
from otree_cli.io import text
from otree_cli.io.formats.request import Request
from otree_cli.storage.policy_files import load_decider

SEED = int(os.environ.get("OTREE_PATHS_SEED", "0"))
ROWS = 300
ACTIONS = ["call", "mail", "wait"]
OPTIONS = {
    "eligible": {"eligible": "open"},
    "prices": {"action_cost": {"call": 0.25}},
    "cost": {"cost": "reward"},
    "success": {"success": "won"},
    "weights": {"weight": "w"},
    "whole_weights": {"weight": "w"},
    "sampled": {"sampling_weight": "w"},
    "unit": {"unit": "customer"},
    "time": {"time": "day"},
    "text": {"text": ["plan"]},
    "drop": {"drop": ["city"]},
    "features": {"features": ["age", "plan", "zone"]},
    "clip": {"clip": 0.4},
    "uniform": {"propensity": "uniform"},
    "frequency": {"propensity": "frequency"},
    "estimate": {"propensity": "estimate"},
    "drop_invalid": {"drop_invalid": True},
    "baseline": {"baseline": "logged"},
    "catalogue": {"action_features": "catalogue.csv"},
    "actions": {"actions": ACTIONS},
    "range": {"reward_range": (-0.5, 2)},
    "from": {"from_policy": "earlier.otree"},
    "outcome": {"outcome": ["visits"]},
    "worth": {"worth": {"reward": 2, "returned": -0.5}},
    "guardrail": {"guardrail": "returned<=0.5"},
    "fees": {"action_cost": {"call": "fee"}},
    "by": {"by": "zone"},
    "min_effect": {"min_effect": "5%"},
    "winsorize": {"winsorize": 0.99},
    "per_unit": {"per_unit": "max", "unit": "visitor"},
    "blank": {"blank_reward": 0},
    "recommended": {"save_recommended": True},
}
WEIGHTS = {"weights", "whole_weights"}
FORMATS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, double_precision=15),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=70),
}
BLOCK_BYTES = [5000, 9000, text.BLOCK_BYTES]
_OPTIONS_A_CASE = 12
_QUICK = {"samples": 1, "n_estimators": 3, "bits": 12, "landmarks": 20, "penalty": 0.01}


@dataclass(frozen=True)
class Case:
    algorithm: str
    options: tuple[str, ...]
    format: str
    block_bytes: int

    def __str__(self):
        return "-".join([self.algorithm, *self.options, self.format, str(self.block_bytes)])

    @property
    def keywords(self):
        return {key: value for option in self.options for key, value in OPTIONS[option].items()}

    @property
    def streams(self):
        if self.algorithm == "auto":
            return bool({"catalogue", "actions", "range"} & set(self.options))
        return ALGORITHMS[self.algorithm].can("streaming") or "from" in self.options

    @property
    def refusal(self):
        """What the message must name, if `fit` cannot do this."""
        entry = ALGORITHMS[self.algorithm]
        options = set(self.options)
        kind = entry.load()
        unfit = not kind.uses_action_features if "catalogue" in options else kind.needs_action_features
        if self.algorithm != "auto" and unfit:
            return "features"
        # An earlier policy is fitted with the same options, so it is refused first.
        earlier = replace(self, options=tuple(options - {"from"}))
        if "from" in options and earlier.refusal:
            return earlier.refusal
        if {"from", "recommended"} <= options:
            return "--save-recommended"
        if (
            "from" in options
            and not earlier.streams
            and (self.algorithm == "auto" or not entry.can("online"))
        ):
            return "--from"
        if options & {"actions", "range"} and not self.streams:
            return "--actions and --reward-range"
        if {"drop", "features"} <= options:
            return "--features or --drop"
        if "sampled" in options and options & WEIGHTS:
            return "--weight or --sampling-weight"
        if "per_unit" in options and options & WEIGHTS:
            return "--per-unit"
        if "worth" in options and options & {"cost", "success"}:
            return "--worth"
        in_range = self.streams and self.algorithm != "auto" and kind.needs_range
        if "guardrail" in options and (in_range or "from" in options):
            return "--guardrail"
        if "fees" in options and in_range:
            return "--action-cost ACTION=COL"
        return "--propensity estimate" if "estimate" in options and self.streams else None


def can_meet(options):
    """Two values for one keyword cannot even be typed."""
    keys = [key for option in options for key in OPTIONS[option]]
    return len(keys) == len(set(keys))


def deal_cases():
    """Each algorithm has a case, and each pair of options is in an accepted case if there can be one."""
    draws = random.Random(SEED)
    pairs = [pair for pair in itertools.combinations(OPTIONS, 2) if can_meet(pair)]
    waiting = [pair for pair in pairs if any(not Case(name, pair, "", 0).refusal for name in ALGORITHMS)]
    refused = [Case("auto", pair, "csv", BLOCK_BYTES[0]) for pair in pairs if pair not in waiting]
    accepted = []
    for turn, name in enumerate(itertools.cycle(draws.sample(list(ALGORITHMS), len(ALGORITHMS)))):
        if turn >= len(ALGORITHMS) and not waiting:
            break
        needed = ("catalogue",) if Case(name, (), "", 0).refusal else ()
        case = Case(name, needed, list(FORMATS)[turn % len(FORMATS)], draws.choice(BLOCK_BYTES))
        for pair in [*draws.sample(waiting, len(waiting)), *draws.sample(pairs, len(pairs))]:
            wider = replace(case, options=tuple(dict.fromkeys([*case.options, *pair])))
            if can_meet(wider.options) and len(wider.options) <= _OPTIONS_A_CASE and not wider.refusal:
                case = wider
        if turn < len(ALGORITHMS) or any(set(pair) <= set(case.options) for pair in waiting):
            accepted.append(case)
        waiting = [pair for pair in waiting if not set(pair) <= set(case.options)]
        alone = (Case(name, (*needed, option), "csv", BLOCK_BYTES[0]) for option in OPTIONS)
        refused += [case for case in alone if case.refusal and turn < len(ALGORITHMS)]
    return accepted, refused


ACCEPTED, REFUSED = deal_cases()
# The deal gives `thompson` a catalogue, which it can also do without.
ACCEPTED.append(Case("thompson", ("eligible", "prices", "text", "from"), "csv", BLOCK_BYTES[0]))


def make_log(options, seed):
    """`call` pays for the young, `mail` in the zone 007 and not in the zone 7, and else `wait` does."""
    draws = np.random.RandomState(seed)
    frame = pd.DataFrame(
        {
            "age": draws.randint(18, 80, ROWS),
            "income": np.where(draws.rand(ROWS) < 0.1, np.nan, draws.randint(0, 9000, ROWS) / 4),
            "city": draws.choice(["Oslo", "Bern", "Málaga"], ROWS),
            "plan": draws.randint(1, 4, ROWS),
            "zone": draws.choice(["007", "7", "north"], ROWS),
        }
    )
    lists = [ACTIONS]
    if "eligible" in options:
        lists = [ACTIONS, ACTIONS[:2], ACTIONS[1:]]
    allowed = [lists[number] for number in draws.randint(len(lists), size=ROWS)]
    frame["action"] = [draws.choice(names) for names in allowed]
    best = np.select([frame.age < 40, frame.zone == "007"], ["call", "mail"], "wait")
    paid = draws.rand(ROWS) < np.where(frame.action == best, 0.95, 0.05)
    paid = ~paid if "cost" in options else paid
    frame["reward"] = np.where(paid, "won", "lost") if "success" in options else paid * 1
    if not {"uniform", "frequency", "estimate"} & set(options):
        frame["propensity"] = [round(1 / len(names), 6) for names in allowed]
    extras = {
        "eligible": ("open", ["|".join(names) for names in allowed]),
        "weights": ("w", draws.randint(2, 12, ROWS) / 4),
        "whole_weights": ("w", draws.randint(1, 3, ROWS)),
        "sampled": ("w", draws.randint(1, 3, ROWS)),
        "outcome": ("visits", draws.poisson(2, ROWS)),
        "worth": ("returned", returned := 1 * (draws.rand(ROWS) < 0.2)),
        "guardrail": ("returned", returned),
        "fees": ("fee", draws.randint(1, 5, ROWS) / 16),
        "per_unit": ("visitor", 5000 + np.arange(ROWS)),
        "unit": ("customer", draws.randint(1000, 1000 + ROWS // 2, ROWS)),
        "time": ("day", pd.date_range("2025-01-01", periods=ROWS).strftime("%Y-%m-%d")),
    }
    frame = frame.assign(**dict(extra for option, extra in extras.items() if option in options))
    if {"drop_invalid", "blank"} & set(options):
        frame.loc[[3, 150, ROWS - 1], "reward"] = np.nan
    return pd.concat([frame, frame[::3]], ignore_index=True) if "per_unit" in options else frame


def as_flags(keywords):
    for key, value in keywords.items():
        flag = {"from_policy": "--from", "settings": "--set"}.get(key, "--" + key.replace("_", "-"))
        if value is True:
            yield flag
        elif isinstance(value, dict):
            yield from (f"{flag}={name}={amount}" for name, amount in value.items())
        else:
            yield f"{flag}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def prepare(case, monkeypatch):
    """Write the files, and give the log and the keywords of `fit`."""
    monkeypatch.setattr(text, "BLOCK_BYTES", case.block_bytes)
    pd.DataFrame({"name": ACTIONS, "effort": [3, 1, 0], "kind": ["talk", "write", "none"]}).to_csv(
        "catalogue.csv", index=False
    )
    log = make_log(case.options, SEED)
    FORMATS[case.format](log, f"log.{case.format}")
    defaults = vars(ALGORITHMS[case.algorithm].load()())
    keywords = case.keywords | {"algo": case.algorithm}
    settings = {key: value for key, value in _QUICK.items() if key in defaults}
    earlier = replace(case, options=tuple(option for option in case.options if option != "from"))
    if "from" in case.options and not earlier.refusal:
        first = make_log(case.options, SEED + 2)
        otree_cli.fit(first, algo=case.algorithm, settings=settings, **earlier.keywords)[0].save(
            "earlier.otree"
        )
        return log, keywords
    keywords.pop("from_policy", None)
    return log, keywords | {"settings": settings}


def numbers_in(content):
    if isinstance(content, dict):
        return [number for key in sorted(content) for number in numbers_in(content[key])]
    return [np.nan if content is None else content]


def assert_same_figures(printed, report, keys):
    found = json.loads(json.dumps(report.to_json()))
    for key in keys:
        assert numbers_in(printed[key]) == pytest.approx(numbers_in(found[key]), abs=1e-6, nan_ok=True), key


def ips_by_hand(case, log, chances):
    usable = log.reward.notna() | ("blank" in case.options)
    if "per_unit" in case.options:
        usable &= ~log.visitor.duplicated()
    log = log[usable]
    sign = -1 if "cost" in case.options else 1
    outcomes = log.reward == "won" if "success" in case.options else log.reward.fillna(0)
    if "worth" in case.options:
        outcomes = 2 * outcomes - 0.5 * log.returned
    net = outcomes - sign * (log.action == "call") * log.get("fee", 0.25 * ("prices" in case.options))
    weights = log.get("w", pd.Series(1, log.index))
    allowed = log.get("open", pd.Series("|".join(ACTIONS), log.index))
    propensities = log.get("propensity", 1 / (allowed.str.count("[|]") + 1))
    if "frequency" in case.options:
        taken = weights.groupby([allowed, log.action]).transform("sum")
        propensities = taken / weights.groupby(allowed).transform("sum")
    return np.average(chances[usable] * net / propensities, weights=weights)


def assert_one_decision(otree, case, policy, fresh):
    """The command on its own file and policy, against each way of the library's."""
    file = f"fresh.{case.format}"
    chosen = policy.predict(fresh)
    otree(f"predict command.otree {file} --out chosen.csv")
    policy.save("library.otree")
    reloaded = otree_cli.load_policy("library.otree")
    assert pd.read_csv("chosen.csv").action.tolist() == chosen.tolist()
    assert otree_cli.predict("library.otree", file).action.tolist() == chosen.tolist()
    assert reloaded.predict(fresh[::-1]).tolist() == chosen[::-1].tolist()
    assert [policy.predict(fresh[row : row + 1])[0] for row in range(3)] == chosen[:3].tolist()
    assert pickle.loads(pickle.dumps(policy)).predict(fresh).tolist() == chosen.tolist()

    chances = policy.probabilities(fresh).rename(columns=lambda name: name.removeprefix("probability_"))
    assert chances.sum(axis=1).to_numpy() == pytest.approx(1)
    assert chances.idxmax(axis=1).tolist() == chosen.tolist()
    for action in ACTIONS if "eligible" in case.options else []:
        assert not chances[action][~fresh.open.str.contains(action)].any()
    served = Ranker(load_decider(Path("library.otree")), print)
    explored = reloaded.probabilities(file, epsilon=0.3)
    for row, context in enumerate(fresh[:25].to_dict("records")):
        action, propensity = reloaded.decide(context)
        assert 0 < propensity == pytest.approx(chances[action][row], abs=1e-5)
        action, propensity = policy.decide(context, epsilon=0.3)
        assert 0 < propensity == pytest.approx(explored[f"probability_{action}"][row], abs=1e-5)
        offered = context.get("open", "|".join(ACTIONS)).split("|")
        sent = {name: value for name, value in context.items() if value == value}
        request = {"contextFeatures": [sent], "actions": [{"id": name} for name in offered]}
        assert served.rank(Request(request), served.decider.epsilon).distribution.chances[0] == pytest.approx(
            chances[offered].iloc[row].tolist(), abs=1e-5
        )
        assert served.rank(Request(request), 0.3).distribution.chances[0] == pytest.approx(
            [explored[f"probability_{name}"][row] for name in offered], abs=1e-5
        )
    page = Request(request | {"slots": [{"id": "only", "baselineAction": offered[0]}]})
    mixed = 0.8 * explored[[f"probability_{name}" for name in offered]].iloc[row].to_numpy()
    mixed[0] += 0.2
    for asked in (Request(request), page):
        (drawn,) = draw(served, asked, 0.3, Control("first", 0.2))
        assert drawn.choice.chances == pytest.approx(mixed, abs=1e-5)
    for action in served.decider.unexplored:
        assert not explored[f"probability_{action}"][chosen != action].any()
    return chosen


@pytest.mark.parametrize("case", ACCEPTED, ids=str)
def test_all_paths_agree(otree, monkeypatch, case):
    log, keywords = prepare(case, monkeypatch)
    printed = otree(f"fit log.{case.format} --out command.otree --json", *as_flags(keywords))
    policy, report = otree_cli.fit(log, **keywords)
    assert printed["verdict"] == report.verdict
    assert (printed["features"], printed["unit"], printed["time"]) == (
        report.features,
        report.unit,
        report.time,
    )
    assert printed["conclusion"] == report.conclusion
    assert_same_figures(printed, report, ["rows", "logged", "estimates", "gain", "action_shares", "lifts"])
    assert_same_figures(printed, report, ["segments", "rows_needed"])
    assert vars(otree_cli.explain("command.otree").recommendation) == printed["recommendation"]

    fresh = make_log(case.options, SEED + 1)
    FORMATS[case.format](fresh, f"fresh.{case.format}")
    chosen = assert_one_decision(otree, case, policy, fresh)

    stated = {"drop_invalid": True} if "drop_invalid" in case.options else {}
    chances = chosen == fresh.action
    if ACCEPTED.index(case) % 2:
        stated |= {"epsilon": 0.3, "sequential": True}
        table = policy.probabilities(fresh, 0.3)
        chances = pd.Series([table[f"probability_{action}"][row] for row, action in enumerate(fresh.action)])
    printed = otree(f"evaluate command.otree fresh.{case.format} --json", *as_flags(stated))
    report = otree_cli.evaluate(policy, fresh, **stated)
    assert_same_figures(printed, report, ["rows", "logged", "estimates", "action_shares"])
    if "estimate" not in case.options:
        assert report.estimates["ips"].value == pytest.approx(ips_by_hand(case, fresh, chances))

    learns = ALGORITHMS[policy.algorithm].can("online") and policy.algorithm != "auto"
    if learns and "guardrail" not in case.options:
        reloaded = otree_cli.load_policy("command.otree")
        for context in fresh[:40].to_dict("records"):
            for learner in (policy, reloaded):
                learner.learn(context, context["action"], -1 if "cost" in case.options else 0, 0.5)
        reloaded.save("command.otree")
        assert_one_decision(otree, case, policy, fresh)


def test_what_cannot_meet_is_refused_by_name(otree, monkeypatch):
    """Each set of options is tried with one of the algorithms that refuse it for the same reason."""
    for case in {(case.options, case.refusal): case for case in REFUSED}.values():
        log, keywords = prepare(case, monkeypatch)
        printed = otree("fit log.csv --out refused.otree", *as_flags(keywords), code=2)
        with pytest.raises(otree_cli.InputError, match=case.refusal) as refusal:
            otree_cli.fit(log, **keywords)
        assert str(refusal.value) in printed.stderr
        assert not Path("refused.otree").exists()
