"""The one pipeline of `fit` and `evaluate`: read, roles, encode, folds, learn, estimate, check, verdict."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import Chunk, LogReader
from otree_cli.api.sample import Sample
from otree_cli.api.schema import Hindsight, RestartError
from otree_cli.core.arrays import Bools, Ints
from otree_cli.evaluation.checks import MOST_UNSUPPORTED, check_assignment, overlap_warning
from otree_cli.evaluation.judgement import Judgement
from otree_cli.evaluation.leaks import leak_warnings
from otree_cli.evaluation.tally import Tally, usable_actions
from otree_cli.evaluation.values import Judged
from otree_cli.evaluation.verdict import Baseline, judge_tally
from otree_cli.evaluation.warnings import LogWarning
from otree_cli.features.hashing import Fingerprint
from otree_cli.features.structure import IDENTICAL

Result = TypeVar("Result")
Chooser = Callable[[Chunk], Ints]
"""Gives the actions of a policy that is already made."""


@dataclass(frozen=True)
class Findings:
    judgement: Judgement
    fingerprint: Fingerprint
    sample: Judged
    baseline: Baseline
    usable: Bools


def restarting(work: Callable[[Hindsight], Result]) -> Result:
    """A stream goes by its first rows. If later ones prove it wrong, it starts again, knowing better."""
    hindsight = Hindsight()
    while True:
        with contextlib.suppress(RestartError):
            return work(hindsight)


def judge_log(
    reader: LogReader, scheme: "CrossFitting | Progressive", choosers: Mapping[str, Chooser]
) -> Findings:
    # A stream keeps a sum for each of its groups and actions.
    groups = int(
        np.clip(2**20 // len(reader.actions), 256, 4096) if reader.streaming else reader.expected_rows
    )
    tally, sample, fingerprint, floor = Tally(groups), Sample(reader), Fingerprint(), reader.options.clip or 0
    clipped = changes = 0
    for chunk in reader.chunks():
        log, fingerprint = chunk.log, fingerprint.add(chunk.hashes)
        clipped += int((log.propensities < floor).sum())
        changes += np.count_nonzero(np.diff(log.actions))
        net = replace(
            log,
            rewards=log.rewards - reader.prices[log.actions],
            propensities=np.maximum(log.propensities, floor),
        )
        judged, order = scheme.judge(net, [choose(chunk) for choose in choosers.values()])
        tally.add(judged, log.rewards[order])
        sample.add(chunk, judged, order)
    if reader.streaming and reader.seeks_unit and sample.shows_units(bool(reader.schema.ids)):
        reader.hindsight.unit = next(iter(reader.schema.ids), IDENTICAL)
        raise RestartError
    baseline = Baseline.of(tally, reader.actions, reader.options.baseline)
    warnings = (
        reader.warnings(clipped)
        + _sorting_warnings(reader, tally, changes)
        + _check(reader, tally, sample, baseline)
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
    judgement = replace(
        judgement,
        outcome=judgement.outcome + " net of prices" * bool(reader.prices.any()),
        method=scheme.method,
        left_out=reader.schema.left_out,
        notes=reader.source.dialect.notices | _notes(judgement, reader, tally, sample),
    )
    return Findings(judgement, fingerprint, sample.judged, baseline, usable_actions(tally.counts))


def _check(reader: LogReader, tally: Tally, sample: Sample, baseline: Baseline) -> list[LogWarning]:
    log, roles = sample.as_logged, reader.roles
    vouched = reader.options.features is not None or bool(reader.earlier and reader.earlier.trusted)
    warnings = [] if vouched else leak_warnings(log, roles)
    choices = {"the policy": sample.judged.choices[0]}
    choices |= {f"policy {number}": chosen for number, chosen in enumerate(sample.judged.choices[1:], 2)}
    if baseline.action is not None:
        choices["the baseline"] = np.full(len(log), baseline.action)
    warnings += check_assignment(log, sample.watched, choices, reader.actions, roles)
    untried = tally.chosen[tally.counts == 0].sum() / tally.chosen.sum()
    if untried > MOST_UNSUPPORTED and not any(warning.code == "no_overlap" for warning in warnings):
        warnings.append(overlap_warning(untried, "the policy"))
    # Where nearly all rewards are alike, a unit's rows agree by chance.
    varied = (log.rewards == np.median(log.rewards)).mean() < 0.95 or roles.unit == IDENTICAL
    if roles.unit and varied and sample.copies > 0.98 * sample.repeats > 0:
        copies = (
            tally.rows * sample.copies if reader.streaming else tally.rows - len(tally.whole.sums("count"))
        )
        message = (
            f"{'About ' * reader.streaming}{copies:,.0f} rows are copies of others, as a join can make "
            f"them. The intervals "
            "count each once, but the means are tilted toward them. If they are a mistake, remove them."
        )
        warnings.append(LogWarning("duplicated_rows", message))
    return warnings


def _sorting_warnings(reader: LogReader, tally: Tally, changes: int) -> list[LogWarning]:
    expected = tally.rows * (1 - ((tally.counts / tally.rows) ** 2).sum())
    if reader.roles.unit:  # A unit's rows may lie together, and share their action.
        expected *= len(tally.whole.sums("count")) / tally.rows
    message = (
        "The rows seem to be sorted by action. A stream learns in file order, so the policy is poor and an "
        "estimate would be far off. Shuffle the rows, or choose an in-memory --algo."
    )
    return [LogWarning("sorted_log", message)] * bool(
        reader.streaming and expected > 20 and changes < 0.2 * expected
    )


def _notes(judgement: Judgement, reader: LogReader, tally: Tally, sample: Sample) -> dict[str, str]:
    roles, notes, times = reader.roles, {}, sample.judged.log.times
    if roles.unit and roles.unit != IDENTICAL:
        notes["unit"] = f"Rows that share {roles.unit!r} are judged together, as one unit."
    elif roles.unit:
        notes["unit"] = "Rows with the same features share their action, so they are judged as one unit."
    if reader.streaming and times is not None and (np.diff(times) < 0).mean() > 0.2:
        notes["time"] = f"A stream is judged in the file's order, which is not that of {roles.time!r}."
    low, high = tally.lowest - reader.prices.max(), tally.highest - reader.prices.min()
    shown = [*judgement.estimates.values(), judgement.best_constant]
    if any(
        abs(roles.sign * interval.value - (low + high) / 2) > (high - low) * 0.5001 > 0 for interval in shown
    ):
        notes["range"] = (
            f"An estimate lies outside the range of {roles.outcome!r}: weighting rows by their "
            f"propensities adds noise."
        )
    return notes
