"""A whole log, made ready to learn from or to judge a policy on."""

from dataclasses import dataclass, replace

import numpy as np

from otree_cli.api.memory import check_fits
from otree_cli.api.options import LogOptions
from otree_cli.api.verdict import Tally, best_action_of, reading_cautions
from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.core.errors import listing
from otree_cli.core.seeds import stream
from otree_cli.evaluation.leaks import LeakTest
from otree_cli.evaluation.propensities import estimate_propensities
from otree_cli.features.columns import Categories
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.hashing import row_hashes
from otree_cli.features.roles import RawLog, Roles, reserved_columns
from otree_cli.features.selection import Features, select_features
from otree_cli.io.table import Table
from otree_cli.reports.judgement import LogWarning


@dataclass(frozen=True)
class Prepared:
    """The order of the rows depends on their content and the seed alone, never on the file's.

    `order` gives each one's place in the table that it came from.
    """

    log: RawLog
    order: Ints
    roles: Roles
    prices: Floats
    matrix: Matrix
    cautions: list[LogWarning]
    seed: int

    @property
    def action_count(self) -> int:
        return len(self.prices)

    @property
    def net_rewards(self) -> Floats:
        return self.log.rewards - self.prices[self.log.actions.codes]

    @property
    def reward_range(self) -> tuple[float, float]:
        return float(self.net_rewards.min()), float(self.net_rewards.max())

    @property
    def unit_rewards(self) -> Floats:
        low, high = self.reward_range
        return (self.net_rewards - low) / (high - low or 1)

    def folds(self) -> list[tuple[Ints, Ints]]:
        from otree_cli.core.folds import folds

        pairs = folds(self.log.actions.codes, 5 if len(self.log) < 5000 else 3, stream(self.seed, "folds"))
        return [(used if len(used) else held, held) for used, held in pairs]

    def tally(self, chosen: Ints) -> Tally:
        """The reward model and the single action come from other rows, whichever policy is judged."""
        from otree_cli.core.log import Log
        from otree_cli.learners.stacking import cross_fit_rewards

        log, actions, (low, high) = self.log, self.log.actions.codes, self.reward_range
        constant = np.empty(len(log), np.intp)
        for used, held in self.folds():
            constant[held] = best_action_of(
                actions[used], self.net_rewards[used], log.propensities[used], self.action_count
            )
        feedback = Log(self.matrix, actions, self.unit_rewards, log.propensities, self.action_count)
        table, rows = cross_fit_rewards(feedback, stream(self.seed, "rewards")), np.arange(len(log))
        tally = Tally(log.actions.names, self.roles, self.prices)
        tally.add(
            log,
            chosen,
            constant,
            (low + (high - low) * table[rows, chosen], low + (high - low) * table[rows, constant]),
        )
        return tally


def prepare(
    log: RawLog, roles: Roles, prices: Floats, options: LogOptions, dropped: int, seed: int
) -> Prepared:
    ranks = np.unique(log.rewards, return_inverse=True)[1]  # So that the unit of the rewards changes nothing.
    hashes = row_hashes(log.features, log.actions, ranks, log.propensities)
    order = np.argsort(hashes, kind="stable")[stream(seed, "order").permutation(len(log))]
    log = log.take(order)
    encoder, counts = fit_encoder(log.features), log.actions.counts()
    check_fits(
        "The log", len(log) * (len(counts) / 4 + (encoder.width / 2 if log.features.sparse is None else 0))
    )
    matrix, propensities = encoder.encode(log.features), log.propensities
    if roles.rule == "estimate":
        propensities = estimate_propensities(
            matrix, log.actions.codes, len(counts), stream(seed, "propensities")
        )
    elif roles.rule:
        propensities = fixed_propensities(roles.rule, counts)[log.actions.codes]
    propensities, clipped = options.clipped(propensities)
    log = replace(log, propensities=propensities)
    cautions = reading_cautions(dropped, clipped, options.clip, roles)
    return Prepared(log, order, roles, prices, matrix, cautions, seed)


def fixed_propensities(rule: str, counts: Ints) -> Floats:
    """Each action's propensity under `uniform` or `frequency`."""
    return np.asarray(
        counts / counts.sum() if rule == "frequency" else np.full(len(counts), 1 / np.count_nonzero(counts))
    )


def choose_features(
    table: Table, roles: Roles, options: LogOptions, *others: str, whole: bool = True
) -> tuple[Features, dict[str, str]]:
    """The features of a log, and why each other column without a role is left out."""
    taken, records = reserved_columns(table, roles)
    records = records if options.features is None and table.sparse is None else []
    features, left_out = select_features(table, options.selection, [*taken, *others, *records], whole=whole)
    return features, left_out | {
        name: "records a decision or its result" for name in records if name not in others
    }


def leaking_columns(log: RawLog) -> list[str]:
    test = LeakTest(log.actions.codes, log.rewards)
    return [
        name
        for name, column in log.features.columns.items()
        if (test.in_categories(column.codes) if isinstance(column, Categories) else test.in_numbers(column))
    ]


def leak_cautions(log: RawLog, roles: Roles) -> list[LogWarning]:
    leaks = leaking_columns(log)
    message = (
        f"{listing(map(repr, leaks))} may give {roles.outcome!r} away: some of its values settle the "
        f"outcome under every action. If it is known only afterwards, add --drop {','.join(leaks)}; if it "
        "is known beforehand, name it in --features."
    )
    return [LogWarning("leak", message)] if leaks else []
