"""`auto` online and `new_policy()` against Vowpal Wabbit, on a folder of labelled sets.

python -m benchmarks.bake_off FOLDER

The sets are those of "A Contextual Bandit Bake-off" (Bietti, Agarwal and Langford, JMLR 2021), or any others.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from joblib import Parallel, delayed

import otree_cli
from benchmarks.online_errors import SETTINGS, Stream, own_error, peer_errors
from benchmarks.shared import OTREE, PEER, measure, report
from otree_cli.algorithms.auto.algorithm import AutoPolicy, online_workload
from otree_cli.core.arrays import Floats, SparseRows

ROUNDS = 5000
SHUFFLES = 3
MARGIN = 0.03
BEST_SINGLE = "--regcbopt --mellowness 0.001"
EXPLORATION = (BEST_SINGLE, "--epsilon 0", "--bag 4 --greedify", "--cover 4 --psi 0.1 --nounif")
BAKE_OFF_SETTINGS = [f"{how} {loss}" for how in EXPLORATION for loss in ("", "--loss0 -1 --loss1 0")]
"""Four of that paper's ways to explore, with both encodings of a loss."""
TUNED_ON = (
    6,
    14,
    22,
    32,
    181,
    313,
    391,
    398,
    478,
    1217,
    1237,
    1413,
    1444,
    1454,
    1464,
    1472,
    1482,
    1486,
    1488,
)
"""The OpenML ids of the sets that were in view when the defaults were chosen."""
_ALL_IN_ONE = """
import sys, vowpalwabbit
for arguments in sys.argv[1:]:
    workspace = vowpalwabbit.Workspace(arguments + " --quiet")
    workspace.run_parser()
    workspace.finish()
"""


@dataclass(frozen=True)
class Match:
    name: str
    rounds: int
    actions: int
    is_text: bool
    auto: float
    new_policy: float
    best_single: float
    best_for_set: float

    @property
    def is_held_out(self) -> bool:
        return not self.name.startswith(tuple(f"ds_{number}_" for number in TUNED_ON))

    @property
    def errors(self) -> tuple[float, ...]:
        return self.auto, self.new_policy, self.best_single, self.best_for_set


def contexts(rows: SparseRows, is_text: bool) -> Iterator[dict[str, float]]:
    """Each row as a mapping of named features. A dense row has every column, with its zeros."""
    for number in range(len(rows)):
        row = rows[number : number + 1]
        indices = row.indices.tolist() if is_text else range(rows.width)
        values = row.values if is_text else row.dense()[0]
        yield {f"f{index}": value for index, value in zip(indices, values.tolist(), strict=True)}


def new_policy_error(rounds: Stream, is_text: bool, seed: int) -> float:
    """The share of wrong plays through `decide` and `learn`. A right play earns 1."""
    random.seed(seed)
    policy = otree_cli.new_policy()
    actions = [f"class{label}" for label in range(rounds.count)]
    rewards = []
    for context, label in zip(contexts(rounds.rows, is_text), rounds.labels, strict=True):
        action, propensity = policy.decide(context, actions=actions)
        reward = float(action == actions[label])
        policy.learn(context, action, reward, propensity, actions=actions)
        rewards.append(reward)
    return 1 - fmean(rewards)


def play(path: Path, folder: Path) -> tuple[Match, Match]:
    """On the first shuffle, which it leaves in the folder for both programs to read, and on average."""
    shuffles = [Stream.of(str(path), ROUNDS, shuffle) for shuffle in range(SHUFFLES)]
    first = shuffles[0]
    (folder / f"{first.name}.vw").write_text("".join(first.lines()))
    auto = [own_error(AutoPolicy(), rounds) for rounds in shuffles]
    theirs = [peer_errors(rounds, SETTINGS + BAKE_OFF_SETTINGS) for rounds in shuffles]
    is_text = online_workload(first.rows, first.count).sparse
    live = [new_policy_error(rounds, is_text, seed) for seed, rounds in enumerate(shuffles)]

    def match(count: int) -> Match:
        peer = {setting: fmean(errors[setting] for errors in theirs[:count]) for setting in theirs[0]}
        errors = (fmean(auto[:count]), fmean(live[:count]), peer[f"{BEST_SINGLE} "], min(peer.values()))
        return Match(first.name, len(first.rows), first.count, is_text, *errors)

    return match(1), match(SHUFFLES)


def standing(ours: Floats, theirs: Floats) -> list[str]:
    """The ratio of the mean errors, and our wins, ties and losses."""
    gaps = ours - theirs
    counts = ((gaps < -MARGIN).sum(), (abs(gaps) <= MARGIN).sum(), (gaps > MARGIN).sum())
    return [f"{ours.mean() / theirs.mean():.2f}", "/".join(map(str, counts))]


def summary(title: str, matches: list[Match]) -> list[str]:
    errors = np.array([match.errors for match in matches])
    means = [f"{mean:.3f}" for mean in errors.mean(axis=0)]
    auto, live, _, best_for_set = errors.T
    return [title, str(len(matches)), *means, *standing(auto, best_for_set), *standing(live, best_for_set)]


def processor_seconds(matches: list[Match], folder: Path) -> list[str]:
    flags = f"--cb_explore_adf {BEST_SINGLE}"
    runs = [f"--cbify {match.actions} {flags} -d {folder / match.name}.vw" for match in matches]
    tries = []
    for number in range(2):
        compare = ("compare", "--online", "--algos", "auto", "--repeats", "1", "--datasets", folder)
        tries.append(measure(*OTREE, *compare, "--out", folder.parent / f"results-{number}", tries=1).cpu)
    ours = min(tries)
    apart = sum(measure(*PEER, *run.split()).cpu for run in runs)
    together = measure(sys.executable, "-c", _ALL_IN_ONE, *runs).cpu
    return [f"{ours:.1f}", *(f"{seconds:.1f} ({ours / seconds:.1f}x)" for seconds in (apart, together))]


def main(sets: Path, folder: Path) -> None:
    folder.mkdir()
    played = Parallel(-1)(delayed(play)(path, folder) for path in sorted(sets.iterdir()))
    once, matches = map(list[Match], zip(*played, strict=True))
    header = ["auto", "new_policy()", "Vowpal Wabbit, best single", "Vowpal Wabbit, best for each set"]
    table = [[m.name, f"{m.rounds:,}", *(f"{error:.3f}" for error in m.errors)] for m in matches]
    report("Share of wrong plays", ["set", "rounds", *header], table)
    groups = {
        "held out": [match for match in matches if match.is_held_out],
        "held out, text": [match for match in matches if match.is_held_out and match.is_text],
        "held out, dense": [match for match in matches if match.is_held_out and not match.is_text],
        "all": matches,
        "all, text": [match for match in matches if match.is_text],
        "all, dense": [match for match in matches if not match.is_text],
        "all, first shuffle alone": once,
    }
    table = [summary(title, group) for title, group in groups.items() if group]
    standings = [f"{name}, {figure}" for name in header[:2] for figure in ("ratio", "win/tie/loss")]
    report("Mean error", ["sets", "number", *header, *standings], table)
    header = ["otree compare", "a process for each set", "one process"]
    report("Processor seconds, and ours over its", header, [processor_seconds(matches, folder)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch, "sets"))
