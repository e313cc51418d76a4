"""The configs and expected results: inside an installed wheel, or at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "packaged" if (_PACKAGE / "packaged").is_dir() else _PACKAGE.parent


def packaged_config(name: str) -> Path:
    return ROOT / "configs" / f"{name}.yaml"


def find_config(path: Path) -> Path:
    """Outside a checkout, `configs/uci.yaml` is the copy that came with the package."""
    own = ROOT / path
    return own if path.parent == Path("configs") and not path.exists() and own.exists() else path
