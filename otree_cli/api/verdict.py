"""From rows and a policy's choices to a judgement: the estimates, the warnings and the verdict."""

from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import listing
from otree_cli.evaluation.intervals import Z
from otree_cli.evaluation.propensities import contradicts_uniform
from otree_cli.evaluation.values import Choices, Valuation, Values
from otree_cli.features.roles import RawLog, Roles
from otree_cli.io.spelling import similar_labels
from otree_cli.reports.judgement import ActionSummary, Judgement, LogWarning, Verdict

LEAST_EVENTS = 10


class Tally:
    """Takes a log in any number of chunks, with the choices of the policy and of the best single action."""

    def __init__(self, actions: list[str], roles: Roles, prices: Floats) -> None:
        self._actions, self._roles, self._prices = actions, roles, prices
        self._valuation = Valuation()
        self.counts, self._sums, self._chosen, self._inverse, self._weighted = np.zeros((5, len(actions)))
        self._lowest, self._highest, self._matched_at_lowest = np.inf, -np.inf, 0
        self._smallest_propensity = 1.0
        self._usual: float | None = None
        self._unusual_matches = 0

    def add(self, log: RawLog, chosen: Ints, constant: Ints, modelled: tuple[Floats, Floats]) -> None:
        """`log.rewards` come before prices. `modelled` holds the net rewards expected of the two choices."""
        actions, count = log.actions.codes, len(self._actions)
        net, matches = log.rewards - self._prices[actions], chosen == actions
        if not self.counts.any() and (log.rewards == np.median(log.rewards)).mean() >= 0.9:
            self._usual = float(np.median(log.rewards))
        if self._usual is not None:
            # Rare losses count too, the constant's among them: a policy may gain by avoiding those.
            losses = (log.rewards < self._usual) & (matches | (constant == actions))
            self._unusual_matches += int(((log.rewards > self._usual) & matches | losses).sum())
        self._valuation.add(
            net, log.propensities, Choices(matches, modelled[0]), Choices(constant == actions, modelled[1])
        )
        self.counts += np.bincount(actions, minlength=count)
        self._sums += np.bincount(actions, net, count)
        self._chosen += np.bincount(chosen, minlength=count)
        self._inverse += np.bincount(actions, 1 / log.propensities, count)
        self._weighted += np.bincount(actions, net / log.propensities, count)
        self._smallest_propensity = min(self._smallest_propensity, log.propensities.min())
        if log.rewards.min() < self._lowest:
            self._lowest, self._matched_at_lowest = log.rewards.min(), 0
        self._highest = max(self._highest, log.rewards.max())
        self._matched_at_lowest += int((matches & (log.rewards == self._lowest)).sum())

    def judgement(self, cautions: list[LogWarning], method: str, **description: Any) -> Judgement:
        values, sign, rows = self._valuation.values(), self._roles.sign, int(self.counts.sum())
        cautions = [*cautions, *self._cautions(values)]
        codes = {caution.code for caution in cautions}
        verdict: Verdict = (
            "gain" if values.over_constant.low > 1e-12 * abs(values.logged.value) else "no_gain"
        )
        if "constant_reward" in codes:
            verdict = "no_gain"
        elif codes & {"leak", "sorted_log"}:
            verdict = "withheld"
        elif "few_rewards" in codes:
            verdict = "insufficient_data"
        elif "training_log" in codes and verdict == "gain":
            verdict = "withheld"
        summaries = zip(self._actions, self.counts, self._sums, strict=True)
        return Judgement(
            rows=rows,
            effective_sample_size=values.effective_sample_size,
            estimates={name: interval.times(sign) for name, interval in values.estimates.items()},
            logged=values.logged.times(sign),
            best_constant=values.constant.times(sign),
            best_action=self._actions[best_action(self.counts, self._inverse, self._weighted)],
            gain=values.over_constant,
            gain_over_logged=values.over_logged,
            action_shares=dict(zip(self._actions, (self._chosen / rows).tolist(), strict=True)),
            verdict=verdict,
            warnings=cautions,
            actions=[
                ActionSummary(name, int(n), float(sign * total / n) + 0.0 if n else None)
                for name, n, total in summaries
            ],
            outcome=self._roles.outcome + " net of prices" * bool(self._prices.any()),
            is_cost=self._roles.is_cost,
            method=method,
            **description,
        )

    def _cautions(self, values: Values) -> list[LogWarning]:
        found = {}
        rewarded = (
            values.matched_rows - self._matched_at_lowest if self._usual is None else self._unusual_matches
        )
        if self._lowest == self._highest:
            found["constant_reward"] = (
                f"Every row has the same {self._roles.outcome!r}, so there is nothing to learn."
            )
        elif rewarded < LEAST_EVENTS:
            found["few_rewards"] = (
                f"Of the {values.matched_rows:,} rows that match the policy, only {rewarded} were rewarded "
                "or had another rare outcome. That is too few for the intervals to be trusted: collect "
                "more rows."
            )
        if (
            self._smallest_propensity < 0.02 / len(self._actions)
            or values.effective_sample_size < 0.1 * values.matched_rows
        ):
            found["tiny_propensities"] = (
                f"Propensities go down to {self._smallest_propensity:.2g}, so a few rows can dominate; the "
                f"effective sample size is {values.effective_sample_size:,.0f}. --clip raises the "
                "smallest, at the price of some bias."
            )
        logged = self.counts[self.counts > 0]
        weight = values.mean_weight
        if self._roles.rule == "uniform" and contradicts_uniform(logged):
            found["not_uniform"] = (
                f"The actions were logged from {logged.min():,.0f} to {logged.max():,.0f} times each, "
                "which contradicts --propensity uniform. For a fixed, unequal split use --propensity "
                "frequency."
            )
        elif self._roles.rule is None and abs(weight.value - 1) > max(
            0.1, 5 * (weight.high - weight.value) / Z
        ):
            found["weights_off"] = (
                f"The importance weights average {weight.value:.2f}, not 1. The propensities may be wrong, "
                "or the policy may choose what the log seldom tried. IPS suffers most."
            )
        if unseen := [
            name
            for name, rows, chosen in zip(self._actions, self.counts, self._chosen, strict=True)
            if chosen and not rows
        ]:
            found["unlogged_actions"] = (
                f"The policy chooses {listing(map(repr, unseen))}, which this log never tried, so its "
                "value there is a guess."
            )
        if similar := similar_labels(self._actions):
            found["similar_actions"] = f"The actions {similar}."
        return [LogWarning(code, message) for code, message in found.items()]


