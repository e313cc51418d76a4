"""`simulate`: turn a labelled set into a log, which shows no label."""

from pathlib import Path

import numpy as np

from otree_cli.data.columns import Categories
from otree_cli.data.encoding import fit_encoder
from otree_cli.data.features import Column
from otree_cli.data.spelling import fold
from otree_cli.data.writing import writing_csv
from otree_cli.errors import InputError, check_choice
from otree_cli.files import replacing_text
from otree_cli.learners.feedback import Feedback
from otree_cli.reports.listener import Listener
from otree_cli.seeds import stream
from otree_cli.simulation.logging import LOGGING, REWARDS, simulate_log
from otree_cli.simulation.sources import Source, as_world
from otree_cli.simulation.worlds import World


def write_simulated_log(
    source: Source, out: Path, logging: str, rewards: str, seed: int, raw: bool, listener: Listener
) -> int:
    """CSV for a table, and Vowpal Wabbit text for sparse features. Returns the number of rows."""
    check_choice("logging policy", logging, LOGGING)
    check_choice("kind of reward", rewards, REWARDS)
    random = stream(seed, "simulate")
    world = as_world(source, random, stream("problem"))  # Another seed gives fresh rows of the same problem.
    world = world.take(random.permutation(len(world)))
    features = fit_encoder(world.features).encode(world.features)
    log = simulate_log(world, features, LOGGING[logging](), REWARDS[rewards](), random)
    if world.features.sparse is not None:
        _write_vw(world, log, out, listener)
        return len(log)
    if ".vw" in out.suffixes:
        raise InputError(f"{out}: a table's log is written as CSV. Give a name that ends in .csv.")
    own: dict[str, Column] = {
        "action": Categories(world.action_names, log.actions),
        "reward": log.rewards,
        "propensity": log.propensities,
    }
    columns = {
        f"{name}_feature" if fold(name) in own else name: column
        for name, column in world.features.columns.items()
    }
    with writing_csv(out, raw, listener.notice) as writer:
        for rows in np.array_split(np.arange(len(log)), 1 + len(log) // 20_000):
            writer.write({name: _spell(column[rows]) for name, column in (columns | own).items()})
    return len(log)


def _spell(column: Column) -> list[str]:
    if isinstance(column, Categories):
        return list(np.array([*column.names, ""], object)[column.codes])
    return ["" if value != value else repr(value).removesuffix(".0") for value in column.tolist()]


def _write_vw(world: World, log: Feedback, out: Path, listener: Listener) -> None:
    from otree_cli.data.formats.vw import spell_features

    assert world.features.sparse is not None
    names = world.action_names
    if not all(name.isascii() and name.isdecimal() for name in names):
        listener.notice(
            f"Vowpal Wabbit numbers its actions: 1 to {len(names)} stand for {', '.join(names[:20])}."
        )
        names = [str(number + 1) for number in range(len(names))]
    listener.notice(
        "The features are sparse, so the log is Vowpal Wabbit text, with a cost of minus the reward."
    )
    with replacing_text(out) as file:
        rows = zip(
            log.actions, log.rewards, log.propensities, spell_features(world.features.sparse), strict=True
        )
        for action, reward, propensity, features in rows:
            file.write(f"{names[action]}:{0 - reward:.9g}:{propensity:.12g} | {features}\n")
