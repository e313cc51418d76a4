"""A condition is one row of a table: a data set, and the simulators that make its logs."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from otree_cli.core.errors import check_choice
from otree_cli.experiments.config import SIMULATORS, Choice, Config, DatasetSpec
from otree_cli.experiments.own_parts import OwnLogging
from otree_cli.experiments.variants import Variant, located, spell, spell_out, try_out
from otree_cli.simulation.logging import LOGGING, TARGETS, Following, LoggingPolicy
from otree_cli.simulation.reward_models import RewardModel
from otree_cli.simulation.rewards import REWARDS, Rewards

_BUILT_IN: dict[str, dict[str, Any]] = {"logging": LOGGING, "rewards": REWARDS, "target": TARGETS}


@dataclass(frozen=True)
class Condition:
    """Seeds derive from the `dataset`, so the points of a sweep share their splits."""

    name: str
    dataset: str
    checksum: str
    logging: LoggingPolicy
    rewards: Rewards
    target: Any
    reward_model: RewardModel
    draws: int | None = None
    swept: dict[str, Any] = field(default_factory=dict)
    parts: tuple[Variant, ...] = ()
    """Those that run code from outside this package."""

    def reach_folders(self) -> None:
        """A worker must find the modules beside the config."""
        for part in self.parts:
            part.reach_folder()


def simulators(key: str, choice: Choice, folder: Path | None) -> Iterator[tuple[Variant, Any]]:
    """The logging policy, kind of reward, target or reward model, at each point of its sweep.

    With no `folder` the config is a stored one, of the first release, and no code that it names may run.
    """
    for variant in spell_out(choice):
        if folder is not None:
            variant = located(variant, folder)
        elif variant.is_own or "learner" in variant.settings:
            raise ValueError(f"its {key} names code")
        yield variant, _simulator(key, variant)


def _simulator(key: str, variant: Variant) -> Any:
    settings = dict(variant.settings)
    if key == "reward_model":
        return RewardModel.of(variant.name, **settings)
    if key == "logging" and variant.is_own:
        try_out(variant, lambda own: own.make(0), ("fit", "probabilities"))
        return OwnLogging(variant)
    check_choice(key, variant.name, _BUILT_IN[key])
    make = _BUILT_IN[key][variant.name]
    names = [field.name for field in fields(make)] + (
        ["learner"] if hasattr(make, "around") and key != "rewards" else []
    )
    for setting in settings:
        check_choice(f"setting of {variant.name}", setting, names)
    learner = settings.pop("learner", None)
    return make(**settings) if learner is None else Following(make(**settings), learner)


def conditions_of(
    config: Config, spec: DatasetSpec, name: str, checksum: str, folder: Path | None
) -> Iterator[Condition]:
    """One for each point of the sweeps. A data set's own simulators replace the config's."""
    points = [list(simulators(key, getattr(spec, key) or getattr(config, key), folder)) for key in SIMULATORS]
    for chosen in itertools.product(*points):
        swept = {}
        for key, (variant, _) in zip(SIMULATORS, chosen, strict=True):
            for setting, value in variant.swept.items():
                label = key if setting == "name" else setting
                swept[f"{key}.{setting}" if label in swept else label] = value
        made = {key: simulator for key, (_, simulator) in zip(SIMULATORS, chosen, strict=True)}
        parts = tuple(variant for variant, _ in chosen if variant.fingerprint)
        row = f"{name}[{spell(swept)}]" if swept else name
        yield Condition(row, name, checksum, draws=spec.draws, swept=swept, parts=parts, **made)
