"""A bounds experiment: regret against its bound, for trained, wrong and worst-case learners."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from otree_cli.algorithms.argmax import fit_joint
from otree_cli.core.arrays import Bools, Floats
from otree_cli.core.errors import Failure, InputError, Listener, check_choice
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, stream
from otree_cli.experiments.conditions import Condition
from otree_cli.experiments.config import AlgorithmSpec, Layout
from otree_cli.experiments.kinds.base import Done, Kind, Outcome, Plan, Row
from otree_cli.experiments.results import Curves, Results, Run, csv_bytes, runs_csv
from otree_cli.experiments.variants import Variant
from otree_cli.learners.named import resolve_learner
from otree_cli.reductions.bracket import Bracket, balanced_tree
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.tournament import tournament, train_importance_weighted
from otree_cli.reductions.weighting import with_sample_weights
from otree_cli.reports.text_table import TextTable
from otree_cli.simulation.regret import (
    FiniteProblem,
    Regrets,
    argmax_regrets,
    offset_tree_regrets,
    weighting_regrets,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONTEXTS = 4
_SETTINGS = {"offset": ("learner", "offset"), "argmax": ("learner",), "iw": ("learner", "eliminations")}
CASES = ("trained", "wrong", "worst")


@dataclass(frozen=True)
class BoundsCell:
    seed: int
    actions: int
    repeat: int
    log_sizes: tuple[int, ...]
    variant: Variant
    dataset: str = ""

    def __str__(self) -> str:
        return f"{self.variant.id} with {self.actions} actions (repeat {self.repeat})"

    def run(self, source: None) -> Outcome:
        cases = [
            {"case": case, "rows": rows, "policy_regret": regrets.policy, "base_regret": regrets.base}
            | {"bound": regrets.bound, "ratio": regrets.ratio, "holds": regrets.holds}
            for case, rows, regrets in self._cases()
        ]
        return {"cases": cases}

    def _cases(self) -> Iterator[tuple[str, int, Regrets]]:
        random = stream(self.seed, self.actions, self.repeat)
        problem = FiniteProblem.draw(self.actions, CONTEXTS, random)
        log = problem.sample(max(self.log_sizes), random)
        for rows in self.log_sizes:
            yield "trained", rows, self._trained(problem, log.take(np.arange(rows)), random)
        for share in (0.1, 0.5):
            yield "wrong", 0, self._wrong(problem, share, random)
        if self.repeat == 0:
            yield "worst", 0, self.worst()

    def worst(self) -> Regrets:
        """The worst case: the first action is the best, and loses at the least cost in base regret."""
        first = np.arange(self.actions) == 0
        if self.variant.name == "argmax":
            # The two rivals are each mispredicted by half their gap. The tie goes to the earlier, worse one.
            rewards = np.where(np.roll(first, 1), 1.0, 0.0)
            predictions = np.where(first | (rewards > 0), 0.5, 0.0)
            return argmax_regrets(FiniteProblem.certain(rewards), predictions[None])
        # Importance weighting suffers most when every action pays nearly the same, and so adds weight.
        rewards = np.where(first, 1.0, 0.99 if self.variant.name == "iw" else 0.0)
        script = self._script(rewards[None], lambda left, right: left == 1)  # Only the first action pays 1.
        return self._regrets(FiniteProblem.certain(rewards), script)

    def _trained(self, problem: FiniteProblem, log: Log, random: Random) -> Regrets:
        learner = resolve_learner(self.variant.settings.get("learner"))
        if self.variant.name == "argmax":
            predictions = fit_joint(learner, log, random).table(problem.contexts, np.arange(CONTEXTS))
            return argmax_regrets(problem, predictions)
        train = with_sample_weights(learner, log.features, random)
        if self.variant.name == "offset":
            model = train_offset_tree(log, self._bracket(), train, self._offset)
        else:
            model = train_importance_weighted(log, self._eliminations, train)
        answers = [node.score(problem.contexts, np.arange(CONTEXTS)) > 0 for node in model.classifiers]
        return self._regrets(problem, np.array(answers))

    def _wrong(self, problem: FiniteProblem, share: float, random: Random) -> Regrets:
        """The regrets of the best possible learner, once a share of its answers is corrupted."""
        means = problem.means
        if self.variant.name == "argmax":
            corrupted = random.random_sample(means.shape) < share
            return argmax_regrets(problem, np.where(corrupted, random.random_sample(means.shape), means))

        def right_wins(left: Floats, right: Floats) -> Bools:
            return np.not_equal(right > left, random.random_sample(CONTEXTS) < share)

        return self._regrets(problem, self._script(means, right_wins))

    def _script(self, values: Floats, right_wins: Callable[[Floats, Floats], Bools]) -> Bools:
        """Whether the right side wins, by match and context. `values` is of contexts by actions."""
        slots = list(values.T)
        script = []
        for left, right in self._bracket().matches:
            script.append(right_wins(slots[left], slots[right]))
            slots.append(np.where(script[-1], slots[right], slots[left]))
            slots.append(np.where(script[-1], slots[left], slots[right]))
        return np.array(script)

    def _regrets(self, problem: FiniteProblem, script: Bools) -> Regrets:
        if self.variant.name == "offset":
            return offset_tree_regrets(problem, script, self._offset)
        return weighting_regrets(problem, script, self._eliminations)

    def _bracket(self) -> Bracket:
        if self.variant.name == "offset":
            return balanced_tree(range(self.actions))
        return tournament(self.actions, self._eliminations)[0]

    @property
    def _offset(self) -> float:
        return float(self.variant.settings.get("offset", 0.5))

    @property
    def _eliminations(self) -> int:
        return int(self.variant.settings.get("eliminations", 2))


@dataclass(frozen=True)
class BoundRun(Run):
    """`ratio` is the policy regret over its bound. `rows` is the log's size, or 0 if nothing was trained."""

    theorem: str
    actions: int
    repeat: int
    case: str
    rows: int
    policy_regret: float
    base_regret: float
    bound: float
    ratio: float
    holds: bool
    cell = property(attrgetter("case", "actions", "rows", "repeat"))
    measurement = property(attrgetter("ratio"))
    order = ("algorithm", "actions", "repeat")


