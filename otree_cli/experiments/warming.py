"""Run the defaults on small generated data, so that numba compiles their kernels and caches them.

numba compiles a kernel for each set of argument types, so the one sure way is to run the real code.
"""

import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from otree_cli.algorithms.shortlist.kernels import FEW_ACTIONS
from otree_cli.api.functions import evaluate, explain, fit, predict
from otree_cli.api.policy import load_policy, new_policy
from otree_cli.core.errors import InputError, Listener
from otree_cli.core.seeds import stream
from otree_cli.experiments.plan import packaged_config, plan_file
from otree_cli.experiments.runner import Workers, run
from otree_cli.io.text import line_ends
from otree_cli.learners.trees import walk_dense
from otree_cli.logs.one_row import Offered

_ACTIONS = ("none", "mail", "call")
_ROWS = 500
"""Three times as many compile nothing more."""
_LIVE_ROWS = 300
"""Enough for several of `thompson`'s reviews."""


def cache_folder() -> Path:
    """The folder under which numba keeps the compiled code, in one subfolder for each package."""
    kernels: list[Any] = [line_ends, walk_dense]
    folders = [kernel.stats.cache_path for kernel in kernels]
    if None in folders:
        raise InputError("Nothing was compiled, since no folder can keep it. Set NUMBA_CACHE_DIR.")
    return Path(os.path.commonpath(folders))


def run_defaults(listener: Listener) -> None:
    steps = (_play_live, _fit_tables, _fit_texts, _run_experiment)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for done, step in enumerate(steps):
            listener.progress("warming up", done, len(steps))
            step(Path(folder))


def _play_live(folder: Path) -> None:
    """`new_policy`, which is the service's default too. Its actions are ids, and then have features."""
    log = _log(_LIVE_ROWS)
    contexts = log[["age", "city", "note"]]
    described: Offered = {name: {"kind": name, "vector": [place, 0.5]} for place, name in enumerate(_ACTIONS)}
    for actions in (_ACTIONS, described):
        policy = new_policy()
        for context, action, reward in zip(contexts.to_dict("records"), log.action, log.reward, strict=True):
            context["vector"] = [context["age"] / 80, 0.5]
            policy.decide(context, actions)
            receipt = policy.learn(context, action, 0, 1 / 3, actions)
            assert receipt is not None
            policy.correct(context, action, reward, receipt, actions)
        policy.save(folder / "live.otree")
        policy = load_policy(folder / "live.otree")
        policy.decide(context, actions)
        predict(policy, contexts, scores=True, epsilon=0.1)
        evaluate(policy, log)
        fit(log, from_policy=policy)


def _fit_tables(folder: Path) -> None:
    log = _log(_ROWS)
    plain = log[["age", "income", "action", "reward", "propensity"]]
    for table in (plain, log.drop(columns=["time", "customer_id", "eligible"]), log):
        table.to_csv(folder / "log.csv", index=False)
        _fit_and_use(folder / "log.csv")


def _fit_texts(folder: Path) -> None:
    """Single lines are streamed if they are many or have many actions. Stating the actions does the same."""
    log = _log(_ROWS)
    for name, spell in (("multi.vw", _multi_lines), ("log.dsjson", _events), ("single.vw", _single_lines)):
        (folder / name).write_text("".join(spell(log)), encoding="utf-8")
        _fit_and_use(folder / name)
    for count in (len(_ACTIONS), FEW_ACTIONS + 1):
        _fit_and_use(folder / "single.vw", actions=range(1, count + 1))
        load_policy(folder / "single.otree").decide("|user age:30")


def _run_experiment(_: Path) -> None:
    plan = plan_file(packaged_config("uci"), Listener(), datasets=["glass", "lymph"], repeats=1, seed=0)
    run(plan, Workers(1), Listener())


def _fit_and_use(log: Path, **options: Any) -> None:
    policy = log.with_suffix(".otree")
    fit(log, **options)[0].save(policy)
    evaluate(policy, log)
    predict(policy, log)
    explain(policy)


def _log(rows: int) -> pd.DataFrame:
    """A column of each kind. The reward has little noise, so that `auto` tries all of its models."""
    random = stream("warm")
    words = [f"word{number}" for number in range(40)]
    log = pd.DataFrame(
        {
            "customer_id": random.randint(rows // 2, size=rows),
            "time": pd.date_range("2025-01-01", periods=rows, freq="h"),
            "age": random.randint(18, 80, rows),
            "income": np.where(random.rand(rows) < 0.1, np.nan, random.normal(50, 10, rows).round(2)),
            "city": random.choice(["Oslo", "Bern", "Lima"], rows),
            "shop": [f"shop{number}" for number in random.randint(300, size=rows)],
            "note": [" ".join(random.choice(words, 5)) for _ in range(rows)],
            "action": random.choice(_ACTIONS, rows),
        }
    )
    log["eligible"] = "|".join(_ACTIONS)
    log["propensity"] = 1 / 3
    log.loc[(log.index % 5 == 0) & (log.action != "call"), ["eligible", "propensity"]] = "none|mail", 1 / 2
    pays = log.action == np.where(log.age > 50, "call", "mail")
    return log.assign(reward=1 * (random.rand(rows) < np.where(pays, 0.9, 0.1)))


def _single_lines(log: pd.DataFrame) -> Iterator[str]:
    for row in log.itertuples():
        label = f"{_ACTIONS.index(row.action) + 1}:{-row.reward}:{1 / 3}"
        yield f"{label} |user age:{row.age} city={row.city} |note {row.note}\n"


def _multi_lines(log: pd.DataFrame) -> Iterator[str]:
    for row in log.itertuples():
        yield f"shared |user age:{row.age} city={row.city}\n"
        for name in _ACTIONS:
            label = f"0:{-row.reward}:{1 / 3} " if name == row.action else ""
            yield f"{label}|action {name}\n"
        yield "\n"


def _events(log: pd.DataFrame) -> Iterator[str]:
    actions = [{"action": {"id": name}} for name in _ACTIONS]
    for row in log.itertuples():
        label = {"_labelIndex": _ACTIONS.index(row.action), "_label_cost": -row.reward}
        context = {"user": {"age": row.age, "city": row.city}, "_multi": actions}
        yield json.dumps(label | {"_label_probability": 1 / 3, "c": context}) + "\n"
