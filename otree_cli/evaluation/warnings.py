"""The warnings that a tally shows, and which warnings leave no verdict."""

import numpy as np

from otree_cli.core.actions import usable_actions
from otree_cli.core.errors import LogWarning, listing
from otree_cli.evaluation.tally import Tally
from otree_cli.io.spelling import similar_labels
from otree_cli.logs.roles import Roles

_WRONG_ASSIGNMENT = {"not_uniform", "weights_off", "unbalanced", "drifting_split", "no_overlap"}
WITHHOLDING = frozenset({"leak", "sorted_log", "summed_rewards", "repeated_rows", *_WRONG_ASSIGNMENT})
INSUFFICIENT = frozenset({"few_rewards", "heavy_tails", "few_units"})
LEAST_EVENTS = 10
"""Of rewarded rows, and of units."""
_LEAST_CARRIERS = 4
_HEAVY_CARRIERS = 40
_HEAVY_INDEX = 0.55
"""Where the tail is heavy, a log that happens to lack its largest orders looks tame, and must show more."""


def tally_warnings(tally: Tally, actions: list[str], roles: Roles) -> list[LogWarning]:
    found = {}
    units = len(tally.valuation.sums("count"))
    if tally.lowest == tally.highest:
        found["constant_reward"] = f"Every row has the same {roles.outcome!r}, so there is nothing to learn."
    elif tally.events < LEAST_EVENTS:
        found["few_rewards"] = (
            f"Of the {tally.matches:,} rows that match the policy, only {tally.events} were rewarded or had "
            "another rare outcome. That is too few for the intervals to be trusted: collect more rows."
        )
    elif units < LEAST_EVENTS:
        found["few_units"] = (
            f"There are only {units} values of {roles.unit!r} to judge by. Collect more, or if the rows are "
            "independent, give --unit none."
        )
    elif tally.carriers < (_HEAVY_CARRIERS if tally.tail_index > _HEAVY_INDEX else _LEAST_CARRIERS):
        found["heavy_tails"] = (
            f"About {tally.carriers:.0f} row(s), with an extreme {roles.outcome!r} or a tiny propensity, "
            "carry most of the variance, so the intervals cannot be trusted. Cap the extremes, or collect "
            "more rows."
        )
    if tally.smallest_propensity < 0.02 / len(actions) or tally.effective_sample_size < 0.1 * tally.matches:
        found["tiny_propensities"] = (
            f"Propensities go down to {tally.smallest_propensity:.2g}, so a few rows can dominate; the "
            f"effective sample size is {tally.effective_sample_size:,.0f}. --clip raises the smallest, at "
            "the price of some bias."
        )
    names = np.array(actions, object)
    unseen = (tally.counts == 0) & (tally.chosen > 0)
    if unseen.any() and tally.named:
        found["unlogged_actions"] = (
            f"The policy chooses {listing(map(repr, names[unseen]))}, which this log never tried, so its "
            "value there is a guess."
        )
    if (rare := (tally.counts > 0) & ~usable_actions(tally.counts)).any() and tally.named:
        found["rare_actions"] = (
            f"Too few rows took {listing(map(repr, names[rare]), 5)} to call that best, or for a new policy "
            "to choose it."
        )
    if similar := similar_labels(actions):
        found["similar_actions"] = f"The actions {similar}."
    return [LogWarning(code, message) for code, message in found.items()]
