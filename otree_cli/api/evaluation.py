"""`evaluate`: what a policy, or a column of decisions made elsewhere, would have earned on a log."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.options import LogOptions
from otree_cli.api.pipeline import Chooser, judge_log, restarting
from otree_cli.api.policy import Policy, PolicyOrFile, as_policy
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import Chunk, LogReader
from otree_cli.api.schema import Hindsight
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.listener import Listener
from otree_cli.evaluation.judgement import Judgement
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import Encoder
from otree_cli.io.source import Input, Origin
from otree_cli.io.spelling import match_labels

_SMALL_BYTES = 5_000_000
"""A smaller table is judged in memory even for a streaming policy, since the reward model is better there."""


def evaluate(
    policy: PolicyOrFile | None,
    log: Origin,
    *,
    decisions: str | Sequence[str] | None = None,
    against: PolicyOrFile | None = None,
    seed: int = 0,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: str | None = None,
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
    columns = [decisions] if isinstance(decisions, str) else list(decisions or ())
    return evaluate_log(policy, against, log, columns, seed, options, Listener())


def evaluate_log(
    first: PolicyOrFile | None,
    against: PolicyOrFile | None,
    origin: Origin,
    decisions: list[str],
    seed: int,
    options: LogOptions,
    listener: Listener,
) -> Judgement:
    check_whole("seed", seed, 0, 2**63)
    if first is None and not decisions:
        raise InputError("Give either a policy and a log, or a log and --decisions COLUMN.")
    policy, other = (None if given is None else as_policy(given) for given in (first, against))
    policies = [given for given in (policy, other) if given]

    def work(hindsight: Hindsight) -> Judgement:
        source = Input(origin, options.decimal, options.encoding, bool(policy and policy.decimal_comma))
        streaming = bool(policy and options.propensity != "estimate" and _streams(policy.encoder, source))
        reader = LogReader(
            source,
            options,
            listener,
            streaming=streaming,
            hindsight=hindsight,
            seed=seed,
            policies=policies,
            decisions=decisions,
        )
        choosers: dict[str, Chooser] = (
            {policy.algorithm: partial(_of_policy, policy, reader)} if policy else {}
        )
        choosers |= {f"the column {name!r}": partial(_of_column, name, reader) for name in reader.decisions}
        if other:
            choosers["the other policy"] = partial(_of_policy, other, reader)
        found = judge_log(
            reader, Progressive(reader) if streaming else CrossFitting(reader, listener), choosers
        )
        return replace(found.judgement, model=next(iter(choosers)))

    return restarting(work)


def _streams(encoder: Encoder, source: Input) -> bool:
    return encoder.layout == "hashed" and (encoder.indices is not None or source.size > _SMALL_BYTES)


def _of_policy(policy: Policy, reader: LogReader, chunk: Chunk) -> Ints:
    return np.array(match_labels(policy.actions, reader.actions))[
        policy.choose(policy.encoder.read(chunk.table))
    ]


def _of_column(name: str, reader: LogReader, chunk: Chunk) -> Ints:
    choices = read_labels(chunk.table, name)
    if len(missing := np.flatnonzero(choices.codes < 0)):
        raise InputError(
            f"{chunk.table.place(missing)}: the decision {name!r} is missing. Every row needs one."
        )
    return np.array(match_labels(choices.names, reader.actions))[choices.codes]
