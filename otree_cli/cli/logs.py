"""`otree simulate`, `fit`, `evaluate` and `predict`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from otree_cli.cli.console import Terminal, paragraph, say, show_tables, split
from otree_cli.core.errors import InputError, check_choice
from otree_cli.io.files import check_destination, write_bytes

if TYPE_CHECKING:
    from otree_cli.api.options import LogOptions
    from otree_cli.reports.judgement import Judgement

Action = Annotated[str | None, Option(metavar="COL", help="The action taken. Default: action.")]
Reward = Annotated[str | None, Option(metavar="COL", help="What it paid. Default: reward.")]
Cost = Annotated[str | None, Option(metavar="COL", help="What it cost, in place of a reward.")]
Propensity = Annotated[
    str | None,
    Option(
        metavar="COL", help="The action's chance, or uniform, frequency or estimate. Default: propensity."
    ),
]
Features = Annotated[str | None, Option(metavar="COLS", help="Use these columns alone as features.")]
Drop = Annotated[str | None, Option(metavar="COLS", help="Columns that are no features.")]
Text = Annotated[str | None, Option(metavar="COLS", help="Columns to read as categories.")]
ActionCost = Annotated[
    list[str] | None, Option(metavar="ACTION=PRICE", help="An action's price. Repeat for each.")
]
Decimal = Annotated[str | None, Option(metavar="point|comma", help="The file's decimal mark.")]
DropInvalid = Annotated[
    bool, Option("--drop-invalid", help="Skip rows with no usable action, reward or propensity.")
]
Clip = Annotated[float | None, Option(metavar="P", help="Raise smaller propensities to P.")]
Actions = Annotated[
    str | None, Option(metavar="A,B,... | K", help="For a stream: its actions, or K for 1 to K.")
]
RewardRange = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="For a stream: the range of its rewards or costs.")
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of all random choices.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Raw = Annotated[bool, Option("--raw", help="Do not neutralise text that a spreadsheet would run.")]


def simulate(
    dataset: Annotated[str, Argument(help="A data set's name, or a labelled file.")],
    out: Annotated[Path, Option(metavar="LOG", help="The log to write.")],
    logging: Annotated[str, Option(metavar="NAME", help="uniform, skewed or epsilon-greedy.")] = "uniform",
    rewards: Annotated[str, Option(metavar="NAME", help="binary, noisy, rare or continuous.")] = "binary",
    label: Annotated[
        str | None, Option(metavar="COL", help="A file's label. Default: its last column.")
    ] = None,
    rows: Annotated[int | None, Option(metavar="N", min=10, help="The size of a generated set.")] = None,
    drop: Drop = None,
    text: Text = None,
    decimal: Decimal = None,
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
    )
    if isinstance(source, Dataset):
        Terminal().notice(f"{display_name(dataset)}: {'; '.join(source.notices())}.")
    rows = write_simulated_log(source, out, logging, rewards, seed, raw, Terminal())
    say(f"Wrote {rows:,} rows to {out}", err=True)


def fit(
    log: Annotated[Path, Argument(help="A table of contexts, actions and rewards, or Vowpal Wabbit text.")],
    out: Annotated[Path, Option(metavar="POLICY", help="The policy file to write.")],
    algo: Annotated[
        str, Option(metavar="NAME", help="An offline algorithm. offset-linear streams.")
    ] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the algorithm.")
    ] = None,
    action: Action = None,
    reward: Reward = None,
    cost: Cost = None,
    propensity: Propensity = None,
    features: Features = None,
    drop: Drop = None,
    text: Text = None,
    action_cost: ActionCost = None,
    decimal: Decimal = None,
    drop_invalid: DropInvalid = False,
    clip: Clip = None,
    actions: Actions = None,
    reward_range: RewardRange = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Learn a policy from a log, and say whether it beats the best single action.

    Example: otree fit log.csv --out policy.otree
    """
    options = _options(locals())
    from otree_cli.api.fitting import fit_log

    check_destination(out, log)
    with Terminal() as terminal:
        policy, judgement = fit_log(log, algo, _settings(settings or []), seed, options, terminal)
    policy.save(out)
    say(f"Wrote {out}", err=True)
    _report(judgement, as_json)


