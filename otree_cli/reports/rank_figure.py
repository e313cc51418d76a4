"""The critical-difference diagram."""

from matplotlib.figure import Figure

from otree_cli.reports.canvas import COLUMN, style, wrapped
from otree_cli.reports.ranking import Ranking


def rank_figures(ranking: Ranking) -> dict[str, Figure]:
    """There is none unless several names are ranked on several data sets."""
    return {"critical-difference": _diagram(ranking)} if min(ranking.scores.shape) > 1 else {}


def _diagram(ranking: Ranking) -> Figure:
    """Each name hangs from its mean rank, the best first. A bar joins names that do not differ."""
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
    panel.set(
        xlim=(1, end), ylim=(levels[-1] + 0.5, 0), xlabel=f"mean rank on {len(ranking.scores)} data sets"
    )
    panel.set_xticks(range(1, int(end) + 1, 1 + int(end) // 10))
    panel.set_yticks([0.7, *levels], [f"critical difference ({gap:.2f})", *labels])
    panel.get_yticklabels()[0].set_color(style(1)["color"])
    panel.tick_params(axis="y", length=0, pad=4)
    panel.xaxis.tick_top()
    panel.xaxis.set_label_position("top")
    panel.spines[["left", "right", "bottom"]].set_visible(False)
    figure.supxlabel("A bar joins ranks that Nemenyi's test at 5% cannot tell apart.")
    return figure
