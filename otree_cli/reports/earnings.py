"""What follows the conclusion on a service's earnings, in the terminal."""

from collections.abc import Iterator

from otree_cli.evaluation.earnings import Earnings
from otree_cli.reports.text_table import TextTable

_MOST_POLICIES = 10


def earnings_tables(earnings: Earnings) -> list[TextTable]:
    """A table of the latest policies, where there were several."""
    if len(earnings.policies) < 2:
        return []
    rows = [
        [name, f"{gap.rows:,}", "{} ({} to {})".format(*earnings.spell(gap.gain)) if gap.gain else "unknown"]
        for name, gap in list(earnings.policies.items())[-_MOST_POLICIES:]
    ]
    hidden = len(earnings.policies) - len(rows)
    caption = f"{hidden:,} earlier policies are in the --json output." if hidden else ""
    return [
        TextTable("Each policy, while it was in use", ["policy", "decisions", "gain"], rows, caption=caption)
    ]


def earnings_facts(earnings: Earnings) -> Iterator[str]:
    slots = f" with {earnings.rows:,} slots" if earnings.rows != earnings.units else ""
    is_shown = earnings.verdict in ("gain", "no_gain")
    interval = " The interval holds however often you look." * is_shown
    yield f"This rests on {earnings.units:,} event(s){slots}.{interval}"
    if earnings.has_control and is_shown:
        yield "The service's figure is that of its policy, without the control's share."
    elif earnings.baseline == "random":
        yield "To compare with what you did before, give --baseline ACTION, or serve with --control."
    yield from earnings.notes.values()
