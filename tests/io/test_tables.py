import gzip
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otree_cli import InputError
from otree_cli.features.columns import read_feature, read_labels, read_numbers
from otree_cli.io import text
from otree_cli.io.source import read_table
from otree_cli.simulation.catalogue import BUNDLED
from otree_cli.simulation.dataset import Reading, labelled_set
from otree_cli.simulation.sources import load_source

CLEAN = "age,city,income,kind\n31,Málaga,1200.5,a\n45,Bern,0.25,b\n22,Málaga,,a\n60,Oslo,33000,b\n"
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200").replace("33000", "33.000"),
    "money": CLEAN.replace("1200.5", '"$1,200.50"'),
    "bom": b"\xef\xbb\xbf" + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "utf-32 unmarked": CLEAN.encode("utf-32-le"),
    "padded with NULs": CLEAN.replace("Bern", "Bern" + "\0" * 20),
    "ctrl-z": CLEAN + "\x1a",
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": CLEAN.replace("\n", "\n\n  \n") + ",,,\n",
    "title": "Customers in May\n\n" + CLEAN,
    "padded title": "Customers,,,\nExported,2024-01-31,,\n" + CLEAN,
    "wide comment": "# a,b,c,d\n" + CLEAN,
    "fenced": f"Here is the table:\n```csv\n{CLEAN}```",
    "sep line": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("age,city", "AGE,City"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "other gaps": CLEAN.replace(",,", ",NA,"),
    "two files joined": CLEAN.replace("22,", "age,city,income,kind\n22,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "no header": CLEAN.partition("\n")[2],
    "white space": CLEAN.partition("\n")[2].replace(",,", ",?,").replace(",", "   "),
    "json lines": '{"age":31,"city":"Málaga","income":1200.5,"kind":"a"}\n'
    '{"kind":"b","age":45,"city":"Bern","income":0.25}\n'
    '{"age":22,"city":"Málaga","income":null,"kind":"a"}\n{"age":60,"city":"Oslo","income":33000,"kind":"b"}\n',
    "arff": (
        "% note\n@RELATION r\n@attribute age numeric\n@attribute 'city' {Málaga, Bern, Oslo}\n@attribute "
        "income real\n@attribute kind {a,b}\n@data\n31,'Málaga',1200.5,a % note\n{0 45, 1 Bern, 2 0.25, 3 "
        "b}\n22,Málaga,?,a\n60,Oslo,33000,b\n"
    ),
}


def table_of(content, **options):
    Path("file").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path("file"), **options)


def checksum(table):
    return labelled_set(table, Reading()).checksum()


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name):
    assert checksum(table_of(SAVED[name])) == checksum(table_of(CLEAN))


@pytest.mark.parametrize("method", ["to_parquet", "to_excel"])
def test_binary_formats_read_as_the_clean_one(method):
    expected = checksum(table_of(CLEAN))
    getattr(pd.read_csv("file"), method)("other.xlsx", index=False)
    assert checksum(read_table(Path("other.xlsx"))) == expected


def test_a_cover_sheet_is_passed_over():
    expected = checksum(table_of(CLEAN))
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"Exported on Monday": []}).to_excel(book, sheet_name="About", index=False)
        pd.read_csv("file").to_excel(book, sheet_name="Data", index=False)
    assert checksum(read_table(Path("book.xlsx"))) == expected


def test_labels_that_differ_only_in_spelling_get_a_notice():
    dataset = labelled_set(table_of(CLEAN.replace("33000,b", "33000,B")), Reading())
    assert "the labels 'B' and 'b' count as different" in dataset.notices()[-1]


@pytest.mark.parametrize("size", [7, 16, 33])
def test_blocks_may_end_anywhere(size, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    table = table_of('a,b\r\n1,"two\r\nlines, ""quoted"""\r\n2,x\r\n3,y\r\n')
    assert table.text("b").tolist() == ['two\nlines, "quoted"', "x", "y"]
    assert table.lines.tolist() == [2, 4, 5]


@pytest.mark.parametrize(("around", "size"), [("{}", 7), ("{}", 1000), ("```csv\n{}```\n", 1000)])
def test_a_fence_in_a_quoted_cell_is_kept(around, size, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    table = table_of(around.format('a,b\n1,"run\n```sh\nls ""x""\n```\nnow"\n2,x\n3,y\n'))
    assert table.text("b").tolist() == ['run\n```sh\nls "x"\n```\nnow', "x", "y"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "has no rows"),
        (CLEAN + "1,2\n", "line 6: ragged row"),
        (f"```csv\n{CLEAN}1,2\n```\n", "line 7: ragged row"),
        ('```json\n{"a": 1}\n{"a": \n```\n', "line 3: not JSON Lines"),
        (CLEAN + "1,x,2,a,extra\n", "line 6: ragged row"),
        (CLEAN + '1,"open,2,a\n', "line 6: a quotation mark"),
        (CLEAN.replace("Bern", '"Bern').replace("Oslo", '"Oslo'), "line 3: a quotation mark"),
        ("x,y\n" + "".join(f"{n}.5,a\nunknown,b\nunknown,b\n" for n in range(30)), "'unknown' in column 'x'"),
        (CLEAN.replace("city", "age"), "two columns 'age'"),
        (CLEAN.replace(",b\n", ",a\n"), "one class only"),
        (CLEAN.replace("0.25,b", "0.25,"), "line 3: the label 'kind' is missing"),
        (CLEAN.replace("45", "forty"), "line 3: 'forty' in column 'age' is not a number"),
        (CLEAN.replace("45", "inf"), "line 3: column 'age' holds an infinite number"),
        (gzip.compress(CLEAN.encode() * 50)[:-20], "cut off"),
        (bytes(range(256)) * 4, "binary content"),
        (b"PAR1 cut", "Parquet file is cut off"),
        (b"PK\x03\x04 cut", "packed data is cut off"),
        ('{"a": 1}\n{"a": \n', "line 2: not JSON Lines"),
        ("1 1:0.5\n2 1:nan\n", "line 2: expected 'LABEL INDEX:VALUE"),
        ("1 1:0.5\n2 99999999999:1\n", "line 2: a feature index is past the limit"),
        (b"a,b\n1," + b"x" * 2**25, "line 2: longer than the limit"),
    ],
    ids=lambda value: str(value)[-20:] if len(value) < 500 else "long",
)
def test_bad_files_get_the_cause_and_the_place(content, message):
    with pytest.raises(InputError, match=message):
        checksum(table_of(content))


