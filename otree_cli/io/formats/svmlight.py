"""svmlight (LIBSVM) text, through scikit-learn's parser. Indices are kept as written."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file

from otree_cli.core.arrays import TEXT, SparseRows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_FEATURE_INDEX
from otree_cli.io.spelling import label_key
from otree_cli.io.table import Dialect, Table
from otree_cli.io.text import read_blocks


def read(path: Path, dialect: Dialect, *, several_labels: bool = False) -> Iterator[Table]:
    spellings: dict[float | str, str] = {}  # The first of each label, so that `1` and `1.00` are one.
    for block in read_blocks(path, dialect.encoding):
        numbered = enumerate(block.lines(), block.first_line)
        rows = {number: tokens for number, line in numbered if (tokens := line.partition("#")[0].split())}
        if not rows:
            continue
        for tokens in rows.values():
            if ":" in tokens[0]:  # A row to predict for needs no label.
                tokens.insert(0, "")
        try:
            features = _features(list(rows.values()))
        except (ValueError, OverflowError):
            features = SparseRows.join([_one_row(tokens, f"{path}, line {n}") for n, tokens in rows.items()])
        if not several_labels and (n := next((n for n, tokens in rows.items() if "," in tokens[0]), None)):
            cause = f"several labels on a row ({rows[n][0]})"
            raise InputError(f"{path}, line {n}: {cause}. Keep rows with exactly one.")
        typed = [tokens[0].removeprefix("+").removesuffix(".0") for tokens in rows.values()]
        keys = (key if isinstance(key := label_key(label), float) else label for label in typed)
        labels = np.array(list(map(spellings.setdefault, keys, typed)), TEXT)
        yield block.table({"label": labels}, np.array(list(rows)), sparse=features)


def _features(rows: list[list[str]]) -> SparseRows:
    text = "\n".join(" ".join(["0", *tokens[1:]]) for tokens in rows)
    matrix, _ = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    if matrix.shape[1] > MAX_FEATURE_INDEX + 1:
        raise OverflowError
    if not (np.abs(matrix.data) <= LARGEST_NUMBER).all():
        raise ValueError("a value is NaN or infinite")
    return SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)


def _one_row(tokens: list[str], place: str) -> SparseRows:
    """Parse one row alone. That is slow, but takes indices in any order and can say where a fault is."""
    pairs = [token for token in tokens[1:] if not token.startswith("qid:")]
    try:
        return _features([[tokens[0], *sorted(pairs, key=lambda pair: int(pair.partition(":")[0]))]])
    except OverflowError:
        raise InputError(f"{place}: a feature index is past the limit of {MAX_FEATURE_INDEX:,}.") from None
    except ValueError as error:
        raise InputError(f"{place}: expected 'LABEL INDEX:VALUE ...' ({str(error).rstrip('.')}).") from None
