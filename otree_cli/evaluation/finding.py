"""Which of three things a report found: a change that is better, none that is, or nothing yet."""

from dataclasses import replace

from otree_cli.evaluation.conclusion import policy_words
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.sufficiency import rows_to_compare
from otree_cli.evaluation.tally import Tally


def with_finding(report: Report, tally: Tally, withdrawn: list[str]) -> Report:
    """Add the finding to a trusted report. If it cannot tell, add the question that is nearest an answer."""
    advice = report.recommendation
    is_change = advice.kind == "policy" or advice.action not in (None, report.control)
    kept = all(status == "held" for status in report.guardrails.values())
    gains = report.verdict == "gain" and kept and not report.trails_the_log
    if is_change or gains or any(other.is_better for other in report.comparisons):
        return replace(report, finding="better")

    negligible = report.negligible
    questions: dict[str, int | None] = {}
    if report.verdict == "no_gain" and report.gain.high > negligible:
        questions[f"the policy beats {policy_words(report, report.baseline)}"] = report.rows_needed
    if "unknown" in (*report.guardrails.values(), *report.barred_actions.values()):
        questions["the guardrails can be kept"] = None
    control = repr(report.control) if report.control in report.control_effects else "the log's own mix"
    for name, effect in report.control_effects.items() if tally.named and not advice.action else ():
        if name in (report.control, *withdrawn) or report.barred_actions.get(name) == "broken":
            continue
        if effect is None:
            questions[f"{name!r} beats {control}"] = None
        elif (gain := effect.times(-1 if report.is_cost else 1)).low <= 0 and gain.high > negligible:
            questions[f"{name!r} beats {control}"] = rows_to_compare(tally, gain)
    if not questions and tally.lowest < tally.highest:
        return replace(report, finding="no_better")
    question = min(questions, key=lambda question: questions[question] or float("inf"), default=None)
    if report.min_effect or advice.action or question is None:
        return replace(report, open_question=question)
    return replace(report, open_question=question, rows_needed=questions[question])
