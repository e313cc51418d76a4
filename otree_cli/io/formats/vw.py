"""Read and write Vowpal Wabbit's text: `--cb` and `--cb_adf` logs, and labelled sets."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, Array, Ints, SparseRows, Texts
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ROW_ACTIONS, check_limit
from otree_cli.core.threads import map_ahead
from otree_cli.io.formats import vw_parser
from otree_cli.io.formats.vw_parser import IS_SHARED, LIST_START, SPACE_BITS, TAG_START
from otree_cli.io.nested import Words, is_word_list
from otree_cli.io.table import Dialect, FormatFacts, Table
from otree_cli.io.text import Block, read_blocks

ELIGIBLE = "eligible"
"""The column of the actions that a line lists before its bar."""
_FACTS = FormatFacts({"eligible": ELIGIBLE}, unit_or_time=())
_GLANCE_BYTES = 2**18
_BLOCK_BYTES = 2**23
"""Blocks are large, because lines are long and each block has a fixed cost."""
_BLANK_LINES = "A blank line ends each example."
_FORM = "Write ACTION:COST:PROBABILITY; a tag starts with ' or touches the bar."
_FAULTS = {
    vw_parser.BAD_LABEL: "cannot read the label {token!r}. " + _FORM,
    vw_parser.BAD_VALUE: "the value in {token!r} is not a finite number.",
    vw_parser.NO_BAR: "Vowpal Wabbit text needs a | before the features.",
    vw_parser.TWO_LOGGED: "two actions have a probability, but a row can log only one.",
    vw_parser.NO_PROBABILITY: "the label has a cost but no probability. Write ACTION:COST:PROBABILITY.",
}
_HEAD = re.compile(rb"\n(?![\x00-\x09\x0b- ]*#)([^|\n]*)(?=\|)")
"""A line feed, and what stands before the first bar of the next line, if that is no comment."""
OTHER_PROBLEM = r"[ \t]*(?:(ccb|slates) +(?:shared|action|slot)\b|(ca) +[-+]?[\d.]+:)"
"""How a line of another problem's text starts."""
_PROBLEMS = {"ccb": "conditional contextual bandits", "slates": "slates", "ca": "continuous actions"}


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    with closing(read_blocks(path, dialect.encoding, _GLANCE_BYTES)) as start:
        first = next(start, None)
    if first and (dialect.own_actions or _is_multi_line(first)):
        # Short lines take more memory for each byte.
        blocks = read_blocks(path, dialect.encoding, _BLOCK_BYTES // 2)
        return map_ahead(partial(_examples, dialect=dialect), _whole_examples(blocks))
    return map_ahead(partial(_parse, dialect=dialect), read_blocks(path, dialect.encoding, _BLOCK_BYTES))


def read_labelled(path: Path, dialect: Dialect) -> Iterator[Table]:
    """The text of --oaa, --multilabel_oaa and --csoaa: `3 |`, `1,3 |` or `1:0.5 2:0 |`."""
    for block in read_blocks(path, dialect.encoding, _BLOCK_BYTES):
        pieces = _HEAD.split(b"\n" + block.data)
        heads = [head.decode() for head in pieces[1::2]]
        bare = replace(block, data=b"\n".join(pieces[::2])[1:])
        table = _scan(bare, dialect, multi_line=False)[0]
        labels = {}
        for row, head in enumerate(heads):
            if head not in labels:
                labels[head] = _full_label(head, table.place([row]))
        yield replace(table, columns={"label": np.array([labels[head] for head in heads], TEXT)})


def _full_label(head: str, place: str) -> str:
    """The label before a line's bar, without its tag, which starts with a quote or touches the bar."""
    if re.search(r"(?:^|\s)[^\s:']+:[^\s:]+:|^\s*shared\b", head):
        raise InputError(f"{place} is from a log, not a labelled set. Use `otree fit` on it.")
    tokens = [token for token in re.sub(r",\s+", ",", head).split() if token[0] != "'"]
    if len(tokens) > 1 and head.endswith(tokens[-1]) and ":" not in tokens[-1]:
        tokens.pop()
    if not tokens or ":" in tokens[0]:
        return " ".join(tokens)
    if tokens[1:] not in ([], ["1"], ["1.0"]):
        raise InputError(f"{place}: {head.strip()!r} has an importance weight. Leave the label alone.")
    return tokens[0].removeprefix("+").removesuffix(".0")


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
    action_lines = zip(actions.tags.tolist(), lines(actions.rows), strict=True)
    for shared, count, (logged, label) in zip(lines(contexts), actions.counts.tolist(), labels, strict=True):
        offered = [f"'{tag} {text}\n" for tag, text in islice(action_lines, count)]
        offered[logged] = f"0:{label} {offered[logged]}"
        yield f"shared {shared}\n{''.join(offered)}\n"


def _scan(block: Block, dialect: Dialect, *, multi_line: bool) -> tuple[Table, Ints]:
    """A row for each line that is no blank or comment, and the scanner's marks for it."""
    text = np.frombuffer(block.data, np.uint8)
    skip = dialect.only is not None
    out = vw_parser.empty_lines(len(block.ends), text[: 0 if skip else None])
    fault, at, rows = vw_parser.parse(text, block.ends, multi_line, dialect.old_hashes, skip, out)
    labels, marks, (indptr, indices, values) = out
    if fault or marks[:, vw_parser.LIST_STOP].any():
        _refuse_other_problems(block.source, block.data, block.first_line)
    if fault:
        line = block.first_line + block.data.count(b"\n", 0, at)
        _refuse_fault(f"{block.source}, line {line}", block.data, fault, at)
    marks = marks[:rows]
    if marks[:, vw_parser.TOUCHES_BAR].any():
        notice = "Labels that touch the bar were read as labels. Vowpal Wabbit takes them for tags."
        block = replace(block, notices=block.notices | {"labels": notice})
    columns: dict[str, Array] = dict(zip(("action", "cost", "propensity"), labels[:rows].T, strict=True))
    features = SparseRows(indptr[: rows + 1], indices[: indptr[rows]], values[: indptr[rows]])
    lines = np.int64(block.first_line) + marks[:, vw_parser.LINE]
    return block.table(columns, lines, sparse=features, facts=_FACTS), marks


def parse_example(text: str, old_hashes: int, *, multi_line: bool) -> tuple[SparseRows, int, int]:
    """One example: each line's features, where its list of actions ends, and how many lines are shared."""
    data = f"{text}\n".encode(errors="replace")
    buffer = np.frombuffer(data, np.uint8)
    indptr, indices, values, fault, at, shared = vw_parser.parse_example(buffer, multi_line, old_hashes)
    if fault or at:
        _refuse_other_problems("The example", data)
    if fault:
        _refuse_fault("The example", data, fault, int(at))
    return SparseRows(indptr, indices, values), int(at), shared


def _texts(block: Block, marks: Ints, start: int, rows: Ints | slice = slice(None)) -> Texts:
    """What stands in each line between this mark and the next."""
    spans = marks[rows, start : start + 2]
    if not spans.any():
        return _blanks(len(spans))
    return np.array([block.data[first:last].decode() for first, last in spans.tolist()], TEXT)


def _blanks(count: int) -> Texts:
    return np.broadcast_to(np.array("", TEXT), count)


def _refuse_other_problems(source: str, data: bytes, first_line: int = 1) -> None:
    """Refuse `ccb`, `slates` and `ca` text, whose first words the scanner would take for actions."""
    if match := re.search(rb"\n" + OTHER_PROBLEM.encode(), b"\n" + data):
        word = (match[1] or match[2]).decode()
        line = first_line + data.count(b"\n", 0, match.start())
        raise InputError(
            f"{source}, line {line}: `{word}` lines, for {_PROBLEMS[word]}, are not read. Give --cb or "
            "--cb_adf text, in which each example takes one action from a list."
        )


def _refuse_fault(place: str, data: bytes, fault: int, at: int) -> NoReturn:
    line = data.split(b"\n")[data.count(b"\n", 0, at)]
    fault = fault if b"|" in line else vw_parser.NO_BAR
    token = b"".join(data[at : at + 60].split()[:1]).decode(errors="replace")
    raise InputError(f"{place}: {_FAULTS[fault].format(token=token)}")


def listed_actions(text: str) -> list[str]:
    """The actions before a bar, without their costs."""
    names = (token.partition(":")[0] for token in text.split() if token[0] != "'")
    return [str(int(name)) if name.isdecimal() else name for name in names]


def _parse(block: Block, dialect: Dialect) -> Table:
    table, marks = _scan(block, dialect, multi_line=False)
    if len(shared := np.flatnonzero(marks[:, IS_SHARED])):
        raise InputError(
            f"{table.place(shared[:1])}: a shared line belongs to multi-line --cb_adf text, where it starts "
            "an example, but the lines before it are single-line --cb text."
        )
    if (table.columns["action"] < 0).any():
        table.columns["action"] = _texts(block, marks, vw_parser.ACTION_START)
    table.columns["tag"] = _texts(block, marks, TAG_START)
    if marks[:, vw_parser.LIST_STOP].any():
        listed = _texts(block, marks, LIST_START).tolist()
        table.columns[ELIGIBLE] = np.array(["|".join(listed_actions(text)) for text in listed], TEXT)
    return table


def _is_multi_line(block: Block) -> bool:
    """Whether the text has shared lines, or groups of lines with at most one label each.

    Lines with no label and no blank between them are single lines, as rows to predict for are.
    """
    groups = [re.findall(rb"(?m)^[^|#\n]*\|", group) for group in re.split(rb"\n\s*\n", block.data[:200_000])]
    groups = [group for group in groups if group]
    if any(re.match(rb"\s*shared\b", group[0]) for group in groups):
        return True
    labelled = [sum(bool(re.search(rb":[^\s:]+:0*\.?0*[1-9]", line)) for line in group) for group in groups]
    several = sum(len(group) > 1 for group in groups)
    if max(labelled, default=0) != 1:
        return not any(labelled) and several >= max(len(groups) / 2, 2)
    has_blank = len(groups) > 1 or block.data.endswith(b"\n\n")
    # Single-line text numbers its actions from 1.
    from_zero = any(re.match(rb"\s*0:", line) for group in groups for line in group)
    return several > 0 and (from_zero or (has_blank and several >= len(groups) / 2))


def _whole_examples(blocks: Iterator[Block]) -> Iterator[Block]:
    """Move each block's unfinished example to the start of the next."""
    rest = b""
    line = 1
    for block in blocks:
        data = rest + block.data
        cut = data.rfind(b"\n\n") + 2
        if cut < 2:
            cut = max((blank.end() for blank in re.finditer(rb"\n[ \t]+\n", data)), default=0)
        whole = replace(block, data=data[:cut], first_line=line)
        rest = data[cut:]
        line += len(whole.ends)
        if not cut:
            place = f"{block.source}, line {line}"
            check_limit(place, rest.count(b"\n") - 1, MAX_ROW_ACTIONS, "actions in one example", _BLANK_LINES)
        yield whole
    yield Block(block.source, rest, line, block.position)


def _examples(block: Block, dialect: Dialect) -> Table:
    """A row for each multi-line example. Its action is the labelled line's position among its actions."""
    lines, marks = _scan(block, dialect, multi_line=True)
    assert lines.sparse is not None
    opens = np.diff(marks[:, vw_parser.BLANKS_BEFORE], prepend=-1) > 0
    starts = np.flatnonzero(opens)
    example = np.cumsum(opens) - 1
    shared = marks[:, IS_SHARED] > 0
    unshared = np.flatnonzero(~shared)
    counts = np.bincount(example[unshared], minlength=len(starts))
    labelled = unshared[~np.isnan(lines.columns["propensity"][unshared])]
    late = np.bincount(example, shared, len(starts)) > shared[starts]
    twice = np.bincount(example[labelled], minlength=len(starts)) > 1
    crowded = counts > MAX_ROW_ACTIONS
    faults = {
        f"a shared line must be the first of its example. {_BLANK_LINES}": late,
        "an example has no actions.": counts == 0,
        f"two actions have a probability, but an example can log only one. {_BLANK_LINES}": twice,
        f"an example has more actions than the limit of {MAX_ROW_ACTIONS:,}. {_BLANK_LINES}": crowded,
    }
    for fault, where in faults.items():
        if where.any():
            raise InputError(f"{lines.place(starts[where][:1])}: {fault}")
    logged = np.full(len(starts), -1)
    logged[example[labelled]] = labelled
    columns = {"action": np.where(logged < 0, np.nan, logged - starts - shared[starts])}
    columns |= {name: np.append(lines.columns[name], np.nan)[logged] for name in ("cost", "propensity")}
    columns["tag"] = np.where(shared[starts], _texts(block, marks, TAG_START, starts), "")
    tags = _texts(block, marks, TAG_START, unshared) if dialect.action_tags else _blanks(len(unshared))
    contexts, offered = (SparseRows(*rows) for rows in vw_parser.take_out(lines.sparse.arrays, shared))
    actions = ActionFeatures.consecutive(offered, counts, tags)
    contexts = replace(contexts, indptr=contexts.indptr[np.concatenate(([0], np.cumsum(shared[starts])))])
    return replace(lines, columns=columns, lines=lines.lines[starts], sparse=contexts, actions=actions)


def spell_mapping(context: Mapping[str, object], space: str = "") -> str:
    """A mapping as Vowpal Wabbit text. A mapping inside it is a namespace, and a list of words a set."""
    features = (
        f"{name}:{float(v) if isinstance(v, bool) else v}".replace(" ", "_").replace("|", "_")
        for name, value in context.items()
        for v in (Words(value) if is_word_list(value) else [value])
        if not isinstance(v, Mapping) and v is not None
    )
    inner = (spell_mapping(value, name) for name, value in context.items() if isinstance(value, Mapping))
    return " ".join([f"|{space}", *features, *inner])
