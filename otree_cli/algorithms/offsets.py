"""The choices of offset: a constant, `mean` or `learned`."""

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import check_choice, check_number
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random


def check_offset(offset: float | str, names: tuple[str, ...] = ("mean", "learned")) -> None:
    if isinstance(offset, str):
        check_choice("offset", offset, names)
    else:
        check_number("offset", offset, 0, 1)


def resolve_offset(offset: float | str, log: Log, random: Random) -> float | Floats:
    """Always from the whole log: the rows that reach a node are mostly rewarded ones."""
    if offset == "learned":
        from otree_cli.learners.stacking import cross_fit_rewards

        return cross_fit_rewards(log, random)
    return float(log.rewards.mean() if offset == "mean" else offset)
