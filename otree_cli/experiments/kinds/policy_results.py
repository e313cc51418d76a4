"""The tables and figures of offline and online experiments: each policy's error and regret."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import listing
from otree_cli.evaluation.paired import Comparison, paired_test
from otree_cli.experiments.paired_results import LOGGER, PairedResults, mean_and_error, spell_mean
from otree_cli.experiments.results import NO_RESULT, CurvePoint, Curves, Ranking, Run, csv_bytes, runs_csv
from otree_cli.reports.text_table import TextTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CURVE_FILES = {"error": "curves.csv", "cumulative_regret": "regret.csv"}
TUNING_FILE = "tuning.csv"


@dataclass(frozen=True)
class PolicyRun(Run):
    """One algorithm on one log or stream. An online run has `curves` of (rounds, a measure so far)."""

    rows: int
    repeat: int
    error: float
    regret: float
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    curves: dict[str, Floats] = field(default_factory=dict)
    settings: str = ""
    """The settings that `tune` chose."""
    cell = property(attrgetter("dataset", "rows", "repeat"))
    measurement = property(attrgetter("error"))
    order = ("dataset", "rows", "algorithm", "repeat")


@dataclass(frozen=True)
class PolicyResults(PairedResults[PolicyRun]):
    online: bool = False
    merged: bool = False
    """In merged results, an algorithm with no runs on a data set was not tried there, and did not fail."""
    stored_curves: Curves = field(default_factory=dict)
    """The mean curves of runs that were read from files, which keep no single run's curve."""

    @property
    def columns(self) -> list[str]:
        """Online, the settings of a sweep share one column, which shows the best."""
        names = (self.sweeps[a].group if self.online and a in self.sweeps else a for a in self.algorithms)
        return list(dict.fromkeys(names))

    def repeats(self, dataset: str, column: str, rows: int | None = None) -> list[PolicyRun]:
        members = [a for a, point in self.sweeps.items() if point.group == column] or [column]
        member_runs = [PairedResults.repeats(self, dataset, member, rows) for member in members]
        return min(filter(None, member_runs), key=lambda runs: errors(runs).mean(), default=[])

    def point(self, dataset: str, column: str, rows: int | None = None) -> tuple[float, float]:
        return mean_and_error(errors(self.repeats(dataset, column, rows)))

    def compare(
        self, datasets: Sequence[str], column: str, rival: str, rows: int | None = None
    ) -> Comparison | None:
        """The paired test, over the repeats that all share, of the mean gap in error on the data sets."""
        sides = [self.repeats(dataset, name, rows) for name in (column, rival) for dataset in datasets]
        by_repeat = [{run.repeat: run.error for run in runs} for runs in sides]
        if not (shared := sorted(set(by_repeat[0]).intersection(*by_repeat))):
            return None
        table = np.array([[side[repeat] for repeat in shared] for side in by_repeat])
        column_errors, rival_errors = np.split(table, 2)
        overlap = float(np.mean([self.sets[dataset].overlap for dataset in datasets]))
        return paired_test((column_errors - rival_errors).mean(axis=0), overlap)

    def curve(self, measure: str, dataset: str, algorithm: str) -> list[CurvePoint]:
        if (measure, dataset, algorithm) in self.stored_curves:
            return self.stored_curves[measure, dataset, algorithm]
        curves = [run.curves[measure] for run in self.repeats(dataset, algorithm) if measure in run.curves]
        return [
            (int(point[0][0]), len(point), *mean_and_error([figure for _, figure in point]))
            for point in zip(*curves, strict=True)
        ]

    @property
    def compared(self) -> list[str]:
        """The data sets that count toward means and ranks."""
        return [d for d in self.datasets if not self.merged or all(self.repeats(d, c) for c in self.columns)]

    @property
    def averaged(self) -> list[str]:
        """The data sets in the row of means. It is empty if any has costs, whose units do not compare."""
        return [] if any(self.sets[name].costs for name in self.compared) else self.compared

    def ranking(self) -> Ranking:
        """The ranks by mean error at each data set's largest log. An algorithm that failed comes last."""
        grid = [self.repeats(dataset, column) for dataset in self.compared for column in self.columns]
        means = [errors(runs).mean() if runs else math.inf for runs in grid]
        return Ranking(self.columns, np.reshape(means, (-1, len(self.columns))))

    def csv_files(self) -> dict[str, bytes]:
        summary = [
            (*key, len(runs), *mean_and_error(errors(runs)), *mean_and_error([run.regret for run in runs]))
            for key, runs in self.groups.items()
        ]
        header = "dataset algorithm rows repeats error error_se regret regret_se"
        files = {
            "runs.csv": runs_csv("dataset algorithm rows repeat error regret", self.runs),
            "summary.csv": csv_bytes(header, summary),
            "timings.csv": runs_csv("dataset algorithm rows repeat fit_seconds predict_seconds", self.runs),
        }
        for measure, name in CURVE_FILES.items():
            points = [(*key[:2], *point) for key in self.groups for point in self.curve(measure, *key[:2])]
            if points:
                files[name] = csv_bytes(f"dataset algorithm rounds repeats {measure} {measure}_se", points)
        if tuned := [run for run in self.runs if run.settings]:
            files[TUNING_FILE] = runs_csv("dataset algorithm rows repeat settings", tuned)
        return files

    def _tables(self) -> list[TextTable]:
        test = self.test_name("over the repeats")
        caption = f"{self.method} Mean ± standard error; the best is in bold"
        standings = []
        if len(self.columns) > 1 and self.compared:
            standings.append(self.ranking().row())
        if self.allows_tests:
            standings.append(self.win_tie_loss())
            caption += f", with all that tie with it by {test}."
            caption += f" {self.win_tie_loss_note}"
        caption += f".{self.size_note}{self._notes()}"
        regret = f"Regret is the error minus that of {self._references()}, on the same rows."
        tables = [self._table("error", caption, standings), self._table("regret", regret, [])]
        return tables + self.test_tables("error", test, self.averaged)

    def _figures(self) -> dict[str, "Figure"]:
        from otree_cli.experiments.figures import comparison_figures

        figures = {"curves": _error_curves(self)} if self.online else {"errors": _error_scatter(self)}
        figures |= _regret_figures(self)
        return figures | comparison_figures(self, "error" if self.online else "test error")

    def _notes(self) -> str:
        notes = self.cost_note
        if self.online:
            lengths = [sizes[-1] for sizes in self.sizes.values()]
            span = " to ".join(f"{rounds:,}" for rounds in sorted({min(lengths), max(lengths)}))
            notes += f" A stream has {span} rounds."
        if self._shows_logger:
            notes += f" The {LOGGER} is the logging policy, with its own error on all training rows."
        if self.compared != self.datasets:
            notes += " Means and ranks leave out the data sets that some algorithm was not run on."
        swept = [column for column in self.columns if column not in self.algorithms]
        bests = [runs[0] for c in swept for dataset in self.datasets if (runs := self.repeats(dataset, c))]
        if best := ", ".join(f"{run.algorithm} on {run.dataset}" for run in bests):
            notes += f" A sweep is shown at its best setting, chosen on these same runs: {best}."
        for name, runs in self.grouped("algorithm").items():
            if choices := Counter(run.settings for run in runs if run.settings):
                settings, count = choices.most_common(1)[0]
                often = f"most often to {settings} ({count} of {choices.total()} logs)"
                notes += f" {name} is tuned on each log alone, {often}."
        return notes

    @property
    def _shows_logger(self) -> bool:
        return any(self.sets[name].logger_errors for name in self.datasets)

    def _table(self, measure: str, caption: str, standings: list[list[str]]) -> TextTable:
        logger = [LOGGER] if measure == "error" and self._shows_logger else []

        def measured(dataset: str, column: str, rows: int | None) -> tuple[float, float]:
            return mean_and_error([getattr(run, measure) for run in self.repeats(dataset, column, rows)])

        def spelled(means: list[tuple[float, float]], datasets: list[str], rows: int | None) -> list[str]:
            gap = NO_RESULT if self.merged else "failed"
            row = [gap if math.isnan(mean) else spell_mean(mean, error) for mean, error in means]
            row = self.bold_best(row, [mean for mean, _ in means], datasets, rows)
            if logger:
                logged = [mean_and_error(self.sets[dataset].logger_errors) for dataset in datasets]
                mean = sum(mean for mean, _ in logged) / len(logged)
                error = logged[0][1] if len(logged) == 1 else math.nan
                row.append(NO_RESULT if math.isnan(mean) else spell_mean(mean, error))
            return row

        def cells(dataset: str, rows: int) -> list[str]:
            return spelled([measured(dataset, column, rows) for column in self.columns], [dataset], rows)

        footer = [row + [""] * len(logger) for row in standings]
        if len(self.averaged) > 1:
            columns = ([measured(dataset, c, None)[0] for dataset in self.averaged] for c in self.columns)
            means = [(float(np.mean(column)), math.nan) for column in columns]
            footer.insert(0, ["mean", *spelled(means, self.averaged, None)])
        return self.grid(f"Mean {measure} in {self.name}", self.columns + logger, cells, footer, caption)

    def _references(self) -> str:
        datasets_by_reference: dict[str, list[str]] = {}
        references = {dataset.group or name: dataset.reference for name, dataset in self.sets.items()}
        for name, reference in references.items():
            datasets_by_reference.setdefault(reference, []).append(name)
        if len(datasets_by_reference) == 1:
            return next(iter(datasets_by_reference))
        return " or ".join(
            f"{reference} ({listing(names, 3)})" for reference, names in datasets_by_reference.items()
        )


