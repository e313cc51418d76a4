"""What a policy, a column of decisions or a column of probabilities would have done on a log's rows."""

import re
from functools import cache

import numpy as np

from otree_cli.algorithms.shortlist.kernels import FEW_ACTIONS
from otree_cli.analysis.scheme import Choices
from otree_cli.core.arrays import Floats, Ints, unique
from otree_cli.core.errors import InputError
from otree_cli.core.policy import Categorical, Certain, Distribution, Explored, Renumbered
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.ranking import Ranker
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.columns import read_labels, read_numbers
from otree_cli.features.hashing import logged_hashes, row_hashes
from otree_cli.features.training_rows import TrainingRows, context_hashes
from otree_cli.io.formats.request import EVENT_TIME, Request
from otree_cli.io.spelling import match_labels
from otree_cli.logs.contexts import Contexts, check_choosable, read_contexts
from otree_cli.logs.eligibility import unknown_labels
from otree_cli.logs.reading import Chunk


class PolicyChoices:
    """Runs a saved policy on each chunk as `predict` would, and hashes the rows as it encodes them."""

    def __init__(self, decider: Decider, eligible: str | None, catalogue: Catalogue | None) -> None:
        self.decider = decider.snapshot(catalogue if decider.schema.catalogue else None)
        self._eligible = eligible
        self.evaluated_rows = TrainingRows()

    def choose(self, chunk: Chunk, epsilon: float | None = None) -> Choices:
        """The policy's likeliest actions, or with an `epsilon` its exact probabilities."""
        decider = self.decider
        if chunk.table.requests is not None and not self._reads_columns(chunk):
            return self._replay(chunk, chunk.table.requests.tolist(), epsilon)
        contexts, features = read_contexts(chunk.table, decider.schema, self._eligible)
        check_choosable(contexts, chunk.table)
        names = chunk.actions
        log = chunk.log
        hashes = context_hashes(contexts.features, decider.schema.encoder)
        self.evaluated_rows.add(hashes, names, log.actions, log.rewards)
        if decider.training_rows.sketch().old_sum:
            self.evaluated_rows.add_old(logged_hashes(row_hashes(features), names, log))
        if epsilon is not None:
            allowed = np.flatnonzero(contexts.offered.allowed_mask.any(axis=0))
            log_numbers = self._log_numbers(contexts, chunk, allowed)
            distribution = Renumbered(decider.distribution(contexts, epsilon), log_numbers, len(names))
            return _stochastic_choices(chunk, distribution)
        if not (decider.has_scores and contexts.offered.named and len(names) <= FEW_ACTIONS):
            chosen = decider.choose(contexts.features, contexts.offered)
            return Choices(self._log_numbers(contexts, chunk, chosen)[chosen])
        chosen, expected = decider.choose_and_score(contexts.features, contexts.offered)
        log_numbers = self._log_numbers(contexts, chunk, chosen)
        return Choices(log_numbers[chosen], self._net_scores(expected, contexts, chunk, log_numbers))

    def _reads_columns(self, chunk: Chunk) -> bool:
        """Whether the log's columns tell the policy all that its requests did. Columns are quicker."""
        schema = self.decider.schema
        if schema.catalogue or schema.encoder.indices is not None or chunk.table.sparse is not None:
            return False
        return not unknown_labels(chunk.actions, schema.actions)

    def _replay(self, chunk: Chunk, requests: list[Request], epsilon: float | None) -> Choices:
        """Put each request to the policy, as the service would."""
        ranker = Ranker(self.decider, lambda _: None)
        log = chunk.log
        log_numbers_of = cache(lambda names: match_labels(names, chunk.actions))
        chances = np.zeros((len(log), log.action_count))
        likeliest = np.empty(len(log), np.int64)
        hashes = np.empty(len(log), np.uint64)
        logged = []
        schema = self.decider.schema
        for row, request in enumerate(requests):
            try:
                ranking = ranker.rank(request, epsilon or 0, chunk.table.columns[EVENT_TIME][row])
            except InputError as error:
                raise InputError(f"{chunk.table.place([row])}: {error}") from None
            names = request.menu.names
            log_numbers = log_numbers_of(names) if log.offered.named else list(range(len(names)))
            chances[row, log_numbers] = ranking.distribution.chances[0]
            likeliest[row] = log_numbers[ranking.distribution.likeliest[0]]
            hashes[row] = context_hashes(ranking.context, schema.encoder)[0]
            position = log_numbers.index(log.actions[row])
            logged.append(names[position] if schema.named_actions else str(position))
        self.evaluated_rows.add(hashes, logged, np.arange(len(log)), log.rewards)
        return Choices(likeliest) if epsilon is None else _stochastic_choices(chunk, Categorical(chances))

    def _log_numbers(self, contexts: Contexts, chunk: Chunk, chosen: Ints) -> Ints:
        """The log's number for each of the policy's actions."""
        log_numbers = np.array(match_labels(contexts.names, chunk.actions))
        if len(unknown := chosen[log_numbers[chosen] < 0]):
            raise InputError(f"{contexts.names[unknown[0]]!r} is chosen, but not in --action-features.")
        return log_numbers

    def _net_scores(self, expected: Floats, contexts: Contexts, chunk: Chunk, log_numbers: Ints) -> Floats:
        """The policy's expected reward for each of the log's actions, net of the log's prices."""
        decider = self.decider
        scores = np.full((len(chunk.actions) + 1, len(chunk.log)), -np.inf).T
        if contexts.offered.prices is not None:
            expected = expected + contexts.offered.prices
        repricing = decider.schema.prices - chunk.prices[log_numbers]
        for action, number in enumerate(log_numbers[: expected.shape[1]]):
            scores[:, number] = np.fmax(expected[:, action] + repricing[action], -np.inf)
        if chunk.log.offered.prices is not None:
            scores[:, :-1] -= chunk.log.offered.prices
        return scores[:, :-1]


def _stochastic_choices(chunk: Chunk, distribution: Distribution) -> Choices:
    return Choices(chunk.log.actions, None, distribution.probability(chunk.log.actions), distribution)


def probability_column_choices(name: str, chunk: Chunk) -> Choices:
    chances = read_numbers(chunk.table, name)
    if len(bad := np.flatnonzero(~((chances >= 0) & (chances <= 1)))):
        raise InputError(f"{chunk.table.place(bad)}: the --probability {name!r} must be from 0 to 1.")
    return Choices(chunk.log.actions, chances=chances)


def decision_column_choices(name: str, epsilon: float | None, chunk: Chunk) -> Choices:
    choices = read_labels(chunk.table, name)
    if len(blank := np.flatnonzero(choices.codes < 0)):
        raise InputError(f"{chunk.table.place(blank)}: the decision {name!r} is missing. Each row needs one.")
    if all(re.fullmatch(r"[01]|[01]?[.,]\d+(e-\d+)?", label) for label in choices.names):
        logged = [chunk.actions[action] for action in unique(chunk.log.actions)]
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
    return _stochastic_choices(chunk, Explored(Certain(chosen), chunk.log.offered, epsilon))
