"""The bodies and errors of Azure Personalizer's protocol, and our limits on them."""

import functools
import re
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import to_json
from typing_extensions import TypedDict

from otree_cli.core.errors import InputError, suggestion
from otree_cli.core.limits import LARGEST_REWARD, MAX_NESTING, MAX_ROW_ACTIONS, MAX_SLOTS
from otree_cli.io.formats.events import Choice, decisions_of
from otree_cli.io.formats.request import Request
from otree_cli.io.spelling import lookalikes, match_labels, tidy, unescape_formula

_STRICT = ConfigDict(strict=True, extra="forbid")
_Id = Annotated[str, Field(min_length=1, max_length=256)]
_Objects = list[dict[str, Any]] | None
_Value = Annotated[float, Field(ge=-LARGEST_REWARD, le=LARGEST_REWARD, allow_inf_nan=False)]
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f]")
_CODES = {404: "ResourceNotFound", 413: "PayloadSizeExceeded"}


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.headers = headers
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
class _Slot(TypedDict):
    id: _Id
    baselineAction: _Id
    features: NotRequired[_Objects]
    excludedActions: NotRequired[list[str] | None]


@with_config(_STRICT)
class _RankSlots(_Rank):
    slots: Annotated[list[_Slot], Field(min_length=1, max_length=MAX_SLOTS)]


@with_config(_STRICT)
class _Reward(TypedDict):
    value: _Value


@with_config(_STRICT)
class _SlotReward(TypedDict):
    slotId: _Id
    value: _Value


@with_config(_STRICT)
class _SlotRewards(TypedDict):
    reward: Annotated[list[_SlotReward], Field(max_length=10 * MAX_SLOTS)]


_RANK = TypeAdapter(_Rank)
_RANK_SLOTS = TypeAdapter(_RankSlots)
_REWARD = TypeAdapter(_Reward)
_SLOT_REWARDS = TypeAdapter(_SlotRewards)
_KEYS = [
    key for shape in (_RankSlots, _Action, _Slot, _SlotRewards, _SlotReward) for key in shape.__annotations__
]
_OF_SLOTS = {"slots", "reward"}


def read_rank(body: bytes, *, slots: bool) -> Request:
    request = Request(_validated(_RANK_SLOTS if slots else _RANK, body))
    _check_ids(request.listed.ids)
    if _UNPRINTABLE.search(request.event_id or ""):
        raise InputError("eventId has a control character.")
    for part in (request.body, *request.slots):
        _check_excluded(request.listed.ids, part.get("excludedActions") or ())
    if not request.menu.ids:
        raise InputError("excludedActions leaves no action to choose.")
    if slots:
        _check_slots(request)
    return request


def read_rewards(body: bytes, *, slots: bool) -> list[tuple[str | None, float]]:
    """Each reward's slot, if it has one, and its value."""
    sent = _validated(_SLOT_REWARDS, body)["reward"] if slots else [_validated(_REWARD, body)]
    return [(reward.get("slotId"), float(reward["value"])) for reward in sent]


def write_answer(event_id: str, request: Request, choices: Sequence[Choice]) -> bytes:
    if request.slots:
        slots = [
            {"id": slot["id"], "rewardActionId": decision.menu.ids[choice.order[0]]}
            for slot, (decision, choice) in zip(request.slots, decisions_of(request, choices), strict=True)
        ]
        return to_json({"slots": slots, "eventId": event_id})
    ids = request.menu.ids
    order, chances = choices[0]
    ranking = [{"id": ids[place], "probability": chances[place]} for place in order]
    ranking += [{"id": action, "probability": 0.0} for action in request.excluded]
    return to_json({"ranking": ranking, "eventId": event_id, "rewardActionId": ids[order[0]]})


def _check_excluded(ids: Sequence[str], excluded: Sequence[str]) -> None:
    """An unknown id excludes nothing. One that is an action's but for its spelling was surely meant to."""
    if unknown := sorted(set(excluded).difference(ids) if excluded else ()):
        for name, place in zip(unknown, match_labels(unknown, ids), strict=True):
            if place >= 0:
                raise InputError(f"excludedActions has {name!r}, and the action's id is {ids[place]!r}.")


def _check_slots(request: Request) -> None:
    """The baseline actions must make a page. That also shows that every slot can be filled."""
    if pair := lookalikes(slot["id"] for slot in request.slots):
        raise InputError(f"The slot ids {pair} differ only in spelling, so a log would confuse them.")
    ids = set()
    baselines = set()
    for slot in request.slots:
        name = slot["id"]
        baseline = slot["baselineAction"]
        if name in ids:
            raise InputError(f"slots has the id {name!r} twice.")
        if baseline not in request.menu.ids or baseline in (slot.get("excludedActions") or ()):
            raise InputError(
                f"The baselineAction of slot {name!r}, {baseline!r}, is no action or is excluded."
            )
        if baseline in baselines:
            raise InputError(f"{baseline!r} is the baselineAction of two slots. Each needs its own.")
        ids.add(name)
        baselines.add(baseline)


def _validated(adapter: TypeAdapter[Any], body: bytes) -> Any:
    try:
        return adapter.validate_json(body)
    except ValidationError as error:
        faults = error.errors(include_input=False)
    fault = next((fault for fault in faults if fault["type"] == "extra_forbidden"), faults[0])
    place = ".".join(map(str, fault["loc"]))[:100] or "The body"
    if fault["type"] == "extra_forbidden" and place in _OF_SLOTS:
        raise InputError(f"{place} is an unknown key here. The routes under /multislot take it.")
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
