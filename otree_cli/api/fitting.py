"""`fit`: judge an algorithm on rows that it did not learn from, and train it on them all."""

import copy
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from otree_cli.algorithms.blend import BlendLearner, has_too_many_actions
from otree_cli.algorithms.registry import ALGORITHMS, find_algorithm, make_policy
from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.explaining import check_report, simple_rule, study, write_report
from otree_cli.api.head import LogHead
from otree_cli.api.hindsight import Hindsight, RestartError, restarting
from otree_cli.api.memory import fits_in_memory
from otree_cli.api.options import LogOptions, by_action
from otree_cli.api.pipeline import judge_log
from otree_cli.api.policy import Policy, PolicyOrFile, as_policy
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import LogReader
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.listener import Listener
from otree_cli.core.model import StreamingModel
from otree_cli.core.seeds import derive_seed
from otree_cli.evaluation.judgement import Judgement
from otree_cli.features.columns import read_labels
from otree_cli.features.roles import Roles
from otree_cli.io.source import Origin, is_frame
from otree_cli.io.spelling import tidy

_MOST_ROWS = 750_000
_MOST_CELLS = 3e7
_MOST_SPARSE_CELLS = 4e6
"""Past these, the blend would take minutes."""


def fit(
    log: Origin,
    *,
    algo: str = "auto",
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    from_policy: PolicyOrFile | None = None,
    report: str | os.PathLike[str] | None = None,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: str | None = None,
    weight: str | None = None,
    success: str | None = None,
    eligible: str | None = None,
    action_features: "Origin | None" = None,
    sheet: str | Sequence[str] = (),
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
    options = LogOptions.among(locals())
    check_report(report, log)
    policy, judgement = fit_log(log, algo, settings or {}, from_policy, seed, options, Listener())
    write_report(report, judgement, policy)
    return policy, judgement


def fit_log(
    origin: Origin,
    algo: str,
    settings: Mapping[str, object],
    start: PolicyOrFile | None,
    seed: int,
    options: LogOptions,
    listener: Listener,
) -> tuple[Policy, Judgement]:
    check_whole("seed", seed, 0, 2**63)
    _refuse_unstorable(
        settings.get("learner"), find_algorithm(algo, "offline", "streaming").path.partition(":")[2]
    )
    earlier = None if start is None else _to_continue(as_policy(start), algo, settings)
    source = options.open(origin, earlier)

    def work(hindsight: Hindsight) -> tuple[Policy, Judgement]:
        head = LogHead(source, options, earlier, hindsight)
        name, why = (earlier.algorithm, "") if earlier else _choose(algo, head)
        learner = make_policy(
            BlendLearner if name == "auto" else ALGORITHMS[name].load(),
            settings,
            derive_seed(seed, "learner"),
        )
        scheme: Progressive | CrossFitting
        if name != "auto" and ALGORITHMS[name].can("streaming"):
            reader = LogReader(
                head,
                listener,
                seed,
                streaming=True,
                needs_range=learner.needs_range,
                policies=[earlier] if earlier else [],
                continued=bool(earlier),
            )
            model = (
                copy.deepcopy(earlier.model)
                if earlier
                else learner.new_model(len(reader.actions) if learner.needs_range else 0)
            )
            scheme = Progressive(reader, cast(StreamingModel, model))
        else:
            reader = LogReader(head, listener, seed, streaming=False)
            scheme = CrossFitting(reader, listener, learner)
        found = judge_log(reader, scheme, {})
        if (
            why
            and not hindsight.in_memory
            and not found.judgement.has_estimates
            and _fits(head)
            and name == "shortlist"
        ):
            hindsight.in_memory = True  # Sorted rows are no trouble in memory.
            raise RestartError
        policy = Policy(
            algorithm=name,
            actions=tuple(reader.actions),
            label_type=earlier.label_type
            if earlier
            else "int"
            if reader.by_position
            else _label_type(origin, reader.roles),
            encoder=scheme.encoder,
            model=scheme.model,
            roles=reader.roles,
            prices=tuple(reader.index.prices.tolist()),
            reward_range=scheme.reward_range,
            trusted=earlier.trusted
            if earlier
            else tuple(scheme.encoder.kinds)
            if options.features is not None
            else (),
            fingerprint=found.fingerprint,
            decimal_comma=source.dialect.has_decimal_comma,
            counts=tuple(
                (
                    found.counts
                    + (
                        by_action(
                            dict(zip(earlier.actions, earlier.counts, strict=True)), reader.actions, "", 0.0
                        )
                        if earlier
                        else 0
                    )
                ).tolist()
            ),
            catalogue=reader.catalogue,
        )
        policy.explanation = study(policy, found, seed)
        blend = ", ".join(f"{share:.0%} {part}" for part, share in getattr(learner, "weights_", {}).items())
        model_words = (
            f"{name}, which chose {blend}"
            if blend
            else f"{name}, which auto chose to stream {why}"
            if why
            else name
        )
        return policy, replace(
            found.judgement,
            features=scheme.encoder.describe(),
            model=model_words,
            rule=simple_rule(policy, found, seed),
        )

    return restarting(work)


def _choose(algo: str, head: LogHead) -> tuple[str, str]:
    """The algorithm to run, and if `auto` streams, why."""
    table = head.table
    options = head.options
    if (table.actions is not None or options.action_features is not None) != (algo == "bilinear"):
        if algo == "auto":
            return "bilinear", "since the actions have features"
        if algo == "bilinear":
            raise InputError(
                "bilinear needs the actions' features: --action-features, --cb_adf text or dsjson."
            )
        raise InputError(
            f"{algo} cannot use the actions' own features. Leave out --algo, or choose bilinear."
        )
    stated = options.actions is not None or options.reward_range is not None
    if stated and not ALGORITHMS[algo].can("streaming"):
        raise InputError(
            "--actions and --reward-range are for streams. Leave them out, or add --algo shortlist."
        )
    if algo != "auto" or head.hindsight.in_memory or head.roles.rule == "estimate":
        return algo, ""
    width = len(table.columns) if table.sparse is None else len(table.sparse.values) / len(table)
    count = len(read_labels(table, head.roles.action).names)
    reasons = {
        "as --actions or --reward-range asks": stated,
        f"for its {count:,} or more actions": has_too_many_actions(head.rows, count),
        f"for its length, of about {float(f'{head.rows:.2g}'):,.0f} rows": head.rows > _MOST_ROWS
        or not _fits(head),
        f"for its width, of about {width:,.0f} features a row": head.rows * width
        > (_MOST_CELLS if table.sparse is None else _MOST_SPARSE_CELLS),
    }
    return next((("shortlist", why) for why, holds in reasons.items() if holds), ("auto", ""))


def _fits(head: LogHead) -> bool:
    table = head.table
    return fits_in_memory(
        head.rows
        * (len(table.columns) + (0 if table.sparse is None else len(table.sparse.values) / len(table)))
    )


def _to_continue(policy: Policy, algo: str, settings: Mapping[str, object]) -> Policy:
    policy.check_streaming()
    if settings or algo not in ("auto", policy.algorithm):
        raise InputError(
            "--from goes on with the policy's own algorithm and settings. Leave out --algo and --set."
        )
    return policy


def _refuse_unstorable(learner: object, library_name: str) -> None:
    name = learner.get("name", "tree") if isinstance(learner, Mapping) else learner
    if name is not None and (not isinstance(name, str) or "." in name):
        raise InputError(
            f"The learner {name} cannot be stored in a policy file, which holds no code. Choose tree, "
            "logistic, forest or boosting, or train it in the library: "
            f"otree_cli.{library_name}(estimator=...)."
        )


def _label_type(origin: Any, roles: Roles) -> str:
    """A DataFrame's numbers or booleans come back as such. A file's labels come back as typed."""
    if not is_frame(origin):
        return "text"
    column = next(origin[name] for name in origin.columns if roles.action == tidy(str(name)))
    kind = getattr(column.dtype, "categories", column).infer_objects().dtype.kind
    return {"i": "int", "u": "int", "f": "float", "b": "bool"}.get(kind, "text")
