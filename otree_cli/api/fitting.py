"""`fit`: judge an algorithm on rows that it did not learn from, and then train it on them all."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.algorithms.registry import find_algorithm, make_policy
from otree_cli.api.memory import read_whole
from otree_cli.api.options import LogOptions
from otree_cli.api.policy import Encoder, Policy, decide
from otree_cli.api.prepared import Prepared, choose_features, leak_cautions, prepare
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.listener import Listener
from otree_cli.core.seeds import derive_seed
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.hashing import Fingerprint
from otree_cli.features.roles import no_usable_rows, read_feedback
from otree_cli.io.source import Input, is_frame
from otree_cli.io.spelling import tidy
from otree_cli.reports.judgement import Judgement


def fit(
    log: Any, *, algo: str = "auto", settings: Mapping[str, Any] | None = None, seed: int = 0, **options: Any
) -> tuple[Policy, Judgement]:
    """Learn a policy from a file or a DataFrame, and say what it is worth. The same as `otree fit`.

    Args:
        algo: the name of an offline algorithm.
        settings: its settings, as --set gives them.
        options: the command's column options, with underscores: `action`, `reward` or `cost`,
            `propensity`, `features` or `drop`, `text`, `action_cost` (a mapping), `decimal`,
            `drop_invalid`, `clip`, and for streams `actions` and `reward_range`.
    """
    return fit_log(log, algo, settings or {}, seed, LogOptions(**options), Listener())


def fit_log(
    origin: Any, algo: str, settings: Mapping[str, Any], seed: int, options: LogOptions, listener: Listener
) -> tuple[Policy, Judgement]:
    check_whole("seed", seed, 0, 2**63)
    algorithm, source = find_algorithm(algo, "offline"), Input(origin, options.decimal)
    _refuse_unstorable(settings.get("learner"), algorithm.path.partition(":")[2])
    learner = make_policy(algorithm.load(), settings, derive_seed(seed, "learner"))
    if algorithm.can("streaming"):
        from otree_cli.api.streaming import fit_stream

        policy, judgement = fit_stream(source, algo, learner, options, listener)
    else:
        policy, judgement = _fit_in_memory(source, algo, learner, seed, options, listener)
    return replace(policy, label_type=_label_type(origin, policy)), judgement


def _fit_in_memory(
    source: Input, algo: str, learner: Any, seed: int, options: LogOptions, listener: Listener
) -> tuple[Policy, Judgement]:
    from joblib import Parallel, cpu_count, delayed

    from otree_cli.learners.stacking import one_thread_each

    if options.actions is not None or options.reward_range is not None:
        raise InputError(
            "--actions and --reward-range are for streams. Leave them out, or add --algo offset-linear."
        )
    data, left_out, fingerprint, decimal_comma = _read(source, seed, options, listener)
    log, folds = data.log, data.folds()
    chosen, jobs = np.empty(len(log), np.intp), [np.arange(len(log)), *(used for used, _ in folds)]
    listener.progress("fitting", 0, len(jobs) + 1)
    with one_thread_each():
        # Compiled code lets go of the interpreter, so the folds can share the cores as threads.
        threads = Parallel(min(len(jobs), cpu_count()), prefer="threads", return_as="generator")
        trained = threads(delayed(_train)(learner, data, rows) for rows in jobs)
        encoder, learner = next(trained)
        for number, ((_, held), (own_encoder, own)) in enumerate(zip(folds, trained, strict=True), 2):
            chosen[held] = own.actions_[
                decide(own_encoder, own._model, log.features.take(held), len(own.actions_))
            ]
            listener.progress("fitting", number, len(jobs) + 1)
    tally = data.tally(chosen)
    policy = Policy(
        algo,
        tuple(log.actions.names),
        "text",
        encoder,
        learner._model,
        data.roles,
        tuple(data.prices.tolist()),
        data.reward_range,
        tuple(log.features.columns) if options.features is not None else (),
        fingerprint,
        decimal_comma,
    )
    blend = ", ".join(f"{share:.0%} {name}" for name, share in getattr(learner, "weights_", {}).items())
    method = f"Each row is judged by a policy, and a single action, chosen without it ({len(folds)} folds)."
    model = f"{algo}, which chose {blend}" if blend else algo
    return policy, tally.judgement(
        data.cautions, method, features=encoder.describe(), left_out=left_out, model=model
    )


def _read(
    source: Input, seed: int, options: LogOptions, listener: Listener
) -> tuple[Prepared, dict[str, str], Fingerprint, bool]:
    """A function of its own, so that the file's text is freed before training starts."""
    whole = read_whole(source, listener)
    roles = options.roles(whole)
    table, log = read_feedback(whole, roles, options.drop_invalid)
    if not len(log):
        raise no_usable_rows(whole.source)
    features, left_out = choose_features(table, roles, options)
    log, prices = replace(log, features=features), options.prices(log.actions.names)
    data = prepare(log, roles, prices, options, len(whole) - len(log), seed)
    if options.features is None:
        data.cautions.extend(leak_cautions(log, roles))
    return data, left_out, Fingerprint().add(log.hashes()), whole.dialect.has_decimal_comma


def _train(template: Any, data: Prepared, rows: Ints) -> tuple[Encoder, Any]:
    """An encoder and a learner that have seen these rows only."""
    log, learner = data.log.take(rows), type(template)(**template.get_params())
    encoder = fit_encoder(log.features)
    learner.fit(encoder.encode(log.features), log.actions.codes, data.unit_rewards[rows], log.propensities)
    return encoder, learner


def _refuse_unstorable(learner: Any, library_name: str) -> None:
    name = learner.get("name", "tree") if isinstance(learner, Mapping) else learner
    if name is not None and (not isinstance(name, str) or "." in name):
        raise InputError(
            f"The learner {name} cannot be stored in a policy file, which holds no code. Choose tree, "
            "logistic, forest or boosting, or train it in the library: "
            f"otree_cli.{library_name}(estimator=...)."
        )


def _label_type(origin: Any, policy: Policy) -> str:
    """A DataFrame's numbers or booleans come back as such. A file's labels come back as typed."""
    if not is_frame(origin):
        return "text"
    column = next(origin[name] for name in origin.columns if policy.roles.action == tidy(str(name)))
    kind = getattr(column.dtype, "categories", column).infer_objects().dtype.kind
    return {"i": "int", "u": "int", "f": "float", "b": "bool"}.get(kind, "text")
