"""The figures of a bounds experiment."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from otree_cli.reports.bounds import CASES, BoundResults
from otree_cli.reports.canvas import label_log_axis, legend, paper_files, paper_panels, paper_style, style


def bound_figure_files(results: BoundResults, notify: Callable[[str], None]) -> dict[str, bytes]:
    with paper_style():
        figures = {"bounds": _scatter(results), "learning-curve": _learning_curves(results)}
        return paper_files(figures, results.note, notify)


def _scatter(results: BoundResults) -> Figure:
    by_algorithm = results.grouped(lambda run: run.algorithm)
    figure, axes = paper_panels(list(by_algorithm))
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
    figure.supylabel("policy regret")
    legend(figure, marks)
    return figure


def _learning_curves(results: BoundResults) -> Figure:
    trained = results.grouped(lambda run: (run.algorithm, run.actions, run.rows))
    sizes = sorted({run.rows for run in results.runs} - {0})
    counts = sorted({run.actions for run in results.runs})
    shown = sorted({counts[(len(counts) - 1) * third // 3] for third in range(4)})
    figure, axes = paper_panels([f"{count} actions" for count in shown])
    lines = {}
    for panel, count in zip(axes, shown, strict=True):
        for number, name in enumerate(results.algorithms):
            found = [size for size in sizes if (name, count, size) in trained]
            means = [np.mean([run.policy_regret for run in trained[name, count, size]]) for size in found]
            (lines[name],) = panel.plot(found, means, **style(number))
        panel.set(xscale="log", ylim=(0, None), xlabel="rows in the log")
        label_log_axis(panel.xaxis)
    figure.supylabel("mean policy regret")
    legend(figure, lines)
    return figure
