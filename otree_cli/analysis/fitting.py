"""`fit`: evaluate an algorithm on rows that it did not learn from, and train it on them all."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from otree_cli.algorithms import registry
from otree_cli.algorithms.auto.algorithm import choose_algorithm
from otree_cli.algorithms.base import Algorithm, OnlineAlgorithm, Workload
from otree_cli.algorithms.registry import ALGORITHMS, check_action_features, make_algorithm, name_of
from otree_cli.algorithms.rule.policy import Leaf, Rule
from otree_cli.algorithms.shared.change_detector import alarms_of
from otree_cli.algorithms.thompson.algorithm import ThompsonModel
from otree_cli.analysis.cross_fitting import CrossFitting
from otree_cli.analysis.explaining import explain_fit, explanation_of, simple_rule
from otree_cli.analysis.large_tables import LargeTableScheme
from otree_cli.analysis.pipeline import Pipeline, training_log_warning
from otree_cli.analysis.progressive import Progressive
from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, Listener, check_whole, listing
from otree_cli.core.policy import RewardStream
from otree_cli.core.seeds import derive_seed
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.live import LiveDecider
from otree_cli.deciding.reward_transform import RewardTransform
from otree_cli.evaluation.guardrails import Guarded, price_guardrails
from otree_cli.evaluation.report import Report
from otree_cli.features.columns import read_labels, shown_thousands
from otree_cli.features.encoding import Encoder
from otree_cli.features.similarity import ActionSimilarity
from otree_cli.features.training_rows import TrainingRows
from otree_cli.io.memory import fits_in_memory
from otree_cli.io.nested import Cells
from otree_cli.io.source import Origin
from otree_cli.logs.first_pass import SchemaNeeds
from otree_cli.logs.inference import infer_schema
from otree_cli.logs.options import LogOptions, by_action
from otree_cli.logs.schema import AsWritten, LogSchema, Schema
from otree_cli.logs.source import LogSource
from otree_cli.storage.policy_files import served_schema


class _Fit(NamedTuple):
    algorithm: Algorithm
    decider: Decider
    pipeline: Pipeline


def fit_log(
    origin: Origin,
    options: LogOptions,
    listener: Listener,
    algo: str,
    settings: Mapping[str, object],
    earlier: Decider | None,
    seed: int,
    save_recommended: bool = False,
) -> tuple[Decider, Report]:
    """The trained policy and its report. A copy of an `earlier` policy goes on learning from this log."""
    check_whole("seed", seed, 0, 2**63)
    if earlier and save_recommended:
        raise InputError(
            "--save-recommended would discard what the policy of --from has learned. Leave one out."
        )
    if earlier and (settings or algo not in ("auto", earlier.algorithm)):
        raise InputError("--from keeps the policy's own algorithm and settings. Leave out --algo and --set.")
    class_name = registry.find_algorithm(algo, "offline").path.partition(":")[2]
    _refuse_unstorable(settings.get("learner"), class_name)
    if earlier:
        earlier.online_policy()  # Refuses a policy that cannot go on learning.
        earlier = copy.deepcopy(earlier)
    earlier_alarms = alarms_of(earlier.policy) if earlier else 0
    source = LogSource(
        origin, options, [earlier.schema] if earlier else [], [], listener, algo, served_schema
    )
    name, why, streaming = (earlier.algorithm, "", True) if earlier else _choose_algorithm(algo, source)
    untrained = make_algorithm(ALGORITHMS[name].load(), settings, derive_seed(seed, "learner"))
    fixed = earlier.has_fixed_actions if earlier else streaming and untrained.needs_range
    _refuse_for_streams(source, name, fixed, earlier)
    sampled = not streaming and untrained.layout in ("bins", "codes") and source.needs_sampling()
    schema = infer_schema(source, SchemaNeeds(streaming or sampled, fixed, bool(earlier), sampled))
    reward_models: list[Floats] = []

    def attempt(prices: Floats) -> tuple[_Fit, list[Guarded], float]:
        nonlocal schema
        pairs = zip(schema.roles.guardrails, prices.tolist(), strict=True)
        guardrails = tuple(replace(guardrail, price=price) for guardrail, price in pairs)
        roles = replace(schema.roles, guardrails=guardrails)
        pipeline = Pipeline(source, replace(schema, roles=roles), seed, earlier.control if earlier else None)
        fit = _train(pipeline, copy.copy(untrained), earlier, listener, reward_models)
        may_bar = not (earlier or schema.barred or schema.catalogue)
        if may_bar and (barred := pipeline.support.actions_to_bar(pipeline.evaluator)):
            schema = replace(schema, barred=barred)
            return attempt(prices)
        return fit, pipeline.evaluator.guarded(), pipeline.evaluator.gain_size

    algorithm, decider, pipeline = price_guardrails(attempt, len(schema.roles.guardrails))
    decider = replace(
        decider, schema=replace(decider.schema, similarity=_similarity(decider, pipeline, earlier))
    )
    sketch = pipeline.training_rows.sketch()
    seen_before = pipeline.was_learned_by(decider, sketch)
    report = pipeline.report([training_log_warning()] if seen_before else [])
    decider.training_rows = TrainingRows(decider.training_rows.sketch().join(sketch))
    decider.explanation = explain_fit(decider, pipeline, report, earlier)
    model = f"{name}, which auto chose to stream {why}" if why else name
    if name == "auto":
        shares = getattr(algorithm, "weights_", {decider.algorithm: 1})
        model = "auto, which chose " + ", ".join(f"{share:.0%} {part}" for part, share in shares.items())
    notes = report.notes | _notes(algorithm, decider, alarms_of(decider.policy) - earlier_alarms)
    rule = simple_rule(decider, pipeline, report)
    report = replace(report, features=decider.schema.encoder.describe(), model=model, rule=rule, notes=notes)
    return _as_recommended(decider, pipeline, report) if save_recommended else (decider, report)


def _train(
    pipeline: Pipeline,
    algorithm: Any,
    earlier: Decider | None,
    listener: Listener,
    reward_models: list[Floats],
) -> _Fit:
    schema = pipeline.schema
    if pipeline.source.sample:
        large = LargeTableScheme(pipeline.source, schema, pipeline.seed, listener, algorithm)
        pipeline.run(large, {})
        decider = large.decider
    elif schema.streaming:
        options = pipeline.source.options
        decider = _repriced(earlier, schema, options) if earlier else _new_decider(algorithm, schema)
        pipeline.run(Progressive(schema, decider), {})
    else:
        work = Workload(len(pipeline.source.reader.whole()), len(schema.actions), schema.encoder.width)
        algorithm = algorithm.resolve(work)
        scheme = CrossFitting(schema, pipeline.seed, listener, algorithm, reward_models)
        pipeline.run(scheme, {})
        decider = scheme.decider
    counts = pipeline.tally.counts * ~np.isin(pipeline.actions, schema.barred)
    if earlier:
        before = dict(zip(earlier.schema.actions, earlier.counts, strict=True))
        counts = counts + by_action(before, pipeline.actions)
    saved_schema = _schema_to_save(pipeline, decider.schema.encoder)
    decider = replace(decider, schema=saved_schema, counts=tuple(counts.tolist()))
    if isinstance(decider, LiveDecider) and pipeline.source.input.databases:
        from otree_cli.io.formats.sqlite import latest_action_features

        decider.describe(latest_action_features(pipeline.source.input.databases))
    pipeline.finish_with(decider)
    return _Fit(algorithm, decider, pipeline)


def _similarity(decider: Decider, pipeline: Pipeline, earlier: Decider | None) -> ActionSimilarity | None:
    """The actions' features in a service's log and in an `earlier` policy, if new actions may go by them."""
    schema = decider.schema
    by_id = schema.named_actions and not schema.catalogue and not schema.encoder.takes_new_columns
    if not by_id or not decider.has_scores:
        return None
    # A rule must decide as its text says, and no new action was checked against a guardrail.
    if isinstance(decider.policy, Rule) or schema.roles.guardrails:
        return None
    features: dict[str, Cells] = {}
    counts = pipeline.tally.counts
    if earlier:
        counts = counts + by_action(
            dict(zip(earlier.schema.actions, earlier.counts, strict=True)), schema.actions
        )
    if earlier and earlier.schema.similarity:
        features = dict(
            zip(earlier.schema.actions, map(dict, earlier.schema.similarity.features), strict=False)
        )
    if databases := pipeline.source.input.databases:
        from otree_cli.io.formats.sqlite import latest_action_features

        features |= latest_action_features(databases)
    return ActionSimilarity.of([features.get(name, {}) for name in schema.actions], counts.tolist())


def _notes(algorithm: Algorithm, decider: Decider, changes: int) -> dict[str, str]:
    notes = {}
    if algorithm.notices_:
        notes["training"] = " ".join(algorithm.notices_)
    if changes:
        notes["change"] = (
            f"The best actions changed {changes} time(s) in this log, so the policy goes by the latest rows. "
            "To weigh all alike, fit a new policy with this --algo and --set recover=false."
        )
    priced = [guardrail for guardrail in decider.schema.roles.guardrails if guardrail.price]
    if priced:
        prices = [f"{rail.column!r} as worth {rail.sign * rail.price:.3g}" for rail in priced]
        notes["guardrails"] = f"For the guardrails' sake, the policy counts a unit of {listing(prices)}."
    return notes


def _as_recommended(decider: Decider, pipeline: Pipeline, report: Report) -> tuple[Decider, Report]:
    """A rule of one line in place of the policy, if an action is recommended for everyone."""
    action = report.recommendation.action
    if action is None:
        note = "No single action is recommended for everyone, so the learned policy is saved."
        return decider, replace(report, notes=report.notes | {"saved": note})
    actions = pipeline.actions
    sums = pipeline.tally.whole
    means = np.array([sums.mean(sums.always(number)).value for number in range(len(actions))])
    # Where a row does not allow it, the next best follows. What could not be recommended comes last.
    numbers = np.arange(len(actions))
    recommended = actions.index(action)
    next_best = np.isin(numbers, pipeline.evaluator.contenders) & (means < means[recommended])
    last = means.min() - (np.ptp(means) or 1)
    means = np.where(next_best | (numbers == recommended), means, last)
    encoder = replace(decider.schema.encoder, columns=(), derived=(), texts=(), binning=None, layout="codes")
    if encoder.indices is not None:
        encoder = Encoder((), np.zeros(0, np.int64))
    schema = replace(decider.schema, encoder=encoder, catalogue=None, trusted=(), similarity=None)
    explanation = replace(explanation_of(decider), importances=(), groups=(), targets=False)
    note = f"The saved policy gives everyone {action!r}. The policy's figures here are of the learned one."
    shares = {name: float(name == action) for name in actions}
    report = replace(report, action_shares=shares, rule=None, notes=report.notes | {"saved": note})
    return Decider("rule", schema, Rule(Leaf(means), len(actions)), explanation=explanation), report


def _refuse_for_streams(source: LogSource, name: str, fixed_range: bool, earlier: Decider | None) -> None:
    roles = source.roles
    if earlier and roles.guardrails:
        raise InputError(
            "--guardrail prices its outcome from the first row on, so it does not work with --from."
        )
    if earlier and roles.price_columns != earlier.schema.roles.price_columns:
        raise InputError(
            "With --from, --action-cost cannot change which prices are columns. Fit a new policy."
        )
    if fixed_range and (roles.guardrails or (roles.price_columns and not earlier)):
        option = "--guardrail" if roles.guardrails else "--action-cost ACTION=COL"
        raise InputError(f"{name} needs rewards in a known range, which {option} would leave. Use auto.")


def _choose_algorithm(algo: str, source: LogSource) -> tuple[str, str, bool]:
    """The algorithm to run, why if `auto` chose it, and whether to stream."""
    table = source.first
    options = source.options
    stated = options.actions is not None or options.reward_range is not None
    if algo != "auto":
        check_action_features(algo, source.has_action_features)
        streaming = ALGORITHMS[algo].load().layout == "hashed"
        if stated and not streaming:
            stream = "" if source.roles.rule == "estimate" else ", or use --algo shortlist"
            raise InputError(f"--actions and --reward-range are for streams. Leave them out{stream}.")
        return algo, "", streaming
    width = len(table.columns) if table.sparse is None else len(table.sparse.values) / len(table)
    must_stream = ""
    if stated:
        must_stream = "as --actions or --reward-range asks"
    elif (
        table.sparse
        and source.roles.rule != "estimate"
        and not fits_in_memory(source.rows * table.cells / len(table))
    ):
        must_stream = "since it would not fit in memory"
    action_count = len(read_labels(table, source.roles.action).names)
    may_stream = source.roles.rule != "estimate" and not source.looks_sorted()
    work = Workload(source.rows, action_count, width, table.sparse is not None, source.has_action_features)
    name, why = choose_algorithm(replace(work, may_stream=may_stream, must_stream=must_stream))
    if name != "auto" and (may_stream or must_stream or work.action_features):
        return name, why, True
    return "auto", "", False


def _new_decider(algorithm: OnlineAlgorithm, schema: LogSchema) -> Decider:
    reward_transform = RewardTransform(deducts=bool(schema.roles.price_columns))
    if algorithm.needs_range:
        low, high = schema.reward_limits
        reward_transform = RewardTransform((low - max(schema.prices), high - min(schema.prices)))
    policy = algorithm.new_policy(len(schema.actions) if algorithm.needs_range else 0, 0)
    floor = 0.0
    if isinstance(policy, ThompsonModel):  # As in a live policy, a caller's epsilon then replaces its floor.
        floor = policy.epsilon
        policy.epsilon = 0.0
    return Decider(name_of(algorithm), schema, policy, reward_transform, epsilon=floor)


def _repriced(earlier: Decider, schema: LogSchema, options: LogOptions) -> Decider:
    """The earlier policy with any rise in prices as a surcharge. It still learns net of its first prices."""
    earlier = earlier.snapshot(schema.catalogue)
    earlier = replace(earlier, schema=replace(earlier.schema, encoder=schema.encoder))
    if isinstance(earlier, LiveDecider):
        if any(schema.price_list.values()):
            raise InputError(
                "--action-cost does not work with --from on a live thompson policy, which keeps no prices. "
                "Take them off the rewards, or fit a new policy."
            )
        return earlier
    rises = by_action(schema.price_list, earlier.schema.actions) - earlier.schema.prices
    adapts = isinstance(earlier.policy, RewardStream)
    if not rises.any() or not (adapts or options.action_cost):  # Another outcome drops the old prices.
        return earlier
    if not adapts:
        raise InputError(
            f"--action-cost cannot change the prices of this {earlier.algorithm} policy, which learned with "
            "them. Fit a new policy, or use shortlist, which takes a new price at once."
        )
    transform = earlier.reward_transform
    rises[: len(transform.surcharges)] += transform.surcharges
    return replace(earlier, reward_transform=replace(transform, surcharges=tuple(rises.tolist())))


def _schema_to_save(pipeline: Pipeline, encoder: Encoder) -> Schema:
    """What the saved policy needs in order to read later rows as it read this log."""
    source = pipeline.source
    roles = pipeline.schema.roles
    if source.lists_every_offer and pipeline.tally.always_allowed.all():
        roles = replace(roles, eligible=None)
    catalogue = pipeline.schema.catalogue
    trusted = () if source.options.features is None else tuple(encoder.kinds)
    numeric: list[str | None] = [name for name, kind in encoder.kinds.items() if kind == "number"]
    numeric += [roles.outcome, roles.propensity, roles.weight, *roles.outcomes]
    numeric += [name for _, name in roles.price_columns]
    return Schema(
        roles,
        encoder,
        tuple(pipeline.actions),
        tuple(pipeline.prices.tolist()),
        label_type=source.label_type,
        catalogue=catalogue and catalogue.with_actions(pipeline.actions),
        named_actions=pipeline.schema.named_actions,
        decimal_comma=pipeline.summary.last.table.has_decimal_comma,
        thousands=tuple(shown_thousands(source.first, numeric).items()),
        trusted=source.policy.trusted if source.policy else trusted,
        as_written=AsWritten.of(source.first, encoder) if encoder.layout == "codes" else None,
    )


def _refuse_unstorable(learner: object, class_name: str) -> None:
    name = learner.get("name", "tree") if isinstance(learner, Mapping) else learner
    if name is not None and (not isinstance(name, str) or "." in name):
        raise InputError(
            f"The learner {name} cannot be stored in a policy file, which holds no code. Choose tree, "
            f"logistic, forest or boosting, or use the library: otree_cli.{class_name}(estimator=...)."
        )
