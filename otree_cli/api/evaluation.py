"""`evaluate`: what a policy, or a column of decisions made elsewhere, would have earned on a log."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.api.memory import read_whole
from otree_cli.api.options import LogOptions, match_labels, unlogged_actions
from otree_cli.api.policy import Policy, decide, load_policy, prices_for
from otree_cli.api.prepared import choose_features, leak_cautions, leaking_columns, prepare
from otree_cli.api.verdict import TRAINING_LOG
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.listener import Listener
from otree_cli.features.columns import Categories, has_words, read_labels
from otree_cli.features.hashing import Fingerprint, HashEncoder
from otree_cli.features.roles import RawLog, no_usable_rows, read_feedback
from otree_cli.io.source import Input
from otree_cli.io.spelling import sorted_labels
from otree_cli.io.table import Table
from otree_cli.reports.judgement import Judgement

_SMALL_BYTES = 5_000_000


def evaluate(
    policy: Policy | str | os.PathLike[str] | None,
    log: Any,
    *,
    decisions: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Judgement:
    """Judge a policy on a file or a DataFrame. The same as `otree evaluate`.

    Args:
        policy: a policy or its file; or None, with `decisions` naming a column of actions.
        options: the column options of `fit`. They default to those that the policy was fitted with.
    """
    loaded = policy if policy is None or isinstance(policy, Policy) else load_policy(policy)
    return evaluate_log(loaded, log, decisions, seed, LogOptions(**options), Listener())


def evaluate_log(
    policy: Policy | None,
    origin: Any,
    decisions: str | None,
    seed: int,
    options: LogOptions,
    listener: Listener,
) -> Judgement:
    check_whole("seed", seed, 0, 2**63)
    if (policy is None) == (decisions is None):
        raise InputError("Give either a policy and a log, or a log and --decisions COLUMN.")
    source = Input(origin, options.decimal, bool(policy and policy.decimal_comma))
    if policy and _is_for_streaming(policy, source) and options.propensity != "estimate":
        from otree_cli.api.streaming import evaluate_stream

        return evaluate_stream(source, policy, options, listener)
    whole = read_whole(source, listener)
    roles = options.roles(whole, policy.roles if policy else None)
    table, log = read_feedback(whole, roles, options.drop_invalid)
    if not len(log):
        raise no_usable_rows(whole.source)
    cautions, others = [], []
    if policy:
        own = replace(log, features=policy.encoder.read(table))
        choices = Categories(
            list(policy.actions), decide(policy.encoder, policy.model, own.features, len(policy.actions))
        )
        cautions += [TRAINING_LOG] * policy.fingerprint.recurs_in(Fingerprint().add(own.hashes()))
        cautions += [] if policy.trusted or options.features else leak_cautions(own, roles)
    else:
        others = [table.require(decisions or "", " of decisions")]
        choices = _read_decisions(table, others[0])
    log, chosen = _common_actions(log, choices, table.source)
    features, left_out = choose_features(table, roles, _with_defaults(options, policy, table), *others)
    log = replace(log, features=features)
    if options.features is None:
        leaks = leaking_columns(log)
        log = replace(
            log,
            features=replace(features, columns={n: c for n, c in features.columns.items() if n not in leaks}),
        )
        left_out |= dict.fromkeys(leaks, "gives the outcome away")
    data = prepare(
        log, roles, prices_for(policy, options, log.actions.names), options, len(whole) - len(log), seed
    )
    listener.progress("judging", 0, 1)
    method = (
        "The reward model and the single action are chosen on other rows than those that they are judged on."
    )
    model = policy.algorithm if policy else f"the column {others[0]!r}"
    return data.tally(chosen[data.order]).judgement(
        cautions + data.cautions, method, left_out=left_out, model=model
    )


def _is_for_streaming(policy: Policy, source: Input) -> bool:
    """A small table is judged in memory, like any other policy's, where the reward model is better."""
    return isinstance(policy.encoder, HashEncoder) and (policy.encoder.sparse or source.size > _SMALL_BYTES)


def _with_defaults(options: LogOptions, policy: Policy | None, table: Table) -> LogOptions:
    """The reward model takes the policy's columns. Others may be outcomes, and would bias it."""
    if policy is None or table.sparse is not None or options.features is not None:
        return options
    kinds = {table.find(name): kind for name, kind in policy.encoder.kinds.items()}
    text = [name for name in table.columns if kinds.get(name, "number") != "number"]
    text = [name for name in text if kinds[name] == "text" or has_words(table, name)]
    unused = [name for name in table.columns if name not in kinds]
    return replace(options, drop=[*options.drop, *unused], text=[*options.text, *text])


def _read_decisions(table: Table, name: str) -> Categories:
    choices = read_labels(table, name)
    if len(missing := np.flatnonzero(choices.codes < 0)):
        raise InputError(f"{table.place(missing)}: the decision {name!r} is missing. Every row needs one.")
    return choices


def _common_actions(log: RawLog, choices: Categories, source: str) -> tuple[RawLog, Ints]:
    """Number the logged and the chosen actions alike."""
    logged, counts = log.actions.names, dict(zip(choices.names, choices.counts(), strict=True))
    unlogged = [name for name in unlogged_actions(choices.names, logged, source) if counts[name]]
    names = sorted_labels([*logged, *unlogged])
    actions = Categories(names, np.array(match_labels(logged, names))[log.actions.codes])
    return replace(log, actions=actions), np.array(match_labels(choices.names, names))[choices.codes]
