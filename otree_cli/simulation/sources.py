"""Find a data set by its name or its path."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import SparseRows, as_rows
from otree_cli.core.errors import InputError, suggestion
from otree_cli.core.seeds import Random
from otree_cli.features.columns import read_labels
from otree_cli.features.selection import Features
from otree_cli.io.source import read_table, stem
from otree_cli.simulation import catalogue
from otree_cli.simulation.dataset import (
    Dataset,
    Reading,
    labelled_set,
    load_digits,
    load_files,
    load_openml,
    load_rcv1,
)
from otree_cli.simulation.environments import (
    CATALOGUE,
    LABEL_NOISE,
    TOPICS,
    Environment,
    catalogue_environment,
    synthetic_environment,
    topic_stream,
)
from otree_cli.simulation.labels import Labels

_OFFLINE_TOPIC_ROWS = 45_000


@dataclass(frozen=True)
class Generated:
    """A synthetic problem, drawn anew for each repeat. Its optimal policy is known."""

    kind: str
    rows: int

    def __len__(self) -> int:
        return self.rows

    def checksum(self) -> str:
        return f"generated:{self.kind}:{self.rows}"

    def environment(self, random: Random, problem: Random | None = None) -> Environment:
        """The problem itself is drawn from `problem` if that is given, so that it can have fresh rows."""
        if self.kind == CATALOGUE:
            return catalogue_environment(self.rows, random, problem)
        if self.kind not in LABEL_NOISE:
            return synthetic_environment(self.rows, random, curved=self.kind == "syncurved", problem=problem)
        noise = LABEL_NOISE[self.kind]
        documents, _, topics = zip(*topic_stream(self.rows, noise, random, problem), strict=True)
        is_topic = np.concatenate(topics)[:, None] == np.arange(TOPICS)
        features = Features(self.rows, {}, SparseRows.join(documents))
        return Environment.of_means(features, np.where(is_topic, 1 - noise, noise / (TOPICS - 1)))


Source = Dataset | Generated


def has_costs(source: Source) -> bool:
    return isinstance(source, Dataset) and source.labels.cost_range is not None


def is_named(name: str) -> bool:
    return name in catalogue.NAMES or name.startswith(catalogue.OPENML)


def display_name(name: str) -> str:
    return name if is_named(name) else stem(Path(name))


def load_source(
    where: str | Path,
    reading: Reading = Reading(),  # noqa: B008
    *,
    rows: int | None = None,
    online: bool = False,
) -> Source:
    """A string is looked up in the catalogue before it is taken for a path."""
    named = where if isinstance(where, str) and is_named(where) else ""
    if named and not named.startswith(catalogue.OPENML):
        for key in ("labels", "costs"):
            if getattr(reading, key):
                raise InputError(f"{key} is for a file of your own, and {where} has its labels.")
    if named and reading.test:
        raise InputError(f"test goes with the path of a training file, and {where} is a name.")
    if named in catalogue.GENERATED:
        if named in LABEL_NOISE and not online:
            return Generated(named, rows or _OFFLINE_TOPIC_ROWS)
        return Generated(named, rows or catalogue.GENERATED[named].rows or 0)
    if rows is not None:
        raise InputError(f"Only a generated set takes a number of rows, and {where} is not one.")
    if named in catalogue.WORDNET:
        return _load_wordnet(catalogue.WORDNET[named].classes)
    if named in catalogue.BUNDLED:
        return labelled_set(read_table(catalogue.bundled_path(named)), replace(reading, label=None))
    if named == "digits":
        return load_digits(reading)
    if named == "rcv1":
        return load_rcv1()
    if named:
        return load_openml(named.removeprefix(catalogue.OPENML), reading)
    path = Path(where).expanduser()
    if not path.exists() and not path.suffix:
        hint = suggestion(path.name, catalogue.NAMES)
        raise InputError(f"{path.name!r} is neither a known data set nor a file. {hint}")
    return load_files(path, reading)


def _load_wordnet(classes: int) -> Dataset:
    """TF-IDF over the words that two or more definitions have. A definition with none of them is left out."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    table = read_table(catalogue.bundled_path("wordnet"))
    matrix = TfidfVectorizer(min_df=2).fit_transform(table.text("definition").tolist()).sorted_indices()
    kept = np.flatnonzero(np.diff(matrix.indptr))
    labels = Labels(read_labels(table, f"k{classes}")[kept], f"the label is one of {classes} kinds")
    return Dataset(Features(len(kept), {}, as_rows(matrix[kept])), labels)
