"""What a learner may see of a log."""

from dataclasses import dataclass, replace

from otree_cli.core.arrays import Floats, Ints, Matrix, rows_by_group


@dataclass(frozen=True)
class Log:
    """Actions are numbered from 0 to `action_count - 1`."""

    features: Matrix
    actions: Ints
    rewards: Floats
    propensities: Floats
    action_count: int

    def __len__(self) -> int:
        return len(self.actions)

    def take(self, rows: Ints) -> "Log":
        return Log(
            self.features[rows],
            self.actions[rows],
            self.rewards[rows],
            self.propensities[rows],
            self.action_count,
        )

    def with_rewards(self, rewards: Floats) -> "Log":
        return replace(self, rewards=rewards)

    def rows_by_action(self) -> list[Ints]:
        return rows_by_group(self.actions, self.action_count)
