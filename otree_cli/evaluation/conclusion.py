"""A report in words: each action's effect, whether targeting adds to it, and what to do."""

from otree_cli.core.errors import listing
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.report_data import Comparison, ReportData

_MOST_NAMED = 3


def findings(report: ReportData) -> list[str]:
    """The conclusion in sentences, of which the last is the recommendation."""
    if report.verdict == "withheld":
        return ["No verdict is given until the warning is dealt with."]
    if report.verdict == "insufficient_data":
        refusal = "No gain was shown, and no action is recommended: the log has too little to tell yet."
        return list(filter(None, [_next_test(report), refusal]))
    parts = (
        _better_policy,
        _action_effects,
        _withdrawn,
        _targeting,
        _guardrails,
        _next_test,
        _recommendation,
    )
    return list(filter(None, (part(report) for part in parts)))


def headline(report: ReportData) -> str:
    kind = report.recommendation.kind
    if kind == "action":
        return f"Choose {report.recommendation.action!r} for everyone"
    if kind == "policy":
        return "Choose case by case, as the policy does"
    if report.verdict == "withheld":
        return "This data cannot support a conclusion yet"
    if report.verdict == "insufficient_data":
        return "There is too little data to tell yet"
    if other := _outdone_by(report):
        return f"Prefer {other.name} to this one"
    if report.withdrawn_winners:
        return f"{report.withdrawn_winners[0]!r} did better, but is no longer given"
    if report.guardrails:
        return "No choice was shown to be best within the guardrails"
    if report.finding == "cannot_tell":
        return "We cannot tell yet"
    if report.trails_the_log:
        return "What was logged does better than this policy"
    if report.finding == "no_better":
        return "No change is worth making"
    return "The policy gains, but a single action may do as well"


def spell_lift(lift: Interval) -> str:
    """A lift as signed percentages, with decimals where its interval is narrow or a number is near 0."""

    def percent(number: float) -> str:
        size = 100 * min(abs(number) or 1, (lift.high - lift.low) / 5)
        return f"{100 * number + 0.0:+,.{0 if size >= 1 else 1 if size >= 0.1 else 2}f}%"

    return f"{percent(lift.value)} ({percent(lift.low)} to {percent(lift.high)})"


def policy_words(report: ReportData, name: str) -> str:
    single = any(action.action == name for action in report.actions)
    return f"always choosing {name!r}" if single else "going on as logged"


def _outdone_by(report: ReportData) -> Comparison | None:
    better = (other for other in report.comparisons if other.is_better)
    return min(better, key=lambda other: other.difference.value, default=None)


def _better_policy(report: ReportData) -> str:
    ahead = [other for other in report.comparisons if other.difference.high < 0]
    if not ahead:
        return ""
    other = _outdone_by(report) or ahead[0]
    lead = report.spell_interval(other.difference.times(-1))
    but = "" if other.keeps_guardrails else ", but it was not shown to keep the guardrails"
    return f"{other.name[0].upper()}{other.name[1:]} is better than this one, by {lead} a row{but}."


def _action_effects(report: ReportData) -> str:
    sign = -1 if report.is_cost else 1
    others = {name: effect for name, effect in report.control_effects.items() if name != report.control}
    effects = {name: effect for name, effect in others.items() if effect}
    if not effects and report.best_action and others:
        return "The log cannot show what any other action would do for everyone."
    if not effects:
        return ""
    ranked = sorted(effects, key=lambda name: -sign * effects[name].value)
    clear = [name for name in ranked if effects[name].low > 0 or effects[name].high < 0]
    control = report.control_words

    def size(name: str) -> str:
        lift = report.lifts[name]
        return spell_lift(lift) if lift else f"{report.spell_interval(effects[name])} a row"

    if not clear:
        subject = f"{ranked[0]!r} was not" if len(ranked) == 1 else "no action was"
        nearest = "the estimate is" if len(ranked) == 1 else f"for {ranked[0]!r}, the estimate is"
        return f"Against {control}, {subject} shown to change {report.outcome}: {nearest} {size(ranked[0])}."
    first, *rest = clear[:_MOST_NAMED]
    changes = [f"{first!r} changes {report.outcome} by {size(first)}"]
    changes += [f"{name!r} by {size(name)}" for name in rest]
    return f"Against {control}, {', and '.join(changes)}."


