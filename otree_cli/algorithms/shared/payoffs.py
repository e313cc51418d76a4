"""The rewards of simulated play: a sparse table of rows by actions, read only where the policy played."""

from otree_cli.core.arrays import Rows
from otree_cli.core.compiling import row_kernel


@row_kernel
def payoff(payoffs: Rows, row: int, action: int) -> float:
    indptr, actions, rewards = payoffs
    for entry in range(indptr[row], indptr[row + 1]):
        if actions[entry] == action:
            return float(rewards[entry])
    return 0.0
