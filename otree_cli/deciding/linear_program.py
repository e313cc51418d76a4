"""Caps and a budget as a linear program over groups of like rows: a transportation problem."""

import numpy as np

from otree_cli.core.arrays import Floats, Ints, rows_by_group


def solve_allocation(
    scores: Floats, prices: Floats, budget: float, caps: Floats, groups: Ints
) -> Ints | None:
    """An action for each row, or None if no plan meets the limits. A group's rows allow the same actions."""
    members = rows_by_group(groups, int(groups.max()) + 1)
    means = np.array([scores[rows].mean(axis=0) for rows in members])
    if prices.ndim > 1:  # A group's dearest row stands for it, so that the budget holds whichever are picked.
        prices = np.array([prices[rows].max(axis=0) for rows in members])
    quotas = _quotas(means, np.bincount(groups), prices, budget, np.minimum(caps, len(scores)))
    if quotas is None:
        return None
    chosen = np.empty(len(scores), np.intp)
    for rows, quota in zip(members, quotas, strict=True):
        chosen[rows] = main = quota.argmax()
        for action in np.flatnonzero(quota * (np.arange(len(quota)) != main)):
            rows = rows[np.argsort(scores[rows, main] - scores[rows, action], kind="stable")]
            chosen[rows[: quota[action]]] = action
            rows = rows[quota[action] :]
    return chosen


def _quotas(means: Floats, sizes: Ints, prices: Floats, budget: float, caps: Floats) -> Ints | None:
    """How many of each group's rows get each action."""
    from scipy import sparse
    from scipy.optimize import linprog

    group, action = np.nonzero(np.isfinite(means))
    variables = np.arange(len(group))
    in_group = sparse.csr_array((np.ones(len(group)), (group, variables)), (len(means), len(group)))
    of_action = sparse.csr_array((np.ones(len(group)), (action, variables)), (len(caps), len(group)))
    losses = (means.max(axis=1, keepdims=True) - means)[group, action]
    scale = np.abs(prices).max() or 1
    costs = np.broadcast_to(prices, means.shape)[group, action] / scale
    limits = of_action
    ceilings = caps
    if budget < np.inf:
        limits = sparse.vstack([of_action, costs[None]])
        ceilings = np.append(caps, budget / scale)
    solution = linprog(losses / (losses.max() or 1), limits, ceilings, in_group, sizes, method="highs-ds")
    if solution.success and budget < np.inf:
        # Only the budget splits rows. Without it every vertex is whole, and the cheapest nearby one fits.
        nearby = np.column_stack([np.floor(solution.x + 1e-7), np.ceil(solution.x - 1e-7)])
        solution = linprog(costs, of_action, caps, in_group, sizes, nearby, method="highs-ds")
    if not solution.success:
        return None
    quotas = np.zeros(means.shape, np.intp)
    quotas[group, action] = solution.x.round()
    return quotas
