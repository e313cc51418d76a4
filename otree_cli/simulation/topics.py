"""The Banditron's synthetic streams (Kakade, Shalev-Shwartz and Tewari 2008)."""

from collections.abc import Iterator

import numpy as np

from otree_cli.core.arrays import Floats, Ints, SparseRows
from otree_cli.core.compiling import kernel
from otree_cli.core.seeds import Random

TOPICS = 9
WORDS = 400
LABEL_NOISE = {"synsep": 0.0, "synnonsep": 0.05}
_TOPIC_WORDS = 120
_OFF = 5
_ON = 20
_CHUNK = 20_000


def topic_stream(
    rows: int, noise: float, random: Random, problem: Random | None = None
) -> Iterator[tuple[SparseRows, Ints, Ints]]:
    """Chunks of (documents, labels, true topics). A share `noise` of the labels name another topic.

    A topic has 20 to 40 of the first 120 words. A document drops 5 of its topic's words, and adds 20 of
    the other 280. The topics come from `problem` if it is given.
    """
    problem = problem or random
    sizes = problem.randint(20, 41, TOPICS, dtype=np.int64)
    vocabularies = np.array([problem.permutation(_TOPIC_WORDS) for _ in range(TOPICS)], np.uint32)
    common = np.arange(_TOPIC_WORDS, WORDS, dtype=np.uint32)
    for start in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - start)
        topics = random.randint(TOPICS, size=count, dtype=np.int64)
        indptr = np.concatenate(([0], np.cumsum(sizes[topics] - _OFF + _ON)))
        indices = np.empty(indptr[-1], np.uint32)
        _write(vocabularies, sizes, common, topics, random.random_sample((count, _OFF + _ON)), indices)
        shifts = random.randint(1, TOPICS, count, dtype=np.int64) * (random.random_sample(count) < noise)
        documents = SparseRows(indptr, indices, np.ones(len(indices), np.float32))
        yield documents, (topics + shifts) % TOPICS, topics


@kernel
def _write(vocabularies: Ints, sizes: Ints, common: Ints, topics: Ints, draws: Floats, indices: Ints) -> None:
    """Partial shuffles bring the words to drop, and the words to add, to the front of their lists."""
    at = 0
    for row, topic in enumerate(topics):
        words = vocabularies[topic]
        for front in range(_OFF):
            pick = front + int(draws[row, front] * (sizes[topic] - front))
            words[front], words[pick] = words[pick], words[front]
        for word in range(_OFF, sizes[topic]):
            indices[at] = words[word]
            at += 1
        for front in range(_ON):
            pick = front + int(draws[row, _OFF + front] * (len(common) - front))
            common[front], common[pick] = common[pick], common[front]
            indices[at] = common[front]
            at += 1
