"""`validate`: what is doubtful about a log itself, whatever policy is judged on it."""

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.core.errors import LogWarning
from otree_cli.io.table import Table
from otree_cli.logs.counts import likely_counts, read_weights
from otree_cli.logs.options import by_action
from otree_cli.logs.reading import Chunk
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import IDENTICAL, UnitSample


class Summary:
    """What `validate` needs of a log, in any number of chunks."""

    def __init__(self, first: Chunk) -> None:
        self.features = first.log.features[np.arange(min(len(first.log), 5001))]
        self.last = first
        self.rows = self.changes = 0
        self.counts: Ints = np.zeros(0, np.int64)
        self.units = UnitSample()
        self.notices: dict[str, str] = {}

    def add(self, chunk: Chunk) -> None:
        log = chunk.log
        self.last = chunk
        self.rows += len(log)
        self.changes += int(np.count_nonzero(np.diff(log.actions)))
        self.counts = np.pad(self.counts, (0, log.action_count - len(self.counts)))
        self.counts += np.bincount(log.actions, minlength=log.action_count)
        self.units.add(chunk.keys, chunk.hashes, log)
        self.notices |= chunk.table.notices


def validate(log: Summary, source: LogSource, schema: LogSchema) -> list[LogWarning]:
    """Raises InputError for a wrong option that only the whole log can show."""
    roles = schema.roles
    by_action(source.options.action_cost or {}, log.last.actions, "--action-cost")
    found = {}
    if bad := log.last.dropped:
        found["dropped_rows"] = f"{bad:,} row(s) with no usable action, reward or propensity were left out."
    if roles.rule == "estimate":
        found["estimated_propensities"] = (
            "Propensities were estimated. This assumes that the features explain the logged choices; if "
            "anything else steered both action and reward, every figure is biased."
        )
    changes = log.rows * (1 - ((log.counts / log.rows) ** 2).sum())
    if roles.unit:  # A unit's rows may lie together, and share their action.
        changes *= 1 - log.units.repeats
    if schema.streaming and log.last.log.offered.named and changes > 20 and log.changes < 0.2 * changes:
        found["sorted_log"] = (
            "The rows seem to be sorted by action. A stream learns in file order, so the policy is poor and "
            "an estimate would be far off. Shuffle the rows, or choose an in-memory --algo."
        )
    if roles.weight is None and (column := likely_counts(log.features)):
        found["possible_totals"] = f"{column!r} looks like a count of rows. If it is, add --weight {column}."
    if source.totals and roles.weight and _are_sums(source.totals, roles.outcome, roles.weight):
        found["summed_rewards"] = (
            f"Each group of rows has one {roles.outcome!r} only, which looks like a sum or a mean, and not "
            "what each of its rows got. Give a row for each outcome, with its own count."
        )
    if schema.streaming and schema.seeks_copies and log.units.shares_actions:
        found["repeated_rows"] = (
            "Rows with the same features share their action, which the first rows did not show. They are not "
            f"independent: remove the copies, or add --unit '{IDENTICAL}'."
        )
    rewards = log.units.log.rewards
    # Where nearly all rewards are alike, a unit's rows agree by chance.
    varied = (rewards == np.median(rewards)).mean() < 0.95 or roles.unit == IDENTICAL
    if roles.unit and varied and not source.totals and log.units.copies > 0.98 * log.units.repeats > 0:
        count = f"{log.rows - len(np.unique(log.last.keys)):,}"
        if schema.streaming:
            count = f"About {log.rows * log.units.copies:,.0f}"
        found["duplicated_rows"] = (
            f"{count} rows are copies of others, as a join can make them. The intervals count each once, "
            "but the means are tilted toward them. If they are a mistake, remove them."
        )
    return [LogWarning(code, message) for code, message in found.items()]


def _are_sums(totals: Table, outcome: str, weight: str) -> bool:
    others = [totals.text(name).tolist() for name in totals.columns if name not in (outcome, weight)]
    one_row_each = len(set(zip(*others, strict=True))) == len(totals)
    binary = set(totals.text(outcome).tolist()) <= {"0", "1"}
    return bool(one_row_each and not binary and np.median(read_weights(totals, weight)) >= 10)
