"""Which of three things a report found: a change that is better, none that is, or nothing yet."""

from dataclasses import replace

from otree_cli.evaluation.conclusion import policy_words
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.sufficiency import rows_to_compare
from otree_cli.evaluation.tally import Tally

Questions = dict[str, int | None]
"""Open questions, each with the rows that would settle it, if that is known."""


def with_finding(report: Report, tally: Tally, *, learned: bool) -> Report:
    """Add the finding to a trusted report. If it cannot tell, add the question that matters most.

    That is a better action's guardrail; or else, if the policy was `learned` from this log, the plain result.
    """
    advice = report.recommendation
    is_change = advice.kind == "policy" or advice.action not in (None, report.control)
    kept = all(status == "held" for status in report.guardrails.values())
    gains = report.verdict == "gain" and kept and not report.trails_the_log
    if is_change or gains or report.withdrawn_winners or any(other.is_better for other in report.comparisons):
        return replace(report, finding="better")

    of_policy: Questions = {}
    if report.verdict == "no_gain" and report.gain.high > report.negligible:
        of_policy[f"the policy beats {policy_words(report, report.baseline)}"] = report.rows_needed
    elif report.verdict == "gain" and "unknown" in report.guardrails.values():
        of_policy["the policy keeps the guardrails"] = None
    of_guardrails, of_actions = _action_questions(report, tally)
    questions = of_guardrails or (of_actions or of_policy if learned else of_policy or of_actions)
    if not questions:
        return replace(report, finding="no_better") if tally.lowest < tally.highest else report
    question = min(questions, key=lambda question: questions[question] or float("inf"))
    if report.min_effect or advice.action:
        return replace(report, open_question=question)
    return replace(report, open_question=question, rows_needed=questions[question])


def _action_questions(report: Report, tally: Tally) -> tuple[Questions, Questions]:
    """What is open about better actions' guardrails, and about the other actions' effects."""
    of_guardrails: Questions = {}
    of_actions: Questions = {}
    control = report.control_words
    for name in report.control_effects if tally.named and not report.recommendation.action else ():
        gain = report.gain_of(name)
        if name in (report.control, *report.withdrawn) or report.barred_actions.get(name) == "broken":
            continue
        if gain is None:
            of_actions[f"{name!r} beats {control}"] = None
        elif gain.low > 0 and name in report.barred_actions:
            of_guardrails[f"{name!r} keeps the guardrails"] = None
        elif gain.low <= 0 and gain.high > report.negligible:
            of_actions[f"{name!r} beats {control}"] = rows_to_compare(tally, gain)
    return of_guardrails, of_actions
