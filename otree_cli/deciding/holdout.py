"""`predict --holdout`: the next experiment, in which some units keep the control."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, check_choice
from otree_cli.core.log import ActionSet
from otree_cli.core.seeds import derive_seed
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.effects import named_control
from otree_cli.features.columns import read_categories
from otree_cli.features.hashing import scramble
from otree_cli.io.spelling import MISSING, match_labels
from otree_cli.io.table import Table
from otree_cli.logs.structure import unit_keys


@dataclass(frozen=True)
class Holdout:
    """Gives a `share` of units the control, by a hash of unit and salt, so the same ones every day."""

    share: float
    unit: str
    control: int
    salt: str

    @classmethod
    def of(cls, decider: Decider, share: float, unit: str, baseline: str | None, salt: str) -> Self:
        actions = decider.schema.actions
        if not decider.schema.named_actions:
            raise InputError(
                "--holdout needs a control that means the same on every row. Here each has its own."
            )
        if baseline is not None and match_labels([baseline], actions)[0] < 0:
            check_choice("baseline", baseline, actions)
        stated = match_labels([baseline or decider.control or ""], actions)[0]
        controls = [stated] if stated >= 0 else named_control(actions)
        if not controls:
            raise InputError(
                "This policy has no control. Name what held-out rows get, with --baseline ACTION."
            )
        return cls(share, unit, controls[0], salt)

    def assign(self, table: Table, chosen: Ints, offered: ActionSet) -> tuple[Ints, Floats]:
        """The actions and their propensities. A row that does not allow the control is never held out."""
        if len(blank := np.flatnonzero(read_categories(table, self.unit, MISSING).codes < 0)):
            raise InputError(f"{table.place(blank)}: {self.unit!r} is missing, and --holdout goes by it.")
        hashes = scramble(unit_keys(table, self.unit) ^ np.uint64(derive_seed("holdout", self.salt)))
        randomised = (chosen != self.control) & offered.allowed_mask[:, self.control]
        held_out = randomised & (hashes / 2**64 < self.share)
        propensities = np.where(held_out, self.share, np.where(randomised, 1 - self.share, 1))
        return np.where(held_out, self.control, chosen), propensities