def errors(runs: Iterable[PolicyRun]) -> Floats:
    return np.array([run.error for run in runs])


def _error_scatter(results: PolicyResults) -> "Figure":
    """Each other algorithm's error against the baseline's, or if there is no other, the reference's."""
    from otree_cli.reports import canvas

    rivals = [column for column in results.columns if column != results.baseline]
    figure, axes = canvas.panels(rivals or ["the reference"], 1.05)
    means = [errors(runs).mean() for runs in results.groups.values()]
    top = 1.06 * max(0.05, *means)
    bottom = 1.06 * min(0, *means)  # Costs may be negative.
    marks = {}
    for place, panel in enumerate(axes):
        for number, dataset in enumerate(results.datasets):
            runs = results.repeats(dataset, results.baseline)
            reference = np.array([run.error - run.regret for run in runs])
            rival_errors = errors(results.repeats(dataset, rivals[place])) if rivals else reference
            if runs and len(rival_errors) and np.isfinite(rival_errors).all():
                top = max(top, 1.06 * rival_errors.mean())
                point = (errors(runs).mean(), rival_errors.mean())
                (marks[dataset],) = panel.plot(*point, linestyle="", **canvas.style(number))
    for panel in axes:
        panel.plot([bottom, top], [bottom, top], color="grey", linewidth=0.6, zorder=1)
        panel.set(xlim=(bottom, top), ylim=(bottom, top))
        panel.set_xlabel(canvas.wrapped(f"error of {results.baseline}", 1.4))
        panel.locator_params(nbins=4 if top > 0.2 else 2)
    return canvas.with_legend(figure, marks, "error of the panel's algorithm")


