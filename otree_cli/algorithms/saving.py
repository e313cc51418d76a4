"""An online learner's state in a file of the policy file's form, which holds no code."""

import dataclasses
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.errors import InputError
from otree_cli.models.storage import damaged, parts, read_models, write_models


def save_player(player: Any, path: Path) -> None:
    write_models(path, {"player": _describe(player)})


def load_player(kind: type, path: Path) -> Any:
    content = read_models(path)
    if "player" not in content:
        raise InputError(f"{path} holds no online learner. If `otree fit` wrote it, use load_policy.")
    try:
        name = content["player"][0]
        player = _restore(content["player"])
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise damaged(path) from error
    if not isinstance(player, kind):
        raise InputError(f"{path} holds a {name} learner, which is no {kind.__name__}.")
    return player


def _describe(player: Any) -> tuple[object, ...]:
    """Its algorithm, settings, actions, width, random stream, and all that it has learned."""
    names = [
        name for name, algorithm in ALGORITHMS.items() if algorithm.path.endswith(f":{type(player).__name__}")
    ]
    if not names or not hasattr(player, "rounds_") or getattr(vars(player).get("_reader"), "names", None):
        raise InputError(
            "Only a built-in learner that was started on numbers can be saved. Use otree_cli.fit, or pickle."
        )
    settings = player.get_params()
    state = []
    _, keys, *position = vars(player)["_random"].get_state()
    for name, value in vars(player).items():
        if name not in {*settings, "actions_", "_random", "_reader", "weights_", "feature_names_in_"}:
            state.append(
                (name, True, _describe(value)) if hasattr(value, "rounds_") else (name, False, value)
            )
    stored = tuple((name, value) for name, value in settings.items() if name != "random_state")
    return (
        names[0],
        stored,
        tuple(player.actions_.tolist()),
        player.n_features_in_,
        (keys, *position),
        tuple(state),
    )


def _restore(description: Any) -> Any:
    """Compiled code trusts its arrays, so each must have the shape that a fresh learner's has."""
    name, settings, actions, width, random, state = description
    player = ALGORITHMS[name].load()(**dict(settings)).start(actions, width)
    vars(player)["_random"].set_state(("MT19937", *random))
    for key, is_player, value in state:
        if is_player:
            value = _restore(value)
            alike = (len(value.actions_), value.n_features_in_) == (len(actions), width)
        else:
            sound = all(part.is_sound(width) for part, _ in parts(value) if hasattr(part, "is_sound"))
            alike = (
                sound
                and _shapes(value) == _shapes(vars(player)[key])
                and (key != "n_features_in_" or value == width)
            )
        if not alike:
            raise ValueError(f"{key} has another shape")
        vars(player)[key] = value
    return player


def _shapes(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    if dataclasses.is_dataclass(value):
        return getattr(value, "action_count", None), [
            _shapes(getattr(value, field.name)) for field in fields(value)
        ]
    return value is None