def evaluate(
    files: Annotated[list[Path], Argument(metavar="[POLICY] LOG", help="With --decisions, the log alone.")],
    decisions: Annotated[str | None, Option(metavar="COL", help="Judge this column of actions.")] = None,
    action: Action = None,
    reward: Reward = None,
    cost: Cost = None,
    propensity: Propensity = None,
    features: Features = None,
    drop: Drop = None,
    text: Text = None,
    action_cost: ActionCost = None,
    decimal: Decimal = None,
    drop_invalid: DropInvalid = False,
    clip: Clip = None,
    actions: Actions = None,
    reward_range: RewardRange = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the estimates: .png, .pdf or .svg.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Estimate what a policy would have earned on a log.

    Columns and prices default to those that the policy was fitted with.

    Example: otree evaluate policy.otree fresh.csv --plot value.png
    """
    options = _options(locals())
    from otree_cli.api.evaluation import evaluate_log
    from otree_cli.api.policy import load_policy

    if len(files) != (2 if decisions is None else 1):
        raise InputError("Give either POLICY LOG, or LOG --decisions COLUMN.")
    if plot:
        check_choice("ending for --plot", plot.suffix.lower(), [".png", ".pdf", ".svg"])
        check_destination(plot, *files)
    policy = load_policy(files[0]) if decisions is None else None
    with Terminal() as terminal:
        judgement = evaluate_log(policy, files[-1], decisions, seed, options, terminal)
    if plot:
        write_bytes(plot, judgement.figure(plot.suffix.lower()[1:]))
    _report(judgement, as_json)


def predict(
    policy: Annotated[Path, Argument(help="A file that `otree fit` wrote.")],
    contexts: Annotated[Path, Argument(help="Rows with the policy's features.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The CSV to write. Default: standard output.")
    ] = None,
    keep: Annotated[str | None, Option(metavar="COLS | all", help="Columns to carry through.")] = None,
    epsilon: Annotated[
        float | None, Option(metavar="E", help="Explore with chance E, and write propensities.")
    ] = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    raw: Raw = False,
) -> None:
    """Write an action for each row.

    With --epsilon and --keep all, the output is the next log once rewards are added.

    Example: otree predict policy.otree tomorrow.csv --keep id --out actions.csv
    """
    from otree_cli.api.policy import load_policy
    from otree_cli.api.prediction import write_decisions
    from otree_cli.io.source import Input
    from otree_cli.io.writing import writing_csv

    if out:
        check_destination(out, policy, contexts)
    loaded = load_policy(policy)
    with Terminal() as terminal, writing_csv(out, raw, terminal.notice) as writer:
        rows = write_decisions(
            loaded,
            Input(contexts, decimal, loaded.decimal_comma),
            writer,
            split(keep) or [],
            epsilon,
            seed,
            terminal,
        )
    if out:
        say(f"Wrote {rows:,} actions to {out}", err=True)


def _options(arguments: dict[str, Any]) -> "LogOptions":
    """The options that `fit` and `evaluate` share, from either command's arguments."""
    from otree_cli.api.options import LogOptions

    plain = {
        name: arguments[name]
        for name in ("action", "reward", "cost", "propensity", "decimal", "drop_invalid", "clip")
    }
    prices = {}
    for entry in arguments["action_cost"] or []:
        name, _, price = entry.rpartition("=")
        if name in prices:
            raise InputError(f"--action-cost gives {name!r} two prices.")
        prices[name] = _number(price if name else "", f"--action-cost takes ACTION=PRICE, not {entry!r}.")
    actions, limits = split(arguments["actions"]), None
    if actions and len(actions) == 1 and actions[0].isdecimal():
        actions = [str(number + 1) for number in range(min(int(actions[0]), 100_000))]
    if arguments["reward_range"] is not None:
        low, _, high = arguments["reward_range"].replace(":", ",").partition(",")
        problem = f"--reward-range takes LOW,HIGH, not {arguments['reward_range']!r}."
        limits = (_number(low, problem), _number(high, problem))
    return LogOptions(
        features=split(arguments["features"]),
        drop=split(arguments["drop"]) or (),
        text=split(arguments["text"]) or (),
        action_cost=prices,
        actions=actions,
        reward_range=limits,
        **plain,
    )


def _number(text: str, problem: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(problem) from None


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
    if not as_json:
        for fact in judgement.facts():
            paragraph(fact)
        say("")
        show_tables(judgement.tables())
    for warning in judgement.warnings:
        say(f"Warning: {warning.message}", err=True)
    if as_json:
        print(json.dumps(judgement.to_json(), indent=2))
    else:
        say(judgement.conclusion)
