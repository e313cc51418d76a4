"""The figures of an offline or online experiment."""

from collections import defaultdict
from numbers import Real

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from otree_cli.reports.canvas import legend, panels, plain, render, style
from otree_cli.reports.results import Results, errors, mean_and_error


def figure_files(results: Results) -> dict[str, bytes]:
    figures = {"curves.png": _rounds(results)} if results.online else {"errors.png": _scatter(results)}
    if any(len(results.sizes(dataset)) > 1 for dataset in results.datasets):
        figures["learning-curve.png"] = _learning_curves(results)
    if results.sweeps:
        figures["sweep.png"] = _sweeps(results)
    return {name: render(figure, results.note) for name, figure in figures.items()}


def _scatter(results: Results) -> Figure:
    """Each other algorithm against the focus, or with none, the focus against the reference."""
    rivals = [column for column in results.columns if column != results.focus]
    figure, axes = panels([f"{rival} against {results.focus}" for rival in rivals or ["reference"]], 4.2, 4.0)
    for number, panel in enumerate(axes):
        points = {}
        for dataset in results.datasets:
            own = results.repeats(dataset, results.focus)
            other = (
                errors(results.repeats(dataset, rivals[number]))
                if rivals
                else np.array([r.error - r.regret for r in own])
            )
            if own and len(other) and np.isfinite(other).all():
                points[dataset] = (float(errors(own).mean()), float(other.mean()))
        top = 1.12 * max([0.05, *(max(point) for point in points.values())])
        panel.plot([0, top], [0, top], color="grey", linewidth=0.8)
        panel.plot(*np.reshape(list(points.values()), (-1, 2)).T, linestyle="", **style(number))
        panel.text(
            0.03,
            0.97,
            plain(f"{results.focus} is better"),
            transform=panel.transAxes,
            va="top",
            color="grey",
            fontsize=8,
        )
        panel.set(xlim=(0, top), ylim=(0, top), xlabel=plain(f"error of {results.focus}"), aspect="equal")
        panel.set_ylabel(plain(f"error of {(rivals or ['the reference'])[number]}"))
        _name_points(panel, points, top)
    return figure


def _name_points(panel: Axes, points: dict[str, tuple[float, float]], top: float) -> None:
    """Put each name in the nearest place that covers no other point or name, with a line if it is far."""
    height = 0.036 * top
    taken = [(x - height / 3, x + height / 3, y) for x, y in points.values()]
    for name, (x, y) in sorted(points.items(), key=lambda item: item[1]):
        width = 0.017 * top * len(name)
        places = [
            (left, y + up * height)
            for up in sorted(range(-10, 11), key=abs)
            for left in (x + height / 2, x - height / 2 - width)
        ]
        free = (
            (left, level)
            for left, level in places
            if left > 0
            and height / 2 < level < top
            and not any(left < b and a < left + width and abs(level - c) < 0.95 * height for a, b, c in taken)
        )
        left, level = next(free, places[0])
        taken.append((left, left + width, level))
        edge, side = (left, "left") if left > x else (left + width, "right")
        panel.text(edge, level, plain(name), fontsize=7, va="center", ha=side)
        if level != y:
            panel.plot([x, edge], [y, level], color="grey", linewidth=0.4, zorder=1)


def _rounds(results: Results) -> Figure:
    figure, axes = panels(results.datasets, 4.6, 3.8)
    lines = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        for number, column in enumerate(results.columns):
            if runs := results.repeats(dataset, column):
                curves = np.array([run.curve for run in runs])
                rounds, values = curves[0, :, 0], np.maximum(curves[:, :, 1], 0.1 / curves[0, :, 0])
                name = column if column in results.algorithms else f"{column}, best setting"
                (lines[name],) = panel.plot(rounds, values.mean(axis=0), markevery=6, **style(number))
                panel.fill_between(
                    rounds,
                    values.min(axis=0),
                    values.max(axis=0),
                    color=style(number)["color"],
                    alpha=0.2,
                    lw=0,
                )
        panel.set(xscale="log", yscale="log", xlabel="rounds", ylabel="error so far (band: all repeats)")
    legend(figure, lines)
    return figure


def _learning_curves(results: Results) -> Figure:
    figure, axes = panels(results.datasets)
    lines = {}
    for panel, dataset in zip(axes, results.datasets, strict=True):
        for number, column in enumerate(results.columns):
            found = {
                size: runs
                for size in results.sizes(dataset)
                if (runs := results.repeats(dataset, column, size))
            }
            if found:
                means, spreads = zip(*(mean_and_error(errors(runs)) for runs in found.values()), strict=True)
                lines[column] = panel.errorbar(list(found), means, np.nan_to_num(spreads), **style(number))
        panel.set(xscale="log", xlabel="rows in the log", ylabel="test error")
        panel.set_xticks(results.sizes(dataset), [f"{size:,}" for size in results.sizes(dataset)])
        panel.minorticks_off()
    legend(figure, lines)
    return figure


def _sweeps(results: Results) -> Figure:
    """Error against each sweep's first parameter, with a line for each data set and value of the others."""
    groups = list(dict.fromkeys(point.group for point in results.sweeps.values()))
    figure, axes = panels(groups, 4.6, 3.8)
    lines, numbers = {}, dict[str, int]()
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
                        (value if numeric else plain(str(value)), *mean_and_error(errors(runs)))
                    )
        for label, points in series.items():
            xs, means, spreads = zip(*(sorted(points) if numeric else points), strict=True)
            lines[label] = panel.errorbar(
                xs, means, np.nan_to_num(spreads), **style(numbers.setdefault(label, len(numbers)))
            )
        if numeric and 0 < 10 * np.min(np.array(values)) <= np.max(np.array(values)):
            panel.set_xscale("log")
        panel.set(xlabel=plain(parameter), ylabel="error")
    legend(figure, lines)
    return figure
