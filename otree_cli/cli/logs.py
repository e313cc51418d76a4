"""`otree simulate`, `fit`, `evaluate`, `predict` and `explain`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from typer import Argument

from otree_cli.cli import log_options as shared
from otree_cli.cli.console import Terminal, flag, option, paragraph, say, show_tables, split
from otree_cli.core.errors import InputError, check_choice
from otree_cli.io.file_kinds import FileKind, kind_of
from otree_cli.io.files import Output, check_destination, is_same_file
from otree_cli.io.permissions import limits_of

if TYPE_CHECKING:
    from otree_cli.evaluation.earnings import Earnings
    from otree_cli.evaluation.report import Report
    from otree_cli.logs.options import LogOptions

_SEED = option("N", "The seed of all random choices.", 0, min=0)
_REPORT = option("FILE.html", "Also write the report as a page to share.")
_JSON = flag("--json", "Print JSON.")
_RAW = flag("--raw", "Do not neutralise text that a spreadsheet would run.")
_POLICY = Argument(help="A file that `otree fit` wrote.")


def simulate(
    *,
    dataset: str = Argument(help="A data set's name, or a labelled file."),
    out: Path = option("LOG", "The log to write.", ...),
    logging: str = option("NAME", "uniform, skewed, epsilon-greedy, softmax or incumbent.", "uniform"),
    rewards: str | None = option("NAME", "binary, exact, noisy, rare or continuous."),
    label: str | None = option("COL", "A file's label. Default: the column named label, or else the last."),
    labels: str | None = shared.LABELS,
    costs: str | None = shared.COSTS,
    rows: int | None = option("N", "The size of a generated set.", min=10),
    drop: str | None = shared.DROP,
    text: str | None = shared.TEXT,
    decimal: str | None = shared.DECIMAL,
    encoding: str | None = shared.ENCODING,
    sheet: str | None = option("NAME", "A workbook's sheet."),
    seed: int = _SEED,
    raw: bool = _RAW,
) -> None:
    """Turn a labelled set into a log, which shows no label.

    Example: otree simulate pendigits --out log.csv
    """
    from otree_cli.simulation.dataset import Dataset, Reading
    from otree_cli.simulation.log_files import write_simulated_log
    from otree_cli.simulation.sources import display_name, is_named, load_source

    lists = {"labels": labels, "costs": costs, "drop": drop, "text": text}
    columns: dict[str, Any] = {key: split(names) or () for key, names in lists.items()}
    label_files = [name for name in columns["labels"] if name.lower().endswith(".xml")]
    inputs = [] if is_named(dataset) else [dataset, *label_files]
    check_destination(out, FileKind.TABLE, inputs)
    reading = Reading(label, decimal=decimal, encoding=encoding, sheet=sheet, **columns)
    with Terminal() as terminal:
        source = load_source(dataset, reading, rows=rows)
        if isinstance(source, Dataset):
            terminal.notice(f"{display_name(dataset)}: {'; '.join(source.notices())}.")
        output = Output(out, FileKind.TABLE, limits_of(inputs), terminal.notice)
        rows = write_simulated_log(source, output, logging, rewards, seed, raw, terminal)
    say(f"Wrote {rows:,} rows to {out}", err=True)


@shared.with_log_options
def fit(
    options: "LogOptions",
    logs: list[Path] = Argument(metavar="LOG...", help="The files of one log, or - for standard input."),
    out: Path = option("POLICY", "The policy file to write.", ...),
    algo: str = option("NAME", "An algorithm; `otree algos` lists them.", "auto"),
    settings: list[str] | None = option("KEY=VALUE", "A setting of the algorithm.", None, "--set"),
    start: Path | None = option("POLICY", "An online or streaming policy to go on from.", None, "--from"),
    save_recommended: bool = flag("--save-recommended", "If one action is recommended for all, save that."),
    report: Path | None = _REPORT,
    seed: int = _SEED,
    as_json: bool = _JSON,
) -> None:
    """Say what each action does, learn a policy, and recommend what to do.

    Example: otree fit log.csv --out policy.otree
    """
    from otree_cli.analysis.fitting import fit_log
    from otree_cli.analysis.report_file import check_report, write_report
    from otree_cli.io.memory import reuse_freed_memory
    from otree_cli.storage.policy_files import load_decider, save_decider

    inputs = [*logs, options.action_features]
    check_destination(out, FileKind.POLICY, inputs)
    check_report(report, out, start, inputs)
    reuse_freed_memory()
    overrides = _parse_settings(settings or [])
    initial = load_decider(start) if start else None
    with Terminal("otree_cli.analysis.rehearsal" if algo == "auto" else None) as terminal:
        decider, result = fit_log(logs, options, terminal, algo, overrides, initial, seed, save_recommended)
        terminal.progress("writing", 0, 0)
        decider.limits = limits_of(inputs, start)
        if start and is_same_file(start, out) and result.verdict == "withheld":
            remedy = "To save the new policy, give another --out."
            terminal.notice(f"The verdict is withheld, so {out} is left as it is. {remedy}")
        else:
            save_decider(decider, out, terminal.notice)
            say(f"Wrote {out}", err=True)
        write_report(report, result, decider, decider.limits, terminal.notice)
    _print_report(result, as_json)


@shared.with_log_options
def evaluate(
    options: "LogOptions",
    files: list[Path] = Argument(
        metavar="[POLICY] LOG...", help="A service's database or --decisions needs no policy."
    ),
    decisions: list[str] | None = option("COL", "Judge this column of actions. Repeat to compare."),
    probability: str | None = option("COL", "Judge a random policy, by its chance of each logged action."),
    epsilon: float | None = option("E", "Judge the policy as it plays when it explores with chance E."),
    sequential: bool = flag("--sequential", "Give intervals that hold however often you look."),
    against: Path | None = option("POLICY", "Compare with this policy, row by row."),
    plot: Path | None = option("FILE", "Draw the estimates: .png, .pdf or .svg."),
    report: Path | None = _REPORT,
    seed: int = _SEED,
    as_json: bool = _JSON,
) -> None:
    """Estimate what a policy would have earned on a log.

    Columns and prices default to those that the policy was fitted with. Given only a service's database, it
    says what the service earned over its control.

    Example: otree evaluate policy.otree fresh.csv --plot value.png
    """
    from otree_cli.analysis.earnings import databases_in, service_earnings
    from otree_cli.analysis.evaluating import evaluate_log
    from otree_cli.analysis.report_file import check_report, write_report
    from otree_cli.io.archives import check_file
    from otree_cli.io.memory import reuse_freed_memory
    from otree_cli.storage.policy_files import load_decider

    inputs = [*files, against, options.action_features]
    check_report(report, inputs)
    if plot:
        check_choice("ending for --plot", plot.suffix.lower(), [".png", ".pdf", ".svg"])
        check_destination(plot, FileKind.IMAGE, inputs, report)
    reuse_freed_memory()
    has_policy = len(files) > 1 and (not (decisions or probability) or kind_of(files[0]) == FileKind.POLICY)
    options = replace(options, probability=probability, epsilon=epsilon, sequential=sequential)
    if not has_policy and not decisions and not probability:
        if str(files[0]) != "-":
            check_file(files[0])
        if databases := databases_in(files):
            others = {"against": against, "plot": plot, "report": report}
            with Terminal():
                earnings = service_earnings(databases, options, others)
            _print_earnings(earnings, as_json)
            return
        raise InputError(
            "Give either POLICY LOG, or LOG --decisions COLUMN. For the policy that made the log, "
            "add --probability propensity."
        )
    if has_policy and databases_in(files):
        Terminal().notice(f"{files[0]} stands for its policy here. For what it earned, give it alone.")
    policy = load_decider(files.pop(0)) if has_policy else None
    rival = load_decider(against) if against else None
    with Terminal() as terminal:
        result = evaluate_log(files, options, terminal, policy, rival, decisions or [], seed)
        limits = limits_of(inputs)
        terminal.progress("writing", 0, 0)
        write_report(report, result, policy, limits, terminal.notice)
        if plot:
            from otree_cli.reports.terminal import report_figure

            figure = report_figure(result, plot.suffix.lower()[1:])
            Output(plot, FileKind.IMAGE, limits, terminal.notice).write(figure)
    _print_report(result, as_json)


def predict(
    *,
    policy: Path = _POLICY,
    contexts: Path = Argument(help="Rows with the policy's features, or - for standard input."),
    out: Path | None = option("FILE", "The CSV to write. Default: standard output."),
    keep: str | None = option("COLS | all", "Columns to carry through."),
    scores: bool = flag("--scores", "Add each action's expected reward."),
    budget: float | None = option("AMOUNT", "The most that the actions' prices may add up to."),
    cap: list[str] | None = option("ACTION=COUNT", "The most rows that may get an action."),
    epsilon: float | None = option("E", "Explore with chance E, and write propensities."),
    holdout: float | None = option(
        "SHARE", "Give this share of the units the control, and write propensities."
    ),
    unit: str | None = option("COL", "For --holdout: the customer or the like that stays held out."),
    baseline: str | None = option("ACTION", "For --holdout: the control. Default: the policy's."),
    salt: str | None = option("TEXT", "For --holdout: another text holds out other units."),
    eligible: str | None = shared.ELIGIBLE,
    action_features: Path | None = shared.ACTION_FEATURES,
    decimal: str | None = shared.DECIMAL,
    encoding: str | None = shared.ENCODING,
    sheet: list[str] | None = shared.SHEET,
    seed: int | None = option("N", "For exploring. Default: a fresh one.", min=0),
    raw: bool = _RAW,
) -> None:
    """Write an action for each row.

    With --epsilon or --holdout, and --keep all, the output is the next log once rewards are added.

    Example: otree predict policy.otree tomorrow.csv --keep id --out actions.csv
    """
    from otree_cli.deciding.prediction import Prediction, PredictOptions
    from otree_cli.io.csv_writing import writing_csv
    from otree_cli.logs.options import LogOptions
    from otree_cli.storage.policy_files import load_decider

    inputs = [policy, contexts, action_features]
    output = None
    if out:
        check_destination(out, FileKind.TABLE, inputs)
        output = Output(out, FileKind.TABLE, limits_of(inputs), Terminal().notice)
    caps = shared.amounts(cap, "--cap", "ACTION=COUNT")
    holding_out = (holdout, unit, baseline, salt)
    kept = split(keep) or []
    options = PredictOptions(kept, scores, epsilon, budget, caps, seed, *holding_out, reminds=True)
    reading = LogOptions.among(locals())
    decider = load_decider(policy)
    decider.schema = replace(decider.schema, label_type="text")
    rows = 0
    with Terminal() as terminal, writing_csv(output, raw, terminal.notice) as writer:
        for columns in Prediction(decider, contexts, reading, terminal).decisions(options):
            writer.write({name: _spell(cells) for name, cells in columns.items()})
            rows += len(columns["action"])
    if out:
        say(f"Wrote {rows:,} actions to {out}", err=True)


def explain(
    policy: Path = _POLICY,
    sql: bool = flag("--sql", "Print a rule as a CASE expression."),
    dialect: str | None = option("NAME", "The SQL's database: sqlite (the default), duckdb or postgres."),
) -> None:
    """Say what drives a policy's choices, and who gets each action.

    Example: otree explain policy.otree
    """
    from otree_cli.analysis import explaining
    from otree_cli.storage.policy_files import load_decider

    if dialect is not None and not sql:
        raise InputError("--dialect is that of the SQL, so it needs --sql.")
    decider = load_decider(policy)
    if sql:
        expression, notes = explaining.rule_sql_of(decider, "sqlite" if dialect is None else dialect)
        print(expression)
        for note in notes:
            say(f"Note: {note}", err=True)
        explanation = decider.explanation
        if explanation and explanation.recommendation and explanation.recommendation.kind != "policy":
            say(f"Note: {explanation.conclusion[-1]}", err=True)
        return
    tables = explaining.explanation_tables(decider)
    if conclusion := explaining.explanation_of(decider).conclusion:
        paragraph(" ".join(conclusion))
        say("")
    show_tables(tables)


def _spell(cells: Any) -> list[str]:
    if cells.dtype == object:
        return cast(list[str], cells.tolist())
    return ("%.12g," * len(cells) % tuple(cells.tolist())).replace("nan", "").split(",")[:-1]


def _parse_settings(entries: list[str]) -> dict[str, Any]:
    if not entries:
        return {}
    from otree_cli.algorithms.registry import merge_settings
    from otree_cli.experiments.yaml_file import parse_yaml

    if malformed := [entry for entry in entries if "=" not in entry]:
        raise InputError(f"--set takes KEY=VALUE, not {malformed[0]!r}.")
    pairs = (entry.split("=", 1) for entry in entries)
    changes = {key.strip(): parse_yaml(value, f"--set {key}").content for key, value in pairs}
    return merge_settings({}, changes)


def _print_earnings(result: "Earnings", as_json: bool) -> None:
    from otree_cli.reports.earnings import earnings_facts, earnings_tables

    if as_json:
        for note in result.notes.values():
            say(f"Note: {note}", err=True)
        print(json.dumps(result.to_json(), indent=2))
        return
    say(result.conclusion)
    say("")
    show_tables(earnings_tables(result))
    for fact in earnings_facts(result):
        paragraph(fact)


def _print_report(result: "Report", as_json: bool) -> None:
    from otree_cli.evaluation.conclusion import findings
    from otree_cli.reports.terminal import decision_facts, report_facts, report_tables

    if not as_json:
        for fact in report_facts(result):
            paragraph(fact)
        say("")
        show_tables(report_tables(result))
        for fact in decision_facts(result):
            paragraph(fact)
    for warning in result.warnings:
        say(f"Warning: {warning.message}", err=True)
    if as_json:
        for note in result.notes.values():
            say(f"Note: {note}", err=True)
        print(json.dumps(result.to_json(), indent=2))
    else:
        for finding in findings(result):
            say(finding)
