"""From a tally to a judgement: the estimates, the warnings and the verdict."""

import numpy as np

from otree_cli.core.errors import listing
from otree_cli.evaluation.judgement import ActionSummary, Judgement, LogWarning, Verdict
from otree_cli.evaluation.propensities import contradicts_uniform
from otree_cli.evaluation.tally import Tally
from otree_cli.features.roles import Roles
from otree_cli.io.spelling import similar_labels

LEAST_EVENTS = 10


def judge_tally(
    tally: Tally, actions: list[str], roles: Roles, priced: bool, warnings: list[LogWarning]
) -> Judgement:
    values, sign = tally.valuation, roles.sign
    best = max(np.flatnonzero(tally.counts), key=lambda action: values.always(action).sum())
    robust, logged = values.sums("dr"), values.sums("logged")
    gain = values.mean((robust - values.always(best)) * (tally.chosen[best] < tally.rows)).interval()
    warnings = warnings + _warnings(tally, actions, roles)
    codes = {warning.code for warning in warnings}
    verdict: Verdict = "gain" if gain.low > 0 and "constant_reward" not in codes else "no_gain"
    if codes & {"leak", "sorted_log"} or ("training_log" in codes and verdict == "gain"):
        verdict = "withheld"
    elif "few_rewards" in codes:
        verdict = "insufficient_data"
    return Judgement(
        rows=tally.rows,
        effective_sample_size=tally.effective_sample_size,
        estimates={name: interval.times(sign) for name, interval in values.estimates().items()},
        logged=values.mean(logged).interval().times(sign),
        best_constant=values.mean(values.always(best)).interval().times(sign),
        best_action=actions[best],
        gain=gain,
        gain_over_logged=values.mean(robust - logged).interval(),
        action_shares=dict(zip(actions, (tally.chosen / tally.rows).tolist(), strict=True)),
        verdict=verdict,
        warnings=warnings,
        actions=[
            ActionSummary(name, int(n), float(sign * total / n) + 0.0 if n else None)
            for name, n, total in zip(actions, *tally.by_action[:2], strict=True)
        ],
        outcome=roles.outcome + " net of prices" * priced,
        is_cost=roles.is_cost,
        method="",
    )


def _warnings(tally: Tally, actions: list[str], roles: Roles) -> list[LogWarning]:
    found = {}
    rewarded = tally.events
    if tally.lowest == tally.highest:
        found["constant_reward"] = f"Every row has the same {roles.outcome!r}, so there is nothing to learn."
    elif rewarded < LEAST_EVENTS:
        found["few_rewards"] = (
            f"Of the {tally.matches:,} rows that match the policy, only {rewarded} were rewarded "
            "or had another rare outcome. That is too few for the intervals to be trusted: collect "
            "more rows."
        )
    if tally.smallest_propensity < 0.02 / len(actions) or tally.effective_sample_size < 0.1 * tally.matches:
        found["tiny_propensities"] = (
            f"Propensities go down to {tally.smallest_propensity:.2g}, so a few rows can dominate; the "
            f"effective sample size is {tally.effective_sample_size:,.0f}. --clip raises the "
            "smallest, at the price of some bias."
        )
    logged = tally.counts[tally.counts > 0]
    weight = tally.valuation.mean(tally.valuation.sums("weight"))
    if roles.rule == "uniform" and contradicts_uniform(logged):
        found["not_uniform"] = (
            f"The actions were logged from {logged.min():,.0f} to {logged.max():,.0f} times each, "
            "which contradicts --propensity uniform. For a fixed, unequal split use --propensity "
            "frequency."
        )
    elif roles.rule is None and abs(weight.value - 1) > max(0.1, 5 * weight.error):
        found["weights_off"] = (
            f"The importance weights average {weight.value:.2f}, not 1. The propensities may be wrong, "
            "or the policy may choose what the log seldom tried. IPS suffers most."
        )
    if unseen := [
        name
        for name, rows, chosen in zip(actions, tally.counts, tally.chosen, strict=True)
        if chosen and not rows
    ]:
        found["unlogged_actions"] = (
            f"The policy chooses {listing(map(repr, unseen))}, which this log never tried, so its "
            "value there is a guess."
        )
    if similar := similar_labels(actions):
        found["similar_actions"] = f"The actions {similar}."
    return [LogWarning(code, message) for code, message in found.items()]
