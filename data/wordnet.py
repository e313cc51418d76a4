"""Rebuild the bundled `wordnet` set from WordNet 3.0's noun file, as data/README.md describes.

python data/wordnet.py /usr/share/wordnet/data.noun
"""

import functools
import re
import sys
from pathlib import Path

from otree_cli.io.file_kinds import FileKind
from otree_cli.io.files import Output
from otree_cli.simulation.catalogue import bundled_path

SIZES = (650, 170, 40)
"""The least senses in a class, for each of the three label columns."""


def read_senses(path: Path) -> dict[str, tuple[str, str | None, str]]:
    """Each sense's first word, its first hypernym, and its definition."""
    senses = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        if not line.startswith(" "):
            head, _, gloss = line.partition(" | ")
            hypernym = re.search(r" @i? (\d{8}) n ", head)
            senses[head[:8]] = head.split()[4], hypernym[1] if hypernym else None, gloss.partition('; "')[0]
    return senses


def classes(parents: dict[str, str | None], least: int) -> dict[str, str]:
    """From the leaves up, a sense becomes a class once enough unclaimed senses lie under it."""

    @functools.cache
    def depth(sense: str) -> int:
        return 0 if (parent := parents[sense]) is None else 1 + depth(parent)

    unclaimed = {sense: [sense] for sense in parents}
    found: dict[str, str] = {}
    for sense in sorted(parents, key=lambda sense: (-depth(sense), sense)):
        if (parent := parents[sense]) is None or len(unclaimed[sense]) >= least:
            found |= dict.fromkeys(unclaimed[sense], sense)
        else:
            unclaimed[parent] += unclaimed[sense]
    return found


def main(path: Path) -> None:
    senses = read_senses(path)
    labels = [classes({sense: parent for sense, (_, parent, _) in senses.items()}, least) for least in SIZES]
    numbers = [{root: n for n, root in enumerate(sorted(set(found.values())), 1)} for found in labels]
    with Output(bundled_path("wordnet"), FileKind.TABLE).open_text() as file:
        file.write(",".join(["definition", *(f"k{len(found)}" for found in numbers)]) + "\n")
        for sense, (_, _, gloss) in senses.items():
            own = (str(number[found[sense]]) for found, number in zip(labels, numbers, strict=True))
            file.write(",".join([" ".join(re.findall(r"[a-z]{2,}", gloss.lower())), *own]) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
