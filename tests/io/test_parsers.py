import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otree_cli import InputError
from otree_cli.features.selection import Selection, select_features
from otree_cli.io.formats import vw_parser
from otree_cli.io.source import read_table
from otree_cli.io.spelling import escape_formula, unescape_formula
from otree_cli.io.text import line_ends


def vw(text):
    Path("log.vw").write_text(text)
    return read_table(Path("log.vw"))


def mix(state, word):
    product = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
    return product ^ (product >> 32)


def hashed(namespace, *names):
    """The hash of docs/policy-files.md."""

    def extend(state, name):
        for start in range(0, len(name) + 1, 8):
            state = mix(state, int.from_bytes(name[start : start + 8], "little"))
        return state

    state = mix(extend(0, namespace.encode()), ord("|"))
    for name in names:
        state = extend(state, name.encode())
    return state % 2**32


def test_labels_tags_comments_and_unlabelled_rows():
    table = vw(
        "# a note\n2:-1.5:0.25 'first |f a\n\n1:1 2:2:0.7 3:3 second|f a\n| a\nthird| a\n1 2 | a\n3:0:1|f a\n"
    )
    assert table.lines.tolist() == [2, 4, 5, 6, 7, 8]
    assert table.text("tag").tolist() == ["first", "second", "", "third", "", ""]
    assert table.text("action").tolist() == ["2", "2", "", "", "", "3"]
    assert (table.columns["cost"][0], table.columns["propensity"][1]) == (-1.5, 0.7)


def test_namespaces_scales_bare_indices_and_categories():
    rows = vw("1:0:1 |f:2 a b:-1.5e1 :3 :4 |g a city:Oslo | 7:0.5 #tag\n").sparse
    names = [hashed("f", "a"), hashed("f", "b"), hashed("f", "0"), hashed("f", "1"), hashed("g", "a")]
    names += [hashed("g", "city", "Oslo"), 7, hashed("", "#tag")]
    assert rows.indices.tolist() == names
    assert rows.values.tolist() == [2, -30, 6, 8, 1, 1, 0.5, 1]


@given(
    st.lists(
        st.tuples(st.text("abé_", min_size=1), st.floats(-1e20, 1e20) | st.floats(-999, 999)), max_size=6
    ),
    st.sampled_from(["{!r}", "{:.4f}", "{:.7g}", "{:.0f}", "{:+E}"]),
)
def test_the_compiled_scanner_agrees_with_plain_python(features, spelling):
    tokens = [(name, spelling.format(value)) for name, value in features]
    Path("log.vw").write_bytes(("1:0:1 |n " + " ".join(map(":".join, tokens))).encode())
    rows = read_table(Path("log.vw")).sparse
    assert rows.indices.tolist() == [hashed("n", name) for name, _ in tokens]
    assert rows.values == pytest.approx(np.array([float(value) for _, value in tokens]), rel=1e-6, abs=1e-37)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1:0:0.5 a b", r"needs a \|"),
        ("1:0 | a", "no probability"),
        ("1:0:0.5 2:0:0.5 | a", "two actions"),
        ("1:x:0.5 | a", "cannot read the label '1:x:0.5'"),
        ("1:0:0.5 | a:Infinity", "not a finite"),
        ("1:0:0.5 | a:nan", "'a:nan' is not a finite"),
        ("1:0:0.5 | a:1.2.3", "'a:1.2.3' is not a finite"),
        ("1:0:0.5 | a:1e999", "not a finite"),
    ],
)
def test_bad_lines_are_named(line, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        vw(f"1:0:0.5 | a\n{line}\n")


SEEDS = {
    "f.vw": "1:0:0.5 'tag |f:2 a b:1e-3 |g c:x\n2:1:0.5 | 7 :2\n",
    "f.arff": "@relation r\n@attribute 'a b' real\n@attribute c {x,'y z'}\n@data\n1,x\n{0 2,1 'y z'}\n",
    "f.csv": 'Title\na;b;c\n1,5;"x\ny";yes\n2;z;no\n3;z;\n',
    "f.svm": "1 qid:2 1:0.5 3:2 # note\n-1 2:1\n",
    "f.ldf": "shared 't |U a:2 b\n|A x\n0:1:0.5 'y |A y:1\n\n0:0:1 |A x\n| z\n",
    "f.json": '{"_labelIndex":1,"_label_cost":1,"_label_probability":1,"c":{"_multi":[{"a":[1]},{}]}}\n',
    "f.jsonl": '{"a": 1, "b": {"c": [2, "x"]}}\n{"a": null}\n',
}
PIECES = [
    *"\n\r\t |:,;'\"{}[]%#@?\\.-+eE019\0é",
    "",
    "1e999",
    "9" * 400,
    "nan",
    "\\ud800",
    "@data",
    "shared",
    "\x85",
]


@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=200)
@given(edits=st.lists(st.tuples(st.integers(0, 90), st.integers(0, 4), st.sampled_from(PIECES)), max_size=6))
def test_fuzzed_files_give_a_result_or_a_clear_error(name, edits):
    content = SEEDS[name]
    for at, length, piece in edits:
        content = content[:at] + piece + content[at + length :]
    Path(name).write_bytes(content.encode())
    with contextlib.suppress(InputError):
        table = read_table(Path(name))
        features, _ = select_features(table, Selection(), ())
        assert {len(column) for column in table.columns.values()} == {len(features)}


