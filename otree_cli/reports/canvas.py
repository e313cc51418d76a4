"""The layout, style and fonts that all figures share, and their rendering to files."""

import functools
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, cast

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullLocator

from otree_cli.core.errors import listing, printable

COLUMN = 3.3
PAGE = 6.8
"""The inches across one column of a two-column paper, and across both."""
POINTS = 7
"""The size of all text in a figure for a paper."""
_MOST_PANELS_IN_A_COLUMN = 10
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito's.
_MARKERS = "os^vDPX*"
_DASHES = ("solid", "dashed", "dotted")
_NO_DATES: dict[str, dict[str, None]] = {"png": {"Software": None}, "pdf": {"CreationDate": None}}
_FONT = "DejaVu Sans"  # Matplotlib's own.
_PAPER: dict[str, dict[str, float]] = {
    "font": {"size": POINTS},
    "figure": {"titlesize": POINTS, "labelsize": POINTS},
    "axes": {"titlesize": POINTS, "titlepad": 3, "labelpad": 2, "linewidth": 0.6},
    "lines": {"linewidth": 1, "markersize": 3.2},
    "legend": {"columnspacing": 0.8, "handlelength": 1.4, "handletextpad": 0.1, "labelspacing": 0.3},
    "xtick.major": {"size": 2.5, "pad": 2},
    "ytick.major": {"size": 2.5, "pad": 2},
}


def plain(text: str) -> str:
    """Escape a label, which Matplotlib would otherwise read as mathematics between dollar signs."""
    return printable(text).replace("$", r"\$")


def wrapped(text: str, inches: float) -> str:
    """An escaped label, in lines that fit this width in a figure for a paper."""
    room = int(inches * 122 / POINTS)
    text = printable(text).replace("[", " [") if len(text) > room else printable(text)  # A sweep's setting.
    return "\n".join(map(plain, textwrap.wrap(text, room)))


def style(number: int) -> dict[str, Any]:
    """A colour and a marker, so that a series can be told apart in grey too."""
    size = min(4, matplotlib.rcParams["lines.markersize"])
    marker = _MARKERS[number % len(_MARKERS)]
    return {"color": _COLOURS[number % len(_COLOURS)], "marker": marker, "markersize": size}


def line_style(number: int) -> dict[str, Any]:
    """`style`, with other dashes each time that the colours come round."""
    return style(number) | {"linestyle": _DASHES[number // len(_COLOURS) % len(_DASHES)]}


def paper_style() -> AbstractContextManager[None]:
    """A context in which figures are drawn at the size at which they will be printed."""
    settings: Any = {
        f"{group}.{key}": value for group, values in _PAPER.items() for key, value in values.items()
    }
    return matplotlib.rc_context(settings)


def panels(titles: Sequence[str], shape: float = 0.8) -> tuple[Figure, list[Axes]]:
    """A figure with a panel for each title, one column wide or two. `shape` is a panel's height / width."""
    wide = len(titles) > _MOST_PANELS_IN_A_COLUMN
    width = PAGE if wide else COLUMN
    across_a_column = 2 if len(titles) > 2 else 1
    across = 4 if wide else across_a_column
    height = shape * width / across * math.ceil(len(titles) / across) * (1 if across > 1 else 0.75)
    return grid([wrapped(title, width / across - 0.3) for title in titles], across, (width, height))


def with_legend(figure: Figure, series: Mapping[str, Any], ylabel: str = "") -> Figure:
    """Add a legend under the panels, growing the figure to hold it, and a `ylabel` that they share."""
    if ylabel:
        figure.supylabel(ylabel)
    width = figure.get_figwidth()
    # Matplotlib hides a label that starts with an underscore.
    labels = [f" {wrapped(name, width - 0.4)}" for name in series]
    across = max(1, int(width * 125 / POINTS / (4 + max(map(len, labels), default=0))))
    handles = list(series.values())
    box = figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Fonts are chosen later.
        figure.set_figheight(figure.get_figheight() + box.get_window_extent().height / figure.dpi)
    return figure


def label_log_axis(axis: Axis) -> None:
    """Label a log axis with plain numbers, since a raised exponent is too small to read in print."""
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1,) if high > 60 * low else (1, 2, 5), numticks=7))
    axis.set_major_formatter(lambda value, _: short_number(value))
    axis.set_minor_locator(NullLocator())


