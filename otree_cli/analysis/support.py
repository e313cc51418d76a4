"""Which actions and choices a log can vouch for, and the warnings where it cannot."""

from collections.abc import Sequence

import numpy as np

from otree_cli.analysis.sample import Sample
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import LogWarning, listing
from otree_cli.evaluation.checks import MOST_UNSUPPORTED, AssignmentChecks, overlap_warning
from otree_cli.evaluation.evaluator import Evaluator
from otree_cli.logs.periods import Periods
from otree_cli.logs.schema import LogSchema

_MOST_THIN = 0.05
"""The share of periods and actions with next to no chance, up to which all count as having run throughout."""


class Support:
    """Checks on the complete sample of a log. `periods` are there if its propensities change with time."""

    def __init__(
        self,
        sample: Sample,
        actions: list[str],
        schema: LogSchema,
        periods: Periods | None,
        dropped: Sequence[str],
        learned: bool,
    ) -> None:
        self._scored = sample.scored
        self._actions = actions
        self._barred = schema.barred
        periods = periods and periods.for_actions(actions)
        thin = None if periods is None else periods.thin[sample.scored.periods]
        self.has_starved = periods is not None and periods.thin.mean() > _MOST_THIN
        """Whether actions had so little chance at times that only adaptive estimates can be trusted."""
        self.withdrawn = np.zeros(len(actions), bool) if periods is None else periods.withdrawn
        self.checks = AssignmentChecks(
            sample.as_logged, sample.balance_columns, actions, schema.roles, dropped, thin, learned
        )

    def actions_to_bar(self, evaluator: Evaluator) -> tuple[str, ...]:
        """The actions that did not run throughout, if a learned policy leans on them and two others did."""
        partial = evaluator.retired | ~evaluator.supported
        if not partial.any() or (evaluator.known & ~partial).sum() < 2:
            return ()
        lacks_support = self.checks.lack_support(self._choices(evaluator)["the policy"])
        if not lacks_support and not evaluator.shares[evaluator.retired].any():
            return ()
        return tuple(self._actions[action] for action in np.flatnonzero(partial))

    def warnings(self, evaluator: Evaluator, chances_are_stated: bool) -> list[LogWarning]:
        choices = self._choices(evaluator)
        if evaluator.baseline is not None:
            choices["the baseline"] = np.full(len(self._scored.log), evaluator.baseline)
        warnings = self.checks.warnings(choices, self._scored.chances, chances_are_stated)
        unlogged = evaluator.shares[evaluator.tally.counts == 0].sum()
        has_overlap = all(warning.code != "no_overlap" for warning in warnings)
        if unlogged > MOST_UNSUPPORTED and evaluator.tally.named and has_overlap:
            warnings.append(overlap_warning(unlogged, "the policy"))
        return warnings + self._partial_actions(evaluator)

    def _choices(self, evaluator: Evaluator) -> dict[str, Ints]:
        """What each policy chooses, by its name."""
        first, *others = self._scored.choices
        if evaluator.constant is not None:
            first = np.full(len(first), evaluator.constant)
        return {"the policy": first} | {f"policy {number}": chosen for number, chosen in enumerate(others, 2)}

    def _partial_actions(self, evaluator: Evaluator) -> list[LogWarning]:
        partial = evaluator.retired | np.isin(self._actions, self._barred)
        if not partial.any():
            return []
        names = listing((repr(self._actions[action]) for action in np.flatnonzero(partial)), 5)
        cause = f"The log stopped giving {names} before its end"
        remedy = ""
        if (evaluator.retired != partial).any():
            columns = listing(map(repr, self.checks.columns_without(partial)), 3)
            cause = f"Some rows{f' (see {columns})' if columns else ''} had no chance of {names}"
            remedy = " If that is a rule, state it with --eligible."
        chosen = "recommended or chosen by the policy" if self._barred else "recommended"
        return [LogWarning("partial_actions", f"{cause}, so only the other actions can be {chosen}.{remedy}")]
