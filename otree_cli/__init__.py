"""Learn decision policies from partial feedback.

The names in `__all__` are the public library; everything else may change. Each is imported on first
use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otree_cli.algorithms.argmax import ArgmaxRegression, PerActionRegression
    from otree_cli.algorithms.auto import AutoPolicy
    from otree_cli.algorithms.banditron import Banditron
    from otree_cli.algorithms.dr import DoublyRobust
    from otree_cli.algorithms.iw import ImportanceWeighting
    from otree_cli.algorithms.kernel_ucb import KernelUCB
    from otree_cli.algorithms.linear_bandits import EpsilonGreedy, LinearThompson, LinUCB, SquareCB
    from otree_cli.algorithms.offset import OffsetTree
    from otree_cli.algorithms.offset_forest import OffsetForest
    from otree_cli.algorithms.offset_linear import OffsetLinear
    from otree_cli.algorithms.offset_perceptron import AgnosticOffsetTree, RealizableOffsetTree
    from otree_cli.algorithms.perceptron import Perceptron
    from otree_cli.algorithms.poem import Poem
    from otree_cli.algorithms.rule import RulePolicy
    from otree_cli.algorithms.shortlist import Shortlist
    from otree_cli.api.evaluation import evaluate
    from otree_cli.api.explaining import explain
    from otree_cli.api.fitting import fit
    from otree_cli.api.policy import load_policy
    from otree_cli.api.prediction import predict
    from otree_cli.core.errors import InputError

__version__ = "0.2.0"
__all__ = [
    "AgnosticOffsetTree",
    "ArgmaxRegression",
    "AutoPolicy",
    "Banditron",
    "DoublyRobust",
    "EpsilonGreedy",
    "ImportanceWeighting",
    "InputError",
    "KernelUCB",
    "LinUCB",
    "LinearThompson",
    "OffsetForest",
    "OffsetLinear",
    "OffsetTree",
    "PerActionRegression",
    "Perceptron",
    "Poem",
    "RealizableOffsetTree",
    "RulePolicy",
    "Shortlist",
    "SquareCB",
    "evaluate",
    "explain",
    "fit",
    "load_policy",
    "predict",
]
_HOMES = {
    "InputError": "core.errors",
    "evaluate": "api.evaluation",
    "fit": "api.fitting",
    "explain": "api.explaining",
    "predict": "api.prediction",
    "load_policy": "api.policy",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"otree_cli.{_HOMES[name]}"), name)
    for algorithm in importlib.import_module("otree_cli.algorithms.registry").ALGORITHMS.values():
        if algorithm.path.endswith(f":{name}"):
            return algorithm.load()
    raise AttributeError(f"module 'otree_cli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
