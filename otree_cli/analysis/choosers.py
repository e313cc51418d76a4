"""What a policy, a column of decisions or a column of chances would have done on a log's rows."""

import re
from dataclasses import replace
from functools import cache

import numpy as np

from otree_cli.algorithms.shortlist.kernels import FEW_ACTIONS
from otree_cli.analysis.scheme import Choices
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.policy import Categorical, Certain, Distribution, EstimatesRewards, Explored, Renumbered
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.ranking import Ranker
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.columns import read_labels, read_numbers
from otree_cli.features.training_rows import TrainingRows, context_hashes
from otree_cli.io.formats.request import Request
from otree_cli.io.spelling import match_labels
from otree_cli.logs.contexts import Contexts, check_choosable, read_contexts
from otree_cli.logs.eligibility import unknown_labels
from otree_cli.logs.reading import Chunk
from otree_cli.logs.schema import LogSchema, Schema


class PolicyChoices:
    """Reads each chunk as `predict` would, and sketches the log as this policy sees it."""

    def __init__(self, decider: Decider, own: Schema, schema: LogSchema, catalogue: Catalogue | None) -> None:
        self.decider = replace(decider, schema=own).snapshot(catalogue if own.catalogue else None)
        self._eligible = schema.roles.eligible
        self.training_rows = TrainingRows()

    def choose(self, chunk: Chunk, epsilon: float | None = None) -> Choices:
        """Its likeliest actions, or with an `epsilon` its exact chances."""
        decider = self.decider
        if chunk.table.requests is not None and not self._reads_columns(chunk):
            return self._answer(chunk, chunk.table.requests.tolist(), epsilon)
        contexts, _ = read_contexts(chunk.table, decider.schema, self._eligible)
        check_choosable(contexts, chunk.table)
        names = chunk.actions
        self.training_rows.add(context_hashes(contexts.features), names, chunk.log.actions, chunk.log.rewards)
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
        ranker = Ranker(self.decider, lambda _: None)
        log = chunk.log
        numbered = cache(lambda names: match_labels(names, chunk.actions))
        table = np.zeros((len(log), log.action_count))
        likeliest = np.empty(len(log), np.int64)
        contexts = np.empty(len(log), np.uint64)
        taken = []
        for row, text in enumerate(requests):
            try:
                request = Request.parse(text)
                ranking = ranker.rank(request, epsilon or 0)
            except InputError as error:
                raise InputError(f"{chunk.table.place([row])}: {error}") from None
            names = request.menu.names
            places = numbered(names) if log.offered.named else list(range(len(names)))
            table[row, places] = ranking.distribution.chances[0]
            likeliest[row] = places[ranking.distribution.likeliest[0]]
            contexts[row] = context_hashes(ranking.context)[0]
            position = places.index(log.actions[row])
            taken.append(names[position] if self.decider.schema.named_actions else str(position))
        self.training_rows.add(contexts, taken, np.arange(len(log)), log.rewards)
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


def of_chances(name: str, chunk: Chunk) -> Choices:
    chances = read_numbers(chunk.table, name)
    if len(bad := np.flatnonzero(~((chances >= 0) & (chances <= 1)))):
        raise InputError(f"{chunk.table.place(bad)}: the --probability {name!r} must be from 0 to 1.")
    return Choices(chunk.log.actions, chances=chances)


def of_column(name: str, epsilon: float | None, chunk: Chunk) -> Choices:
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
