"""`fit`: judge an algorithm on rows that it did not learn from, and train it on them all."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from otree_cli.algorithms.registry import find_algorithm, make_policy
from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.options import LogOptions
from otree_cli.api.pipeline import judge_log, restarting
from otree_cli.api.policy import Policy
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import LogReader
from otree_cli.api.schema import Hindsight
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.listener import Listener
from otree_cli.core.seeds import derive_seed
from otree_cli.evaluation.judgement import Judgement
from otree_cli.features.roles import Roles
from otree_cli.io.source import Input, Origin, is_frame
from otree_cli.io.spelling import tidy


def fit(
    log: Origin,
    *,
    algo: str = "auto",
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: str | None = None,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    action_cost: Mapping[Hashable, float] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: bool = False,
    clip: float | None = None,
    actions: Sequence[Hashable] | None = None,
    reward_range: tuple[float, float] | None = None,
) -> tuple[Policy, Judgement]:
    """Learn a policy from a file or a DataFrame, and say what it is worth.

    The keywords are the options of `otree fit`. docs/reference.md describes each.
    """
    return fit_log(log, algo, settings or {}, seed, LogOptions.among(locals()), Listener())


def fit_log(
    origin: Origin,
    algo: str,
    settings: Mapping[str, object],
    seed: int,
    options: LogOptions,
    listener: Listener,
) -> tuple[Policy, Judgement]:
    check_whole("seed", seed, 0, 2**63)
    algorithm = find_algorithm(algo, "offline")
    _refuse_unstorable(settings.get("learner"), algorithm.path.partition(":")[2])
    learner, streaming = (
        make_policy(algorithm.load(), settings, derive_seed(seed, "learner")),
        algorithm.can("streaming"),
    )
    if not streaming and (options.actions is not None or options.reward_range is not None):
        raise InputError(
            "--actions and --reward-range are for streams. Leave them out, or add --algo offset-linear."
        )

    def work(hindsight: Hindsight) -> tuple[Policy, Judgement]:
        source = Input(origin, options.decimal, options.encoding)
        reader = LogReader(source, options, listener, streaming=streaming, hindsight=hindsight, seed=seed)
        scheme = Progressive(reader, learner) if streaming else CrossFitting(reader, listener, learner)
        found = judge_log(reader, scheme, {})
        policy = Policy(
            algorithm=algo,
            actions=tuple(reader.actions),
            label_type=_label_type(origin, reader.roles),
            encoder=scheme.encoder,
            model=scheme.model,
            roles=reader.roles,
            prices=tuple(reader.prices.tolist()),
            reward_range=scheme.reward_range,
            trusted=tuple(scheme.encoder.kinds) if options.features is not None else (),
            fingerprint=found.fingerprint,
            decimal_comma=source.dialect.has_decimal_comma,
            barred=tuple(np.flatnonzero(~found.usable).tolist()),
        )
        blend = ", ".join(f"{share:.0%} {name}" for name, share in getattr(learner, "weights_", {}).items())
        model = f"{algo}, which chose {blend}" if blend else algo
        return policy, replace(found.judgement, features=scheme.encoder.describe(), model=model)

    return restarting(work)


def _refuse_unstorable(learner: object, library_name: str) -> None:
    name = learner.get("name", "tree") if isinstance(learner, Mapping) else learner
    if name is not None and (not isinstance(name, str) or "." in name):
        raise InputError(
            f"The learner {name} cannot be stored in a policy file, which holds no code. Choose tree, "
            "logistic, forest or boosting, or train it in the library: "
            f"otree_cli.{library_name}(estimator=...)."
        )


def _label_type(origin: Origin, roles: Roles) -> str:
    """A DataFrame's numbers or booleans come back as such. A file's labels come back as typed."""
    if not is_frame(origin):
        return "text"
    column = next(origin[name] for name in origin.columns if roles.action == tidy(str(name)))
    kind = getattr(column.dtype, "categories", column).infer_objects().dtype.kind
    return {"i": "int", "u": "int", "f": "float", "b": "bool"}.get(kind, "text")
