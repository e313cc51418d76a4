"""The `wordnet` sets: tell a noun's kind from its definition."""

from sklearn.feature_extraction.text import TfidfVectorizer

from otree_cli.core.rows import as_rows
from otree_cli.features.columns import read_labels
from otree_cli.features.selection import Features
from otree_cli.io.reading import read_table
from otree_cli.simulation.catalogue import bundled_path
from otree_cli.simulation.dataset import Dataset


def load_wordnet(classes: int) -> Dataset:
    """TF-IDF over the words that two or more definitions have. Every row has one more feature, so none is
    empty.
    """
    table = read_table(bundled_path("wordnet"))
    texts = [f"{text} noun" for text in table.text("definition").tolist()]
    rows = as_rows(TfidfVectorizer(min_df=2).fit_transform(texts).sorted_indices())
    return Dataset(Features(len(table), {}, rows), read_labels(table, f"k{classes}"))
