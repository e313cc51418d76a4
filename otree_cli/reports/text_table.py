"""A table of text, and its terminal, Markdown and LaTeX forms. Users' names stay text in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otree_cli.core.printable import printable

WIDTH = 80
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}


class Bold(str):
    """A cell to be set in bold."""


@dataclass(frozen=True)
class TextTable:
    """The first `labels` columns name the rows. `footer` rows stand under a rule."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = field(default=())
    caption: str = ""
    labels: int = 1


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown(text_table: TextTable, level: int = 2) -> str:
    def line(cells: Sequence[str]) -> str:
        spelled = (
            f"**{markdown_text(cell)}**" if isinstance(cell, Bold) else markdown_text(cell) for cell in cells
        )
        return f"| {' | '.join(spelled)} |"

    rule = "|" + ":--|" * text_table.labels + "--:|" * (len(text_table.header) - text_table.labels)
    table = "\n".join([line(text_table.header), rule, *map(line, [*text_table.rows, *text_table.footer])])
    blocks = [f"{'#' * level} {markdown_text(text_table.title)}", table, markdown_text(text_table.caption)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(text_table: TextTable) -> str:
    def text(cell: str) -> str:
        escaped = re.sub(r"^-(?=\d)", "$-$", "".join(_LATEX.get(char, char) for char in printable(cell)))
        return rf"\textbf{{{escaped}}}" if isinstance(cell, Bold) else escaped

    def lines(rows: Sequence[Sequence[str]]) -> list[str]:
        return [" & ".join(map(text, row)) + r" \\" for row in rows]

    columns = "l" * text_table.labels + "r" * (len(text_table.header) - text_table.labels)
    footer = [r"\midrule", *lines(text_table.footer)] if text_table.footer else []
    body = [
        r"\toprule",
        *lines([text_table.header]),
        r"\midrule",
        *lines(text_table.rows),
        *footer,
        r"\bottomrule",
    ]
    opening = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{text(text_table.title)}. {text(text_table.caption)}}}",
    ]
    fitted = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return "\n".join(
        [*opening, fitted, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}}", r"\end{table}", ""]
    )


def table_files(title: str, note: str, tables: Sequence[TextTable]) -> dict[str, bytes]:
    blocks = [
        f"# {markdown_text(title)}\n",
        f"**{markdown_text(note)}**\n" if note else "",
        *map(markdown, tables),
    ]
    noted = [replace(text_table, caption=f"{text_table.caption} {note}".strip()) for text_table in tables]
    return {
        "table.md": "\n".join(filter(None, blocks)).encode(),
        "table.tex": "\n".join(["% Needs the booktabs and graphicx packages.", *map(latex, noted)]).encode(),
    }


def show(text_table: TextTable, console: Console) -> None:
    """Print within 80 columns, in several parts if need be."""
    console.print(Text(printable(text_table.title), "bold"))
    for columns in _parts(text_table):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column in columns:
            justify = "left" if column < text_table.labels else "right"
            table.add_column(Text(_heading(text_table.header[column])), justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row in [
            *text_table.rows,
            *([[""] * len(text_table.header)] if text_table.footer else []),
            *text_table.footer,
        ]:
            table.add_row(
                *(Text(_compact(row[n]), "bold" if isinstance(row[n], Bold) else "") for n in columns)
            )
        console.print(table)
        console.print()
    if text_table.caption:
        console.print(Text(printable(text_table.caption) + "\n", "dim"))


def _heading(name: str) -> str:
    """A long name takes two lines."""
    name = printable(name)
    cut = name.find("[") if "[" in name else name.rfind("-", 0, 11) + 1
    return f"{name[:cut]}\n{name[cut:]}" if len(name) > 11 and cut > 0 else name


def _compact(cell: str) -> str:
    return printable(cell).replace(" ± 0.", " ±.")


def _parts(text_table: TextTable) -> Iterator[list[int]]:
    widths = [
        2
        + min(
            30,
            max(
                map(
                    cell_len,
                    [
                        *_heading(name).split("\n"),
                        *(_compact(row[n]) for row in [*text_table.rows, *text_table.footer]),
                    ],
                )
            ),
        )
        for n, name in enumerate(text_table.header)
    ]
    columns = list(range(text_table.labels))
    for column in range(text_table.labels, len(widths)):
        if len(columns) > text_table.labels and sum(widths[n] for n in [*columns, column]) > WIDTH + 2:
            yield columns
            columns = columns[: text_table.labels]
        columns.append(column)
    yield columns
