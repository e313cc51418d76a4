"""`validate`: what is doubtful about a log itself, whatever policy is evaluated on it."""

from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import Ints, unique
from otree_cli.core.errors import Caution, LogWarning
from otree_cli.core.log import Log
from otree_cli.logs.counts import are_sums, is_exhaustive, likely_counts
from otree_cli.logs.options import by_action
from otree_cli.logs.order import Sortedness
from otree_cli.logs.reading import Chunk
from otree_cli.logs.roles import RECIPE, Roles
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import (
    IDENTICAL,
    UnitSample,
    action_correlation,
    assignment_times,
    chi_squared_exceeds,
)

_COUNTED_UNITS = 2**17
"""Past this, a stream's number of units is an estimate, with a standard error of 0.3%."""
_FEW_EARLY = 0.01
"""Under this share of rewards from before their action is put down to clocks, and hardly moves an effect."""
_TILTED = 3.5
_MANY_BLANKS = 0.2
_UNEVEN_DROPS = 2.3
_UNEVEN_SIZES = 2.6
"""Z-scores, at which a sound log fails once in 100 if it has dropped rows, and once in 200 with units."""


class LogSummary:
    """What `validate` needs of a log, in any number of chunks."""

    def __init__(self, first: Chunk) -> None:
        self.features = first.log.features[np.arange(min(len(first.log), 5001))]
        self.last = first
        self.rows = 0
        self.action_changes = 0
        self.reward_order = Sortedness()
        self.is_in_time = True
        self.zero_rewards = 0
        self.propensity_sum = 0.0
        self.counts: Ints = np.zeros(0, np.int64)
        self.units = UnitSample()
        self._smallest_keys: Ints = np.zeros(0, np.uint64)
        self.notices: dict[str, str] = {}

    def add(self, chunk: Chunk) -> None:
        log = chunk.log
        self.last = chunk
        self.rows += len(log)
        self.propensity_sum += float(log.propensities.sum())
        self.zero_rewards += int((log.rewards == 0).sum())
        self.reward_order.add(log.rewards)
        self.is_in_time &= log.times is not None and bool((np.diff(log.times) >= 0).all())
        self.action_changes += int(np.count_nonzero(np.diff(log.actions)))
        self.counts = np.pad(self.counts, (0, log.action_count - len(self.counts)))
        self.counts += np.bincount(log.actions, minlength=log.action_count)
        self.units.add(chunk.keys, chunk.hashes, log)
        self.notices |= chunk.table.notices
        if log.units is not None:
            keys = log.units.astype(np.uint64)
            keys = keys if self.counts_all_units else keys[keys < self._smallest_keys[-1]]
            self._smallest_keys = unique(np.append(self._smallest_keys, keys))[:_COUNTED_UNITS]

    @property
    def counts_all_units(self) -> bool:
        return len(self._smallest_keys) < _COUNTED_UNITS

    @property
    def streamed_units(self) -> int:
        """The number of units, estimated past `_COUNTED_UNITS` from the k smallest keys as `k / key_k`."""
        if self.counts_all_units:
            return len(self._smallest_keys)
        return min(self.rows, int(float(f"{_COUNTED_UNITS * 2**64 / int(self._smallest_keys[-1]):.3g}")))


def validate(log: LogSummary, source: LogSource, schema: LogSchema) -> list[LogWarning]:
    """The warnings about a log. Raises InputError for a wrong option that only the whole log can show."""
    roles = schema.roles
    by_action(source.stated_prices, log.last.actions, "--action-cost")
    named_actions = log.last.log.offered.named
    warned = {}
    mild = set()
    if bad := log.last.row_counts.dropped:
        warned["dropped_rows"] = f"{bad:,} row(s) with no usable action, reward or propensity were left out."
        warned |= _biased_drops(log)
    if roles.unit not in (None, IDENTICAL) and not roles.per_unit and named_actions:
        rows = log.units.log if schema.streaming else log.last.log
        if sizes := _uneven_sizes(rows):
            (few, smaller), (many, larger) = ((size, log.last.actions[action]) for size, action in sizes)
            remedy = "--per-unit sum for its total, max for whether it ever did, or mean"
            warned["uneven_units"] = (
                f"The rows for each {roles.unit!r} differ by action: {many:.3g} under {larger!r} and "
                f"{few:.3g} under {smaller!r}. So a mean per row misleads. Judge each {roles.unit!r} once, "
                f"with {remedy}."
            )
    if roles.rule == "estimate":
        warned["estimated_propensities"] = (
            "Propensities were estimated. This assumes that the features explain the logged choices; if "
            "anything else steered both action and reward, every figure is biased."
        )
    if schema.streaming and not source.sample and (key := _sort_key(log, roles)):
        other_way = ", or choose an in-memory --algo" if named_actions else ""
        warned["sorted_log"] = (
            f"The rows seem to be sorted by {key}. A stream learns in file order, so the policy is poor and "
            f"an estimate would be far off. Shuffle the rows, or put them in the order of time{other_way}."
        )
    counts = log.last.row_counts
    if schema.event_dates and counts.early > _FEW_EARLY * counts.dated:
        assigned, events = schema.event_dates
        warned["before_assignment"] = (
            f"{counts.early:,} of the {counts.dated:,} dated rewards have a {events[0]!r} before their "
            f"{assigned!r}. The action cannot have caused those, and they hide its effect. Count only what "
            f"came afterwards: {RECIPE}"
        )
        if not assignment_times([assigned]):
            warned["before_assignment"] += f" If {assigned!r} is not when the action was given, --drop it."
    if roles.weight is None and (column := likely_counts(log.features)):
        warned["possible_totals"] = f"{column!r} looks like a count of rows. If it is, add --weight {column}."
        contexts = [name for name in source.first.columns if name in schema.encoder.kinds and name != column]
        if source.options.features or not is_exhaustive(source.first, column, contexts, roles.outcome):
            mild.add("possible_totals")
        else:
            warned["possible_totals"] += " If not, name it in --features with the others."
    if source.counted and roles.weight and are_sums(source.counted, roles.outcome, roles.weight):
        warned["summed_rewards"] = (
            f"Each group of rows has one {roles.outcome!r} only, which looks like a sum or a mean, and not "
            "what each of its rows got. Give a row for each outcome, with its own count. If the rows "
            "are single cases from a sample, use --sampling-weight."
        )
    if schema.streaming and schema.seeks_copies and log.units.shares_actions:
        warned["repeated_rows"] = (
            "Rows with the same features share their action, which the first rows did not show. They are not "
            f"independent: remove the copies, or add --unit '{IDENTICAL}'."
        )
    rewards = log.units.log.rewards
    # Where nearly all rewards are alike, a unit's rows agree by chance.
    varied = (rewards == np.median(rewards)).mean() < 0.95 or roles.unit == IDENTICAL
    if roles.unit and varied and not source.totals and log.units.copies > 0.98 * log.units.repeats > 0:
        count = f"{log.rows - len(unique(log.last.keys)):,}"
        if schema.streaming:
            count = f"About {log.rows * log.units.copies:,.0f}"
        effect = "The intervals count each once. If they are a mistake, remove them."
        if _copies_follow_rewards(log.units.log if schema.streaming else log.last.log):
            remedy = "" if roles.unit == IDENTICAL else ", or give --per-unit mean"
            effect = f"How many a unit has goes with its reward, so the means are off. Remove them{remedy}."
        else:
            mild.add("duplicated_rows")
        warned["duplicated_rows"] = f"{count} rows are copies of others, as a join can make them. {effect}"
    crossing = [schema.crossing.warning(roles)] if schema.crossing else []
    return [*crossing, *((Caution if code in mild else LogWarning)(code, warned[code]) for code in warned)]


