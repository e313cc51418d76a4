"""What an analyst would write in place of `otree fit`: a LightGBM policy, with its doubly robust value.

python -m benchmarks.lightgbm_peer LOG.csv MODEL.pickle MOST_LEVELS

One model takes off what all actions share, and one for each action learns the rest. Each stops early on
rows that it sets aside. Columns of text with more than MOST_LEVELS values are dropped, which can help it.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import lightgbm
import pandas as pd

_FOLDS = 3
_SETTINGS = {"num_leaves": 15, "min_data_in_leaf": 100, "early_stopping_round": 15, "verbose": -1}


def _regress(rows: Any, targets: Any) -> Any:
    cut = round(0.85 * len(rows))
    taught = lightgbm.Dataset(rows.iloc[:cut], targets.iloc[:cut])
    watched = lightgbm.Dataset(rows.iloc[cut:], targets.iloc[cut:])
    return lightgbm.train(_SETTINGS, taught, num_boost_round=500, valid_sets=[watched])


def _learn(log: Any, columns: list[str]) -> tuple[Any, dict[str, Any]]:
    shared = _regress(log[columns], log.reward)
    rest = log.assign(reward=log.reward - shared.predict(log[columns]))
    return shared, {action: _regress(own[columns], own.reward) for action, own in rest.groupby("action")}


def effects(models: dict[str, Any], rows: Any) -> Any:
    """A column for each action. The largest of a row is the policy's choice."""
    rows = rows[next(iter(models.values())).feature_name()]
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    return pd.DataFrame({action: model.predict(rows) for action, model in models.items()}, rows.index)


def _doubly_robust(log: Any, columns: list[str], fold: int) -> Any:
    is_held = log.index % _FOLDS == fold
    shared, models = _learn(log[~is_held], columns)
    held = log[is_held]
    table = effects(models, held)
    expected = shared.predict(held[columns]) + table.max(axis=1)
    return expected + (table.idxmax(axis=1) == held.action) * (held.reward - expected) / held.propensity


def main(path: str, out: str, most_levels: str) -> None:
    log = pd.read_csv(path, dtype={"action": str})
    features = log.drop(columns=["action", "propensity", "reward"])
    texts = list(features.select_dtypes(exclude="number"))
    log = log.astype(dict.fromkeys(texts, "category"))
    columns = [name for name in features if name not in texts or log[name].nunique() <= float(most_levels)]
    print(pd.concat(_doubly_robust(log, columns, fold) for fold in range(_FOLDS)).mean())
    Path(out).write_bytes(pickle.dumps(_learn(log, columns)[1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
