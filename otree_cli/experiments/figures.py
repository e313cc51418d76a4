"""The figures of experiments. Matplotlib is slow to import, so results load this module only to draw."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from otree_cli.experiments.contest import Contest
from otree_cli.experiments.kinds.bounds import CASES, BoundResults
from otree_cli.experiments.kinds.estimator_results import EstimatorResults
from otree_cli.experiments.kinds.policy_results import PolicyResults, errors
from otree_cli.experiments.results import Ranking, Results
from otree_cli.experiments.sweep_figure import sweep_figure
from otree_cli.reports.canvas import (
    COLUMN,
    label_log_axis,
    line_style,
    panels,
    short_number,
    style,
    with_legend,
    wrapped,
)


def figures_of(results: Results[Any]) -> dict[str, Figure]:
    if isinstance(results, BoundResults):
        return {"bounds": _bound_scatter(results), "learning-curve": _regret_curves(results)}
    if isinstance(results, EstimatorResults):
        figures = {"rmse": _rmse(results)}
        measure = "RMSE"
    else:
        assert isinstance(results, PolicyResults)
        figures = {"curves": _rounds(results)} if results.online else {"errors": _scatter(results)}
        figures |= _regret_figures(results)
        measure = "error" if results.online else "test error"
    if results.has_several_sizes:
        figures["learning-curve"] = _learning_curves(results, measure)
    if results.sweeps or results.sweeps_logs:
        figures["sweep"] = sweep_figure(results, measure)
    if results.sweeps_logs:  # Demšar's test needs independent data sets.
        return figures
    return figures | _rank_figures(results.ranking())


def _rmse(results: EstimatorResults) -> Figure:
    figure, (panel,) = panels([""])
    figure.set_figheight(0.5 + len(results.datasets) * max(0.2, 0.045 * len(results.algorithms)))
    levels = np.arange(len(results.datasets))
    marks = {}
    for number, name in enumerate(results.algorithms):
        rmse = [max(results.measure("rmse", dataset, name), 1e-4) for dataset in results.datasets]
        shift = 0.8 * ((number + 0.5) / len(results.algorithms) - 0.5)
        (marks[name],) = panel.plot(rmse, levels + shift, linestyle="", **style(number))
    for level in levels[::2]:
        panel.axhspan(level - 0.5, level + 0.5, color="0.94", zorder=0)
    panel.set(xscale="log", xlabel=f"RMSE of the estimated {results.noun}", ylim=(len(levels) - 0.5, -0.5))
    label_log_axis(panel.xaxis)
    panel.set_yticks(levels, [wrapped(name, 1.1) for name in results.datasets])
    panel.grid(visible=False, axis="y")
    return with_legend(figure, marks)


def _scatter(results: PolicyResults) -> Figure:
    """Each other algorithm against the focus, or with none, the reference against the focus."""
    rivals = [column for column in results.columns if column != results.focus]
    figure, axes = panels(rivals or ["the reference"], 1.05)
    means = [errors(runs).mean() for runs in results.groups.values()]
    top = 1.06 * max(0.05, *means)
    bottom = 1.06 * min(0, *means)  # Costs may be negative.
    marks = {}
    for place, panel in enumerate(axes):
        for number, dataset in enumerate(results.datasets):
            own = results.repeats(dataset, results.focus)
            reference = np.array([run.error - run.regret for run in own])
            other = errors(results.repeats(dataset, rivals[place])) if rivals else reference
            if own and len(other) and np.isfinite(other).all():
                top = max(top, 1.06 * other.mean())
                point = (errors(own).mean(), other.mean())
                (marks[dataset],) = panel.plot(*point, linestyle="", **style(number))
    for panel in axes:
        panel.plot([bottom, top], [bottom, top], color="grey", linewidth=0.6, zorder=1)
        panel.set(xlim=(bottom, top), ylim=(bottom, top), xlabel=wrapped(f"error of {results.focus}", 1.4))
        panel.locator_params(nbins=4 if top > 0.2 else 2)
    return with_legend(figure, marks, "error of the panel's algorithm")


def _rounds(results: PolicyResults) -> Figure:
    figure, axes = panels(results.datasets)
    lines: dict[str, Any] = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        is_share = not results.sets[dataset].costs
        lines |= _bands(panel, results, "error", dataset, is_share=is_share)
        panel.set(xscale="log", xlabel="rounds", ylabel="error so far")
        label_log_axis(panel.xaxis)
        if is_share:
            panel.set_yscale("log")
            label_log_axis(panel.yaxis)
    return with_legend(figure, lines)


def _regret_figures(results: PolicyResults) -> dict[str, Figure]:
    """None offline, or for results that were stored without it."""
    if not any(results.curve("cumulative_regret", *key[:2]) for key in results.groups):
        return {}
    figure, axes = panels(results.datasets)
    lines: dict[str, Any] = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        lines |= _bands(panel, results, "cumulative_regret", dataset, is_share=False)
        panel.set(xlabel="rounds", xlim=(0, None))
        panel.locator_params(nbins=4)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(lambda value, _: short_number(value))
    return {"regret": with_legend(figure, lines, "cumulative regret")}


def _bands(
    panel: Axes, results: PolicyResults, measure: str, dataset: str, *, is_share: bool
) -> dict[str, Any]:
    """Each algorithm's mean curve, two standard errors either way, and a line where the rewards change."""
    lines = {}
    for number, column in enumerate(results.columns):
        runs = results.repeats(dataset, column)
        if runs and (curve := results.curve(measure, dataset, runs[0].algorithm)):
            rounds, _, means, spreads = np.nan_to_num(np.array(curve)).T
            band = np.array([means - 2 * spreads, means, means + 2 * spreads])
            low, middle, high = np.clip(band, 0.1 / rounds, 1) if is_share else band
            name = column if column in results.algorithms else f"{column}, best setting"
            (lines[name],) = panel.plot(rounds, middle, markevery=6, **line_style(number))
            panel.fill_between(rounds, low, high, color=style(number)["color"], alpha=0.2, lw=0)
    if change := results.sets[dataset].protocol.get("change_at"):
        lines["the change"] = panel.axvline(int(change), color="grey", linewidth=0.6, linestyle="dashed")
    return lines