def _withdrawn(report: ReportData) -> str:
    if not report.withdrawn_winners:
        return ""
    names = " and ".join(map(repr, report.withdrawn_winners[:_MOST_NAMED]))
    return (
        f"The log stopped giving {names}, so that is not recommended. If it can be given again, consider it."
    )


def _targeting(report: ReportData) -> str:
    """The policy against the baseline and, if that is another action, against the best single one."""
    baseline = policy_words(report, report.baseline)
    if report.verdict == "gain":
        value, low, high = report.spell(report.gain)
        sentence = (
            f"A gain was shown: the policy beats {baseline} by {value} a row (95% interval {low} to {high})."
        )
    else:
        sentence = f"No gain over {baseline} was shown by choosing case by case. {_no_gain(report)}"
    targeting = report.targeting
    if not targeting or report.best_action == report.baseline:
        return sentence
    best = policy_words(report, str(report.best_action))
    size = f"{report.spell_interval(targeting)} a row"
    if targeting.low > 0:
        return f"{sentence} It beats {best}, the {report.best_words}, by {size}."
    if targeting.low == targeting.high == 0:
        return f"The policy comes to {best}, so targeting adds nothing."
    if targeting.high < 0:
        return f"Choosing case by case, as the policy does, is worse than {best}: {size}."
    return f"Choosing case by case was not shown to add anything to {best}: {size}."


def _no_gain(report: ReportData) -> str:
    gain = report.gain
    _, low, high = report.spell(gain)
    span = f"{low} to {high} a row"
    is_open = gain.high > report.negligible
    if is_open and report.recommendation.kind == "none":  # The last sentence says what would tell.
        return f"Its gain is {span}."
    if is_open and report.rows_needed and not report.min_effect:
        return f"We cannot tell yet ({span}); about {report.rows_needed:,} rows would settle it."
    if gain.low == gain.high == 0 and report.action_shares.get(report.baseline, 1) < 1:
        return "The saved policy's pattern was found only with all the rows, so none tested it."
    if gain.low == gain.high == 0:
        return "The policy is no better, since it does just that."
    if gain.high < 0:
        return f"The policy is no better: it does worse ({span})."
    if is_open:
        return f"We cannot tell yet ({span})."
    return f"The policy is no better: it gains {high} a row at most."


def _guardrails(report: ReportData) -> str:
    verbs = {"held": "keeps", "broken": "breaks", "unknown": "was not shown to keep"}
    sentences = [
        f"The policy {verbs[status]} the guardrail on {name} ({' and '.join(report.outcomes[name].limits)})."
        for name, status in report.guardrails.items()
    ]
    for status, verb in verbs.items():
        if barred := [repr(name) for name in report.barred_actions if report.barred_actions[name] == status]:
            sentences.append(f"Giving everyone {' or '.join(barred[:_MOST_NAMED])} {verb} the guardrails.")
    return " ".join(sentences)


def _next_test(report: ReportData) -> str:
    if not report.min_effect or not report.rows_needed:
        return ""
    return (
        f"To show a difference of {report.min_effect:,.3g} a row four times in five, the next test needs "
        f"about {report.rows_needed:,} rows, half of them held out."
    )


def _recommendation(report: ReportData) -> str:
    words = headline(report)
    advice = f"Recommendation: {words[0].lower()}{words[1:]}."
    if report.runners_up:
        return f"{advice} It leads {listing(map(repr, report.runners_up), 3)}, though perhaps by chance."
    if report.recommendation.kind != "none" or _outdone_by(report):
        return advice
    if report.open_question:
        unsettled = f"We cannot tell yet whether {report.open_question}. {_what_would_tell(report)}".strip()
        return f"{words}. {unsettled}" if report.guardrails else unsettled
    if report.finding == "no_better" and not report.guardrails and not report.trails_the_log:
        return f"{words}: every choice was shown to be no better, or too little better to matter."
    return f"{words}."


def _what_would_tell(report: ReportData) -> str:
    question = str(report.open_question)
    if report.min_effect or any(warning.code == "identical_actions" for warning in report.warnings):
        return ""
    is_of_an_action = not question.startswith("the policy")
    if question.endswith("guardrails") or not (report.rows_needed or is_of_an_action):
        return "More rows would tell."
    if not report.rows_needed:
        return "A test that gives everyone one of the two at random would tell."
    if is_of_an_action:
        rows = f"A test of about {report.rows_needed:,} rows, split evenly between the two,"
    else:
        rows = f"A log like this one, of about {report.rows_needed:,} rows in all,"
    return f"{rows} should tell, if the estimate is about right."
