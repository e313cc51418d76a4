"""An explanation as tables."""

import math
from collections.abc import Sequence

from otree_cli.models.explanation import Explanation
from otree_cli.reports.text_table import TextTable

_MOST_DRIVERS = 8


def spell_effect(effect: Sequence[float]) -> str:
    """With two digits of its interval's width, and every sign showing."""
    width = effect[2] - effect[1]
    smallest = min((abs(number) for number in effect if abs(number) > 1e-12), default=1)
    digits = min(12, max(0, 1 - math.floor(math.log10(width)))) if width > 1e-12 else 2
    digits = digits if round(smallest, digits) else -math.floor(math.log10(smallest))
    return "{} ({} to {})".format(*(f"{number + 0.0:,.{digits}f}" for number in effect))


def explanation_as_tables(
    explanation: Explanation, lines: Sequence[tuple[str, str]], outcome: str
) -> list[TextTable]:
    tables = []
    if lines:
        tables.append(TextTable("The rule", ["when", "action"], [list(line) for line in lines], labels=2))
    rows = [[name, f"{share:.0%}"] for name, share in explanation.drivers[:_MOST_DRIVERS] if share >= 0.005]
    caption = "Shares of how much the differences between actions move when a feature is shuffled."
    if not rows:
        rows = [["none", ""]]
        caption = "The choice is the same for all rows, or the features are sparse and have no names."
    tables.append(TextTable("What drives the choice", ["feature", "share"], rows, caption=caption))
    groups = [
        [g.action, f"{g.share:.0%}", f"{spell_effect(g.effect)} over {g.against}", g.who]
        for g in explanation.groups
    ]
    caption = f"Gains in {outcome} a row, with 95% intervals, on held-out rows of the training log."
    caption += " Each was decided by a policy fitted without it, which may differ from the saved one."
    if not explanation.trusted:
        caption += " That log got no verdict, so do not rely on them."
    if groups:
        header = ["action", "rows", "gain", "who"]
        tables.append(TextTable("Who gets each action", header, groups, caption=caption, labels=4))
    return tables
