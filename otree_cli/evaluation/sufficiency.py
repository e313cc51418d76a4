"""Whether a log has enough data for its intervals to be trusted, and how many rows would be enough."""

from statistics import NormalDist

import numpy as np

from otree_cli.core.errors import LogWarning, listing
from otree_cli.core.log import usable_actions
from otree_cli.evaluation.intervals import TAIL, Interval, critical_value
from otree_cli.evaluation.tally import LEAST_EVENTS, Tally
from otree_cli.io.spelling import similar_labels
from otree_cli.logs.outcomes import mild_quantile
from otree_cli.logs.roles import Roles

INSUFFICIENT = frozenset({"few_rewards", "few_rows", "heavy_tails", "few_units"})
_LEAST_ROWS = 20
"""The fewest rows that must match the policy, and that must have taken the baseline."""
_NEGLIGIBLE = 0.01
"""A gain below this share of the rewards' standard deviation is taken for none."""
_POWER_QUANTILE = NormalDist().inv_cdf(0.8)


def tally_warnings(
    tally: Tally, actions: list[str], roles: Roles, baseline: int | None, constant: int | None
) -> list[LogWarning]:
    """`constant` is the action that the policy gives everyone, if it does."""
    messages = _too_little(tally, actions, roles, baseline, constant)
    is_tiny = tally.smallest_propensity < 0.02 / len(actions) and not tally.periods
    if is_tiny or tally.effective_sample_size < 0.1 * tally.matches:
        size = min(tally.effective_sample_size, tally.effective_rows[tally.counts > 0].min())
        messages["tiny_propensities"] = (
            f"Propensities go down to {tally.smallest_propensity:.2g}, so a few rows can dominate; the "
            f"smallest effective sample size is {size:,.0f}. --clip raises the smallest, at "
            "the price of some bias."
        )
    names = np.array(actions, object)
    unseen = (tally.counts == 0) & (tally.chosen > 0)
    if unseen.any() and tally.named:
        messages["unlogged_actions"] = (
            f"The policy chooses {listing(map(repr, names[unseen]))}, which this log never tried, so its "
            "value there is a guess."
        )
    if (rare := (tally.counts > 0) & ~usable_actions(tally.counts)).any() and tally.named:
        messages["rare_actions"] = (
            f"Too few rows took {listing(map(repr, names[rare]), 5)} to call that best, or for a new policy "
            "to choose it."
        )
    if similar := similar_labels(actions):
        messages["similar_actions"] = f"The actions {similar}."
    return [LogWarning(code, message) for code, message in messages.items()]


def _too_little(
    tally: Tally, actions: list[str], roles: Roles, baseline: int | None, constant: int | None
) -> dict[str, str]:
    matches, events = tally.evidence_for(constant)
    units = tally.valuation.units
    if tally.lowest == tally.highest:
        return {"constant_reward": f"Every row has the same {roles.measure!r}, so there is nothing to learn."}
    if tally.named and tally.chosen[tally.counts == 0].sum() > tally.chosen.sum() / 2:
        return {}  # The policy mostly chooses what the log lacks, and more such rows would not help.

    def more(found: float, least: int) -> str:
        """Half as many again as the least, since the count varies."""
        rows = _rounded(tally, 1.5 * least / max(found, 1))
        return f"That is too few for the intervals to be trusted: collect more rows, about {rows:,} in all."

    if events < LEAST_EVENTS:
        cause = f"Of the {matches:,} rows that match the policy, only {events} were rewarded"
        return {"few_rewards": f"{cause} or had another rare outcome. {more(events, LEAST_EVENTS)}"}
    if units < LEAST_EVENTS:
        cause = f"There are only {units} values of {roles.unit!r} to judge by."
        return {"few_units": f"{cause} Collect more, or if the rows are independent, give --unit none."}
    if matches < _LEAST_ROWS:
        return {"few_rows": f"Only {matches} rows match the policy. {more(matches, _LEAST_ROWS)}"}
    if baseline is not None and 0 < (taken := tally.counts[baseline]) < _LEAST_ROWS:
        return {"few_rows": f"Only {taken:.0f} rows took {actions[baseline]!r}. {more(taken, _LEAST_ROWS)}"}
    if not tally.has_heavy_tails:
        return {}
    remedy = "Collect more rows."
    if tally.has_extreme_rewards:
        quantile = mild_quantile(tally.rare_rows / tally.rows)
        if not roles.winsorize or float(quantile) < roles.winsorize:
            remedy += f" Or cap the largest with --winsorize {quantile}, which hides any effect on those."
    cause = f"with an extreme {roles.measure!r}, a large weight or a tiny propensity"
    message = f"About {tally.variance_rows:.0f} row(s), {cause}, carry most of the variance"
    return {"heavy_tails": f"{message}, so the intervals cannot be trusted. {remedy}"}


def rows_to_show(tally: Tally, effect: float) -> int | None:
    """The rows that give 80% power for this effect, in two equal arms with none sampled away."""
    error = min(tally.whole.mean(tally.whole.sums(name)).error for name in ("logged", "residual"))
    return _rounded(tally, _times_the_log(tally, tally.row_worth * (2 * error / effect) ** 2))


def negligible_gain(tally: Tally) -> float:
    return _NEGLIGIBLE * tally.reward_deviation


def rows_to_settle(tally: Tally, gain: Interval, error: float) -> int | None:
    """The rows of such a log that give 80% power to show the gain that was seen, or that none matters."""
    if not gain.high > negligible_gain(tally) > 0:
        return None
    return _rounded(tally, max(1.2, _times_the_log(tally, (error / _size_to_show(tally, gain)) ** 2)))


def rows_to_compare(tally: Tally, effect: Interval) -> int | None:
    """`rows_to_settle` for an action's effect, in a new test of just that action and the control."""
    return rows_to_show(tally, _size_to_show(tally, effect)) if negligible_gain(tally) else None


def _size_to_show(tally: Tally, gain: Interval) -> float:
    return max(gain.value, negligible_gain(tally) - min(gain.value, 0))


def _times_the_log(tally: Tally, variance: float) -> float:
    """How many times the log's rows give 80% power, for an estimate's variance over the squared effect."""
    times = 1.0
    for _ in range(8):  # A sequential margin depends on the answer.
        times = variance * (critical_value(TAIL, times * tally.whole.sequential_rows) + _POWER_QUANTILE) ** 2
    return times


def _rounded(tally: Tally, times_the_log: float) -> int | None:
    rows = max(tally.rows * times_the_log, 4 * LEAST_EVENTS)
    return int(float(f"{rows:.2g}")) if tally.lowest < tally.highest else None
