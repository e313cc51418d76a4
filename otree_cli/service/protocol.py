"""The bodies and errors of the single-slot part of Azure Personalizer's protocol, and our limits on them."""

import functools
import re
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from otree_cli.core.errors import InputError, suggestion
from otree_cli.core.limits import LARGEST_REWARD, MAX_NESTING, MAX_ROW_ACTIONS
from otree_cli.io.formats.request import Request
from otree_cli.io.spelling import lookalikes, tidy, unescape_formula

_STRICT = ConfigDict(strict=True, extra="forbid")
_Id = Annotated[str, Field(min_length=1, max_length=256)]
_Objects = list[dict[str, Any]] | None
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f]")
_CODES = {404: "ResourceNotFound", 413: "PayloadSizeExceeded"}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def body(self) -> dict[str, object]:
        code = "InternalServerError" if self.status >= 500 else _CODES.get(self.status, "BadRequest")
        return {"error": {"code": code, "message": str(self)}}


@with_config(_STRICT)
class _Action(TypedDict):
    id: _Id
    features: NotRequired[_Objects]


@with_config(_STRICT)
class _Rank(TypedDict):
    actions: Annotated[list[_Action], Field(min_length=1, max_length=MAX_ROW_ACTIONS)]
    contextFeatures: NotRequired[_Objects]
    excludedActions: NotRequired[list[str] | None]
    eventId: NotRequired[_Id | None]
    deferActivation: NotRequired[bool | None]


@with_config(_STRICT)
class _Reward(TypedDict):
    value: Annotated[float, Field(ge=-LARGEST_REWARD, le=LARGEST_REWARD, allow_inf_nan=False)]


_RANK = TypeAdapter(_Rank)
_REWARD = TypeAdapter(_Reward)
_KEYS = [*_Rank.__annotations__, *_Action.__annotations__, *_Reward.__annotations__]


def read_rank(body: bytes) -> Request:
    content = _validated(_RANK, body)
    _check_ids(tuple([action["id"] for action in content["actions"]]))
    if _UNPRINTABLE.search(content.get("eventId") or ""):
        raise InputError("eventId has a control character.")
    request = Request(content)
    if not request.menu.ids:
        raise InputError("excludedActions leaves no action to choose.")
    return request


def read_reward(body: bytes) -> float:
    return float(_validated(_REWARD, body)["value"])


def _validated(adapter: TypeAdapter[Any], body: bytes) -> Any:
    try:
        return adapter.validate_json(body)
    except ValidationError as error:
        faults = error.errors(include_input=False)
    fault = next((fault for fault in faults if fault["type"] == "extra_forbidden"), faults[0])
    place = ".".join(map(str, fault["loc"]))[:100] or "The body"
    if fault["type"] == "extra_forbidden":
        raise InputError(f"{place} is an unknown key. {suggestion(str(fault['loc'][-1])[:100], _KEYS)}")
    if "recursion limit" in fault["msg"]:
        raise InputError(f"The body is nested past the limit of {MAX_NESTING} levels.")
    raise InputError(f"{place}: {fault['msg']}.")


@functools.lru_cache(256)
def _check_ids(ids: tuple[str, ...]) -> None:
    """Each must come back from the log as it went in."""
    seen = set()
    for name in ids:
        if name in seen:
            raise InputError(f"actions has the id {name!r} twice.")
        if (
            not (label := tidy(name))
            or label == "?"
            or _UNPRINTABLE.search(label)
            or label != unescape_formula(label)
        ):
            raise InputError(
                f"The action id {name!r} is blank, has a control character, or is no name in a log."
            )
        seen.add(name)
    if pair := lookalikes(ids):
        raise InputError(f"The action ids {pair} differ only in spelling, so a log would confuse them.")