class BoundResults(Results[BoundRun]):
    def select(self, algorithms: Sequence[str], datasets: Sequence[str], against: str | None) -> Self:
        chosen = super().select(algorithms, (), None)
        if datasets or against:
            raise InputError("A bounds experiment has no data sets, and compares with no algorithm.")
        runs: list[Any] = [run for name in chosen.algorithms for run in self.runs if run.algorithm == name]
        return replace(chosen, runs=runs)

    def csv_files(self) -> dict[str, bytes]:
        keys = "algorithm case actions rows"
        regrets = "policy_regret base_regret bound"
        summary = []
        for key, runs in self.grouped(*keys.split()).items():
            means = [float(np.mean([getattr(run, name) for run in runs])) for name in regrets.split()]
            summary.append((*key, len(runs), *means, max(run.ratio for run in runs)))
        return {
            "runs.csv": runs_csv(f"{keys} repeat {regrets} ratio holds", self.runs),
            "summary.csv": csv_bytes(f"{keys} cases {regrets} largest_ratio", summary),
        }

    def _tables(self) -> list[TextTable]:
        groups = self.grouped("algorithm")
        ratios = [[str(k), *self._largest(runs)] for k, runs in sorted(self.grouped("actions").items())]
        by_case = self.grouped("case")
        footer = [[f"{case} only", *self._largest(by_case.get(case, []))] for case in CASES]
        footer.append(["cases", *(f"{len(runs):,}" for runs in groups.values())])
        footer.append(["breaches", *(str(sum(not run.holds for run in runs)) for runs in groups.values())])
        caption = (
            "The largest policy regret over its bound, among trained learners, deliberately wrong ones "
            "and worst cases; all are exact sums. The bounds are (k - 1) times the binary regret for the "
            "Offset Tree, the root of 2k times the squared-error regret for argmax, and 4k times the "
            "binary regret for importance weighting. A breach is a ratio above 1, or a measured base "
            "regret that differs from its closed formula."
        )
        title = f"Regret over its bound in {self.name}"
        tables = [TextTable(title, ["actions", *groups], ratios, footer, caption)]
        weighting = {name: runs for name, runs in groups.items() if runs[0].theorem == "iw"}
        factors = [[name, f"{4 * max(r.ratio for r in runs):.2f}k", "4k"] for name, runs in weighting.items()]
        if factors:
            header = ["algorithm", "largest seen", "bound"]
            caption = "Policy regret over binary regret, for k actions."
            tables.append(TextTable("The factor of importance weighting", header, factors, (), caption))
        return tables

    def _figures(self) -> dict[str, "Figure"]:
        return {"bounds": _bound_scatter(self), "learning-curve": _regret_curves(self)}

    def _largest(self, runs: list[BoundRun]) -> list[str]:
        """Each algorithm's largest ratio among these runs."""
        columns = ([run.ratio for run in runs if run.algorithm == name] for name in self.algorithms)
        return [f"{max(ratios):.3f}" if ratios else "failed" for ratios in columns]


