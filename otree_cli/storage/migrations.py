"""Turn a policy file of an earlier version into the current form. No other code knows of those versions.

A step works on the content of a file before any class is built from it: a stored object is a dict with its
tag under `type`, a list is a tuple, and an array is a NumPy array. So a step depends on no class, and stays
as it is when classes change. To change the format, raise `VERSION` and add a step to `_STEPS`.
"""

import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

VERSION = 4
Part: TypeAlias = dict[str, Any]


def array_bytes(archive: zipfile.ZipFile, version: int) -> Mapping[str, bytes]:
    """The bytes that hold the arrays of each type. Version 1 has one member for all types."""
    if version == 1:
        shared = archive.read("arrays.bin")
        return defaultdict(lambda: shared)
    members = (name for name in archive.namelist() if name.endswith(".npy"))
    return {f"<{name[:-4]}": np.load(archive.open(name)).data for name in members}


def upgrade(content: Part, version: int) -> Part:
    """The content of a file of this version, as the current version would hold it."""
    for step in _STEPS[version - 1 :]:
        content = step(content)
    return content


def _from_version_1(content: Part) -> Part:
    """Its three kinds of encoder become one. It has no `counts`, so it cannot go on learning."""
    encoder = content["encoder"]
    if encoder["type"] == "hash-encoder":
        columns = tuple(starmap(_hashed_column, zip(encoder["names"], encoder["ways"], strict=True)))
        indices = np.zeros(0, np.int64) if encoder["sparse"] else None
        encoder = {"columns": columns, "indices": indices, "layout": "hashed"}
    model = content["model"]
    if content["algorithm"].startswith("argmax"):
        model["type"] = "greedy-on-rewards"
    if model["type"] == "linear-tree":
        model |= {"rate": 0.3, "offset": -1.0, "totals": np.zeros(3)}
    return content | {"encoder": encoder | {"type": "encoder"}, "scale_categories": True}


def _hashed_column(name: str, kind: str) -> Part:
    if kind == "text":
        return {"type": "text-column", "name": name, "categories": ()}
    return {
        "type": "number-column",
        "name": name,
        "median": 0,
        "flagged": False,
        "yes_or_no": kind == "answer",
    }


def _from_version_2(content: Part) -> Part:
    if "player" not in content:
        return content
    *description, stored = content["player"]
    state = {key: value for key, _, value in stored}
    draw = np.full(1, 0.0 if state.get("_explored") else 1.0)
    parts = {"_model": _model_of_player(content["player"]), "rounds_": state["rounds_"], "_draw": draw}
    return {"player": (*description, tuple((key, False, value) for key, value in parts.items()))}


def _model_of_player(player: tuple[Any, ...]) -> Part | None:
    """Version 2 stored most online policies as loose attributes of their class."""
    algorithm, pairs, *_, stored = player
    settings = dict(pairs)
    state = {key.strip("_"): value for key, _, value in stored}
    if algorithm == "auto":
        return _model_of_player(state["player"]) if state.get("player") else None
    if "model" in state:
        return dict(state["model"])
    model = {key: value for key, value in state.items() if key not in ("n_features_in", "explored")}
    if algorithm == "kernel-ucb":
        return model | {
            "type": "kernel-ucb/KernelPolicy",
            "alpha": settings["alpha"],
            "gamma": settings["gamma"],
        }
    if algorithm in ("offset-realizable", "offset-agnostic"):
        return model | {"type": "offset-realizable/PerceptronTree", "c": float(settings.get("c", 0))}
    if algorithm == "perceptron":
        return {"type": "perceptron/PerceptronPolicy", "weights": model["weights"]}
    (strength,) = map(float, settings.values())
    if algorithm == "banditron":
        return {"type": "banditron/BanditronPolicy", "weights": model["weights"], "gamma": strength}
    rule = ("epsilon-greedy", "linucb", "lints", "squarecb").index(algorithm)
    return model | {"type": "linucb/RidgePolicy", "rule": rule, "strength": strength}


