"""The look that all figures share."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from otree_cli.core.printable import printable

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's.
_MARKERS = "os^vDPX*"


def plain(text: str) -> str:
    """A name as a label, which Matplotlib would otherwise read as mathematics between dollar signs."""
    return printable(text).replace("$", r"\$")


def style(number: int) -> dict[str, Any]:
    """A colour and a marker, so that a series can be told apart in grey too."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markersize": 4,
    }


def panels(titles: Sequence[str], width: float = 4.0, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    across = len(titles) if len(titles) <= 3 else 2 if len(titles) == 4 else 3 if len(titles) <= 9 else 4
    down = math.ceil(len(titles) / across)
    figure = Figure(figsize=(max(5.5, width * across), height * down + 0.6), layout="constrained")
    axes = [figure.add_subplot(down, across, number + 1) for number in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(plain(title), fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.5)
    return figure, axes


def legend(figure: Figure, series: dict[str, Any]) -> None:
    across = max(1, int(figure.get_figwidth() * 11 / (6 + max(map(len, series), default=0))))
    # Matplotlib hides a label that starts with an underscore.
    labels = [f" {plain(name)}" for name in series]
    figure.legend(list(series.values()), labels, loc="outside lower center", ncols=across, frameon=False)


def render(figure: Figure, note: str = "", kind: str = "png") -> bytes:
    if note:
        figure.suptitle(textwrap.fill(plain(note), int(figure.get_figwidth() * 14)), fontsize=9)
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A missing glyph is drawn as a box.
        figure.savefig(content, format=kind, dpi=150, metadata={"Software": None} if kind == "png" else None)
    return content.getvalue()
