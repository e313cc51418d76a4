"""Any experiment's results as tables, and as the files of a results folder."""

from collections.abc import Callable
from typing import TypeAlias

from otree_cli.reports.bounds import BoundResults
from otree_cli.reports.comparison import comparison_tables
from otree_cli.reports.estimators import EstimatorResults
from otree_cli.reports.results import Results, csv_files
from otree_cli.reports.text_table import TextTable, table_files

AnyResults: TypeAlias = Results | EstimatorResults | BoundResults


def tables_of(results: AnyResults) -> list[TextTable]:
    if not results.runs:
        return []
    return comparison_tables(results) if isinstance(results, Results) else results.tables()


def data_files(results: AnyResults) -> dict[str, bytes]:
    return csv_files(results) if isinstance(results, Results) else results.csv_files()


def tables_as_files(results: AnyResults) -> dict[str, bytes]:
    return table_files(results.name, results.note, tables_of(results))


def figures_as_files(results: AnyResults, notify: Callable[[str], None]) -> dict[str, bytes]:
    from otree_cli.reports.bound_figures import bound_figure_files
    from otree_cli.reports.figures import figure_files

    if not results.runs:
        return {}
    if isinstance(results, BoundResults):
        return bound_figure_files(results, notify)
    return figure_files(results, notify) if isinstance(results, Results) else results.figure_files(notify)
