"""The error and regret tables of an experiment."""

import math
from collections.abc import Sequence

import numpy as np

from otree_cli.core.errors import listing
from otree_cli.evaluation.paired import paired_sign
from otree_cli.reports.results import Results, Run, errors, mean_and_error
from otree_cli.reports.text_table import Bold, TextTable


def spell_mean(mean: float, error: float) -> str:
    if math.isnan(mean):
        return "failed"
    value = f"{round(mean, 3) + 0.0:.3f}"
    return value if math.isnan(error) else f"{value} ± {error:.3f}"


def comparison_tables(results: Results) -> list[TextTable]:
    test = "a paired t-test at 5%"
    if any(results.overlaps.values()):
        test += ", corrected for overlapping splits (Nadeau and Bengio 2003)"
    caption = f"{results.method} Mean ± standard error; the best is in bold."
    if len(results.columns) > 1 and _can_test(results):
        caption += f" Wins, ties and losses count data sets, against {results.focus}, by {test}."
    if any(len(results.sizes(dataset)) > 1 for dataset in results.datasets):
        caption += " The last rows use each set's largest log."
    caption += _best_settings(results)
    return [
        _table(results, "error", caption, _standings(results)),
        _table(
            results,
            "regret",
            f"Regret is the error minus that of {_references(results)}, on the same rows.",
            [],
        ),
    ]


def _table(results: Results, measure: str, caption: str, standings: list[list[str]]) -> TextTable:
    def measured(runs: list[Run]) -> tuple[float, float]:
        return mean_and_error([getattr(run, measure) for run in runs] or [math.nan])

    curves = any(len(results.sizes(dataset)) > 1 for dataset in results.datasets)
    rows, largest = [], []
    for dataset in results.datasets:
        for size in results.sizes(dataset):
            means = [measured(results.repeats(dataset, column, size)) for column in results.columns]
            rows.append([dataset, *[f"{size:,}"] * curves, *_best_in_bold(means)])
        largest.append([mean for mean, _ in means])
    overall = [["mean", *_best_in_bold([(mean, math.nan) for mean in np.mean(largest, axis=0)])]]
    footer = [[row[0], *[""] * curves, *row[1:]] for row in overall * (len(largest) > 1) + standings]
    header = ["data set", *["rows"] * curves, *results.columns]
    return TextTable(f"Mean {measure} in {results.name}", header, rows, footer, caption, 1 + curves)


def _best_in_bold(means: Sequence[tuple[float, float]]) -> list[str]:
    best = min((round(mean, 3) for mean, _ in means if not math.isnan(mean)), default=None)
    return [
        (Bold if round(pair[0], 3) == best and len(means) > 1 else str)(spell_mean(*pair)) for pair in means
    ]


def _standings(results: Results) -> list[list[str]]:
    from scipy.stats import rankdata

    if len(results.columns) < 2:
        return []
    grid = [[results.repeats(dataset, column) for column in results.columns] for dataset in results.datasets]
    means = [[round(errors(runs).mean(), 9) if runs else math.inf for runs in row] for row in grid]
    records = []
    for column in results.columns:
        signs = [_sign(results, dataset, column) for dataset in results.datasets]
        records.append(
            "" if column == results.focus else "/".join(str(signs.count(sign)) for sign in (-1, 0, 1))
        )
    ranks = ["mean rank", *(f"{rank:.2f}" for rank in rankdata(means, axis=1).mean(axis=0))]
    return [ranks, ["win/tie/loss", *records]] if _can_test(results) else [ranks]


def _can_test(results: Results) -> bool:
    return any(run.repeat for run in results.runs)


def _sign(results: Results, dataset: str, column: str) -> int | None:
    focus = {run.repeat: run.error for run in results.repeats(dataset, results.focus)}
    gaps = [run.error - focus[run.repeat] for run in results.repeats(dataset, column) if run.repeat in focus]
    return paired_sign(np.array(gaps), results.overlaps[dataset]) if gaps else None


def _references(results: Results) -> str:
    kinds = dict.fromkeys(results.references.values())
    if len(kinds) == 1:
        return next(iter(kinds))
    users = {kind: [name for name, own in results.references.items() if own == kind] for kind in kinds}
    return " or ".join(f"{kind} ({listing(names, 3)})" for kind, names in users.items())


def _best_settings(results: Results) -> str:
    swept = [column for column in results.columns if column not in results.algorithms]
    best = [
        f"{runs[0].algorithm} on {dataset}"
        for column in swept
        for dataset in results.datasets
        if (runs := results.repeats(dataset, column))
    ]
    return (
        f" A sweep is shown at its best setting, chosen on these same runs: {', '.join(best)}."
        if best
        else ""
    )
