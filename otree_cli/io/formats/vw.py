"""Vowpal Wabbit's `--cb` and `--cb_adf` text: the columns action, cost, propensity and tag, and features."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, Array, Floats, Ints, SparseRows, Texts
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ROW_ACTIONS, check_limit
from otree_cli.core.threads import map_ahead
from otree_cli.io.formats import vw_parser
from otree_cli.io.formats.vw_parser import (
    ACTION_START,
    BLANK,
    IS_SHARED,
    LIST_START,
    SPACE_BITS,
    TAG_START,
    TOUCHES_BAR,
)
from otree_cli.io.table import Dialect, Table
from otree_cli.io.text import Block, read_blocks

ELIGIBLE = "eligible"
"""The column of the actions that a line lists before its bar."""
_BLOCK_BYTES = 2**23
"""Lines are long, and each block has a fixed cost."""
_FAULTS = {
    vw_parser.BAD_LABEL: (
        "cannot read the label {token!r}. Write ACTION:COST:PROBABILITY; a tag starts with ' or touches "
        "the bar."
    ),
    vw_parser.BAD_VALUE: "the value in {token!r} is not a finite number.",
    vw_parser.NO_BAR: "Vowpal Wabbit text needs a | before the features.",
    vw_parser.TWO_LOGGED: "two actions have a probability, but a row can log only one.",
    vw_parser.NO_PROBABILITY: "the label has a cost but no probability. Write ACTION:COST:PROBABILITY.",
}


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    blocks = read_blocks(path, dialect.encoding, _BLOCK_BYTES)
    first = list(itertools.islice(blocks, 1))
    rest: Iterator[Block] = itertools.chain(first, blocks)
    if first and (dialect.multi_line or _is_multi_line(first[0])):
        return map_ahead(partial(_examples, source=str(path), dialect=dialect), _whole_examples(rest, path))
    return map_ahead(partial(_parse, source=str(path), dialect=dialect), rest)


def spell_features(rows: SparseRows) -> Iterator[str]:
    """Each row's features as this format writes them, after the bar."""
    for start, stop in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        pairs = zip(rows.indices[start:stop].tolist(), rows.values[start:stop], strict=True)
        yield " ".join(f"{index}:{value!s}" for index, value in pairs)


