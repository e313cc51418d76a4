"""The options that `fit` and `evaluate` share."""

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
    baseline: str | None = option("ACTION | best | logged", "What to beat. Default: the best single action."),
    weight: str | None = option("COL", "How many rows each row stands for."),
    success: str | None = option("VALUE", "The outcome that counts as a reward of 1."),
    eligible: str | None = ELIGIBLE,
    action_features: Path | None = ACTION_FEATURES,
    sheet: list[str] | None = SHEET,
    features: str | None = option("COLS", "Use these columns alone as features."),
    drop: str | None = DROP,
    text: str | None = TEXT,
    action_cost: list[str] | None = option("ACTION=PRICE", "An action's price. Repeat for each."),
    decimal: str | None = DECIMAL,
    encoding: str | None = ENCODING,
    drop_invalid: bool = flag("--drop-invalid", "Skip rows with no usable action, reward or propensity."),
    clip: float | None = option("P", "Raise smaller propensities to P."),
    actions: str | None = option("A,B,... | K", "For a stream: its actions, or K for 1 to K."),
    reward_range: str | None = option("LOW,HIGH", "For a stream: the range of its rewards or costs."),
) -> "LogOptions":
    given = dict(locals())
    from otree_cli.logs.options import LogOptions

    names = split(actions)
    if names and len(names) == 1 and names[0].isdecimal():
        names = [str(number + 1) for number in range(min(int(names[0]), 100_000))]
    if reward_range is not None:
        ends = reward_range.replace(":", ",").partition(",")[::2]
        problem = f"--reward-range takes LOW,HIGH, not {reward_range!r}."
        given["reward_range"] = [_number(end, problem) for end in ends]
    given.update(features=split(features), drop=split(drop) or (), text=split(text) or (), actions=names)
    given.update(action_cost=amounts(action_cost, "--action-cost", "PRICE"))
    return LogOptions(**given)


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put the options of `log_options` in place of a command's parameter `options`."""
    shared = inspect.signature(log_options).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = log_options(**{name: arguments.pop(name) for name in shared})
        command(options=options, **arguments)

    return with_parameters(run, command, log_options)


def amounts(entries: list[str] | None, given_as: str, unit: str) -> dict[Hashable, float]:
    """A number for each action, from a repeated option."""
    found: dict[Hashable, float] = {}
    for entry in entries or []:
        name, _, amount = entry.rpartition("=")
        if name in found:
            raise InputError(f"{given_as} names {name!r} twice.")
        found[name] = _number(amount if name else "", f"{given_as} takes ACTION={unit}, not {entry!r}.")
    return found


def _number(text: str, problem: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(problem) from None