def _copies_follow_rewards(log: Log[Any]) -> bool:
    """Whether a unit's number of rows is correlated with its reward, by ranks."""
    _, first, sizes = np.unique(cast(Ints, log.units), return_index=True, return_counts=True)
    ranks = [np.searchsorted(np.sort(values), values) for values in (sizes, log.rewards[first])]
    if not all(map(np.ptp, ranks)):
        return False
    return bool(
        abs(np.asarray(np.corrcoef(np.array(ranks, np.float64)))[0, 1]) * np.sqrt(len(sizes)) > _TILTED
    )


def _sort_key(log: LogSummary, roles: Roles) -> str | None:
    """What the rows seem to be sorted by: `action`, `reward`, or None."""
    independent = 1 - log.units.repeats if roles.unit else 1.0  # A unit's rows may lie together.
    # A logger that has a favourite, as a live policy does, repeats itself as often as its propensities say.
    repeating = max(((log.counts / log.rows) ** 2).sum(), log.propensity_sum / log.rows)
    changes = log.rows * (1 - repeating) * independent
    if log.last.log.offered.named and changes > 20 and log.action_changes < 0.2 * changes:
        return "action"
    return "reward" if log.reward_order.is_sorted(independent, in_time=log.is_in_time) else None


def _biased_drops(log: LogSummary) -> dict[str, str]:
    """A warning if the dropped rows seem to depend on their reward or their action."""
    counts = log.last.row_counts
    names = list(counts.read)
    read, lost = (np.array([rows[name] for name in names]) for rows in (counts.read, counts.by_action))
    share = lost.sum() / read.sum()
    remedy = "Mend those rows."
    if counts.blank_rewards:
        remedy = "If a blank means that nothing happened, give --blank-reward 0. Otherwise mend those rows."
    if counts.blank_rewards > _MANY_BLANKS * read.sum() and not log.zero_rewards:
        cause = f"{share:.0%} of the rows were left out, and no reward is 0, so the blanks look like zeros."
        return {"biased_losses": f"{cause} {remedy}"}
    statistic = ((lost - share * read) ** 2 / (read * share * (1 - share) + 1e-12)).sum()
    if lost.sum() < 10 or not chi_squared_exceeds(statistic, len(names) - 1, _UNEVEN_DROPS):
        return {}
    rates = lost / read
    most, least = (f"{rates[n]:.1%} of those of {names[n]!r}" for n in (rates.argmax(), rates.argmin()))
    cause = f"Rows were left out unevenly: {most}, and {least}. What remains cannot be compared."
    return {"biased_losses": f"{cause} {remedy}"}


def _uneven_sizes(log: Log[Any]) -> list[tuple[float, int]]:
    """The lowest and highest mean unit size, each with its action, if the action changes a unit's size."""
    _, first, units = np.unique(cast(Ints, log.units), return_index=True, return_inverse=True)
    sizes = np.bincount(units, log.weights)
    if len(sizes) == len(log) or action_correlation(units, log) < 0.9:
        return []
    actions = log.actions[first]
    weights = 1 / log.propensities[first]
    common = np.flatnonzero(np.bincount(actions) >= 10)
    if len(common) < 2:
        return []
    totals = np.bincount(actions, weights)[common]
    means = np.bincount(actions, weights * sizes)[common] / totals
    variances = sizes.var() * np.bincount(actions, weights**2)[common] / totals**2 + 1e-12
    statistic = ((means - np.average(means, weights=1 / variances)) ** 2 / variances).sum()
    if not chi_squared_exceeds(statistic, len(common) - 1, _UNEVEN_SIZES):
        return []
    return [(float(means[n]), int(common[n])) for n in (means.argmin(), means.argmax())]
