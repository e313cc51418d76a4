"""The algorithms by name. Adding one takes a file and a line here; listing them imports nothing heavy."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from otree_cli.core.errors import InputError, check_choice, suggestion


@dataclass(frozen=True)
class Algorithm:
    path: str
    abilities: str
    """Any of `offline` (learns from a log), `online` (plays) and `streaming` (learns in chunks)."""
    about: str

    def can(self, ability: str) -> bool:
        return ability in self.abilities.split()

    def load(self) -> Any:
        return pkgutil.resolve_name(f"otree_cli.algorithms.{self.path}")


ALGORITHMS = {
    "offset": Algorithm("offset:OffsetTree", "offline", "the Offset Tree, as in the paper"),
    "argmax": Algorithm("argmax:ArgmaxRegression", "offline", "one regressor of the reward"),
    "argmax-per-action": Algorithm("argmax:PerActionRegression", "offline", "one regressor for each action"),
    "iw": Algorithm("iw:ImportanceWeighting", "offline", "importance weighting, by tournament"),
    "dr": Algorithm("dr:DoublyRobust", "offline", "the doubly robust Filter Tree"),
    "poem": Algorithm("poem:Poem", "offline", "a softmax policy, pessimistic IPS"),
    "offset-forest": Algorithm("offset_forest:OffsetForest", "offline", "shuffled offset trees that vote"),
    "auto": Algorithm("auto:AutoPolicy", "offline online streaming", "picks what suits the data"),
    "rule": Algorithm("rule:RulePolicy", "offline", "a few lines that a person can read"),
    "shortlist": Algorithm("shortlist:Shortlist", "offline online streaming", "linear, for many actions"),
    "bilinear": Algorithm("bilinear:Bilinear", "streaming", "for actions with features"),
    "offset-linear": Algorithm(
        "offset_linear:OffsetLinear", "offline online streaming", "hashed linear nodes"
    ),
    "offset-realizable": Algorithm(
        "offset_perceptron:RealizableOffsetTree", "online", "perceptron nodes, greedy"
    ),
    "offset-agnostic": Algorithm(
        "offset_perceptron:AgnosticOffsetTree", "online", "perceptron nodes, exploring"
    ),
    "kernel-ucb": Algorithm("kernel_ucb:KernelUCB", "online", "for dense rows"),
    "linucb": Algorithm("linear_bandits:LinUCB", "online", "ridge, with confidence bounds"),
    "lints": Algorithm("linear_bandits:LinearThompson", "online", "ridge, with Thompson sampling"),
    "squarecb": Algorithm("linear_bandits:SquareCB", "online", "ridge, with inverse gap weights"),
    "epsilon-greedy": Algorithm("linear_bandits:EpsilonGreedy", "online", "ridge, with uniform exploring"),
    "banditron": Algorithm("banditron:Banditron", "online", "a perceptron that explores"),
    "perceptron": Algorithm("perceptron:Perceptron", "online", "full labels, for comparison"),
}


def find_algorithm(name: str, ability: str, *others: str) -> Algorithm:
    able = [key for key, algorithm in ALGORITHMS.items() if any(map(algorithm.can, (ability, *others)))]
    if name not in ALGORITHMS:
        raise InputError(f"Unknown algorithm {name!r}. {suggestion(name, able)}")
    if name not in able:
        raise InputError(
            f"{name!r} is only for {ALGORITHMS[name].abilities} use, and this needs an {ability} one: "
            f"{', '.join(able)}."
        )
    return ALGORITHMS[name]


def setting_names(kind: Any) -> list[str] | None:
    """What a config or --set may give a policy class, or None if it takes anything.

    `learner` stands for scikit-learn's `estimator`. The seed is the runner's to set.
    """
    parameters = inspect.signature(kind).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    names = [name for name in parameters if name != "random_state"]
    return names if "learner" in names else ["learner" if name == "estimator" else name for name in names]


def merge_settings(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A change such as `learner.max_depth` goes inside the learner."""
    inner = {
        key.removeprefix("learner."): value for key, value in changes.items() if key.startswith("learner.")
    }
    merged = {**settings, **{key: value for key, value in changes.items() if not key.startswith("learner.")}}
    if inner:
        learner = merged.get("learner", "tree")
        merged["learner"] = (learner if isinstance(learner, dict) else {"name": learner}) | inner
    return merged


def make_policy(kind: Any, settings: Mapping[str, Any], seed: int) -> Any:
    """An unfitted policy whose settings have been checked."""
    parameters = inspect.signature(kind).parameters
    names = setting_names(kind)
    arguments = dict(settings)
    for key in arguments if names is not None else ():
        check_choice(f"setting of {kind.__name__}", key, names or ())
    if "learner" in arguments and "learner" not in parameters and "estimator" in parameters:
        arguments["estimator"] = arguments.pop("learner")
    if "random_state" in parameters:
        arguments["random_state"] = seed
    policy = kind(**arguments)
    if any(base.__module__.startswith(f"{__package__}.") for base in kind.__mro__):
        policy.check_settings()
    return policy
