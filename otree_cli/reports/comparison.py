"""The error and regret tables of an experiment."""

import math
from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import listing
from otree_cli.evaluation.paired import paired_sign
from otree_cli.reports.results import NO_RESULT, Results, Run, mean_and_error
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
    caption = f"{results.method} Mean ± standard error; the best is in bold"
    if len(results.columns) > 1 and _can_test(results):
        caption += (
            f", with all that tie with it by {test}. Wins, ties and losses count data sets, against "
            f"{results.focus}, by the same test"
        )
    caption += "."
    if any(len(results.sizes(dataset)) > 1 for dataset in results.datasets):
        caption += " The last rows use each set's largest log."
    if results.compared != results.datasets:
        caption += " Means and ranks leave out the data sets that some algorithm was not run on."
    regret = f"Regret is the error minus that of {_references(results)}, on the same rows."
    return [
        _table(results, "error", caption + _best_settings(results), _standings(results)),
        _table(results, "regret", regret, []),
    ]


def _table(results: Results, measure: str, caption: str, standings: list[list[str]]) -> TextTable:
    def measured(runs: list[Run]) -> tuple[float, float]:
        return mean_and_error([getattr(run, measure) for run in runs] or [math.nan])

    curves = any(len(results.sizes(dataset)) > 1 for dataset in results.datasets)
    rows = []
    footer = []
    for dataset in results.datasets:
        for size in results.sizes(dataset):
            cells = [results.repeats(dataset, column, size) for column in results.columns]
            spelled = _spell_row(results, list(map(measured, cells)), [[runs] for runs in cells])
            rows.append([dataset, *[f"{size:,}"] * curves, *spelled])
    if len(results.compared) > 1:
        columns = [[results.repeats(dataset, c) for dataset in results.compared] for c in results.columns]
        means = [(float(np.mean([measured(runs)[0] for runs in column])), math.nan) for column in columns]
        footer.append(["mean", *_spell_row(results, means, columns)])
    footer = [[row[0], *[""] * curves, *row[1:]] for row in footer + standings]
    header = ["data set", *["rows"] * curves, *results.columns]
    return TextTable(f"Mean {measure} in {results.name}", header, rows, footer, caption, 1 + curves)


def _spell_row(
    results: Results, means: Sequence[tuple[float, float]], columns: Sequence[list[list[Run]]]
) -> list[str]:
    """With the best and its ties in bold. A column has the runs behind its mean, a list for each data set."""
    found = [number for number, (mean, _) in enumerate(means) if not math.isnan(mean)]
    best = min(found, key=lambda number: round(means[number][0], 5), default=0)
    cells = [NO_RESULT if results.merged and math.isnan(pair[0]) else spell_mean(*pair) for pair in means]
    for number in found if len(means) > 1 else ():
        level = round(means[number][0], 3) == round(means[best][0], 3)
        gaps, overlap = _gaps(results, columns[number], columns[best])
        if level or (len(gaps) > 1 and paired_sign(gaps, overlap) <= 0):
            cells[number] = Bold(cells[number])
    return cells


def _gaps(results: Results, own: list[list[Run]], other: list[list[Run]]) -> tuple[Floats, float]:
    """For each repeat that all have, the mean gap in error over the data sets; and the splits' overlap."""
    by_repeat = [{run.repeat: run.error for run in runs} for runs in own + other]
    shared = sorted(set(by_repeat[0]).intersection(*by_repeat))
    if not shared:
        return np.zeros(0), 0.0
    table = np.array([[errors[repeat] for repeat in shared] for errors in by_repeat])
    overlap = float(np.mean([results.overlaps[runs[0].dataset] for runs in own]))
    return (table[: len(own)] - table[len(own) :]).mean(axis=0), overlap


def _standings(results: Results) -> list[list[str]]:
    if len(results.columns) < 2:
        return []
    records = []
    for column in results.columns:
        signs = [_sign(results, dataset, column) for dataset in results.datasets]
        records.append("" if column == results.focus else "/".join(str(signs.count(s)) for s in (-1, 0, 1)))
    ranks = [["mean rank", *(f"{rank:.2f}" for rank in results.ranking().ranks)]] if results.compared else []
    return ranks + [["win/tie/loss", *records]] * _can_test(results)


def _can_test(results: Results) -> bool:
    return any(run.repeat for run in results.runs)


def _sign(results: Results, dataset: str, column: str) -> int | None:
    gaps, overlap = _gaps(results, *([results.repeats(dataset, name)] for name in (column, results.focus)))
    return paired_sign(gaps, overlap) if len(gaps) else None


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
