"""`evaluate`: what a policy, or a column of decisions made elsewhere, would have earned on a log."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.explaining import check_report, write_report
from otree_cli.api.head import LogHead
from otree_cli.api.hindsight import Hindsight, restarting
from otree_cli.api.options import LogOptions
from otree_cli.api.pipeline import Chooser, judge_log
from otree_cli.api.policy import Policy, PolicyOrFile, as_policy
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import Chunk, LogReader
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.listener import Listener
from otree_cli.core.model import ScoringModel
from otree_cli.evaluation.judgement import Judgement
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import Encoder
from otree_cli.io.source import Input, Origin
from otree_cli.io.spelling import match_labels
from otree_cli.models.shortlist import FEW_ACTIONS

_SMALL_BYTES = 5_000_000
"""A smaller table is judged in memory even for a streaming policy, since the reward model is better there."""


def evaluate(
    policy: PolicyOrFile | None,
    log: Origin,
    *,
    decisions: str | Sequence[str] | None = None,
    against: PolicyOrFile | None = None,
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: str | None = None,
    weight: str | None = None,
    success: str | None = None,
    eligible: str | None = None,
    action_features: "Origin | None" = None,
    sheet: str | Sequence[str] = (),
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
    check_report(report, log)
    judgement = evaluate_log(policy, against, log, columns, seed, options, Listener())
    write_report(report, judgement, None if policy is None else as_policy(policy))
    return judgement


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

    source = options.open(origin, policy)

    def work(hindsight: Hindsight) -> Judgement:
        head = LogHead(source, options, policy, hindsight)
        own_features = (
            head.table.actions is not None
            or options.action_features is not None
            or bool(policy and policy.catalogue)
        )
        streaming = own_features or bool(
            policy and head.roles.rule != "estimate" and _streams(policy.encoder, source)
        )
        reader = LogReader(head, listener, seed, streaming=streaming, policies=policies, decisions=decisions)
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


def _of_policy(policy: Policy, reader: LogReader, chunk: Chunk) -> tuple[Ints, Floats | None]:
    if policy.catalogue and reader.catalogue:
        policy = policy.with_catalogue(reader.catalogue)
    rows = policy.read(chunk.table, reader.roles.eligible)
    chosen = policy.choose(*rows)
    scores = None
    if reader.by_position:
        return chosen, None
    places = np.array(match_labels(policy.actions, reader.actions))
    if isinstance(policy.model, ScoringModel) and len(reader.actions) <= FEW_ACTIONS:
        scores = np.full((len(chosen), len(reader.actions)), -np.inf)
        own = np.nan_to_num(policy.expected_rewards(rows[0]), nan=-np.inf) + policy.prices
        scores[:, places] = own - reader.index.prices[places]
    return places[chosen], scores


def _of_column(name: str, reader: LogReader, chunk: Chunk) -> tuple[Ints, Floats | None]:
    choices = read_labels(chunk.table, name)
    if len(missing := np.flatnonzero(choices.codes < 0)):
        raise InputError(
            f"{chunk.table.place(missing)}: the decision {name!r} is missing. Every row needs one."
        )
    chosen = np.array(match_labels(choices.names, reader.actions))[choices.codes]
    if len(bad := np.flatnonzero((chosen < 0) | ~chunk.log.mask[np.arange(len(chosen)), chosen])):
        raise InputError(f"{chunk.table.place(bad)}: the decision {name!r} is not among the allowed actions.")
    return chosen, None
