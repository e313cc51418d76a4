"""Which features move a policy's choices (permutation importance), and who gets each action."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import Random
from otree_cli.evaluation.adaptive import MOST_ADAPTIVE_GROUPS
from otree_cli.evaluation.evaluator import Evaluator
from otree_cli.evaluation.explanation import Group
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.sums import EstimatorSums
from otree_cli.evaluation.tally import LEAST_EVENTS
from otree_cli.evaluation.traits import trait_of
from otree_cli.features.column_encoding import is_yes_or_no
from otree_cli.features.columns import Categories
from otree_cli.features.selection import Column, Features

_PREDICTIONS = 4000
_MOST_FEATURES = 60
_MOST_GROUPS = 8


def feature_importances(
    features: Features, respond: Callable[[Features], Floats], random: Random
) -> dict[str, float]:
    """How much the differences between actions move when one feature is shuffled, as shares of 1.

    `respond` gives a table of rows by actions. What a feature does to all actions alike counts for nothing.
    """

    def contrasts(rows: Features) -> Floats:
        table = np.nan_to_num(respond(rows))
        return np.asarray(table - table.mean(axis=1, keepdims=True))

    if not (names := list(features.columns)):
        return {}
    size = max(60, _PREDICTIONS // min(len(names), _MOST_FEATURES))
    base = features[random.randint(len(features), size=size)]
    donors = features[random.randint(len(features), size=size)]
    before = contrasts(base)
    if len(names) > _MOST_FEATURES:
        names.sort(key=lambda name: -_association(base.columns[name], before))
        coded = [name for name in names if _may_be_codes(base.columns[name])]
        names = list(dict.fromkeys(coded[: _MOST_FEATURES // 2] + names))[:_MOST_FEATURES]
    shuffled = [replace(base, columns=base.columns | {name: donors.columns[name]}) for name in names]
    after = contrasts(Features.join(shuffled)).reshape(len(names), size, -1)
    moves = ((after - before) ** 2).sum(axis=(1, 2))
    shares = {name: float(moves[n] / moves.sum()) for n, name in enumerate(names) if moves[n] > 1e-18}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _may_be_codes(column: Column) -> bool:
    """Whether a column may matter although its values, as numbers, go with nothing."""
    return isinstance(column, Categories) or not (is_yes_or_no(column) or (column % 1 > 0).any())


def _association(column: Column, contrasts: Floats) -> float:
    values = np.nan_to_num(column.codes if isinstance(column, Categories) else column).astype(np.float64)
    return float(np.linalg.norm((values - values.mean()) @ contrasts) / (values.std() or 1))


def action_groups(scored: ScoredLog, evaluator: Evaluator, leading: Sequence[str]) -> list[Group]:
    """A group for each action chosen, against the baseline; the baseline's is against the next most chosen.

    The shares and traits are those of the saved policy's choices, and the effects those of held-out ones.
    """
    assert evaluator.saved
    sample, chosen = evaluator.saved
    actions = evaluator.actions
    groups = []
    counts = np.bincount(chosen, minlength=len(actions))
    for action in np.argsort(-counts, kind="stable")[: min(_MOST_GROUPS, np.count_nonzero(counts))]:
        other = evaluator.baseline
        if action == other:
            logged = np.bincount(scored.log.actions, minlength=len(actions))
            ranked = np.lexsort((-logged, -counts, ~evaluator.supported))
            other = next((int(second) for second in ranked if second != action and logged[second]), None)
        if evaluator.constant is not None and (other is None or evaluator.known[other]):
            effect: Interval | None = evaluator.gain_over(other)
        else:
            effect = _effect_where_chosen(scored, action, other, evaluator.tally.periods)
        if effect is None:
            continue
        inside = chosen == action
        traits = (trait_of(name, sample.log.features, inside) for name in leading[:4])
        who = "everyone" if inside.all() else "; ".join(filter(None, traits)) or "much like the rest"
        other_name = "as logged" if other is None else actions[other]
        groups.append(Group(actions[action], float(inside.mean()), other_name, astuple(effect), who))
    return groups


def _effect_where_chosen(scored: ScoredLog, action: int, other: int | None, periods: int) -> Interval | None:
    """An action's gain over another on the rows where it was chosen, or None if those are too few."""
    inside = scored.choices[0] == action
    rows = np.flatnonzero(inside if other is None else inside & scored.log.mask[:, other])
    if len(rows) < LEAST_EVENTS:
        return None
    group = scored.without_features().take(rows)
    fold_gaps = group.by_unit(group.fold_gaps(group.choices[0], group.other_fold_choices))
    if not periods:
        against = group.log.rewards if other is None else group.dr_scores(np.full(len(rows), other))
        return group.mean(
            group.dr_scores(group.choices[0]) - against, float(fold_gaps @ fold_gaps)
        ).interval()
    if not all((group.log.actions == one).any() for one in (action, other) if one is not None):
        return None
    sums = EstimatorSums(MOST_ADAPTIVE_GROUPS, periods)
    numbers = np.arange(len(rows)) if group.log.units is None else group.log.units
    sums.add(group, (numbers % MOST_ADAPTIVE_GROUPS).astype(np.int64))
    return sums.effect(action, other, float(fold_gaps @ fold_gaps)).interval()