def _bound_scatter(results: BoundResults) -> "Figure":
    from otree_cli.reports import canvas

    by_algorithm = results.grouped("algorithm")
    figure, axes = canvas.panels(list(by_algorithm))
    marks = {}
    for panel, runs in zip(axes, by_algorithm.values(), strict=True):
        (marks["regret = bound"],) = panel.plot([1e-4, 1], [1e-4, 1], color="grey", linewidth=0.8)
        for number, case in enumerate(CASES):
            points = [(run.bound, run.policy_regret) for run in runs if run.case == case and run.ratio > 0]
            (marks[case],) = panel.plot(*np.reshape(points, (-1, 2)).T, linestyle="", **canvas.style(number))
            if case != "worst":  # The worst cases are few, and must stand out.
                marks[case].set(markersize=2.2, markeredgewidth=0, alpha=0.6)
        panel.set(xscale="log", yscale="log", xlim=(1e-4, 50), ylim=(1e-4, 2), xlabel="bound")
        canvas.label_log_axis(panel.xaxis)
        canvas.label_log_axis(panel.yaxis)
        panel.set_xticks([1e-3, 0.1, 10])
    return canvas.with_legend(figure, marks, "policy regret")


def _regret_curves(results: BoundResults) -> "Figure":
    from otree_cli.reports import canvas

    trained = results.grouped("algorithm", "actions", "rows")
    sizes = sorted({run.rows for run in results.runs} - {0})
    counts = sorted({run.actions for run in results.runs})
    shown = sorted({counts[(len(counts) - 1) * third // 3] for third in range(4)})
    figure, axes = canvas.panels([f"{count} actions" for count in shown])
    lines = {}
    for panel, count in zip(axes, shown, strict=True):
        for number, name in enumerate(results.algorithms):
            run_sizes = [size for size in sizes if (name, count, size) in trained]
            means = [np.mean([run.policy_regret for run in trained[name, count, size]]) for size in run_sizes]
            (lines[name],) = panel.plot(run_sizes, means, **canvas.style(number))
        panel.set(xscale="log", ylim=(0, None), xlabel="rows in the log")
        canvas.label_log_axis(panel.xaxis)
    return canvas.with_legend(figure, lines, "mean policy regret")


class Bounds(Kind):
    needs = ("algorithms", "actions", "log_sizes")
    results_class = BoundResults

    def variants(self, spec: AlgorithmSpec, folder: Path) -> Iterator[Variant]:
        for variant in super().variants(spec, folder):
            check_choice("algorithm with a regret bound", variant.name, _SETTINGS)
            for key in variant.settings:
                check_choice("setting in a bounds experiment", key, _SETTINGS[variant.name])
            if isinstance(variant.settings.get("offset"), str):
                raise InputError("The bound is for a constant offset. Give a number.")
            resolve_learner(variant.settings.get("learner"), weighted=variant.name != "argmax")
            yield variant

    def cells(self, plan: Plan, conditions: list[Condition], listener: Listener) -> Iterator[BoundsCell]:
        config = plan.config
        sizes = tuple(sorted(set(config.log_sizes)))
        for variant in plan.variants:
            for actions in sorted(set(config.actions)):
                for repeat in range(config.repeats):
                    yield BoundsCell(config.seed, actions, repeat, sizes, variant)

    def runs(self, plan: Plan, done: Done, layout: Layout) -> Iterator[BoundRun]:
        for cell, outcome in done:
            for case in outcome["cases"]:
                yield BoundRun("", cell.variant.id, cell.variant.name, cell.actions, cell.repeat, **case)

    def faults(self, done: Done) -> Iterator[Failure]:
        for cell, outcome in done:
            if not all(case["holds"] for case in outcome["cases"]):
                yield Failure(str(cell), "the bound is broken, or the base regret differs from its formula")

    def results(self, layout: Layout, runs: list[BoundRun], curves: Curves) -> BoundResults:
        """Once any algorithm has runs, the results list only the algorithms that do."""
        names = dict.fromkeys(run.algorithm for run in runs) or layout.algorithms
        return BoundResults(layout.name, layout.method, layout.note, list(names), {}, runs)

    def read_run(self, row: Row, layout: Layout) -> BoundRun:
        name = row["algorithm"]
        case: dict[str, Any] = {"case": row["case"], "holds": row["holds"] == "True"}
        case |= {key: int(row[key]) for key in ("actions", "rows", "repeat")}
        case |= {key: float(row[key]) for key in ("policy_regret", "base_regret", "bound", "ratio")}
        return BoundRun("", name, layout.algorithms[name].name, **case)