def spell_examples(
    contexts: SparseRows, actions: ActionFeatures, labels: Iterable[tuple[int, str]]
) -> Iterator[str]:
    """Multi-line text, for rows of one namespace each. A label is a position and `COST:PROBABILITY`."""

    def lines(rows: SparseRows) -> Iterator[str]:
        numbered = spell_features(replace(rows, indices=rows.indices // (SPACE_BITS + 1)))
        spaces = (chr(index & SPACE_BITS) for index in rows.indices[rows.indptr[:-1]].tolist())
        return (f"|{space} f{text.replace(' ', ' f')}" for space, text in zip(spaces, numbered, strict=True))

    assert actions.tags is not None
    own = zip(actions.tags.tolist(), lines(actions.rows), strict=True)
    for shared, count, (logged, label) in zip(lines(contexts), actions.counts.tolist(), labels, strict=True):
        offered = [f"'{tag} {text}\n" for tag, text in itertools.islice(own, count)]
        offered[logged] = f"0:{label} {offered[logged]}"
        yield f"shared {shared}\n{''.join(offered)}\n"


@dataclass(frozen=True)
class _Lines:
    """A block's lines as the scanner leaves them. `features` has a row for each, blank ones too."""

    block: Block
    labels: Floats
    marks: Ints
    lengths: Ints
    features: SparseRows

    def texts(self, rows: Ints, mark: int) -> Texts:
        spans = self.marks[rows, mark : mark + 2]
        if not spans.any():
            return np.zeros(len(rows), TEXT)
        return np.array([self.block.data[start:stop].decode() for start, stop in spans.tolist()], TEXT)


def _scan(block: Block, source: str, dialect: Dialect, *, multi_line: bool) -> _Lines:
    text = np.frombuffer(block.data, np.uint8)
    count = block.line_count
    labels = np.full((count, 3), np.nan)
    marks = np.zeros((count, 8), np.int64)
    lengths = np.zeros(count, np.int64)
    skip_features = dialect.only is not None
    room = 0 if skip_features else len(text) // 2  # A feature takes two bytes at least.
    indices = np.empty(room, np.uint32)
    values = np.empty(room, np.float32)
    output = vw_parser.Lines(labels, marks, lengths, indices, values)
    syntax = (multi_line, dialect.scale_categories)
    fault, line, at = vw_parser.parse(text, block.ends, syntax, skip_features, output)
    if fault:
        raise fault_error(f"{source}, line {block.first_line + line}", block.data, fault, line, at)
    if marks[:, TOUCHES_BAR].any():
        notice = "Labels that touch the bar were read as labels. Vowpal Wabbit takes them for tags."
        block = replace(block, notices=block.notices | {"labels": notice})
    indptr = np.concatenate(([0], np.cumsum(np.maximum(lengths, 0))))
    features = SparseRows(indptr, indices[: indptr[-1]], values[: indptr[-1]])
    return _Lines(block, labels, marks, lengths, features)


def fault_error(place: str, data: bytes, fault: int, line: int, at: int) -> InputError:
    fault = fault if b"|" in data.split(b"\n")[line] else vw_parser.NO_BAR
    token = b"".join(data[at : at + 60].split()[:1]).decode(errors="replace")
    return InputError(f"{place}: {_FAULTS[fault].format(token=token)}")


def listed_actions(text: str) -> list[str]:
    """The actions before a bar, without their costs."""
    names = (token.partition(":")[0] for token in text.split() if token[0] != "'")
    return [str(int(name)) if name.isdecimal() else name for name in names]


def _parse(block: Block, source: str, dialect: Dialect) -> Table:
    lines = _scan(block, source, dialect, multi_line=False)
    if len(shared := np.flatnonzero(lines.marks[:, IS_SHARED])):
        raise InputError(
            f"{source}, line {block.first_line + shared[0]}: a shared line belongs to multi-line "
            "--cb_adf text, where it starts an example, but the lines before it are single-line --cb text."
        )
    rows = np.flatnonzero(lines.lengths >= 0)
    columns: dict[str, Array] = dict(zip(("action", "cost", "propensity"), lines.labels[rows].T, strict=True))
    if (columns["action"] < 0).any():
        columns["action"] = lines.texts(rows, ACTION_START)
    columns["tag"] = lines.texts(rows, TAG_START)
    listed = lines.texts(rows, LIST_START)
    if lines.marks[:, LIST_START + 1].any():
        columns[ELIGIBLE] = np.array(["|".join(listed_actions(text)) for text in listed.tolist()], TEXT)
    features = replace(
        lines.features, indptr=np.append(lines.features.indptr[rows], lines.features.indptr[-1])
    )
    return lines.block.table(source, columns, rows + block.first_line, sparse=features)


def _is_multi_line(block: Block) -> bool:
    """It starts with a shared line, or has groups of lines with at most one label each."""
    groups = [re.findall(rb"(?m)^[^|#\n]*\|", group) for group in re.split(rb"\n\s*\n", block.data[:200_000])]
    groups = [group for group in groups if group][:30]
    if any(re.match(rb"\s*shared\b", group[0]) for group in groups):
        return True
    labelled = [sum(bool(re.search(rb":[^\s:]+:0*\.?0*[1-9]", line)) for line in group) for group in groups]
    several = sum(len(group) > 1 for group in groups)
    enough = several >= max(len(groups) / 2, 1 if any(labelled) else 2)
    return len(groups) > 1 and max(labelled) <= 1 and enough


def _whole_examples(blocks: Iterator[Block], path: Path) -> Iterator[Block]:
    """Move each block's unfinished example to the start of the next."""
    rest = b""
    line = 1
    for block in blocks:
        data = rest + block.data
        cut = data.rfind(b"\n\n") + 2
        if cut < 2:
            cut = max((blank.end() for blank in re.finditer(rb"\n[ \t]+\n", data)), default=0)
        whole = Block.of(data[:cut], line, block.position, block.notices)
        rest = data[cut:]
        line += whole.line_count
        if not cut:
            place = f"{path}, line {line}"
            check_limit(place, rest.count(b"\n") - 1, MAX_ROW_ACTIONS, "actions in one example", _BLANK_LINES)
        yield whole
    yield Block.of(rest, line, block.position)


_BLANK_LINES = "A blank line ends each example."


def _examples(block: Block, source: str, dialect: Dialect) -> Table:
    """The action is the position of the labelled line among an example's actions."""
    lines = _scan(block, source, dialect, multi_line=True)
    filled = np.flatnonzero(lines.lengths >= 0)
    blanks_before = np.cumsum(lines.lengths == BLANK)[filled]
    _, starts, example = np.unique(blanks_before, return_index=True, return_inverse=True)
    shared = lines.marks[filled, IS_SHARED] > 0
    count = len(starts)
    own = filled[~shared]
    owner = example[~shared]
    counts = np.bincount(owner, minlength=count)
    labelled = np.flatnonzero(~np.isnan(lines.labels[own, 2]))
    late = np.bincount(example, shared, count) > shared[starts]
    twice = np.bincount(owner[labelled], minlength=count) > 1
    crowded = counts > MAX_ROW_ACTIONS
    faults = {
        f"a shared line must be the first of its example. {_BLANK_LINES}": late,
        "an example has no actions.": counts == 0,
        f"two actions have a probability, but an example can log only one. {_BLANK_LINES}": twice,
        f"an example has more actions than the limit of {MAX_ROW_ACTIONS:,}. {_BLANK_LINES}": crowded,
    }
    for fault, where in faults.items():
        if where.any():
            raise InputError(f"{source}, line {block.first_line + filled[starts[where.argmax()]]}: {fault}")
    first = np.cumsum(counts) - counts
    labels = np.full((count, 3), np.nan)
    labels[owner[labelled]] = lines.labels[own[labelled]]
    labels[owner[labelled], 0] = labelled - first[owner[labelled]]
    contexts = lines.features[filled[starts][shared[starts]]]
    indptr = contexts.indptr[np.concatenate(([0], np.cumsum(shared[starts])))]
    columns: dict[str, Array] = dict(zip(("action", "cost", "propensity"), labels.T, strict=True))
    columns["tag"] = np.where(shared[starts], lines.texts(filled[starts], TAG_START), "")
    actions = ActionFeatures(lines.features[own], first, counts, lines.texts(own, TAG_START))
    contexts = replace(contexts, indptr=indptr)
    return lines.block.table(
        source, columns, filled[starts] + block.first_line, sparse=contexts, actions=actions
    )
