"""`otree simulate`, `fit`, `evaluate`, `predict` and `explain`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from otree_cli.cli.console import Terminal, paragraph, say, show_tables, split
from otree_cli.cli.log_options import (
    ActionTable,
    Decimal,
    Drop,
    Eligible,
    Encoding,
    Sheet,
    Text,
    amounts,
    with_log_options,
)
from otree_cli.core.errors import InputError, check_choice
from otree_cli.io.files import check_destination, write_bytes

if TYPE_CHECKING:
    from otree_cli.evaluation.judgement import Judgement
    from otree_cli.logs.options import LogOptions

Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of all random choices.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write the report as a page to share.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Raw = Annotated[bool, Option("--raw", help="Do not neutralise text that a spreadsheet would run.")]


def simulate(
    *,
    dataset: Annotated[str, Argument(help="A data set's name, or a labelled file.")],
    out: Annotated[Path, Option(metavar="LOG", help="The log to write.")],
    logging: Annotated[
        str, Option(metavar="NAME", help="uniform, skewed, epsilon-greedy, softmax or incumbent.")
    ] = "uniform",
    rewards: Annotated[str, Option(metavar="NAME", help="binary, noisy, rare or continuous.")] = "binary",
    label: Annotated[
        str | None, Option(metavar="COL", help="A file's label. Default: its last column.")
    ] = None,
    rows: Annotated[int | None, Option(metavar="N", min=10, help="The size of a generated set.")] = None,
    drop: Drop = None,
    text: Text = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet.")] = None,
    seed: Seed = 0,
    raw: Raw = False,
) -> None:
    """Turn a labelled set into a log, which shows no label.

    Example: otree simulate pendigits --out log.csv
    """
    from otree_cli.api.simulating import write_simulated_log
    from otree_cli.features.selection import Selection
    from otree_cli.simulation.dataset import Dataset
    from otree_cli.simulation.sources import display_name, load_source

    check_destination(out, Path(dataset))
    source = load_source(
        dataset,
        rows=rows,
        label=label,
        selection=Selection(None, split(drop) or (), split(text) or ()),
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
    )
    if isinstance(source, Dataset):
        Terminal().notice(f"{display_name(dataset)}: {'; '.join(source.notices())}.")
    rows = write_simulated_log(source, out, logging, rewards, seed, raw, Terminal())
    say(f"Wrote {rows:,} rows to {out}", err=True)


@with_log_options
def fit(
    options: "LogOptions",
    *,
    logs: Annotated[
        list[Path], Argument(metavar="LOG...", help="The files of one log, or - for standard input.")
    ],
    out: Annotated[Path, Option(metavar="POLICY", help="The policy file to write.")],
    algo: Annotated[str, Option(metavar="NAME", help="An algorithm; `otree algos` lists them.")] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the algorithm.")
    ] = None,
    start: Annotated[
        Path | None, Option("--from", metavar="POLICY", help="A streaming policy to go on from.")
    ] = None,
    report: Report = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Learn a policy from a log, and say whether it beats the best single action.

    Example: otree fit log.csv --out policy.otree
    """
    from otree_cli.api.explaining import check_report, write_report
    from otree_cli.api.fitting import fit_log
    from otree_cli.api.policy_files import load_decider, save_decider

    inputs = [*logs, options.action_features] if isinstance(options.action_features, Path) else logs
    check_destination(out, *inputs)
    check_report(report, out, start, inputs)
    given = _settings(settings or [])
    earlier = load_decider(start) if start else None
    with Terminal() as terminal:
        decider, judgement = fit_log(
            logs, options, terminal, algo=algo, settings=given, earlier=earlier, seed=seed
        )
    save_decider(decider, out)
    say(f"Wrote {out}", err=True)
    write_report(report, judgement, decider)
    _report(judgement, as_json)