def best_action(counts: Floats, inverse: Floats, weighted: Floats) -> int:
    """The best self-normalised mean. A few imagined rows at the overall mean keep luck from winning."""
    overall = weighted.sum() / inverse.sum()
    means = weighted / np.maximum(inverse, 1e-300)
    return int(np.where(counts > 0, (counts * means + 2 * overall) / (counts + 2), -np.inf).argmax())


def best_action_of(actions: Ints, rewards: Floats, propensities: Floats, count: int) -> int:
    sums = (
        np.bincount(actions, weights, count) for weights in (None, 1 / propensities, rewards / propensities)
    )
    return best_action(*sums)


def reading_cautions(dropped: int, clipped: int, clip: float | None, roles: Roles) -> list[LogWarning]:
    found = {}
    if dropped:
        found["dropped_rows"] = (
            f"{dropped:,} row(s) with no usable action, reward or propensity were left out."
        )
    if clip is not None:
        found["clipped"] = f"{clipped:,} row(s) had their propensity raised to {clip:g}."
    if roles.rule == "estimate":
        found["estimated_propensities"] = (
            "Propensities were estimated. This assumes that the features explain the logged choices; if "
            "anything else steered both action and reward, every figure is biased."
        )
    return [LogWarning(code, message) for code, message in found.items()]


TRAINING_LOG = LogWarning(
    "training_log",
    "The policy was trained on this log, or on much of it, so the estimate is optimistic. Use fresh rows.",
)
