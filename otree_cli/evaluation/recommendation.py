"""The one recommendation that follows from a report."""

from dataclasses import replace

from otree_cli.evaluation.effects import Effects
from otree_cli.evaluation.explanation import Recommendation
from otree_cli.evaluation.guardrails import Status, worst
from otree_cli.evaluation.intervals import TAIL
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.sums import EstimatorSums


def recommending(
    report: Report, whole: EstimatorSums, effects: Effects, control: int | None, statuses: dict[int, Status]
) -> Report:
    """Recommend the policy if targeting pays; or else an action shown to beat the control; or the control.

    `statuses` say which of the actions that could be given to everyone keep the guardrails.
    """
    outdone = [other for other in report.comparisons if other.is_better]
    if any(other.beats_every_action for other in outdone):
        return report
    pays = report.verdict == "gain" and (report.targeting is None or report.targeting.low > 0)
    kept = worst(list(report.guardrails.values())) == "held"
    if pays and kept and not outdone and not report.trails_the_log:
        return replace(report, recommendation=Recommendation("policy", None))

    differences = effects.differences
    shown = {action: effect for action, effect in differences.items() if statuses.get(action) == "held"}
    # An action that breaks a guardrail if everyone gets it may still pay for some, as in the policy.
    promising = kept and report.gain.value > 0
    ruled_out = [
        effect.high < 0 or (statuses.get(action) == "broken" and not promising)
        for action, effect in differences.items()
        if action != control
    ]
    if better := [action for action, effect in shown.items() if effect.low > 0]:
        action = max(better, key=lambda action: shown[action].value)
    elif control is not None and control in shown and ruled_out and all(ruled_out):
        action = control
    else:
        return report
    if not report.guardrails and whole.effect(action, None).interval().high < 0:
        return report  # What was logged already targets, and does better.

    tail = TAIL / max(1, len(shown) - 1)
    names = [summary.action for summary in report.actions]
    close = [
        names[other]
        for other in shown
        if other not in (action, control) and whole.effect(action, other).interval(tail).low <= 0
    ]
    return replace(report, recommendation=Recommendation("action", names[action]), runners_up=close)
