"""The figures that all comparisons share: learning curves, sweeps and the critical-difference diagram.

Matplotlib is slow to import, so results load this module only to draw.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otree_cli.experiments.paired_results import LOGGER, PairedResults, mean_and_error
from otree_cli.experiments.results import Ranking
from otree_cli.experiments.variants import spell
from otree_cli.reports.canvas import COLUMN, label_log_axis, line_style, panels, style, with_legend, wrapped


def comparison_figures(results: PairedResults[Any], measure: str) -> dict[str, Figure]:
    """The figures that these results allow, by file name. `measure` labels the vertical axes."""
    figures = {}
    if results.has_several_sizes:
        figures["learning-curve"] = _learning_curves(results, measure)
    if results.sweeps or results.sweeps_logs:
        figures["sweep"] = _sweep_figure(results, measure)
    if results.sweeps_logs:  # Demšar's test needs independent data sets.
        return figures
    return figures | _rank_figures(results.ranking())


def _learning_curves(results: PairedResults[Any], measure: str) -> Figure:
    figure, axes = panels(results.datasets, 0.9)
    lines = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        sizes = results.sizes[dataset]
        for number, column in enumerate(results.columns):
            if run_sizes := [size for size in sizes if results.repeats(dataset, column, size)]:
                means, errors = np.nan_to_num([results.point(dataset, column, size) for size in run_sizes]).T
                lines[column] = panel.errorbar(run_sizes, means, errors, **line_style(number))
        panel.set(xscale="log", xlabel="rows in the log")
        label_log_axis(panel.xaxis)
        if len(sizes) <= 3:
            panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
    return with_legend(figure, lines, measure)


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


@dataclass
class _Panel:
    parameter: str
    series: dict[str, list[tuple[Any, float, float]]] = field(default_factory=lambda: defaultdict(list))
    """Each point is the parameter's value, a mean, and its standard error."""


def _sweep_figure(results: PairedResults[Any], measure: str) -> Figure:
    """The measure against each sweep's first parameter."""
    titled_panels = [*_log_sweep_panels(results).items(), *_algorithm_sweep_panels(results).items()]
    figure, axes = panels([title for title, _ in titled_panels])
    lines = {}
    numbers = dict[str, int]()
    for axis, (_, panel) in zip(axes, titled_panels, strict=True):
        values = [value for points in panel.series.values() for value, _, _ in points]
        numeric = all(isinstance(value, Real) for value in values)
        for label, points in panel.series.items():
            settings, means, errors = zip(*(sorted(points) if numeric else points), strict=True)
            places = settings if numeric else [wrapped(spell({"": value})[1:], 0.8) for value in settings]
            look = line_style(numbers.setdefault(label, len(numbers)))
            lines[label] = axis.errorbar(places, means, np.nan_to_num(errors), **look)
        if values and numeric and 0 < 10 * min(values) <= max(values):
            axis.set_xscale("log")
            label_log_axis(axis.xaxis)
        axis.set(xlabel=wrapped(panel.parameter, 1.4))
    return with_legend(figure, lines, measure)


def _log_sweep_panels(results: PairedResults[Any]) -> dict[str, _Panel]:
    """A panel for each data set and value of the other parameters, with a line for each algorithm."""
    by_title: dict[str, _Panel] = {}
    for name in results.datasets:
        dataset = results.sets[name]
        if not dataset.swept:
            continue
        (parameter, value), *fixed = dataset.swept.items()
        panel = by_title.setdefault(f"{dataset.group} {spell(dict(fixed))}".strip(), _Panel(parameter))
        for column in results.columns:
            if results.repeats(name, column):
                panel.series[column].append((value, *results.point(name, column)))
        if dataset.logger_errors:
            panel.series[f"the {LOGGER}"].append((value, *mean_and_error(dataset.logger_errors)))
    return by_title


def _algorithm_sweep_panels(results: PairedResults[Any]) -> dict[str, _Panel]:
    """A panel for each sweep, with a line for each data set and value of the other parameters."""
    by_title: dict[str, _Panel] = {}
    for dataset in results.datasets:
        for name, entry in results.sweeps.items():
            (parameter, value), *fixed = entry.swept.items()
            panel = by_title.setdefault(entry.group, _Panel(parameter))
            if results.repeats(dataset, name):
                label = f"{dataset} {spell(dict(fixed))}".strip()
                panel.series[label].append((value, *results.point(dataset, name)))
    return by_title
