"""The options that `fit` and `evaluate` share."""

import functools
import inspect
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from otree_cli.cli.console import split
from otree_cli.core.errors import InputError

if TYPE_CHECKING:
    from otree_cli.logs.options import LogOptions

Drop = Annotated[str | None, Option(metavar="COLS", help="Columns that are no features.")]
Text = Annotated[str | None, Option(metavar="COLS", help="Columns to read as categories.")]
Eligible = Annotated[str | None, Option(metavar="COL", help="Each row's allowed actions, as A|B.")]
ActionTable = Annotated[
    Path | None, Option(metavar="FILE", help="A table of the actions, and their own features.")
]
Sheet = Annotated[
    list[str] | None, Option(metavar="NAME | all", help="A workbook's sheet. Repeat for several.")
]
Decimal = Annotated[str | None, Option(metavar="point|comma", help="The file's decimal mark.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text's encoding, such as cp1251.")]


def log_options(
    *,
    action: Annotated[str | None, Option(metavar="COL", help="The action taken. Default: action.")] = None,
    reward: Annotated[str | None, Option(metavar="COL", help="What it paid. Default: reward.")] = None,
    cost: Annotated[str | None, Option(metavar="COL", help="What it cost, in place of a reward.")] = None,
    propensity: Annotated[
        str | None,
        Option(
            metavar="COL", help="The action's chance, or uniform, frequency or estimate. Default: propensity."
        ),
    ] = None,
    unit: Annotated[
        str | None,
        Option(metavar="COL | none", help="The customer or the like that rows share. Default: found."),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL | none", help="When each action was taken. Default: found.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="ACTION | best | logged", help="What to beat. Default: the best single action."),
    ] = None,
    weight: Annotated[str | None, Option(metavar="COL", help="How many rows each row stands for.")] = None,
    success: Annotated[
        str | None, Option(metavar="VALUE", help="The outcome that counts as a reward of 1.")
    ] = None,
    eligible: Eligible = None,
    action_features: ActionTable = None,
    sheet: Sheet = None,
    features: Annotated[
        str | None, Option(metavar="COLS", help="Use these columns alone as features.")
    ] = None,
    drop: Drop = None,
    text: Text = None,
    action_cost: Annotated[
        list[str] | None, Option(metavar="ACTION=PRICE", help="An action's price. Repeat for each.")
    ] = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    drop_invalid: Annotated[
        bool, Option("--drop-invalid", help="Skip rows with no usable action, reward or propensity.")
    ] = False,
    clip: Annotated[float | None, Option(metavar="P", help="Raise smaller propensities to P.")] = None,
    actions: Annotated[
        str | None, Option(metavar="A,B,... | K", help="For a stream: its actions, or K for 1 to K.")
    ] = None,
    reward_range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="For a stream: the range of its rewards or costs.")
    ] = None,
) -> "LogOptions":
    given = dict(locals())
    from otree_cli.logs.options import LogOptions

    names = split(actions)
    if names and len(names) == 1 and names[0].isdecimal():
        names = [str(number + 1) for number in range(min(int(names[0]), 100_000))]
    if reward_range is not None:
        ends = reward_range.replace(":", ",").partition(",")[::2]
        given["reward_range"] = [
            _number(end, f"--reward-range takes LOW,HIGH, not {reward_range!r}.") for end in ends
        ]
    lists = {
        "features": split(features),
        "drop": split(drop) or (),
        "text": split(text) or (),
        "actions": names,
    }
    given.update(lists, action_cost=amounts(action_cost, "--action-cost", "PRICE"))
    return LogOptions(**given)


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put the options of `log_options` in place of a command's parameter `options`."""
    shared = inspect.signature(log_options).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = log_options(**{name: arguments.pop(name) for name in shared})
        command(options=options, **arguments)

    own = [
        parameter for name, parameter in inspect.signature(command).parameters.items() if name != "options"
    ]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def amounts(entries: list[str] | None, option: str, unit: str) -> dict[Hashable, float]:
    """A number for each action, from a repeated option."""
    found: dict[Hashable, float] = {}
    for entry in entries or []:
        name, _, amount = entry.rpartition("=")
        if name in found:
            raise InputError(f"{option} names {name!r} twice.")
        found[name] = _number(amount if name else "", f"{option} takes ACTION={unit}, not {entry!r}.")
    return found


def _number(text: str, problem: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(problem) from None
