"""`simulate`: turn a labelled set into a log, which shows no label."""

from collections.abc import Iterable

import numpy as np

from otree_cli.core.arrays import SparseRows
from otree_cli.core.errors import InputError, Listener, check_choice
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.features.columns import Categories
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Column
from otree_cli.io.csv_writing import writing_csv
from otree_cli.io.files import Output
from otree_cli.io.spelling import fold
from otree_cli.simulation.environments import Environment
from otree_cli.simulation.logging import LOGGING, check_hides_labels, simulate_log
from otree_cli.simulation.rewards import REWARDS
from otree_cli.simulation.sources import Source


def write_simulated_log(
    source: Source, out: Output, logging: str, rewards: str | None, seed: int, raw: bool, listener: Listener
) -> int:
    """Write CSV for a table, or Vowpal Wabbit text for sparse features. Returns the number of rows."""
    check_choice("logging policy", logging, LOGGING)
    traits = source.traits()
    if traits.online_only:
        raise InputError("This set is for online experiments, and gives no log.")
    rewards = traits.reward_kind(rewards, "This set")
    random = stream(seed, "simulate")
    # Another seed gives fresh rows of the same problem.
    environment = source.environment(random, stream("problem"))
    check_hides_labels(LOGGING[logging](), is_generated=environment.generated)
    if environment.action_features is None:  # A changing catalogue keeps the order of time.
        environment = environment.take(random.permutation(len(environment)))
    features = fit_encoder(environment.features).encode(environment.features)
    log, _ = simulate_log(environment, features, LOGGING[logging](), REWARDS[rewards](), random)
    if environment.features.sparse is not None:
        with out.open_text() as file:
            file.writelines(_vw_lines(environment, environment.features.sparse, log, listener))
        return len(log)
    if ".vw" in out.path.suffixes:
        raise InputError(f"{out.path}: a table's log is written as CSV. Give a name that ends in .csv.")
    feedback: dict[str, Column] = {
        "action": Categories(environment.action_names, log.actions),
        "reward": log.rewards,
        "propensity": log.propensities,
    }
    contexts = environment.features.columns
    columns = {f"{name}_feature" if fold(name) in feedback else name: contexts[name] for name in contexts}
    with writing_csv(out, raw, listener.notice) as writer:
        for rows in np.array_split(np.arange(len(log)), 1 + len(log) // 20_000):
            writer.write({name: _spell(column[rows]) for name, column in (columns | feedback).items()})
    return len(log)


def _spell(column: Column) -> list[str]:
    if isinstance(column, Categories):
        return list(np.array([*column.names, ""], object)[column.codes])
    return ["" if value != value else repr(value).removesuffix(".0") for value in column.tolist()]


def _vw_lines(environment: Environment, rows: SparseRows, log: Log, listener: Listener) -> Iterable[str]:
    from otree_cli.io.formats.vw import spell_examples, spell_features

    costs = (f"{0 - r:.9g}:{p:.12g}" for r, p in zip(log.rewards, log.propensities, strict=True))
    labels = zip(log.actions.tolist(), costs, strict=True)
    sign = "with a cost of minus the reward"
    if environment.action_features:
        listener.notice(f"The actions have features, so the log is multi-line text, {sign}.")
        return spell_examples(rows, environment.action_features, labels)
    names = environment.action_names
    if not all(name.isascii() and name.isdecimal() for name in names):
        shown = ", ".join(names[:20])
        listener.notice(f"Vowpal Wabbit numbers its actions: 1 to {len(names)} stand for {shown}.")
        names = [str(number + 1) for number in range(len(names))]
    listener.notice(f"The features are sparse, so the log is Vowpal Wabbit text, {sign}.")
    lines = zip(labels, spell_features(rows), strict=True)
    return (f"{names[action]}:{cost} | {features}\n" for (action, cost), features in lines)