def _from_version_3(content: Part) -> Part:
    """Version 3 let keys be absent, and kept earlier policies as they were when it saved them again."""
    content = _learner(*content["player"]) if "player" in content else _policy(content)
    for part in _parts(content):
        tag = part["type"]
        if tag in ("shortlist", "bilinear", "kernel-ucb/KernelPolicy", "sparse-ucb/SparsePolicy"):
            part["detector"] = np.insert(part.pop("watch", np.zeros((3, 5))), [4] * 6, 0, axis=1)
        if tag == "kernel-ucb/KernelPolicy" and not len(part.get("plays", ())):
            part["plays"] = _plays(part["history"], part["rounds"], len(part["weights"]))
        elif tag == "linucb/RidgePolicy" and part["rule"] == 4:
            part["rule"] = 2  # Both numbers were Thompson sampling.
        elif tag == "encoder" and part.pop("is_open", False):
            part["type"] = "growing-encoder"
        elif tag == "explanation":
            part["importances"] = part.pop("drivers")
            part["withheld"] = _was_withheld(part)
            part["unexplored"] = _unexplored(part, content)
        elif tag in ("growing", "growing-scorer"):
            part["capacity"] = part.pop("room")
        elif tag == "derived":
            part.pop("version", None)
        elif tag == "text-column":
            part["blanks"] = ("na",)
    return content


def _policy(content: Part) -> Part:
    absent: Part = dict.fromkeys(["catalogue", "explanation", "set_effects", "seen", "as_written"])
    absent |= {"counts": (), "surcharges": (), "deducts": False, "epsilon": 0.0}
    content = absent | content
    encoder = content["encoder"]
    model = content["model"]
    first_version = content.pop("reading", 1 if content.pop("scale_categories", False) else 2)
    if encoder.get("indices") is not None:
        encoder["old_hashes"] = 4 - first_version
    if encoder.get("layout") == "codes":
        encoder["columns"] = tuple(map(_with_commonest_codes, encoder["columns"]))
    if model["type"] == "shortlist" and encoder.get("layout", "matrix") == "matrix":
        encoder["layout"] = "rows"
    if not content.pop("adjusts", False):  # It is from before the change detector, so that was never chosen.
        model.pop("watch", None)
    if (first_log := content.pop("fingerprint"))["rows"]:
        old_hashes = {"old_sum": first_log["total"], "old_rows": first_log["sample"]}
        content["seen"] = (content["seen"] or {"type": "seen-rows"}) | old_hashes
    # Every 1.345 was a decimal then. It still is, in a feature whose numbers were of that size.
    columns = encoder.get("columns", ())
    small = (column["name"] for column in columns if abs(column.get("median", 100)) < 100)
    content["thousands"] = tuple((name, False) for name in small)
    return content | {"named_actions": model["type"] != "bilinear" or content["catalogue"] is not None}


def _was_withheld(explanation: Part) -> bool:
    """Version 2 kept no conclusion. There a log that was only too small looks the same, and counts too."""
    conclusion = explanation.get("conclusion", ())
    return not explanation["trusted"] and (not conclusion or conclusion[0].startswith("No verdict is given"))


def _unexplored(explanation: Part, policy: Part) -> tuple[str, ...]:
    """Under guardrails, all actions but a recommended one, and the control if no change keeps the bounds."""
    guardrails = policy["roles"].get("guardrails")
    if not guardrails or not policy["named_actions"]:
        return ()
    shown = {(explanation.get("recommendation") or {}).get("action")}
    if all(guardrail["sign"] * guardrail["bound"] <= 0 for guardrail in guardrails):
        shown.add(explanation.get("control"))
    return tuple(action for action in policy["actions"] if action not in shown)


def _with_commonest_codes(column: Part) -> Part:
    """A rule had codes for the 30 commonest categories alone, and took the others for missing."""
    kept = [place for place, rank in enumerate(column.get("ranks", ())) if rank < 30]
    lists = [key for key in ("categories", "spellings", "ranks") if kept and column.get(key)]
    return column | {key: tuple(column[key][place] for place in kept) for key in lists}


def _learner(algorithm: str, settings: Any, actions: Any, width: int, random: Any, stored: Any) -> Part:
    state = {key: value for key, _, value in stored}
    described = {"algorithm": algorithm, "settings": settings, "actions": actions, "width": width}
    learned = {"policy": state["_model"], "rounds": state["rounds_"], "seen": state.get("_witness")}
    drawn = {"random_state": random, "last_draw": state["_draw"]}
    return {"learner": {"type": "learner", **described, **learned, **drawn, "contexts": state.get("_seen")}}


def _plays(history: Any, rounds: int, action_count: int) -> Any:
    """How often each action was played: counted in the rounds that `history` has, and scaled to all."""
    actions = history[:rounds, -2].astype(np.int64)
    return np.bincount(actions, minlength=action_count) * (rounds / max(1, len(actions)))


def _parts(value: object) -> Iterator[Part]:
    """Every stored object inside a value. Each may be changed in place."""
    if isinstance(value, dict):
        if "type" in value:
            yield value
        value = tuple(value.values())
    for member in value if isinstance(value, tuple) else ():
        yield from _parts(member)


_STEPS = (_from_version_1, _from_version_2, _from_version_3)
