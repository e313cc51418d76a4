"""The sizes past which input is refused. docs/inputs.md lists them."""

from otree_cli.core.errors import InputError

LARGEST_NUMBER = 1e30
MAX_ACTIONS = 10_000
MAX_COLUMNS = 20_000
MAX_FEATURE_INDEX = 2**24
MAX_LINE_BYTES = 2**24
MAX_CONFIG_BYTES = 2**20
MAX_CONFIG_ALIASES = 100
MAX_CONFIG_VALUES = 50_000


def check_limit(place: str, size: int, limit: int, unit: str, remedy: str = "") -> None:
    if size > limit:
        raise InputError(f"{place}: {size:,} {unit} is past the limit of {limit:,}. {remedy}".strip())
