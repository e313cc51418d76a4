"""The one pipeline of `fit` and `evaluate`: read, roles, encode, folds, learn, estimate, check, verdict."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.progressive import Progressive
from otree_cli.api.reader import LogReader, SurpriseError
from otree_cli.core.arrays import Ints
from otree_cli.core.log import Log
from otree_cli.evaluation.judgement import Judgement, LogWarning
from otree_cli.evaluation.leaks import leak_warnings
from otree_cli.evaluation.tally import Tally
from otree_cli.evaluation.verdict import judge_tally
from otree_cli.features.hashing import Fingerprint, log_hashes
from otree_cli.features.selection import Features
from otree_cli.io.table import Table

Result = TypeVar("Result")
Chooser = Callable[[Table, Log[Features]], Ints]
"""Gives the actions of a policy that is already made."""
_STREAM_GROUPS = 4096


def restarting(work: Callable[[bool], Result]) -> Result:
    """Let a stream guess its actions and rewards from its first rows. If it errs, start again."""
    try:
        return work(True)
    except SurpriseError:
        return work(False)


def judge_log(
    reader: LogReader, scheme: "CrossFitting | Progressive", choosers: Sequence[Chooser] = ()
) -> tuple[Judgement, Fingerprint]:
    tally, fingerprint, warnings, changes = None, Fingerprint(), [], 0
    for table, log in reader.chunks():
        if tally is None:
            tally = Tally(_STREAM_GROUPS if reader.streaming else len(log))
            warnings += leak_warnings(log, reader.roles) if reader.options.features is None else []
        fingerprint = fingerprint.add(log_hashes(log, reader.actions))
        changes += np.count_nonzero(np.diff(log.actions))
        net = log.with_rewards(log.rewards - reader.prices[log.actions])
        judged, order = scheme.judge(net, [choose(table, log) for choose in choosers])
        tally.add(judged, log.rewards[order])
    assert tally is not None
    expected = tally.rows * (1 - ((tally.counts / tally.rows) ** 2).sum())
    if reader.streaming and expected > 20 and changes < 0.2 * expected:
        message = (
            "The rows seem to be sorted by action. A stream learns in file order, so the policy is "
            "poor and an estimate would be far off. Shuffle the rows, or choose an in-memory --algo."
        )
        warnings.append(LogWarning("sorted_log", message))
    if choosers and reader.earlier and reader.earlier.fingerprint.recurs_in(fingerprint):
        warnings.insert(0, TRAINING_LOG)
    judgement = judge_tally(
        tally, reader.actions, reader.roles, bool(reader.prices.any()), reader.warnings() + warnings
    )
    return replace(judgement, method=scheme.method, left_out=reader.left_out), fingerprint


TRAINING_LOG = LogWarning(
    "training_log",
    "The policy was trained on this log, or on much of it, so the estimate is optimistic. Use fresh rows.",
)
