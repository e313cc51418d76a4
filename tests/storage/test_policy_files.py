import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli import InputError
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.storage.migrations import VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version-1"
CASES = [(name, {}) for name, algorithm in ALGORITHMS.items() if name != "bilinear"]
CASES += [("argmax", {"learner": name}) for name in ("logistic", "forest", "boosting")]


@pytest.mark.parametrize(("algorithm", "settings"), CASES)
def test_a_row_gets_one_action_alone_in_a_batch_and_after_saving(log, algorithm, settings):
    policy, _ = otree_cli.fit(log[:150], algo=algorithm, settings=settings)
    policy.save("policy")
    loaded = otree_cli.load_policy("policy")
    expected = policy.predict(log).tolist()
    assert loaded.predict(log).tolist() == expected
    assert [loaded.predict(log[row : row + 1])[0] for row in range(10)] == expected[:10]


def test_a_dataframes_labels_keep_their_type(log):
    policy, _ = otree_cli.fit(
        log.assign(action=log.action.map({"mail": 1, "None": 0, "007": 7})), algo="offset"
    )
    assert {0, 1} <= set(policy.predict(log).tolist()) <= {0, 1, 7}


def test_version_1_files_still_decide_as_they_did():
    expected = pd.read_csv(FIXTURES / "expected.csv", dtype=str, keep_default_na=False)
    for name in expected:
        policy = otree_cli.load_policy(FIXTURES / f"{name}.otree")
        contexts = FIXTURES / ("contexts.vw" if name.endswith("-vw") else "contexts.csv")
        assert policy.predict(contexts).tolist() == expected[name].tolist(), name


def rewritten(change):
    with zipfile.ZipFile(FIXTURES / "offset.otree") as archive:
        header = json.loads(archive.read("policy.json"))
        arrays = archive.read("arrays.bin")
    change(header)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("policy.json", json.dumps(header))
        archive.writestr("arrays.bin", arrays)
    return content.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(version=VERSION + 1), "from a newer release"),
        (lambda header: header["model"].update(type="os:system"), "damaged"),
        (lambda header: header["model"]["matches"].update(dtype="|O"), "damaged"),
        (lambda header: header["model"].update(champion=99), "damaged"),
        (lambda header: header["encoder"].update(columns=[]), "damaged"),
        (lambda header: header.pop("actions"), "damaged"),
    ],
)
def test_unsound_files_are_refused(change, message):
    Path("policy").write_bytes(rewritten(change))
    with pytest.raises(InputError, match=message):
        otree_cli.load_policy("policy")


def test_a_changed_byte_is_refused_or_harmless():
    content = (FIXTURES / "offset.otree").read_bytes()
    random = np.random.RandomState(0)
    expected = otree_cli.load_policy(FIXTURES / "offset.otree").predict(FIXTURES / "contexts.csv")
    refusals = 0
    for position in [*random.randint(len(content), size=100), *range(len(content) - 150, len(content))]:
        Path("policy").write_bytes(
            content[:position] + bytes([content[position] ^ 0x55]) + content[position + 1 :]
        )
        try:
            assert (otree_cli.load_policy("policy").predict(FIXTURES / "contexts.csv") == expected).all()
        except InputError:
            refusals += 1
    assert refusals > 100


def test_a_full_disk_leaves_the_earlier_file_whole(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    earlier = (FIXTURES / "iw.otree").read_bytes()
    Path("policy").write_bytes(earlier)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        otree_cli.load_policy(FIXTURES / "offset.otree").save("policy")
    assert [path.read_bytes() for path in Path().iterdir()] == [earlier]


def small_stream():
    Path("log.vw").write_text("".join(f"{1 + n % 2}:{-(n % 3 == 0)}:0.5 | w{n % 7}\n" for n in range(200)))
    policy = otree_cli.fit("log.vw", algo="shortlist")[0]
    policy.save("policy")
    return policy


def test_a_hashed_table_is_stored_by_its_filled_cells():
    policy = small_stream()
    assert Path("policy").stat().st_size < 20_000
    assert (otree_cli.load_policy("policy").scores("log.vw") == policy.scores("log.vw")).all(axis=None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [2**40]}, "unpacks to more than"),
        ({"shape": [2]}, "damaged"),
        ({"count": 10**6}, "damaged"),
        ({"usual": 2**70}, "damaged"),
    ],
)
def test_an_unsound_hollow_array_is_refused(change, message):
    small_stream()
    with zipfile.ZipFile("policy") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["policy.json"])
    header["model"]["table"] |= change
    with zipfile.ZipFile("policy", "w") as archive:
        for name, content in (members | {"policy.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    with pytest.raises(InputError, match=message):
        otree_cli.load_policy("policy")