def paper_files(figures: Mapping[str, Figure], note: str, notify: Callable[[str], None]) -> dict[str, bytes]:
    """Each figure as NAME.png and NAME.pdf."""
    files = {}
    notices = list[str]()
    for name, figure in figures.items():
        for kind, content in render(figure, note, ["png", "pdf"], 250, notices.append).items():
            files[f"{name}.{kind}"] = content
    for notice in dict.fromkeys(notices):
        notify(notice)
    return files


def short_number(value: float) -> str:
    if abs(value) >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if abs(value) >= 1e3 else f"{value:g}"


def grid(titles: Sequence[str], across: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    down = math.ceil(len(titles) / across)
    axes = [figure.add_subplot(down, across, number + 1) for number in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(title)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.5)
    return figure, axes


def render(
    figure: Figure, note: str, kinds: Sequence[str], dpi: int, notify: Callable[[str], None]
) -> dict[str, bytes]:
    if note:
        points = min(9, matplotlib.rcParams["font.size"])
        lines = wrapped(note, figure.get_figwidth() * POINTS / points)
        figure.suptitle(lines, fontsize=points)
        figure.set_figheight(figure.get_figheight() + (1 + lines.count("\n")) * 1.2 * points / 72)
    # Publishers ask for TrueType (42) in a PDF. Only Type 3 can hold the outlines of other fonts.
    font_type = 42 if _choose_fonts(figure, notify) else 3
    contents = {}
    quietly = warnings.catch_warnings(action="ignore", category=UserWarning)  # Missing glyphs were reported.
    with matplotlib.rc_context({"pdf.fonttype": font_type, "svg.hashsalt": "otree"}), quietly:
        figure.set_dpi(dpi)
        # Saving would lay it out for each kind, and draw it twice.
        cast(LayoutEngine, figure.get_layout_engine()).execute(figure)
        figure.set_layout_engine(None)
        for kind in kinds:
            content = io.BytesIO()
            figure.savefig(content, format=kind, dpi=dpi, metadata=_NO_DATES.get(kind))
            contents[kind] = content.getvalue()
    return contents


def _choose_fonts(figure: Figure, notify: Callable[[str], None]) -> bool:
    """Give every text fonts that have its characters. Returns whether all of those are TrueType."""
    for panel in figure.axes:  # Asking for the ticks' labels fills them in.
        panel.get_xticklabels()
        panel.get_yticklabels()
    texts = figure.findobj(Text)
    extra_fonts, missing = fonts_for("".join(text.get_text() for text in texts))
    if missing:
        remedy = "Install one that does, such as one of the Noto fonts, and draw them again."
        notify(f"No installed font has {listing(missing)}, so figures show a box for each. {remedy}")
    if extra_fonts:
        for text in texts:
            text.set_fontfamily([_FONT, *(font.name for font in extra_fonts)])
    return all(font.fname.lower().endswith(".ttf") for font in extra_fonts)


def fonts_for(text: str) -> tuple[list[font_manager.FontEntry], str]:
    """The further fonts that this text needs, and the characters that no installed font has."""
    missing = {ord(char) for char in text if not char.isspace()} - _characters(font_manager.findfont(_FONT))
    if not missing:
        return [], ""
    fonts = []
    for font in _installed():
        if covered := missing & _characters(font.fname):
            fonts.append(font)
            missing -= covered
        if not missing:
            break
    return fonts, "".join(map(chr, sorted(missing)))


@functools.cache
def _installed() -> list[font_manager.FontEntry]:
    """Each family's regular font, sans-serif first. Matplotlib's stored list may be older than a font."""
    manager = font_manager.fontManager
    for path in sorted(set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}):
        with suppress(OSError, RuntimeError, ValueError):  # A font that FreeType cannot scale is of no use.
            manager.addfont(path)
    # The "Last Resort" font has a box for every character.
    regular = (font for font in manager.ttflist if font.style == "normal" and font.weight in (400, "normal"))
    usable = (font for font in regular if "Last Resort" not in font.name and Path(font.fname).exists())
    families = {font.name: font for font in usable}.values()
    return sorted(families, key=lambda font: ("Sans" not in font.name, "Mono" in font.name, font.name))


@functools.cache
def _characters(path: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(path).get_charmap())
