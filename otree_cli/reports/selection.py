"""Choose what an experiment's tables and figures show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from otree_cli.core.errors import InputError, check_choice
from otree_cli.reports.bounds import BoundResults
from otree_cli.reports.result_files import AnyResults
from otree_cli.reports.results import Results, SweepPoint


def select(
    results: AnyResults,
    algorithms: Sequence[str] = (),
    datasets: Sequence[str] = (),
    against: str | None = None,
) -> AnyResults:
    """In the order given; none means all. A sweep's name stands for all of its settings.

    `against` is the algorithm that the others are compared with. A name that the results lack is an error.
    """
    sweeps = results.sweeps if isinstance(results, Results) else {}
    algorithms = _expand(algorithms, results.algorithms, sweeps)
    if isinstance(results, BoundResults):
        if datasets or against:
            raise InputError("A bounds experiment has no data sets, and compares with no algorithm.")
        return replace(results, runs=[r for name in algorithms for r in results.runs if r.algorithm == name])
    known = results.references if isinstance(results, Results) else results.ips_rmse
    for name in datasets:
        check_choice("data set", name, known)
    datasets = datasets or list(known)
    if not isinstance(results, Results):
        if against is not None:
            check_choice("estimator to compare with", against, algorithms)
        return replace(
            results,
            algorithms=algorithms,
            ips_rmse={name: results.ips_rmse[name] for name in datasets},
            runs=[run for run in results.runs if run.algorithm in algorithms and run.dataset in datasets],
            against=against,
        )
    chosen = replace(
        results,
        algorithms=algorithms,
        references={name: results.references[name] for name in datasets},
        overlaps={name: results.overlaps[name] for name in datasets},
        sweeps={name: point for name, point in sweeps.items() if name in algorithms},
        runs=[run for run in results.runs if run.algorithm in algorithms and run.dataset in datasets],
        against=against,
    )
    if against is not None:
        check_choice("algorithm to compare with", against, chosen.columns)
    return chosen


def _expand(names: Sequence[str], known: Sequence[str], sweeps: Mapping[str, SweepPoint]) -> list[str]:
    members = {name: [name] for name in known}
    for name, point in sweeps.items():
        members.setdefault(point.group, []).append(name)
    for name in names:
        check_choice("algorithm", name, members)
    return list(dict.fromkeys(member for name in names or known for member in members[name]))
