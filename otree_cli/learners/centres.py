"""Groups of similar rows. A model that needs points stores their centres, so that its file holds no row."""

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.seeds import Random

LEAST_GROUP = 3
"""The fewest rows behind a stored point. From the mean of two rows, either one would give the other."""
_POWER_STEPS = 3


def similar_groups(points: Floats, most: int) -> Ints:
    """Each point's group, numbered from 0. There are at most `most` groups, of about equal sizes.

    Each has `LEAST_GROUP` points or more, unless there are fewer in all. A group is cut in two across its
    principal axis, again and again.
    """
    order = np.arange(len(points))
    sizes = np.array([len(points)])
    parts = np.array([max(1, min(most, len(points) // LEAST_GROUP))])
    while parts.max() > 1:
        starts = np.cumsum(sizes) - sizes
        owners = np.repeat(np.arange(len(sizes)), sizes)
        ordered = points[order]
        offsets = ordered - (np.add.reduceat(ordered, starts) / sizes[:, None])[owners]
        along = np.einsum("ij,ij->i", offsets, offsets[starts][owners])
        for _ in range(_POWER_STEPS):
            axes = np.add.reduceat(offsets * along[:, None], starts)
            axes /= np.abs(axes).max(axis=1, keepdims=True) + 1e-300
            along = np.einsum("ij,ij->i", offsets, axes[owners])
        order = order[np.lexsort((along, owners))]
        left_parts = parts // 2
        left_sizes = sizes * left_parts // parts
        parts = np.column_stack([left_parts, parts - left_parts]).ravel()
        sizes = np.column_stack([left_sizes, sizes - left_sizes]).ravel()[parts > 0]
        parts = parts[parts > 0]
    groups = np.empty(len(points), np.intp)
    groups[order] = np.repeat(np.arange(len(sizes)), sizes)
    return groups


def group_means(values: Floats, groups: Ints) -> Floats:
    """The mean of the rows of `values` in each group, of shape (groups, columns)."""
    sums = np.zeros((groups.max(initial=-1) + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return np.asarray(sums / np.bincount(groups)[:, None])


def centres(points: Floats, most: int) -> Floats:
    """The centres of `similar_groups`."""
    return group_means(points, similar_groups(points, most))


def scattered_centres(points: Floats, most: int, random: Random) -> Floats:
    """As many points as are given, up to `most`: the groups' centres, and then points drawn around those.

    Centres alone lose the directions in which points differ little. So the others lie about them as the
    given points do, each by a random mix of all their offsets.
    """
    groups = similar_groups(points, most)
    means = group_means(points, groups)
    spares = min(most, len(points)) - len(means)
    if len(points) < LEAST_GROUP or not spares:
        return means
    offsets = random.standard_normal((spares, len(points))) @ (points - means[groups]) / np.sqrt(len(points))
    return np.vstack([means, means[np.arange(spares) % len(means)] + offsets])
