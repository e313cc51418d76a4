"""`evaluate`: what a policy, or a column of decisions made elsewhere, would have earned on a log."""

import json
import re
from dataclasses import replace
from functools import cache, partial

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.decider import Decider
from otree_cli.api.explaining import control_of
from otree_cli.api.pipeline import TRAINING_LOG, Choices, Chooser, Pipeline
from otree_cli.api.progressive import Progressive
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, Listener, LogWarning, check_whole, listing
from otree_cli.core.policy import Categorical, Certain, Distribution, EstimatesRewards, Explored, Renumbered
from otree_cli.evaluation.judgement import Judgement
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.columns import read_labels, read_numbers
from otree_cli.features.encoding import Encoder
from otree_cli.features.hashing import Fingerprint, logged_hashes, row_hashes
from otree_cli.features.seen_rows import Witness, context_hashes
from otree_cli.io.source import Origin
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.logs.contexts import Contexts, check_choosable, read_contexts
from otree_cli.logs.eligibility import unknown_labels
from otree_cli.logs.inference import Needs, infer_schema
from otree_cli.logs.options import LogOptions
from otree_cli.logs.reading import Chunk
from otree_cli.logs.schema import LogSchema, Schema
from otree_cli.logs.source import LogSource, open_catalogue
from otree_cli.models.shortlist_kernels import FEW_ACTIONS

_SMALL_BYTES = 5_000_000
"""A smaller table is judged in memory even for a streaming policy, since the reward model is better there."""


def evaluate_log(
    origin: Origin,
    options: LogOptions,
    listener: Listener,
    first: Decider | None,
    against: Decider | None,
    decisions: list[str],
    seed: int,
) -> Judgement:
    check_whole("seed", seed, 0, 2**63)
    if first and options.probability:
        raise InputError("--probability is the policy to judge. Give the other one with --against.")
    if options.probability and options.epsilon is not None:
        raise InputError("--probability already gives the chances. Leave out --epsilon.")
    if first is None and not decisions and not options.probability:
        raise InputError("Give either a policy and a log, or a log and --decisions COLUMN.")
    deciders = [given.snapshot() for given in (first, against) if given]
    for decider in deciders:
        decider.check_has_actions()
    source = LogSource(origin, options, [decider.schema for decider in deciders], decisions, listener)
    encoder = first.schema.encoder if first else Encoder()
    sparse = source.first.sparse is not None
    large = encoder.layout == "hashed" and (sparse or source.input.size > _SMALL_BYTES)
    streaming = source.has_action_features or (large and source.roles.rule != "estimate")
    schema = infer_schema(source, Needs(streaming))
    catalogue = schema.catalogue
    if source.judges_requests and options.action_features is not None:
        catalogue = open_catalogue(source.policy, options)
    policies = [
        _PolicyChoices(*pair, schema, catalogue) for pair in zip(deciders, source.earlier, strict=True)
    ]
    choosers: dict[str, Chooser] = {}
    if first:
        choosers[first.algorithm] = partial(policies[0].choose, epsilon=options.epsilon)
    if source.probability:
        choosers[f"the chances in {source.probability!r}"] = partial(_of_chances, source.probability)
    for name in source.decisions:
        epsilon = None if choosers else options.epsilon
        choosers.setdefault(f"the column {name!r}", partial(_of_column, name, epsilon))
    if against:
        choosers["the other policy"] = policies[-1].choose

    pipeline = Pipeline(source, schema, seed, control_of(first))
    pipeline.run(Progressive(schema) if schema.streaming else CrossFitting(schema, seed, listener), choosers)
    _check_actions_meet(pipeline)
    warnings = []
    if any(pipeline.was_learned_by(own.decider, own.witness.sketch(), own.fingerprint) for own in policies):
        warnings.append(TRAINING_LOG)
    used = {source.first.find(name) for own in source.earlier for name in own.encoder.kinds}
    given_away = used & {schema.roles.action, schema.roles.outcome, *schema.roles.outcomes}
    if given_away and not source.judges_requests:
        message = (
            f"The policy uses {min(map(str, given_away))!r} as a feature, which is known only afterwards."
        )
        warnings.append(LogWarning("leak", f"{message} Fit it without that column."))
    exploring = "" if options.epsilon is None else f", exploring with epsilon {options.epsilon:g}"
    return replace(pipeline.judgement(warnings), model=next(iter(choosers)) + exploring)


