"""The kinds of experiment. A new one is a module here and a line in `KINDS`."""

from otree_cli.experiments.kinds import bounds, estimators, offline, online
from otree_cli.experiments.kinds.base import Kind

KINDS: dict[str, Kind] = {
    "offline": offline.Offline(),
    "online": online.Online(),
    "bounds": bounds.Bounds(),
    "estimators": estimators.Estimators(),
}
