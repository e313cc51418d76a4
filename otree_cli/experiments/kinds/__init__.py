"""The kinds of experiment. A new one is a module here, a line in `KINDS`, and a name in `KindName`."""

from otree_cli.experiments.config import KindName
from otree_cli.experiments.kinds import bounds, estimators, offline, online
from otree_cli.experiments.kinds.base import Kind

KINDS: dict[KindName, Kind] = {
    "offline": offline.Offline(),
    "online": online.Online(),
    "bounds": bounds.Bounds(),
    "estimators": estimators.Estimators(),
}
