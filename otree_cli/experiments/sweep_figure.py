"""The figure of a sweep: over an algorithm's settings, or over the logs' own."""

from collections import defaultdict
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from otree_cli.experiments.contest import Contest, mean_and_error
from otree_cli.experiments.kinds.policy_results import LOGGER
from otree_cli.experiments.variants import spell
from otree_cli.reports.canvas import label_log_axis, line_style, panels, with_legend, wrapped


@dataclass
class _Panel:
    parameter: str
    series: dict[str, list[tuple[Any, float, float]]] = field(default_factory=lambda: defaultdict(list))
    """Each point is the parameter's value, a mean, and its standard error."""


def sweep_figure(results: Contest[Any], measure: str) -> Figure:
    """Against each sweep's first parameter."""
    found = [*_of_logs(results).items(), *_of_algorithms(results).items()]
    figure, axes = panels([title for title, _ in found])
    lines = {}
    numbers = dict[str, int]()
    for axis, (_, panel) in zip(axes, found, strict=True):
        values = [value for points in panel.series.values() for value, _, _ in points]
        numeric = all(isinstance(value, Real) for value in values)
        for label, points in panel.series.items():
            settings, means, spreads = zip(*(sorted(points) if numeric else points), strict=True)
            places = settings if numeric else [wrapped(spell({"": value})[1:], 0.8) for value in settings]
            look = line_style(numbers.setdefault(label, len(numbers)))
            lines[label] = axis.errorbar(places, means, np.nan_to_num(spreads), **look)
        if values and numeric and 0 < 10 * min(values) <= max(values):
            axis.set_xscale("log")
            label_log_axis(axis.xaxis)
        axis.set(xlabel=wrapped(panel.parameter, 1.4))
    return with_legend(figure, lines, measure)


def _of_logs(results: Contest[Any]) -> dict[str, _Panel]:
    """A panel for each data set and value of the other parameters, with a line for each algorithm."""
    found: dict[str, _Panel] = {}
    for name in results.datasets:
        dataset = results.sets[name]
        if not dataset.swept:
            continue
        (parameter, value), *others = dataset.swept.items()
        panel = found.setdefault(f"{dataset.group} {spell(dict(others))}".strip(), _Panel(parameter))
        for column in results.columns:
            if results.repeats(name, column):
                panel.series[column].append((value, *results.point(name, column)))
        if dataset.logger_errors:
            panel.series[f"the {LOGGER}"].append((value, *mean_and_error(dataset.logger_errors)))
    return found


def _of_algorithms(results: Contest[Any]) -> dict[str, _Panel]:
    """A panel for each sweep, with a line for each data set and value of the other parameters."""
    found: dict[str, _Panel] = {}
    for dataset in results.datasets:
        for name, entry in results.sweeps.items():
            (parameter, value), *others = entry.swept.items()
            panel = found.setdefault(entry.group, _Panel(parameter))
            if results.repeats(dataset, name):
                label = f"{dataset} {spell(dict(others))}".strip()
                panel.series[label].append((value, *results.point(dataset, name)))
    return found
