"""`evaluate`: what a policy, or a column of decisions made elsewhere, would have earned on a log."""

from dataclasses import replace
from functools import partial

import numpy as np

from otree_cli.analysis.choosers import PolicyChoices, decision_column_choices, probability_column_choices
from otree_cli.analysis.cross_fitting import CrossFitting
from otree_cli.analysis.large_tables import LargeTableScheme
from otree_cli.analysis.pipeline import Pipeline, training_log_warning
from otree_cli.analysis.progressive import Progressive
from otree_cli.analysis.scheme import Chooser
from otree_cli.core.errors import InputError, Listener, LogWarning, check_whole, listing
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.report import Report
from otree_cli.features.encoding import Encoder
from otree_cli.io.source import Origin
from otree_cli.logs.first_pass import SchemaNeeds
from otree_cli.logs.inference import infer_schema
from otree_cli.logs.options import LogOptions
from otree_cli.logs.source import LogSource, open_catalogue
from otree_cli.storage.policy_files import served_schema

_SMALL_BYTES = 5_000_000
"""A smaller table is scored in memory even for a streaming policy, since the reward model is better there."""


def evaluate_log(
    origin: Origin,
    options: LogOptions,
    listener: Listener,
    first: Decider | None,
    against: Decider | None,
    decisions: list[str],
    seed: int,
) -> Report:
    """The report on `first`, or without one on a column of the log, compared with any other policies."""
    check_whole("seed", seed, 0, 2**63)
    if first and options.probability:
        raise InputError("--probability is the policy to judge. Give the other one with --against.")
    if options.probability and options.epsilon is not None:
        raise InputError("--probability already gives the chances. Leave out --epsilon.")
    if first is None and not decisions and not options.probability:
        raise InputError("Give either a policy and a log, or a log and --decisions COLUMN.")
    deciders = [decider.snapshot() for decider in (first, against) if decider]
    source = LogSource(
        origin, options, [decider.schema for decider in deciders], decisions, listener, None, served_schema
    )
    for decider in [] if source.replays_requests else deciders:
        decider.check_has_actions()
    encoder = first.schema.encoder if first else Encoder()
    sparse = source.first.sparse is not None
    large = encoder.layout == "hashed" and (sparse or source.input.size > _SMALL_BYTES)
    streaming = source.has_action_features or (large and source.roles.rule != "estimate")
    sampled = not streaming and source.needs_sampling()
    schema = infer_schema(source, SchemaNeeds(streaming or sampled, sampled=sampled))
    catalogue = schema.catalogue
    if source.replays_requests and options.action_features is not None:
        catalogue = open_catalogue(source.policy, options)
    policies = [
        PolicyChoices(replace(decider, schema=matched), schema.roles.eligible, catalogue)
        for decider, matched in zip(deciders, source.earlier, strict=True)
    ]
    choosers: dict[str, Chooser] = {}
    if first:
        choosers[first.algorithm] = partial(policies[0].choose, epsilon=options.epsilon)
    if source.probability:
        column = source.probability
        choosers[f"the chances in {column!r}"] = partial(probability_column_choices, column)
    for name in source.decisions:
        epsilon = None if choosers else options.epsilon
        choosers.setdefault(f"the column {name!r}", partial(decision_column_choices, name, epsilon))
    if against:
        choosers["the other policy"] = policies[-1].choose

    pipeline = Pipeline(source, schema, seed, first.control if first else None)
    if sampled:
        pipeline.run(LargeTableScheme(source, schema, seed, listener), choosers)
    else:
        pipeline.run(Progressive(schema) if streaming else CrossFitting(schema, seed, listener), choosers)
    _check_chosen_actions_are_logged(pipeline)
    warnings: list[LogWarning] = []
    names = ["The policy"] * bool(first) + ["The other policy"] * bool(against)
    for name, policy in zip(names, policies, strict=True):
        if not warnings and pipeline.was_learned_by(policy.decider, policy.evaluated_rows.sketch()):
            warnings.append(training_log_warning(name))
    afterwards = {schema.roles.action, schema.roles.outcome, *schema.roles.outcomes}
    for name, matched in zip(names, source.earlier, strict=True):
        if (
            leaked := afterwards & set(map(source.first.find, matched.encoder.kinds))
        ) and not source.replays_requests:
            message = f"{name} uses {min(map(str, leaked))!r} as a feature, which is known only afterwards."
            warnings.append(LogWarning("leak", f"{message} Fit it without that column."))
    exploring = "" if options.epsilon is None else f", exploring with epsilon {options.epsilon:g}"
    return replace(pipeline.report(warnings), model=next(iter(choosers)) + exploring)


def _check_chosen_actions_are_logged(pipeline: Pipeline) -> None:
    tally = pipeline.tally
    names = np.array(pipeline.actions, object)
    logged = tally.counts > 0
    known = pipeline.source.policy and set(pipeline.source.policy.actions) & set(names[logged])
    if pipeline.source.probability and not tally.chosen.any():
        raise InputError(f"The --probability {pipeline.source.probability!r} is 0 on every row.")
    if tally.named and not known and not tally.chosen[logged].any():
        raise InputError(
            f"{pipeline.source.first.source} logs none of the chosen actions: it has "
            f"{listing(names[logged])}, not {listing(names[tally.chosen > 0])}."
        )
