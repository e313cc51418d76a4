"""What `predict` says where its actions are not those that `fit` evaluated or recommended."""

from collections import Counter
from collections.abc import Iterator

from otree_cli.algorithms.rule.policy import Rule, Split
from otree_cli.core.errors import listing
from otree_cli.deciding.decider import Decider
from otree_cli.io.table import Table
from otree_cli.logs.roles import Roles


def caveats(roles: Roles, first: Table, *, limited: bool, scores: bool) -> Iterator[str]:
    """Notices on guardrails and units. `limited` is whether a budget or a cap changed the actions."""
    if roles.guardrails and limited:
        yield "The guardrails were not checked for actions under --budget or --cap."
    if roles.has_guardrail_prices and scores:
        yield "The scores include the price that the policy puts on its guarded outcomes."
    unit = first.find(roles.unit) if roles.per_unit and roles.unit else None
    if unit and len(first.distinct(unit)[0]) < len(first):
        yield (
            f"This policy was fitted on one row for each {unit!r}, and some have several here. Each row is "
            "decided and charged on its own."
        )


def exploring_caveat(decider: Decider) -> str:
    """A notice of what the guardrails mean for --epsilon, or "" if the policy has none."""
    if not decider.schema.roles.guardrails:
        return ""
    if not decider.unexplored:
        return "The guardrails bar no action from exploring, and were not checked under --epsilon."
    names = listing(map(repr, decider.unexplored), 3)
    return f"Exploring leaves out what was not shown to keep the guardrails if everyone got it: {names}."


def reminder(decider: Decider, action_counts: Counter[str], *, altered: bool) -> str:
    """A notice of what `fit` recommended, or "" if the predicted actions follow that recommendation."""
    explanation = decider.explanation
    advice = explanation.recommendation if explanation else None
    if not explanation or not advice or advice.kind == "policy":
        return ""
    if advice.action is None:
        why = explanation.conclusion[-1] if explanation.trusted else "Its log got no verdict."
        return f"When this policy was fitted, it was not recommended. {why}"
    share = 1 - action_counts[advice.action] / action_counts.total()
    if not altered and isinstance(decider.policy, Rule) and not isinstance(decider.policy.root, Split):
        # One action for everyone departs only where that is not allowed.
        share = float(decider.schema.actions[decider.policy.root.rewards.argmax()] != advice.action)
    if not share:
        return ""
    departure = f"{advice.action!r} for everyone, but {share:.1%} of these rows get another."
    remedy = "" if altered else " To save that action as a new policy, fit with --save-recommended."
    return f"The recommendation was {departure}{remedy}"
