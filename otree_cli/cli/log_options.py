"""The options that describe a log, which `fit` and `evaluate` share. Other commands use a few."""

import functools
import inspect
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from otree_cli.cli.console import flag, option, split, with_parameters
from otree_cli.core.errors import InputError

if TYPE_CHECKING:
    from otree_cli.logs.options import LogOptions

LABELS = option("COLS|FILE.xml", "A multilabel file's labels, or Mulan's XML.")
COSTS = option("COLS", "A file's columns with each action's cost.")
DROP = option("COLS", "Columns that are no features.")
TEXT = option("COLS", "Columns to read as categories.")
ELIGIBLE = option("COL", "Each row's allowed actions, as A|B.")
ACTION_FEATURES = option("FILE", "A table of the actions, and their own features.")
SHEET = option("NAME | all", "A workbook's sheet. Repeat for several.")
DECIMAL = option("point|comma", "The file's decimal mark.")
ENCODING = option("NAME", "The text's encoding, such as cp1251.")
_PROPENSITY = option("COL", "The action's chance, or uniform, frequency or estimate. Default: propensity.")


def log_options(
    *,
    action: str | None = option("COL", "The action taken. Default: action."),
    reward: str | None = option("COL", "What it paid. Default: reward."),
    cost: str | None = option("COL", "What it cost, in place of a reward."),
    propensity: str | None = _PROPENSITY,
    unit: str | None = option("COL | none", "The customer or the like that rows share. Default: found."),
    time: str | None = option("COL | none", "When each action was taken. Default: found."),
    baseline: str | None = option("ACTION | best | logged", "The control, or what else to beat."),
    weight: str | None = option("COL", "In a table of totals, each row's count."),
    success: str | None = option("VALUE", "The outcome that counts as a reward of 1."),
    eligible: str | None = ELIGIBLE,
    action_features: Path | None = ACTION_FEATURES,
    sheet: list[str] | None = SHEET,
    features: str | None = option("COLS", "Use these columns alone as features."),
    drop: str | None = DROP,
    text: str | None = TEXT,
    action_cost: list[str] | None = option("ACTION=PRICE|COL", "An action's price. Repeat for each."),
    decimal: str | None = DECIMAL,
    encoding: str | None = ENCODING,
    drop_invalid: bool = flag("--drop-invalid", "Skip rows with no usable action, reward or propensity."),
    clip: float | None = option("P", "Raise smaller propensities to P."),
    actions: str | None = option("A,B,... | K", "For a stream: its actions, or K for 1 to K."),
    reward_range: str | None = option("LOW,HIGH", "For a stream: the range of its rewards or costs."),
    outcome: list[str] | None = option("COL", "A further outcome to report. Repeat for each."),
    worth: list[str] | None = option("COL=AMOUNT", "Make the reward a sum of outcomes. Repeat for each."),
    guardrail: list[str] | None = option(
        "'COL>=-0.01' | none", "Bound an outcome's change from the control."
    ),
    by: str | None = option("COL", "Also give the effects for each value of this column."),
    min_effect: str | None = option("AMOUNT | PERCENT%", "Size the next test to show this effect."),
    winsorize: float | None = option("QUANTILE", "Cap the rewards at this quantile, such as 0.999."),
    per_unit: str | None = option(
        "sum | max | mean | none", "Make each unit one row, with this of its outcomes."
    ),
    sampling_weight: str | None = option("COL", "1 over the chance that the row was kept."),
    blank_reward: float | None = option("VALUE", "What a blank reward or outcome means, such as 0."),
) -> "LogOptions":
    arguments = dict(locals())
    from otree_cli.logs.options import LogOptions

    names = split(actions)
    if names and len(names) == 1 and names[0].isdecimal():
        names = [str(number + 1) for number in range(min(int(names[0]), 100_000))]
    if reward_range is not None:
        ends = reward_range.replace(":", ",").partition(",")[::2]
        problem = f"--reward-range takes LOW,HIGH, not {reward_range!r}."
        arguments["reward_range"] = [_number(end, problem) for end in ends]
    arguments.update(features=split(features), drop=split(drop) or (), text=split(text) or (), actions=names)
    prices = _pairs(action_cost, "--action-cost", "ACTION=PRICE or ACTION=COL")
    arguments["action_cost"] = {action: _number_or_name(price) for action, price in prices.items()}
    arguments["worth"] = amounts(worth, "--worth", "COL=AMOUNT")
    arguments.update(outcome=outcome or (), guardrail=guardrail or ())
    return LogOptions(**arguments)


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put the options of `log_options` in place of a command's parameter `options`."""
    shared = inspect.signature(log_options).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = log_options(**{name: arguments.pop(name) for name in shared})
        command(options=options, **arguments)

    return with_parameters(run, command, log_options)


def amounts(entries: list[str] | None, option_name: str, form: str) -> dict[Hashable, float]:
    """Parse a repeated NAME=NUMBER option."""
    pairs = _pairs(entries, option_name, form).items()
    return {name: _number(text, f"{option_name} takes {form}, not '{name}={text}'.") for name, text in pairs}


def _pairs(entries: list[str] | None, option_name: str, form: str) -> dict[str, str]:
    pairs = {}
    for entry in entries or []:
        name, _, value = entry.rpartition("=")
        if not name or not value:
            raise InputError(f"{option_name} takes {form}, not {entry!r}.")
        if name in pairs:
            raise InputError(f"{option_name} names {name!r} twice.")
        pairs[name] = value
    return pairs


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _number(text: str, problem: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(problem) from None
