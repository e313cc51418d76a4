"""Find a data set by its name or its path, and give it as an environment or as a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import Ints, SparseRows, as_rows
from otree_cli.core.errors import InputError, suggestion
from otree_cli.core.seeds import Random
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Features, Selection
from otree_cli.io.source import Input, new_dialect, read_table, stem
from otree_cli.io.table import join_tables
from otree_cli.simulation import catalogue
from otree_cli.simulation.dataset import Dataset, labelled_set, load_openml, load_rcv1
from otree_cli.simulation.environments import (
    CATALOGUE,
    LABEL_NOISE,
    TOPICS,
    WORDS,
    Environment,
    catalogue_environment,
    synthetic_environment,
    topic_stream,
)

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


Source = Dataset | Generated


@dataclass(frozen=True)
class Stream:
    """Chunks of (contexts, labels, the optimal actions or None)."""

    action_count: int
    n_features: int
    chunks: Iterator[tuple[SparseRows, Ints, Ints | None]]


def is_named(name: str) -> bool:
    return name in catalogue.NAMES or name.startswith(catalogue.OPENML)


def display_name(name: str) -> str:
    return name if is_named(name) else stem(Path(name))


def load_source(
    where: str | Path,
    *,
    label: str | None = None,
    selection: Selection = Selection(),  # noqa: B008
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    rows: int | None = None,
    online: bool = False,
) -> Source:
    """A string is looked up in the catalogue before it is taken for a path."""
    if isinstance(where, str) and where in catalogue.GENERATED:
        if online and where not in LABEL_NOISE:
            cause = f"{where} has rewards rather than labels"
            raise InputError(f"{cause}, so it is for offline experiments only.")
        if where in LABEL_NOISE and not online:
            return Generated(where, rows or _OFFLINE_TOPIC_ROWS)
        return Generated(where, rows or catalogue.GENERATED[where].rows or 0)
    if rows is not None:
        raise InputError(f"Only a generated set takes a number of rows, and {where} is not one.")
    if isinstance(where, str) and is_named(where):
        if where in catalogue.WORDNET:
            return _load_wordnet(catalogue.WORDNET[where].classes)
        if where in catalogue.BUNDLED:
            return labelled_set(read_table(catalogue.bundled_path(where)), None, selection)
        if where == "rcv1":
            return load_rcv1()
        return load_openml(where.removeprefix(catalogue.OPENML), label, selection)
    path = Path(where).expanduser()
    if not path.exists() and not path.suffix:
        hint = suggestion(path.name, catalogue.NAMES)
        raise InputError(f"{path.name!r} is neither a known data set nor a file. {hint}")
    chunks = Input(path, new_dialect(decimal, encoding), [sheet] if sheet else ()).chunks()
    return labelled_set(join_tables(list(chunks)), label, selection)


def _load_wordnet(classes: int) -> Dataset:
    """TF-IDF over the words that two or more definitions have. A definition with none of them is left out."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    table = read_table(catalogue.bundled_path("wordnet"))
    matrix = TfidfVectorizer(min_df=2).fit_transform(table.text("definition").tolist()).sorted_indices()
    kept = np.flatnonzero(np.diff(matrix.indptr))
    return Dataset(Features(len(kept), {}, as_rows(matrix[kept])), read_labels(table, f"k{classes}")[kept])


def as_environment(source: Source, random: Random, problem: Random | None = None) -> Environment:
    """A generated problem is drawn from `problem` if that is given, so that it can have fresh rows."""
    if isinstance(source, Dataset):
        return Environment(source.features, source.labels.names, source.labels.codes)
    if source.kind == CATALOGUE:
        return catalogue_environment(source.rows, random, problem)
    if source.kind not in LABEL_NOISE:
        return synthetic_environment(source.rows, random, curved=source.kind == "syncurved", problem=problem)
    noise = LABEL_NOISE[source.kind]
    documents, _, topics = zip(*topic_stream(source.rows, noise, random, problem), strict=True)
    labels = np.concatenate(topics)
    means = np.where(labels[:, None] == np.arange(TOPICS), 1 - noise, noise / (TOPICS - 1))
    features = Features(source.rows, {}, SparseRows.join(documents))
    return Environment(features, list("123456789"), labels, means)


def as_stream(source: Source, random: Random) -> Stream:
    """A data set's rows in a random order, or a generated stream. Features are encoded and never scaled."""
    if isinstance(source, Generated):
        return Stream(TOPICS, WORDS, topic_stream(source.rows, LABEL_NOISE[source.kind], random))
    encoder = fit_encoder(source.features)
    parts = np.array_split(random.permutation(len(source)), 1 + len(source) // 20_000)
    labels = source.labels.codes
    chunks = ((as_rows(encoder.encode(source.features[rows])), labels[rows], None) for rows in parts)
    return Stream(len(source.labels.names), encoder.width, chunks)
