"""The files that `benchmarks.waiting` reads. No default was set with their world or their seed in view."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.live_rewards import new_service
from benchmarks.shared import Documents
from benchmarks.table_worlds import draw_log, rings
from otree_cli.core.seeds import stream

_SEED = 4100
SLOWER = 10
"""A service's database and a labelled set have so many times fewer rows than the tables do."""
_AT_ONCE = 500


def write_inputs(folder: Path, rows: int) -> None:
    log, means = draw_log(rings, rows, _SEED)
    random = stream("waiting", rows)
    log.to_csv(folder / "log.csv", index=False)
    log.to_parquet(folder / "log.parquet")
    log[: rows // SLOWER].to_json(folder / "log.jsonl", orient="records", lines=True)
    later = draw_log(rings, rows, _SEED, "later")[0]
    later.to_csv(folder / "later.csv", index=False)
    later.to_parquet(folder / "later.parquet")
    customers = [f"u{number}" for number in random.randint(rows // 2, size=rows)]
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.sort(random.randint(10**7, size=rows)), "s")
    later.assign(customer_id=customers, time=times).to_csv(folder / "dated.csv", index=False)
    returned = random.random_sample(rows) < np.where(log.action == "a", 0.15, 0.05)
    log.assign(returned=1 * returned).to_csv(folder / "returns.csv", index=False)
    totals = log.groupby(["region", "age", "action", "propensity", "reward"]).size()
    totals.rename("count").reset_index().to_csv(folder / "totals.csv", index=False)
    labelled = log.drop(columns=["action", "propensity", "reward"]).assign(label=means.idxmax(axis=1))
    labelled[: rows // SLOWER].to_csv(folder / "labelled.csv", index=False)
    with (folder / "log.vw").open("w") as file:
        file.writelines(Documents.draw(rows, 4, random).vw_lines())
    _write_database(folder / "live.db", rows // SLOWER)


def _write_database(path: Path, events: int) -> None:
    random = stream("waiting", "service")
    path.unlink(missing_ok=True)
    with new_service(database=path, control="first") as service:
        for _ in range(events // _AT_ONCE):
            answers = service.rank(random.randint(20, size=_AT_ONCE).tolist(), 10)
            rewarded = [answer for answer in answers if random.random_sample() < 0.1]
            service.reward([(answer["eventId"], {"value": 1}) for answer in rewarded])
            service.learn()
