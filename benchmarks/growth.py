"""How the time to fit in memory grows from 100,000 rows to 1,000,000.

python -m benchmarks.growth
"""

from functools import partial

from benchmarks.shared import fastest, report
from otree_cli import OffsetForest, OffsetTree
from otree_cli.core.seeds import stream


def seconds(policy: OffsetTree | OffsetForest, rows: int, flip: float) -> float:
    """The best of four actions has the largest of the first four features. A share `flip` of rewards lie."""
    random = stream("growth", rows)
    features = random.normal(size=(rows, 20))
    actions = random.randint(4, size=rows)
    rewards = (actions == features[:, :4].argmax(axis=1)) != (random.random_sample(rows) < flip)
    return fastest(partial(policy.fit, features, actions, rewards))


if __name__ == "__main__":
    table = []
    for name, policy in {
        "offset": OffsetTree(random_state=0),
        "offset-forest": OffsetForest(random_state=0),
    }.items():
        for flip in (0.0, 0.2):
            small, large = (seconds(policy, rows, flip) for rows in (100_000, 1_000_000))
            table.append(
                [f"{name}, {flip:.0%} noise", f"{small:.2f}", f"{large:.1f}", f"{large / small:.1f}"]
            )
    report("Seconds to fit", ["algorithm", "100,000 rows", "1,000,000 rows", "ratio"], table)