class _PolicyChoices:
    """Reads each chunk as `predict` would, and sketches the log as this policy sees it."""

    def __init__(self, decider: Decider, own: Schema, schema: LogSchema, catalogue: Catalogue | None) -> None:
        self.decider = replace(decider, schema=own).snapshot(catalogue if own.catalogue else None)
        self._eligible = schema.roles.eligible
        self.fingerprint = Fingerprint()
        self.witness = Witness()

    def choose(self, chunk: Chunk, epsilon: float | None = None) -> Choices:
        """Its likeliest actions, or with an `epsilon` its exact chances."""
        decider = self.decider
        if chunk.table.requests is not None and not self._reads_columns(chunk):
            return self._answer(chunk, chunk.table.requests.tolist(), epsilon)
        contexts, features = read_contexts(chunk.table, decider.schema, self._eligible)
        check_choosable(contexts, chunk.table)
        names = chunk.actions
        if decider.fingerprint.rows:
            rows = chunk.hashes if features.sparse else logged_hashes(row_hashes(features), names, chunk.log)
            self.fingerprint = self.fingerprint.add(rows)
        self.witness.add(context_hashes(contexts.features), names, chunk.log.actions, chunk.log.rewards)
        if epsilon is not None:
            places = self._places(contexts, chunk, np.flatnonzero(contexts.offered.allowed_mask.any(axis=0)))
            return _of_distribution(
                chunk, Renumbered(decider.distribution(contexts, epsilon), places, len(names))
            )
        chosen = decider.choose(contexts.features, contexts.offered)
        places = self._places(contexts, chunk, chosen)
        scored = isinstance(decider.policy, EstimatesRewards) and contexts.offered.named
        scores = self._scores(contexts, chunk, places) if scored and len(names) <= FEW_ACTIONS else None
        return Choices(places[chosen], scores)

    def _reads_columns(self, chunk: Chunk) -> bool:
        """Whether the columns of a live log tell the policy all that its requests did, which is quicker."""
        schema = self.decider.schema
        if schema.catalogue or schema.encoder.indices is not None or chunk.table.sparse is not None:
            return False
        return not unknown_labels(chunk.actions, schema.actions)

    def _answer(self, chunk: Chunk, requests: list[str], epsilon: float | None) -> Choices:
        """Put each request to the policy, as the service would."""
        from otree_cli.api.ranking import Ranker

        ranker = Ranker(self.decider, lambda _: None)
        log = chunk.log
        numbered = cache(lambda ids: match_labels([*map(tidy, ids)], chunk.actions))
        table = np.zeros((len(log), log.action_count))
        likeliest = np.empty(len(log), np.int64)
        contexts = np.empty(len(log), np.uint64)
        taken = []
        for row, request in enumerate(requests):
            try:
                opinion = ranker.opinion(json.loads(request))
            except InputError as error:
                raise InputError(f"{chunk.table.place([row])}: {error}") from None
            places = numbered(opinion.ids) if log.offered.named else list(range(len(opinion.ids)))
            table[row, places] = opinion.explored(epsilon or 0)
            likeliest[row] = places[opinion.chances.index(max(opinion.chances))]
            contexts[row] = context_hashes(opinion.context)[0]
            position = places.index(log.actions[row])
            taken.append(
                str(position) if self.decider.schema.dialect.multi_line else tidy(opinion.ids[position])
            )
        self.witness.add(contexts, taken, np.arange(len(log)), log.rewards)
        return Choices(likeliest) if epsilon is None else _of_distribution(chunk, Categorical(table))

    def _places(self, contexts: Contexts, chunk: Chunk, chosen: Ints) -> Ints:
        """The log's number for each of the policy's actions."""
        places = np.array(match_labels(contexts.names, chunk.actions))
        if len(unknown := chosen[places[chosen] < 0]):
            raise InputError(f"{contexts.names[unknown[0]]!r} is chosen, but not in --action-features.")
        return places

    def _scores(self, contexts: Contexts, chunk: Chunk, places: Ints) -> Floats:
        decider = self.decider
        scores = np.full((len(chunk.log), len(chunk.actions) + 1), -np.inf)
        own = np.nan_to_num(decider.expected_rewards(contexts.features, contexts.offered), nan=-np.inf)
        own = own if contexts.offered.prices is None else own + contexts.offered.prices
        scores[:, places] = own + decider.schema.prices - chunk.prices[places]
        if chunk.log.offered.prices is not None:
            scores[:, :-1] -= chunk.log.offered.prices
        return scores[:, :-1]


def _of_distribution(chunk: Chunk, distribution: Distribution) -> Choices:
    return Choices(chunk.log.actions, None, distribution.probability(chunk.log.actions), distribution)


def _of_chances(name: str, chunk: Chunk) -> Choices:
    chances = read_numbers(chunk.table, name)
    if len(bad := np.flatnonzero(~((chances >= 0) & (chances <= 1)))):
        raise InputError(f"{chunk.table.place(bad)}: the --probability {name!r} must be from 0 to 1.")
    return Choices(chunk.log.actions, chances=chances)


def _of_column(name: str, epsilon: float | None, chunk: Chunk) -> Choices:
    choices = read_labels(chunk.table, name)
    if len(blank := np.flatnonzero(choices.codes < 0)):
        raise InputError(f"{chunk.table.place(blank)}: the decision {name!r} is missing. Each row needs one.")
    if all(re.fullmatch(r"[01]|[01]?[.,]\d+(e-\d+)?", label) for label in choices.names):
        logged = [chunk.actions[action] for action in np.unique(chunk.log.actions)]
        if min(match_labels(choices.names, logged)) < 0 and set(choices.names) - {"0", "1"}:
            raise InputError(
                f"--decisions takes a column of actions, and {name!r} holds chances. If they are a random "
                f"policy's chances of each row's logged action, give --probability {name}."
            )
    chosen = np.array(match_labels(choices.names, chunk.actions))[choices.codes]
    if len(bad := np.flatnonzero((chosen < 0) | ~chunk.log.mask[np.arange(len(chosen)), chosen])):
        raise InputError(f"{chunk.table.place(bad)}: the decision {name!r} is not among the allowed actions.")
    if epsilon is None:
        return Choices(chosen)
    return _of_distribution(chunk, Explored(Certain(chosen), chunk.log.offered, epsilon))


def _check_actions_meet(pipeline: Pipeline) -> None:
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
