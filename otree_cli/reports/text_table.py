"""A table of text, and its terminal, Markdown and LaTeX forms. Users' names stay text in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otree_cli.core.errors import printable

WIDTH = 80
_COLUMN_CHARACTERS = 64
_PAGE_CHARACTERS = 132
"""What a column and a page of a two-column paper hold, with the type still at 7 points or more."""
_SYMBOLS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_LATEX = {char: rf"\text{name}{{}}" for char, name in _SYMBOLS.items()}
_LATEX |= {char: rf"\{char}" for char in "&%$#_{}"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"}


class Bold(str):
    """A cell to be set in bold."""


@dataclass(frozen=True)
class TextTable:
    """The first `labels` columns name the rows. `footer` rows stand under a rule."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()
    caption: str = ""
    labels: int = 1


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown(text_table: TextTable) -> str:
    def line(cells: Sequence[str]) -> str:
        spelled = (f"**{markdown_text(c)}**" if isinstance(c, Bold) else markdown_text(c) for c in cells)
        return f"| {' | '.join(spelled)} |"

    rule = "|" + ":--|" * text_table.labels + "--:|" * (len(text_table.header) - text_table.labels)
    table = "\n".join([line(text_table.header), rule, *map(line, [*text_table.rows, *text_table.footer])])
    blocks = [f"## {markdown_text(text_table.title)}", table, markdown_text(text_table.caption)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(text_table: TextTable) -> str:
    """A table as a LaTeX float whose label is `tab:` and the title's words.

    A table too wide for one column takes two, and one too wide for those is continued in further floats.
    """
    # Other letters become their code points, so that names in another script get different labels.
    title = "".join(char if char.isascii() else f"u{ord(char):x}" for char in text_table.title)
    label = "tab:" + "-".join(re.findall(r"[a-z0-9]+", title.lower()))
    widths = [max(map(cell_len, column)) + 2 for column in zip(*_all_rows(text_table), strict=True)]
    floats = []
    for number, columns in enumerate(_parts(widths, text_table.labels, _PAGE_CHARACTERS), 1):
        ending = f". {text_table.caption}" if number == 1 else ", continued."
        suffix = "" if number == 1 else f"-{number}"
        kind = "table*" if sum(widths[n] for n in columns) > _COLUMN_CHARACTERS else "table"
        lines = [
            rf"\begin{{{kind}}}",
            r"\centering\small\setlength{\belowcaptionskip}{6pt}",
            rf"\caption{{{_latex_text((text_table.title + ending).strip())}}}",
            rf"\label{{{label}{suffix}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *_tabular(text_table, columns),
            rf"\end{{{kind}}}",
        ]
        floats.append("\n".join(lines) + "\n")
    return "\n".join(floats)


def _tabular(text_table: TextTable, columns: list[int]) -> list[str]:
    def lines(rows: Sequence[Sequence[str]]) -> list[str]:
        return [" & ".join(_latex_text(row[n]) for n in columns) + r" \\" for row in rows]

    sides = "".join("l" if n < text_table.labels else "r" for n in columns)
    head = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", *lines([text_table.header]), r"\midrule"]
    footer = [r"\midrule", *lines(text_table.footer)] if text_table.footer else []
    return [*head, *lines(text_table.rows), *footer, r"\bottomrule", r"\end{tabular}}"]


def _latex_text(cell: str) -> str:
    escaped = re.sub(r"^-(?=\d)", "$-$", "".join(_LATEX.get(char, char) for char in printable(cell)))
    escaped = escaped.replace("--", "-{}-")  # TeX would join them into a dash.
    return rf"\textbf{{{escaped}}}" if isinstance(cell, Bold) else escaped


def _all_rows(text_table: TextTable) -> list[Sequence[str]]:
    return [text_table.header, *text_table.rows, *text_table.footer]


def table_files(title: str, note: str, tables: Sequence[TextTable]) -> dict[str, bytes]:
    note_line = f"**{markdown_text(note)}**\n" if note else ""
    blocks = [f"# {markdown_text(title)}\n", note_line, *map(markdown, tables)]
    noted = [replace(text_table, caption=f"{text_table.caption} {note}".strip()) for text_table in tables]
    floats = list(map(latex, noted))
    needs = "% Needs the booktabs and graphicx packages."
    if max("".join(floats), default=" ") >= "\u0180":  # Past the Latin letters that pdfLaTeX knows.
        needs += "\n% Some names need XeLaTeX or LuaLaTeX, and a font that has their letters."
    page = "\n".join(filter(None, blocks))
    return {"table.md": page.encode(), "table.tex": "\n".join([needs, *floats]).encode()}


def show(text_table: TextTable, console: Console) -> None:
    """Print within 80 columns, in several parts if need be."""
    console.print(Text(printable(text_table.title), "bold"))
    widths = [
        2 + min(30, max(map(cell_len, [*_heading(name).split("\n"), *map(_compact, cells)])))
        for name, *cells in zip(*_all_rows(text_table), strict=True)
    ]
    rows = list(text_table.rows)
    if text_table.footer:
        rows += [[""] * len(text_table.header), *text_table.footer]
    for columns in _parts(widths, text_table.labels, WIDTH + 2):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column in columns:
            justify = "left" if column < text_table.labels else "right"
            table.add_column(Text(_heading(text_table.header[column])), justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row in rows:
            cells = (row[column] for column in columns)
            table.add_row(*(Text(_compact(cell), "bold" if isinstance(cell, Bold) else "") for cell in cells))
        console.print(table)
        console.print()
    if text_table.caption:
        console.print(Text(printable(text_table.caption) + "\n", "dim"))


def _heading(name: str) -> str:
    """A column's heading, on two lines if it is long."""
    name = printable(name)
    cut = name.find("[") if "[" in name else name.rfind("-", 0, 11) + 1
    return f"{name[:cut]}\n{name[cut:]}" if len(name) > 11 and cut > 0 else name


def _compact(cell: str) -> str:
    return printable(cell).replace(" ± 0.", " ±.")


def _parts(widths: Sequence[int], labels: int, room: int) -> Iterator[list[int]]:
    """The columns of each part of a table that is split to fit. Every part repeats the label columns."""
    columns = list(range(labels))
    for column in range(labels, len(widths)):
        if len(columns) > labels and sum(widths[n] for n in [*columns, column]) > room:
            yield columns
            columns = columns[:labels]
        columns.append(column)
    yield columns
