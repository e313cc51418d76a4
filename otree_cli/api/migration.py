"""Read version 1 of the policy file, as the header that version 2 would have."""

from typing import Any, TypeAlias

Json: TypeAlias = Any


def from_version_1(header: dict[str, Json]) -> dict[str, Json]:
    """Its three encoders are now one. Of its greedy models, only the regressions' tables are rewards."""
    old = header["encoder"]
    encoder = {"type": "encoder"}
    if old["type"] == "hash-encoder":
        no_indices = {"type": "array", "dtype": "<i8", "shape": [0], "start": 0}
        columns = [_hashed_column(name, way) for name, way in zip(old["names"], old["ways"], strict=True)]
        old = {"columns": columns, "indices": no_indices if old["sparse"] else None, "layout": "hashed"}
    if header["algorithm"].startswith("argmax"):
        header["model"]["type"] = "greedy-on-rewards"
    return header | {"encoder": old | encoder, "scale_categories": True}


def _hashed_column(name: str, way: str) -> Json:
    if way == "text":
        return {"type": "text-column", "name": name, "categories": []}
    return {
        "type": "number-column",
        "name": name,
        "median": 0,
        "flagged": False,
        "yes_or_no": way == "answer",
    }
