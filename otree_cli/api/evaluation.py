"""`evaluate`: what a policy, or a column of decisions made elsewhere, would have earned on a log."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.options import LogOptions, match_labels
from otree_cli.api.pipeline import judge_log, restarting
from otree_cli.api.policy import Policy, load_policy
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import LogReader
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.listener import Listener
from otree_cli.core.log import Log
from otree_cli.evaluation.judgement import Judgement
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import Encoder
from otree_cli.features.selection import Features
from otree_cli.io.source import Input, Origin
from otree_cli.io.table import Table

_SMALL_BYTES = 5_000_000
"""A smaller table is judged in memory even for a streaming policy, since the reward model is better there."""


def evaluate(
    policy: Policy | str | os.PathLike[str] | None,
    log: Origin,
    *,
    decisions: str | None = None,
    seed: int = 0,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | None = None,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    action_cost: Mapping[Hashable, float] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: bool = False,
    clip: float | None = None,
    actions: Sequence[Hashable] | None = None,
    reward_range: tuple[float, float] | None = None,
) -> Judgement:
    """Judge a policy, or with None a column of `decisions`, on a file or a DataFrame.

    The keywords are the options of `otree evaluate`, and default to those that the policy was fitted with.
    """
    options = LogOptions.among(locals())
    loaded = policy if policy is None or isinstance(policy, Policy) else load_policy(policy)
    return evaluate_log(loaded, log, [] if decisions is None else [decisions], seed, options, Listener())


def evaluate_log(
    policy: Policy | None,
    origin: Origin,
    decisions: list[str],
    seed: int,
    options: LogOptions,
    listener: Listener,
) -> Judgement:
    check_whole("seed", seed, 0, 2**63)
    if bool(policy) == bool(decisions):
        raise InputError("Give either a policy and a log, or a log and --decisions COLUMN.")

    def work(guess: bool) -> Judgement:
        source = Input(origin, options.decimal, options.encoding, bool(policy and policy.decimal_comma))
        streaming = bool(policy and options.propensity != "estimate" and _streams(policy.encoder, source))
        reader = LogReader(
            source,
            options,
            listener,
            streaming=streaming,
            guess=guess,
            seed=seed,
            earlier=policy,
            decisions=decisions,
        )
        choosers = (
            [partial(_of_policy, policy, reader)]
            if policy
            else [partial(_of_column, name, reader) for name in reader.decisions]
        )
        judgement, _ = judge_log(
            reader, Progressive(reader) if streaming else CrossFitting(reader, listener), choosers
        )
        return replace(judgement, model=policy.algorithm if policy else f"the column {reader.decisions[0]!r}")

    return restarting(work)


def _streams(encoder: Encoder, source: Input) -> bool:
    return encoder.layout == "hashed" and (encoder.indices is not None or source.size > _SMALL_BYTES)


def _of_policy(policy: Policy, reader: LogReader, table: Table, log: Log[Features]) -> Ints:
    return np.array(match_labels(policy.actions, reader.actions))[policy.choose(policy.encoder.read(table))]


def _of_column(name: str, reader: LogReader, table: Table, log: Log[Features]) -> Ints:
    choices = read_labels(table, name)
    if len(missing := np.flatnonzero(choices.codes < 0)):
        raise InputError(f"{table.place(missing)}: the decision {name!r} is missing. Every row needs one.")
    return np.array(match_labels(choices.names, reader.actions))[choices.codes]