def _learning_curves(results: Contest[Any], measure: str) -> Figure:
    figure, axes = panels(results.datasets, 0.9)
    lines = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        sizes = results.sizes[dataset]
        for number, column in enumerate(results.columns):
            if found := [size for size in sizes if results.repeats(dataset, column, size)]:
                means, spreads = np.nan_to_num([results.point(dataset, column, size) for size in found]).T
                lines[column] = panel.errorbar(found, means, spreads, **line_style(number))
        panel.set(xscale="log", xlabel="rows in the log")
        label_log_axis(panel.xaxis)
        if len(sizes) <= 3:
            panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
    return with_legend(figure, lines, measure)


def _bound_scatter(results: BoundResults) -> Figure:
    by_algorithm = results.grouped("algorithm")
    figure, axes = panels(list(by_algorithm))
    marks = {}
    for panel, runs in zip(axes, by_algorithm.values(), strict=True):
        (marks["regret = bound"],) = panel.plot([1e-4, 1], [1e-4, 1], color="grey", linewidth=0.8)
        for number, case in enumerate(CASES):
            points = [(run.bound, run.policy_regret) for run in runs if run.case == case and run.ratio > 0]
            (marks[case],) = panel.plot(*np.reshape(points, (-1, 2)).T, linestyle="", **style(number))
            if case != "worst":  # Those are few, and must stand out among the others.
                marks[case].set(markersize=2.2, markeredgewidth=0, alpha=0.6)
        panel.set(xscale="log", yscale="log", xlim=(1e-4, 50), ylim=(1e-4, 2), xlabel="bound")
        label_log_axis(panel.xaxis)
        label_log_axis(panel.yaxis)
        panel.set_xticks([1e-3, 0.1, 10])
    return with_legend(figure, marks, "policy regret")


def _regret_curves(results: BoundResults) -> Figure:
    trained = results.grouped("algorithm", "actions", "rows")
    sizes = sorted({run.rows for run in results.runs} - {0})
    counts = sorted({run.actions for run in results.runs})
    shown = sorted({counts[(len(counts) - 1) * third // 3] for third in range(4)})
    figure, axes = panels([f"{count} actions" for count in shown])
    lines = {}
    for panel, count in zip(axes, shown, strict=True):
        for number, name in enumerate(results.algorithms):
            found = [size for size in sizes if (name, count, size) in trained]
            means = [np.mean([run.policy_regret for run in trained[name, count, size]]) for size in found]
            (lines[name],) = panel.plot(found, means, **style(number))
        panel.set(xscale="log", ylim=(0, None), xlabel="rows in the log")
        label_log_axis(panel.xaxis)
    return with_legend(figure, lines, "mean policy regret")


def _rank_figures(ranking: Ranking) -> dict[str, Figure]:
    """The critical-difference diagram, if several names are ranked on several data sets.

    Each name hangs from its mean rank, the best first. A bar joins names that do not differ.
    """
    if min(ranking.scores.shape) < 2:
        return {}
    count = len(ranking.names)
    gap = ranking.critical_difference
    groups = ranking.groups()
    order = sorted(zip(ranking.ranks.tolist(), ranking.names, strict=True))
    labels = [wrapped(f"{name} ({rank:.2f})", 1.7) for rank, name in order]
    pitch = 1 + max(label.count("\n") for label in labels)
    levels = [1.6 + 0.45 * len(groups) + pitch * (number + 0.5) for number in range(count)]
    figure = Figure(figsize=(COLUMN, 0.75 + 0.135 * levels[-1]), layout="constrained")
    panel = figure.add_subplot()
    end = max(count, 1 + gap)
    for (rank, _), level in zip(order, levels, strict=True):
        panel.plot([rank, rank, 1], [0, level, level], color="grey", linewidth=0.6, clip_on=False)
        panel.plot(rank, level, clip_on=False, **style(0))
    for number, (best, worst) in enumerate(groups):
        panel.plot([best, worst], [1.5 + 0.45 * number] * 2, color="black", linewidth=2, clip_on=False)
    panel.plot([1, 1 + gap], [0.7, 0.7], color=style(1)["color"], marker="|", markersize=4, clip_on=False)
    panel.set(xlim=(1, end), ylim=(levels[-1] + 0.5, 0))
    panel.set_xlabel(f"mean rank on {len(ranking.scores)} data sets")
    panel.set_xticks(range(1, int(end) + 1, 1 + int(end) // 10))
    panel.set_yticks([0.7, *levels], [f"critical difference ({gap:.2f})", *labels])
    panel.get_yticklabels()[0].set_color(style(1)["color"])
    panel.tick_params(axis="y", length=0, pad=4)
    panel.xaxis.tick_top()
    panel.xaxis.set_label_position("top")
    panel.spines[["left", "right", "bottom"]].set_visible(False)
    figure.supxlabel("A bar joins ranks that Nemenyi's test at 5% cannot tell apart.")
    return {"critical-difference": figure}