def _error_curves(results: PolicyResults) -> "Figure":
    from otree_cli.reports import canvas

    figure, axes = canvas.panels(results.datasets)
    lines: dict[str, Any] = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        is_share = not results.sets[dataset].costs
        lines |= _draw_mean_curves(panel, results, "error", dataset, is_share=is_share)
        panel.set(xscale="log", xlabel="rounds", ylabel="error so far")
        canvas.label_log_axis(panel.xaxis)
        if is_share:
            panel.set_yscale("log")
            canvas.label_log_axis(panel.yaxis)
    return canvas.with_legend(figure, lines)


def _regret_figures(results: PolicyResults) -> dict[str, "Figure"]:
    """The figure of cumulative regret, if the results have such curves."""
    from otree_cli.reports import canvas

    if not any(results.curve("cumulative_regret", *key[:2]) for key in results.groups):
        return {}
    figure, axes = canvas.panels(results.datasets)
    lines: dict[str, Any] = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        lines |= _draw_mean_curves(panel, results, "cumulative_regret", dataset, is_share=False)
        panel.set(xlabel="rounds", xlim=(0, None))
        panel.locator_params(nbins=4)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(lambda value, _: canvas.short_number(value))
    return {"regret": canvas.with_legend(figure, lines, "cumulative regret")}


def _draw_mean_curves(
    panel: "Axes", results: PolicyResults, measure: str, dataset: str, *, is_share: bool
) -> dict[str, Any]:
    """Each algorithm's mean curve, two standard errors either way, and a line where the rewards change."""
    from otree_cli.reports import canvas

    lines = {}
    for number, column in enumerate(results.columns):
        runs = results.repeats(dataset, column)
        if runs and (curve := results.curve(measure, dataset, runs[0].algorithm)):
            rounds, _, means, standard_errors = np.nan_to_num(np.array(curve)).T
            band = np.array([means - 2 * standard_errors, means, means + 2 * standard_errors])
            low, middle, high = np.clip(band, 0.1 / rounds, 1) if is_share else band
            name = column if column in results.algorithms else f"{column}, best setting"
            (lines[name],) = panel.plot(rounds, middle, markevery=6, **canvas.line_style(number))
            panel.fill_between(rounds, low, high, color=canvas.style(number)["color"], alpha=0.2, lw=0)
    if change := results.sets[dataset].protocol.get("change_at"):
        lines["the change"] = panel.axvline(int(change), color="grey", linewidth=0.6, linestyle="dashed")
    return lines
