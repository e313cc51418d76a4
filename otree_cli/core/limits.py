"""The sizes past which input is refused. docs/inputs.md lists them."""

import os

from otree_cli.core.errors import InputError

LARGEST_NUMBER = 1e30
LARGEST_REWARD = 1e15
"""The limit in live learning. A reward's square must fit in single precision, or it spoils the policy."""
MAX_ACTIONS = 10_000
MAX_GROWING_ACTIONS = 500
MAX_COLUMNS = 20_000
MAX_OPEN_COLUMNS = 5_000
MAX_FEATURE_INDEX = 2**24
MAX_LINE_BYTES = 2**24
MAX_REWARD_CELLS = 2**28
MAX_ROW_ACTIONS = 1_000
MAX_SLOTS = 50
MAX_NESTING = 50
MAX_COUNTED_ROWS = 10**9 - 1
MAX_BODY_BYTES = 2**20
MAX_REQUEST_FEATURES = 5_000
MAX_FEATURE_PAIRS = 10_000_000
MAX_CONFIG_BYTES = 2**20
MAX_CONFIG_ALIASES = 100
MAX_CONFIG_VALUES = 50_000


def check_limit(place: str, size: int, limit: int, unit: str, remedy: str = "") -> None:
    if size > limit:
        raise InputError(f"{place}: {size:,} {unit} is past the limit of {limit:,}. {remedy}".strip())


def unpacking_limit() -> int:
    """The bytes that any file may unpack to. A larger file may be honest, so the user can raise this."""
    stated = os.environ.get("OTREE_UNPACK_LIMIT_MIB", "512")
    if not stated.isdecimal():
        raise InputError(f"OTREE_UNPACK_LIMIT_MIB must be a whole number, not {stated!r}.")
    return int(stated) << 20


def past_unpacking_limit(path: object) -> InputError:
    return InputError(
        f"{path} unpacks to more than the limit of {unpacking_limit() >> 20:,} MiB. If you trust it, raise "
        "the limit with the environment variable OTREE_UNPACK_LIMIT_MIB. A log is then streamed."
    )
