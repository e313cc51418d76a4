"""The figures of an offline or online experiment."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from numbers import Real

import numpy as np
from matplotlib.figure import Figure

from otree_cli.reports.canvas import (
    label_log_axis,
    legend,
    line_style,
    paper_files,
    paper_panels,
    paper_style,
    style,
    wrapped,
)
from otree_cli.reports.rank_figure import rank_figures
from otree_cli.reports.results import Results, errors, mean_and_error


def figure_files(results: Results, notify: Callable[[str], None] = warnings.warn) -> dict[str, bytes]:
    with paper_style():
        figures = {"curves": _rounds(results)} if results.online else {"errors": _scatter(results)}
        if any(len(results.sizes(dataset)) > 1 for dataset in results.datasets):
            figures["learning-curve"] = _learning_curves(results)
        if results.sweeps:
            figures["sweep"] = _sweeps(results)
        return paper_files(figures | rank_figures(results.ranking()), results.note, notify)


def _scatter(results: Results) -> Figure:
    """Each other algorithm against the focus, or with none, the reference against the focus."""
    rivals = [column for column in results.columns if column != results.focus]
    figure, axes = paper_panels(rivals or ["the reference"], 1.05)
    top = 1.06 * max(0.05, *(errors(runs).mean() for runs in results.groups.values()))
    marks = {}
    for place, panel in enumerate(axes):
        for number, dataset in enumerate(results.datasets):
            own = results.repeats(dataset, results.focus)
            reference = np.array([run.error - run.regret for run in own])
            other = errors(results.repeats(dataset, rivals[place])) if rivals else reference
            if own and len(other) and np.isfinite(other).all():
                top = max(top, 1.06 * other.mean())
                (marks[dataset],) = panel.plot(
                    errors(own).mean(), other.mean(), linestyle="", **style(number)
                )
    for panel in axes:
        panel.plot([0, top], [0, top], color="grey", linewidth=0.6, zorder=1)
        panel.set(xlim=(0, top), ylim=(0, top), xlabel=wrapped(f"error of {results.focus}", 1.4))
        panel.locator_params(nbins=4 if top > 0.2 else 2)
    figure.supylabel("error of the panel's algorithm")
    legend(figure, marks)
    return figure


def _rounds(results: Results) -> Figure:
    """The band is two standard errors either way."""
    figure, axes = paper_panels(results.datasets)
    lines = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        for number, column in enumerate(results.columns):
            if (runs := results.repeats(dataset, column)) and (
                curve := results.curve(dataset, runs[0].algorithm)
            ):
                rounds, _, means, spreads = np.nan_to_num(np.array(curve)).T
                low, middle, high = (np.clip(means + n * spreads, 0.1 / rounds, 1) for n in (-2, 0, 2))
                name = column if column in results.algorithms else f"{column}, best setting"
                (lines[name],) = panel.plot(rounds, middle, markevery=6, **line_style(number))
                panel.fill_between(rounds, low, high, color=style(number)["color"], alpha=0.2, lw=0)
        panel.set(xscale="log", yscale="log", xlabel="rounds", ylabel="error so far")
        label_log_axis(panel.xaxis)
        label_log_axis(panel.yaxis)
    legend(figure, lines)
    return figure


def _learning_curves(results: Results) -> Figure:
    figure, axes = paper_panels(results.datasets, 0.9)
    lines = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        sizes = results.sizes(dataset)
        for number, column in enumerate(results.columns):
            if found := {size: runs for size in sizes if (runs := results.repeats(dataset, column, size))}:
                means, spreads = zip(*(mean_and_error(errors(runs)) for runs in found.values()), strict=True)
                lines[column] = panel.errorbar(
                    list(found), means, np.nan_to_num(spreads), **line_style(number)
                )
        panel.set(xscale="log", xlabel="rows in the log")
        label_log_axis(panel.xaxis)
        if len(sizes) <= 3:
            panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
    figure.supylabel("test error")
    legend(figure, lines)
    return figure


def _sweeps(results: Results) -> Figure:
    """Error against each sweep's first parameter, with a line for each data set and value of the others."""
    groups = list(dict.fromkeys(point.group for point in results.sweeps.values()))
    figure, axes = paper_panels(groups)
    lines = {}
    numbers = dict[str, int]()
    for panel, group in zip(axes, groups, strict=True):
        members = {name: point.settings for name, point in results.sweeps.items() if point.group == group}
        parameter = next(iter(next(iter(members.values()))))
        values = [settings[parameter] for settings in members.values()]
        numeric = all(isinstance(value, Real) for value in values)
        series = defaultdict(list)
        for dataset in results.datasets:
            for (name, settings), value in zip(members.items(), values, strict=True):
                label = " ".join(
                    [dataset, *(f"{key}={other}" for key, other in settings.items() if key != parameter)]
                )
                if runs := results.repeats(dataset, name):
                    series[label].append(
                        (value if numeric else wrapped(str(value), 0.8), *mean_and_error(errors(runs)))
                    )
        for label, points in series.items():
            xs, means, spreads = zip(*(sorted(points) if numeric else points), strict=True)
            lines[label] = panel.errorbar(
                xs, means, np.nan_to_num(spreads), **line_style(numbers.setdefault(label, len(numbers)))
            )
        if numeric and 0 < 10 * np.min(np.array(values)) <= np.max(np.array(values)):
            panel.set_xscale("log")
            label_log_axis(panel.xaxis)
        panel.set(xlabel=wrapped(parameter, 1.4), ylabel="error")
    legend(figure, lines)
    return figure
