"""What a stream cannot know in advance: its actions, and the range of its rewards."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from otree_cli.api.options import LogOptions, match_labels
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.features.roles import Roles, read_feedback
from otree_cli.io.spelling import tidy
from otree_cli.io.table import Table

_OFTEN = 5


@dataclass
class Survey:
    """`low` and `high` are rewards, before prices."""

    counts: Counter[str] = field(default_factory=Counter)
    low: float = np.inf
    high: float = -np.inf
    looks_complete: bool = False
    """Whether every action and both extremes came up often, so that more rows are unlikely to add any."""

    @classmethod
    def of(cls, chunks: Iterable[Table], roles: Roles, options: LogOptions) -> "Survey":
        survey = cls()
        for chunk in chunks:
            _, log = read_feedback(chunk, roles, options.drop_invalid)
            survey.counts.update(dict(zip(log.actions.names, log.actions.counts().tolist(), strict=True)))
            check_limit(chunk.source, len(survey.counts), MAX_ACTIONS, "actions")
            survey.low, survey.high = (
                log.rewards.min(initial=survey.low),
                log.rewards.max(initial=survey.high),
            )
            extremes = (int((log.rewards == extreme).sum()) for extreme in (survey.low, survey.high))
            survey.looks_complete = (
                survey.low < survey.high and min(*extremes, *survey.counts.values()) >= _OFTEN
            )
        return survey

    def overrule(self, roles: Roles, options: LogOptions) -> None:
        """What the user has stated takes the place of what was found."""
        if options.actions is not None:
            names = [tidy(str(action)) for action in options.actions]
            check_limit("--actions", len(names), MAX_ACTIONS, "actions")
            found = list(self.counts) if roles.rule == "frequency" else []
            counts = [1 if n < 0 else self.counts[found[n]] for n in match_labels(names, found)]
            self.counts = Counter(dict(zip(names, counts, strict=True)))
        if options.reward_range is not None:
            self.low, self.high = sorted(roles.sign * limit for limit in options.reward_range)
