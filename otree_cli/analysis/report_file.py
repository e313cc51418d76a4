"""The file of --report: checking its name before any work, and writing the page."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from otree_cli.algorithms.rule.policy import Rule
from otree_cli.analysis.explaining import rule_lines_of
from otree_cli.core.errors import check_choice
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.report_data import RuleSummary
from otree_cli.io.file_kinds import FileKind
from otree_cli.io.files import Output, check_destination
from otree_cli.io.permissions import Limits


def check_report(path: str | os.PathLike[str] | None, *others: object) -> None:
    """Refuse a --report path that is not HTML, or is among the `others`: paths, or lists of paths."""
    if path is not None:
        check_choice("ending for --report", Path(path).suffix.lower(), [".html", ".htm"])
        check_destination(Path(path), FileKind.PAGE, *others)


def write_report(
    path: str | os.PathLike[str] | None,
    report: Report,
    decider: Decider | None,
    limits: Limits,
    notify: Callable[[str], None],
) -> None:
    if path is None:
        return
    from otree_cli.reports.page import report_page

    if decider and isinstance(decider.policy, Rule):
        report = replace(report, rule=RuleSummary(rule_lines_of(decider), None, None))
    page = report_page(report, decider.explanation if decider else None)
    Output(Path(path), FileKind.PAGE, limits, notify).write(page.encode(errors="replace"))
