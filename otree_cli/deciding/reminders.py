"""What `predict` says where its actions are not those that `fit` judged or recommended."""

from collections import Counter
from collections.abc import Iterator

from otree_cli.algorithms.rule.policy import Rule, Split
from otree_cli.deciding.decider import Decider
from otree_cli.io.table import Table
from otree_cli.logs.roles import Roles


def caveats(roles: Roles, first: Table, *, altered: bool, scores: bool) -> Iterator[str]:
    """`altered` is whether limits or exploring had a say in the actions."""
    if roles.guardrails and altered:
        yield "The guardrails were not checked for actions under --budget, --cap or --epsilon."
    if roles.has_guardrail_prices and scores:
        yield "The scores include the price that the policy puts on its guarded outcomes."
    unit = first.find(roles.unit) if roles.per_unit and roles.unit else None
    if unit and len(first.distinct(unit)[0]) < len(first):
        yield (
            f"This policy was fitted on one row for each {unit!r}, and some have several here. Each row is "
            "decided and charged on its own."
        )


def reminder(decider: Decider, given: Counter[str], *, altered: bool) -> str:
    """What `fit` recommended, unless these actions are just that."""
    explanation = decider.explanation
    if not explanation or not (advice := explanation.recommendation) or advice.kind == "policy":
        return ""
    if advice.action is None:
        why = explanation.conclusion[-1] if explanation.trusted else "Its log got no verdict."
        return f"When this policy was fitted, it was not recommended. {why}"
    others = 1 - given[advice.action] / given.total()
    if not altered and isinstance(decider.policy, Rule) and not isinstance(decider.policy.root, Split):
        # One action for everyone departs only where that is not allowed.
        others = float(decider.schema.actions[decider.policy.root.rewards.argmax()] != advice.action)
    if not others:
        return ""
    found = (
        f"The recommendation was {advice.action!r} for everyone, but {others:.1%} of these rows get another."
    )
    return found if altered else f"{found} To save that action as a new policy, fit with --save-recommended."
