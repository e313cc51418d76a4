"""The `wordnet` sets: tell a noun's kind from its definition."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from otree_cli.core.arrays import as_rows
from otree_cli.features.columns import read_labels
from otree_cli.features.selection import Features
from otree_cli.io.reading import read_table
from otree_cli.simulation.catalogue import bundled_path
from otree_cli.simulation.dataset import Dataset


def load_wordnet(classes: int) -> Dataset:
    """TF-IDF over the words that two or more definitions have. A definition with none of them is left out."""
    table = read_table(bundled_path("wordnet"))
    matrix = TfidfVectorizer(min_df=2).fit_transform(table.text("definition").tolist()).sorted_indices()
    kept = np.flatnonzero(np.diff(matrix.indptr))
    return Dataset(Features(len(kept), {}, as_rows(matrix[kept])), read_labels(table, f"k{classes}")[kept])