def test_a_number_that_reads_two_ways_needs_the_option():
    content = 'sum,kind\n"1,234",a\n"2,500",b\n7,a\n'
    with pytest.raises(InputError, match=r"column 'sum' can be read two ways.*--decimal"):
        read_numbers(table_of(content), "sum")
    assert read_numbers(table_of(content, decimal="point"), "sum").tolist() == [1234, 2500, 7]
    assert read_numbers(table_of(content, decimal="comma"), "sum").tolist() == [1.234, 2.5, 7]
    assert read_numbers(table_of("sum;rate\n1,234;0,5\n2,500;0,25\n"), "sum").tolist() == [1.234, 2.5]
    with pytest.raises(InputError, match="two ways"):
        read_numbers(table_of("sum;rate\n1.234;0,5\n2.000;0,25\n"), "sum")


@pytest.mark.parametrize(
    ("reading", "label"), [(Reading(), "Label"), (Reading(label="z"), "z"), (Reading(drop=["label"]), "z")]
)
def test_a_column_named_label_is_the_label_wherever_it_stands(reading, label):
    table = table_of("x,Label,z\n" + "1,a,u\n2,b,u\n3,a,v\n" * 5)
    assert labelled_set(table, reading).labels.columns == (label,)


def test_labels_stay_as_typed_and_a_scale_with_a_word_is_categories():
    table = table_of("n,label,doors\n" + "1,007,2\n2,None,3\n3,NA,4\n4,1.0,5more\n" * 10)
    assert read_labels(table, "label").names == ["1.0", "007", "NA", "None"]
    assert read_feature(table, "doors").names == ["2", "3", "4", "5more"]


def test_ids_and_constants_are_left_out_with_the_reason(log):
    rows = np.arange(600)
    extras = {
        "user_id": rows * 7,
        "token": [f"u{n}" for n in rows],
        "userid": rows * 3,
        "one": 1,
    }
    left_out = labelled_set(table_of(log.assign(**extras).to_csv()), Reading(label="action")).left_out
    assert left_out == {
        "Unnamed: 0": "an unnamed index",
        "user_id": "an id",
        "userid": "an id",
        "token": "an id or free text",
        "one": "constant",
        "propensity": "constant",
    }


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_sets_are_as_listed(name):
    dataset = load_source(name)
    entry = BUNDLED[name]
    assert set(dataset.left_out.values()) <= {"constant"}
    shape = (
        len(dataset),
        len(dataset.features.columns) + len(dataset.left_out),
        len(dataset.labels.best.names),
    )
    assert shape == (entry.rows, entry.features, entry.classes)


@pytest.mark.slow
def test_real_format_samples(outside_data):
    shapes = {"labor": (57, 17), "vote": (435, 17), "credit.g": (1000, 21), "sparseDataSet-test": (61, 505)}
    for name, shape in shapes.items():
        table = read_table(outside_data / "formats" / "arff" / f"{name}.arff")
        assert (len(table), len(table.columns)) == shape
    assert read_table(
        outside_data / "formats/svmlight/svmlight_classification_qid.txt"
    ).sparse.indptr.tolist() == [0, 3, 5, 6]
    for path in (outside_data / "formats" / "vw").iterdir():
        if path.suffix == ".ldf":
            assert read_table(path).actions.counts.tolist() == [3, 2, 2]
        else:
            assert len(read_table(path)) == len(path.read_text().strip().splitlines())


def test_the_parsers_codes_give_what_the_cells_do(tmp_path):
    (tmp_path / "t.csv").write_text("arm,n\n" + "b ,1\n007,2\nb,3\n,4\n" * 10)
    table = read_table(tmp_path / "t.csv")
    assert "arm" in table.coded
    spellings, codes = table.distinct("arm")
    assert spellings == ["b", "007", ""]
    assert codes.tolist() == [0, 1, 0, 2] * 10
    turned = replace(table, columns={"arm": table.columns["arm"][::-1]})
    assert turned.distinct("arm")[0] == ["", "b", "007"]


def test_long_categories_are_read_whole(tmp_path):
    cells = ["a letter with a coupon for the spring sale", "no letter at all, and no call"] * 20
    pd.DataFrame({"arm": cells, "n": range(40)}).to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv").columns["arm"].tolist() == cells
