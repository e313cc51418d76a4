"""A log's actions: their names and numbers, their prices, and which of them each row allows."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from otree_cli.api.hindsight import Hindsight, RestartError
from otree_cli.api.options import LogOptions
from otree_cli.api.policy import Policy
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.log import Log
from otree_cli.features.eligibility import read_allowed
from otree_cli.features.roles import Roles, read_feedback
from otree_cli.io.spelling import fold, match_labels, sorted_labels, tidy
from otree_cli.io.table import Table

_OFTEN = 5
"""If every action and both extreme rewards come up this often in the first rows, more are unlikely."""


class ActionIndex:
    """Where the model can take new actions as they come, the list grows, in the order of first use.

    Otherwise a stream must know its actions and the range of its rewards beforehand. It takes them from its
    first rows if those look complete, starts again if they were not, and then makes a first pass.
    """

    def __init__(
        self,
        roles: Roles,
        options: LogOptions,
        earlier: Policy | None,
        hindsight: Hindsight,
        *,
        growing: bool,
    ) -> None:
        self._roles = roles
        self._options = options
        self._earlier = earlier
        self._hindsight = hindsight
        self._growing = growing
        self._counts = Counter[str]()
        self._limits = [-np.inf, np.inf]
        self._guessed = False
        self.names: list[str] = []
        self._judges_others = False
        self.reward_range = (0.0, 1.0)
        self._source = "--actions"

    def find(
        self, head: Table, first_pass: Callable[[], Iterable[Table]] | None, others: Iterable[str]
    ) -> None:
        """`others` are actions that a policy may choose, whether or not the log has them."""
        options = self._options
        rule = self._roles.rule
        stated = options.actions is not None and options.reward_range is not None
        self._counts, limits, complete = self._count([head])
        needed = not stated and (
            not self._growing or (rule == "uniform" and options.actions is None and head.actions is None)
        )
        self._guessed = bool(
            first_pass and needed and complete and self._hindsight.guess and rule != "frequency"
        )
        if first_pass and (rule == "frequency" or (needed and not self._guessed)):
            self._counts, limits, _ = self._count(first_pass())
        if options.actions is not None:
            declared = [tidy(str(action)) for action in options.actions]
            check_limit("--actions", len(declared), MAX_ACTIONS, "actions")
            self._counts = self._counts if rule == "frequency" else Counter(declared)
            self._growing = False
            self.names = sorted_labels(declared)
        elif not self._growing:
            self.names = sorted_labels(self._counts)
        extra = list(dict.fromkeys(others))
        self._judges_others = bool(extra)
        unknown = [name for name, at in zip(extra, match_labels(extra, self.names), strict=True) if at < 0]
        self.names = sorted_labels([*self.names, *unknown])
        if options.reward_range is not None:
            self._limits = limits = sorted(self._roles.sign * limit for limit in options.reward_range)
        self.prices = self._prices()
        self._found_limits = limits

    def fix(self, names: Sequence[str], source: str, *, growing: bool) -> None:
        """Number the actions as a catalogue or an earlier policy does."""
        self.names = list(names)
        self._source = source
        self._growing = growing
        self.prices = self._prices()

    def scale_rewards(self, earlier: tuple[float, float] | None) -> None:
        """For a model that takes rewards in [0, 1]. One that goes on learning keeps its `earlier` range."""
        low, high = self._limits = self._found_limits
        self.reward_range = earlier or (float(low - self.prices.max()), float(high - self.prices.min()))
        if earlier:
            self._limits = [earlier[0] + self.prices.max() - 1e-9, earlier[1] + self.prices.min() + 1e-9]

    def number(self, table: Table, names: list[str], log: Log[None]) -> Log[None]:
        """Number a chunk's actions as the whole log does; fill in what is allowed, and a rule's chances."""
        outside = (log.rewards < self._limits[0]) | (log.rewards > self._limits[1])
        if self._guessed and (outside.any() or not set(names) <= self._counts.keys()):
            self._hindsight.guess = False
            raise RestartError
        if self._growing:
            self._grow(table, names, log.actions)
        actions = np.array(match_labels(names, self.names), np.int64)[log.actions]
        if len(bad := np.flatnonzero(actions < 0)):
            raise InputError(
                f"{table.place(bad[:1])}: the action {names[log.actions[bad[0]]]!r} is not in {self._source}."
            )
        if len(bad := np.flatnonzero(outside)):
            limit = (
                "--reward-range"
                if self._options.reward_range
                else "the range that the policy was first fitted on"
            )
            raise InputError(f"{table.place(bad)}: {self._roles.outcome!r} is outside {limit}.")
        allowed, sizes = read_allowed(table, self._roles.eligible, self.names)
        if allowed is not None and len(bad := np.flatnonzero(~allowed[np.arange(len(log)), actions])):
            raise InputError(
                f"{table.place(bad)}: the logged action {self.names[actions[bad[0]]]!r} is not among "
                "those allowed."
            )
        log = replace(log, actions=actions, action_count=len(self.names), allowed=allowed)
        return log if self._roles.rule is None else replace(log, propensities=self._chances(log, sizes))

    def check_complete(self, logged: Floats, chosen: Floats, source: str) -> None:
        """What only the whole log can show."""
        self._options.prices(self.names)
        names = np.array(self.names, object)
        known = self._earlier and set(self._earlier.actions) & set(names[logged > 0])
        if self._judges_others and not known and not chosen[logged > 0].any():
            raise InputError(
                f"{source} logs none of the chosen actions: it has {listing(names[logged > 0])}, not "
                f"{listing(names[chosen > 0])}."
            )

    def _grow(self, table: Table, names: list[str], codes: Ints) -> None:
        if table.actions is not None:
            new = [str(position) for position in range(len(self.names), table.actions.counts.max(initial=0))]
        else:
            # A policy's `1` finds a log's `1.0`, but within a log, labels stay as typed.
            known = set(self.names)
            if self._earlier:
                places = match_labels(names, self._earlier.actions)
                known |= {name for name, at in zip(names, places, strict=True) if at >= 0}
            in_order = dict.fromkeys(codes.tolist()) if set(names) - known else {}
            new = [names[code] for code in in_order if names[code] not in known]
        if new:
            self.names += new
            check_limit(table.source, len(self.names), MAX_ACTIONS, "actions")
            self.prices = self._prices()

    def _chances(self, log: Log[None], sizes: Ints | None) -> Floats:
        """Until they are estimated, propensities are the actions' frequencies."""
        if self._roles.rule == "uniform":
            return np.ones(len(log)) / (len(self._counts) if sizes is None else sizes)
        counts = np.bincount(
            np.array(match_labels(list(self._counts), self.names)) + 1,
            list(self._counts.values()),
            len(self.names) + 1,
        )[1:]
        if log.allowed is None:
            return np.asarray(counts[log.actions] / self._counts.total())
        # Among the rows that allow the same actions.
        kinds = np.unique(np.packbits(log.allowed, axis=1), axis=0, return_inverse=True)[1]
        _, cells, sizes = np.unique(
            kinds * log.action_count + log.actions, return_inverse=True, return_counts=True
        )
        return np.asarray(sizes[cells] / np.bincount(kinds)[kinds])

    def _prices(self) -> Floats:
        """Those that the user gives now, or else the policy's, which are in the units of its own reward."""
        policy = self._earlier
        if (
            policy is None
            or self._options.action_cost
            or fold(policy.roles.outcome) != fold(self._roles.outcome)
        ):
            return self._options.prices(self.names, complete=not self._growing)
        return np.array([*policy.prices, 0.0])[np.array(match_labels(self.names, policy.actions), np.intp)]

    def _count(self, chunks: Iterable[Table]) -> tuple[Counter[str], list[float], bool]:
        """Each action's rows, the extreme rewards, and whether all of those came up often."""
        counts = Counter[str]()
        limits = [np.inf, -np.inf]
        complete = False
        for chunk in chunks:
            _, names, log = read_feedback(chunk, self._roles, self._options.drop_invalid)
            counts.update(dict(zip(names, np.bincount(log.actions).tolist(), strict=True)))
            check_limit(chunk.source, len(counts), MAX_ACTIONS, "actions")
            limits = [log.rewards.min(initial=limits[0]), log.rewards.max(initial=limits[1])]
            extremes = [int((log.rewards == limit).sum()) for limit in limits if not self._growing]
            complete = limits[0] < limits[1] and min([*extremes, *counts.values()]) >= _OFTEN
        return counts, limits, complete
