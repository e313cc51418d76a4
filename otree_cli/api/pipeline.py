"""The one pipeline of `fit` and `evaluate`: read, roles, encode, folds, learn, estimate, check, verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.findings import check_log, notes_on, sorting_warnings, totals_warnings
from otree_cli.api.hindsight import RestartError
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import Chunk, LogReader
from otree_cli.api.sample import Sample
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, suggestion
from otree_cli.evaluation.curve import control_action, spend_curve
from otree_cli.evaluation.judgement import Judgement
from otree_cli.evaluation.tally import Tally
from otree_cli.evaluation.values import Judged
from otree_cli.evaluation.verdict import Baseline, judge_tally
from otree_cli.evaluation.warnings import LogWarning
from otree_cli.features.columns import read_labels
from otree_cli.features.hashing import Fingerprint
from otree_cli.features.structure import IDENTICAL

Chooser = Callable[[Chunk], tuple[Ints, Floats | None]]
"""Gives the actions of a policy that is already made, and its scores if it has any."""


@dataclass(frozen=True)
class Findings:
    judgement: Judgement
    fingerprint: Fingerprint
    sample: Judged
    baseline: Baseline
    counts: Floats


def judge_log(
    reader: LogReader, scheme: "CrossFitting | Progressive", choosers: Mapping[str, Chooser]
) -> Findings:
    # A stream keeps a sum for each of its groups and actions.
    groups = int(
        np.clip(2**20 // len(reader.actions), 256, 4096) if reader.streaming else reader.expected_rows
    )
    tally = Tally(groups, by_position=reader.by_position)
    sample = Sample(reader)
    fingerprint = reader.earlier.fingerprint if reader.earlier and not choosers else Fingerprint()
    floor = reader.options.clip or 0
    clipped = changes = 0
    for chunk in reader.chunks():
        log = chunk.log
        fingerprint = fingerprint.add(chunk.hashes)
        clipped += int((log.propensities < floor).sum())
        changes += int(np.count_nonzero(np.diff(log.actions)))
        net = replace(
            log,
            rewards=log.rewards - reader.index.prices[log.actions],
            propensities=np.maximum(log.propensities, floor),
        )
        given = [choose(chunk) for choose in choosers.values()]
        judged, order = scheme.judge(net, [chosen for chosen, _ in given])
        if given and (scores := given[0][1]) is not None:
            judged = replace(judged, scores=scores[order])
        tally.add(judged, log.rewards[order])
        sample.add(chunk, judged, order)
    if reader.streaming and reader.seeks_unit and sample.shows_units(bool(reader.schema.ids)):
        reader.head.hindsight.unit = next(iter(reader.schema.ids), IDENTICAL)
        raise RestartError
    reader.index.check_complete(tally.counts, tally.chosen, reader.head.table.source)
    if (success := reader.roles.success) is not None and tally.lowest == tally.highest == 0:
        outcomes = read_labels(reader.head.table, reader.roles.outcome).names
        raise InputError(f"No row's {reader.roles.outcome!r} is {success!r}. {suggestion(success, outcomes)}")
    baseline = Baseline.of(tally, reader.actions, reader.options.baseline)
    warnings = (
        reader.warnings(clipped)
        + sorting_warnings(reader, tally, changes)
        + totals_warnings(reader)
        + check_log(reader, tally, sample, baseline)
    )
    if choosers and any(policy.fingerprint.recurs_in(fingerprint) for policy in reader.policies):
        message = (
            "The policy was trained on this log, or on much of it, so the estimate is optimistic. "
            "Use fresh rows."
        )
        warnings.append(LogWarning("training_log", message))
    judgement = judge_tally(tally, reader.actions, reader.roles, baseline, warnings, list(choosers))
    if reader.roles.unit and reader.streaming:
        judgement = replace(judgement, units=round(tally.rows * (1 - sample.repeats)))
    held_out = (
        sample.judged
        if sample.judged.held_out is None
        else sample.judged.take(np.flatnonzero(sample.judged.held_out))
    )
    control = control_action(reader.actions, baseline.action, not baseline.picked)
    trusted = judgement.verdict in ("gain", "no_gain") and not reader.by_position
    judgement = replace(
        judgement,
        curve=spend_curve(held_out, reader.index.prices, control, reader.actions) if trusted else None,
        outcome=judgement.outcome + " net of prices" * bool(reader.index.prices.any()),
        method=scheme.method,
        left_out=reader.schema.left_out,
        notes=reader.source.dialect.notices | notes_on(judgement, reader, tally, sample),
    )
    return Findings(judgement, fingerprint, held_out, baseline, tally.counts)