@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=100)
@given(pieces=st.lists(st.text(max_size=4) | st.sampled_from([*PIECES, *SEEDS.values()]), max_size=30))
def test_any_text_gives_rows_or_a_clear_error(name, pieces):
    Path(name).write_bytes("".join(pieces).encode())
    with contextlib.suppress(InputError):
        table = read_table(Path(name))
        features, _ = select_features(table, Selection(), ())
        assert {len(table), *map(len, table.columns.values())} == {len(features)}


@pytest.mark.slow
def test_the_scanner_stays_inside_its_buffers():
    code = """
import numba, numpy as np
from otree_cli.core import compiling
compiling.inlined = numba.njit  # Pasting the small steps in would double the time to compile.
from otree_cli.io.formats import vw
from otree_cli.io.table import Dialect
from otree_cli.io.text import Block
random, parsed = np.random.RandomState(0), 0
for _ in range(5000):
    tail = random.choice(list(b" |::'#.-e10a"), random.randint(random.choice([20, 90]))).tolist()
    line = random.choice([b"", b"|", b"1:0:1|"]) + bytes(tail)
    try:
        parsed += len(vw._parse(Block("", line + b"\\n"), Dialect()))
        vw.vw_parser.parse_example(np.frombuffer(line + b"\\n", np.uint8), True, 0)
    except vw.InputError:
        pass
print(parsed)
"""
    # A step past an end now raises.
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": "cache"}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=checked)) > 500


@given(st.text("'=+-@ 1%a(\t"))
def test_escaping_a_formula_can_be_undone(text):
    assert unescape_formula(escape_formula(text)) == text


def test_only_formulas_are_escaped():
    cells = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "-10%", "-1.5e-3", "+5", "-", "a=b"]
    assert [cell for cell in cells if escape_formula(cell) != cell] == cells[:4]


_NAMES = st.text("a1é_-.", max_size=34) | st.integers(0, 2**33).map(str)
_VALUES = st.from_regex(r"(:[-+]?[0-9]{0,10}\.?[0-9]{0,10}(e-?[0-9])?|:a:b)?", fullmatch=True)


@given(st.lists(st.tuples(st.sampled_from(["", "", "|"]), _NAMES, _VALUES), max_size=6), st.booleans())
def test_the_scanners_quick_way_reads_what_its_general_way_does(tokens, multi_line):
    def scanned(separator):
        line = separator.join(["|", *map("".join, tokens)]) + " " * 70 + "\n"
        *rows, fault, at, _ = vw_parser.parse_example(np.frombuffer(line.encode(), np.uint8), multi_line, 0)
        return [array.tobytes() for array in rows], fault, at

    assert scanned(" ") == scanned("\t")


@given(st.lists(st.sampled_from(b"\na\x8a"), max_size=100))
def test_line_ends(cells):
    text = np.frombuffer(bytes(cells), np.uint8)
    assert line_ends(text).tolist() == np.flatnonzero(text == 10).tolist()
