"""Which features move a policy's choices (permutation importance), and who gets each action."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.seeds import Random
from otree_cli.evaluation.explanation import Group
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.tally import LEAST_EVENTS
from otree_cli.features.column_encoding import is_yes_or_no
from otree_cli.features.columns import Categories
from otree_cli.features.dates import spell_day
from otree_cli.features.derived import DAY_NUMBER
from otree_cli.features.selection import Column, Features

_PREDICTIONS = 4000
_MOST_FEATURES = 60
_MOST_GROUPS = 8
_MOST_CODES = 8
"""A column with no more whole values than this may hold codes, whose mean says nothing."""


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


def action_groups(
    scored: ScoredLog,
    saved: tuple[ScoredLog, Ints],
    actions: Sequence[str],
    baseline: int | None,
    leading: Sequence[str],
) -> list[Group]:
    """A group for each action chosen, against the baseline; the baseline's is against the next most chosen.

    The shares and traits are those of the `saved` policy's choices, and the effects those of held-out ones.
    """
    sample, chosen = saved
    groups = []
    counts = np.bincount(chosen, minlength=len(actions))
    for action in np.argsort(-counts, kind="stable")[: min(_MOST_GROUPS, np.count_nonzero(counts))]:
        inside = scored.choices[0] == action
        other = baseline
        if action == baseline:
            logged = np.bincount(scored.log.actions, minlength=len(actions))
            ranked = np.lexsort((-logged, -counts))
            other = next((int(second) for second in ranked if second != action and logged[second]), None)
        rows = np.flatnonzero(inside if other is None else inside & scored.log.mask[:, other])
        if len(rows) < LEAST_EVENTS:
            continue
        group = scored.take(rows)
        earned = group.dr_scores(group.choices[0])
        against = group.log.rewards if other is None else group.dr_scores(np.full(len(rows), other))
        fold_gaps = group.by_unit(group.fold_gaps(group.choices[0], group.other_fold_choices))
        effect = group.mean(earned - against, float(fold_gaps @ fold_gaps)).interval()
        inside = chosen == action
        features = sample.log.features
        traits = (_trait(n, features, inside) or _scattered(n, features, inside) for n in leading[:4])
        who = "everyone" if inside.all() else "; ".join(filter(None, traits)) or "much like the rest"
        other_name = "as logged" if other is None else actions[other]
        groups.append(Group(actions[action], float(inside.mean()), other_name, astuple(effect), who))
    return groups


def _trait(name: str, features: Features, inside: Bools) -> str:
    """How the group differs from the other rows, if it does by a fifth of a standard deviation."""
    column = features.columns[name]
    if isinstance(column, Categories):
        group, rest = (column[np.flatnonzero(rows)].counts() / rows.sum() for rows in (inside, ~inside))
        top = int((group - rest).argmax()) if len(group) else 0
        if not len(group) or group[top] - rest[top] < 0.1:
            return ""
        category = column.names[top]
        typed = next((typed for typed, meant in column.spellings.items() if meant == category), category)
        return f"{name} is {typed!r} for {group[top]:.0%} (others {rest[top]:.0%})"
    group, rest = (column[rows & ~np.isnan(column)] for rows in (inside, ~inside))
    if not len(group) or not len(rest) or abs(group.mean() - rest.mean()) <= 0.2 * np.nanstd(column):
        return ""
    if any(one.kind == "date" and one.names.get(name) == DAY_NUMBER for one in features.derived):
        days = [spell_day(side.mean()) for side in (group, rest)]
        return f"{features.source_of(name)} averages {days[0]} (others {days[1]})"
    if is_yes_or_no(column):
        statement = name if " has " in name else f"{name} is 1"
        return f"{statement} for {group.mean():.0%} (others {rest.mean():.0%})"
    values = np.unique(column[~np.isnan(column)])
    if len(values) <= _MOST_CODES and not (values % 1).any():
        commoner = [value for value in values if (group == value).mean() > (rest == value).mean()]
        shares = [np.isin(side, commoner).mean() for side in (group, rest)]
        listed = " or ".join(f"{value:.0f}" for value in commoner)
        return f"{name} is {listed} for {shares[0]:.0%} (others {shares[1]:.0%})"
    return f"{name} averages {_rounded(group.mean())} (others {_rounded(rest.mean())})"


def _scattered(name: str, features: Features, inside: Bools) -> str:
    """How the group differs by many values of a column together. They are not named, as they may be ids.

    Half of the rows pick the values and the others give the shares, or any rare values would seem to fit.
    """
    column = features.columns[name]
    if inside.all() or not _may_be_codes(column):
        return ""
    levels = column.codes + 1 if isinstance(column, Categories) else np.unique(column, return_inverse=True)[1]
    commoner = np.bincount(levels[::2], inside[::2] - inside.mean(), levels.max() + 1) > 0
    group, rest = (commoner[levels[1::2][rows]] for rows in (inside[1::2], ~inside[1::2]))
    if (
        min(len(group), len(rest)) < 3 * LEAST_EVENTS
        or commoner.sum() < 2
        or group.mean() < rest.mean() + 0.2
    ):
        return ""
    return f"{name} is one of {commoner.sum():,} values for {group.mean():.0%} (others {rest.mean():.0%})"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