@with_log_options
def evaluate(
    options: "LogOptions",
    files: Annotated[
        list[Path], Argument(metavar="[POLICY] LOG...", help="With --decisions, the policy may be left out.")
    ],
    decisions: Annotated[
        list[str] | None, Option(metavar="COL", help="Judge this column of actions. Repeat to compare.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="POLICY", help="Compare with this policy, row by row.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the estimates: .png, .pdf or .svg.")
    ] = None,
    report: Report = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate what a policy would have earned on a log.

    Columns and prices default to those that the policy was fitted with.

    Example: otree evaluate policy.otree fresh.csv --plot value.png
    """
    from otree_cli.api.evaluation import evaluate_log
    from otree_cli.api.explaining import check_report, write_report
    from otree_cli.api.policy_files import load_decider
    from otree_cli.api.storage import is_policy_file

    inputs = [path for path in (*files, against, options.action_features) if isinstance(path, Path)]
    check_report(report, inputs)
    has_policy = len(files) > 1 and (not decisions or is_policy_file(files[0]))
    if not has_policy and not decisions:
        raise InputError("Give either POLICY LOG, or LOG --decisions COLUMN.")
    policy = load_decider(files.pop(0)) if has_policy else None
    other = load_decider(against) if against else None
    if plot:
        check_choice("ending for --plot", plot.suffix.lower(), [".png", ".pdf", ".svg"])
        check_destination(plot, *inputs)
    with Terminal() as terminal:
        judgement = evaluate_log(
            files, options, terminal, first=policy, against=other, decisions=decisions or [], seed=seed
        )
    write_report(report, judgement, policy)
    if plot:
        from otree_cli.reports.judgement import judgement_figure

        write_bytes(plot, judgement_figure(judgement, plot.suffix.lower()[1:]))
    _report(judgement, as_json)


def predict(
    *,
    policy: Annotated[Path, Argument(help="A file that `otree fit` wrote.")],
    contexts: Annotated[Path, Argument(help="Rows with the policy's features, or - for standard input.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The CSV to write. Default: standard output.")
    ] = None,
    keep: Annotated[str | None, Option(metavar="COLS | all", help="Columns to carry through.")] = None,
    scores: Annotated[bool, Option("--scores", help="Add each action's expected reward.")] = False,
    budget: Annotated[
        float | None, Option(metavar="AMOUNT", help="The most that the actions' prices may add up to.")
    ] = None,
    cap: Annotated[
        list[str] | None, Option(metavar="ACTION=COUNT", help="The most rows that may get an action.")
    ] = None,
    epsilon: Annotated[
        float | None, Option(metavar="E", help="Explore with chance E, and write propensities.")
    ] = None,
    eligible: Eligible = None,
    action_features: ActionTable = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="For exploring. Default: a fresh one.")
    ] = None,
    raw: Raw = False,
) -> None:
    """Write an action for each row.

    With --epsilon and --keep all, the output is the next log once rewards are added.

    Example: otree predict policy.otree tomorrow.csv --keep id --out actions.csv
    """
    from otree_cli.api.policy_files import load_decider
    from otree_cli.api.prediction import Prediction, PredictOptions
    from otree_cli.io.files import writing_csv
    from otree_cli.logs.options import LogOptions

    if out:
        check_destination(out, policy, contexts, *filter(None, [action_features]))
    caps = amounts(cap, "--cap", "COUNT")
    options = PredictOptions(
        keep=split(keep) or [], scores=scores, epsilon=epsilon, budget=budget, cap=caps, seed=seed
    )
    reading = LogOptions(
        eligible=eligible,
        action_features=action_features,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet or (),
    )
    decider = load_decider(policy)
    decider.schema = replace(decider.schema, label_type="text")
    rows = 0
    with Terminal() as terminal, writing_csv(out, raw, terminal.notice) as writer:
        for columns in Prediction(decider, contexts, reading, terminal).decisions(options):
            writer.write({name: _spell(cells) for name, cells in columns.items()})
            rows += len(columns["action"])
    if out:
        say(f"Wrote {rows:,} actions to {out}", err=True)


def explain(
    policy: Annotated[Path, Argument(help="A file that `otree fit` wrote.")],
    sql: Annotated[bool, Option("--sql", help="Print a rule as one CASE expression.")] = False,
) -> None:
    """Say what drives a policy's choices, and who gets each action.

    Example: otree explain policy.otree
    """
    from otree_cli.api import explaining
    from otree_cli.api.policy_files import load_decider

    if sql:
        print(explaining.sql_of(load_decider(policy)))
    else:
        show_tables(explaining.explanation_tables(load_decider(policy)))


def _spell(cells: Any) -> list[str]:
    if cells.dtype == object:
        return list(cells.tolist())
    return [f"{number:.12g}" if number == number else "" for number in cells.tolist()]


def _settings(entries: list[str]) -> dict[str, Any]:
    if not entries:
        return {}
    from otree_cli.algorithms.registry import merge_settings
    from otree_cli.experiments.yaml_file import parse_yaml

    if malformed := [entry for entry in entries if "=" not in entry]:
        raise InputError(f"--set takes KEY=VALUE, not {malformed[0]!r}.")
    pairs = (entry.split("=", 1) for entry in entries)
    return merge_settings(
        {}, {key.strip(): parse_yaml(value, f"--set {key}").content for key, value in pairs}
    )


def _report(judgement: "Judgement", as_json: bool) -> None:
    from otree_cli.reports.judgement import decision_facts, judgement_facts, judgement_tables

    if not as_json:
        for fact in judgement_facts(judgement):
            paragraph(fact)
        say("")
        show_tables(judgement_tables(judgement))
        for fact in decision_facts(judgement):
            paragraph(fact)
    for warning in judgement.warnings:
        say(f"Warning: {warning.message}", err=True)
    if as_json:
        for note in judgement.notes.values():
            say(f"Note: {note}", err=True)
        print(json.dumps(judgement.to_json(), indent=2))
    else:
        say(judgement.conclusion)
