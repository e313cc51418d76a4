"""A table of text, and its terminal, Markdown and LaTeX forms. Users' names stay text in each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otree_cli.reports.text import printable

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
class Sheet:
    """The first `labels` columns name the rows. `footer` rows stand under a rule."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = field(default=())
    caption: str = ""
    labels: int = 1


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown(sheet: Sheet, level: int = 2) -> str:
    def line(cells: Sequence[str]) -> str:
        spelled = (
            f"**{markdown_text(cell)}**" if isinstance(cell, Bold) else markdown_text(cell) for cell in cells
        )
        return f"| {' | '.join(spelled)} |"

    rule = "|" + ":--|" * sheet.labels + "--:|" * (len(sheet.header) - sheet.labels)
    table = "\n".join([line(sheet.header), rule, *map(line, [*sheet.rows, *sheet.footer])])
    blocks = [f"{'#' * level} {markdown_text(sheet.title)}", table, markdown_text(sheet.caption)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def latex(sheet: Sheet) -> str:
    def text(cell: str) -> str:
        escaped = re.sub(r"^-(?=\d)", "$-$", "".join(_LATEX.get(char, char) for char in printable(cell)))
        return rf"\textbf{{{escaped}}}" if isinstance(cell, Bold) else escaped

    def lines(rows: Sequence[Sequence[str]]) -> list[str]:
        return [" & ".join(map(text, row)) + r" \\" for row in rows]

    columns = "l" * sheet.labels + "r" * (len(sheet.header) - sheet.labels)
    footer = [r"\midrule", *lines(sheet.footer)] if sheet.footer else []
    body = [r"\toprule", *lines([sheet.header]), r"\midrule", *lines(sheet.rows), *footer, r"\bottomrule"]
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{text(sheet.title)}. {text(sheet.caption)}}}"]
    fitted = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return "\n".join(
        [*opening, fitted, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}}", r"\end{table}", ""]
    )


def table_files(title: str, note: str, sheets: Sequence[Sheet]) -> dict[str, bytes]:
    blocks = [
        f"# {markdown_text(title)}\n",
        f"**{markdown_text(note)}**\n" if note else "",
        *map(markdown, sheets),
    ]
    noted = [replace(sheet, caption=f"{sheet.caption} {note}".strip()) for sheet in sheets]
    return {
        "table.md": "\n".join(filter(None, blocks)).encode(),
        "table.tex": "\n".join(["% Needs the booktabs and graphicx packages.", *map(latex, noted)]).encode(),
    }


def show(sheet: Sheet, console: Console) -> None:
    """Print within 80 columns, in several parts if need be."""
    console.print(Text(printable(sheet.title), "bold"))
    for columns in _parts(sheet):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column in columns:
            justify = "left" if column < sheet.labels else "right"
            table.add_column(Text(_heading(sheet.header[column])), justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row in [*sheet.rows, *([[""] * len(sheet.header)] if sheet.footer else []), *sheet.footer]:
            table.add_row(
                *(Text(_compact(row[n]), "bold" if isinstance(row[n], Bold) else "") for n in columns)
            )
        console.print(table)
        console.print()
    if sheet.caption:
        console.print(Text(printable(sheet.caption) + "\n", "dim"))


def _heading(name: str) -> str:
    """A long name takes two lines."""
    name = printable(name)
    cut = name.find("[") if "[" in name else name.rfind("-", 0, 11) + 1
    return f"{name[:cut]}\n{name[cut:]}" if len(name) > 11 and cut > 0 else name


def _compact(cell: str) -> str:
    return printable(cell).replace(" ± 0.", " ±.")


def _parts(sheet: Sheet) -> Iterator[list[int]]:
    widths = [
        2
        + min(
            30,
            max(
                map(
                    cell_len,
                    [
                        *_heading(name).split("\n"),
                        *(_compact(row[n]) for row in [*sheet.rows, *sheet.footer]),
                    ],
                )
            ),
        )
        for n, name in enumerate(sheet.header)
    ]
    columns = list(range(sheet.labels))
    for column in range(sheet.labels, len(widths)):
        if len(columns) > sheet.labels and sum(widths[n] for n in [*columns, column]) > WIDTH + 2:
            yield columns
            columns = columns[: sheet.labels]
        columns.append(column)
    yield columns
