"""The report of `fit` and `evaluate`: its figures with their conclusion, also as JSON and as tables."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from otree_cli.evaluation.conclusion import findings
from otree_cli.evaluation.report_data import ReportData

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Report(ReportData):
    """A policy's value, in the user's units. Gains are positive where the policy is better, for costs too."""

    @property
    def conclusion(self) -> str:
        return " ".join(findings(self))

    def to_json(self) -> dict[str, Any]:
        """What --json prints. Where there is no estimate, an interval's three numbers are null."""
        content: dict[str, Any] = asdict(self, dict_factory=_without_nan)
        if not self.has_estimates:
            _blank_intervals({key: part for key, part in content.items() if key != "logged"})
        content["best_constant"]["action"] = content.pop("best_action")
        content["notes"]["dm"] = "The direct method's interval ignores model bias."
        return content | {"conclusion": self.conclusion}

    def to_frames(self) -> dict[str, "DataFrame"]:
        """The tables `estimates`, `actions` and `curve`."""
        import pandas as pd

        content = self.to_json()
        values = content["estimates"] | {key: content[key] for key in ("logged", "gain", "gain_over_logged")}
        actions = pd.DataFrame(content["actions"]).set_index("action")
        actions["share"] = pd.Series(self.action_shares)
        columns = {"effects": ["effect", "low", "high"], "lifts": ["lift", "lift_low", "lift_high"]}
        for key, names in columns.items():
            known = {action: list(interval.values()) for action, interval in content[key].items() if interval}
            actions = actions.join(pd.DataFrame(known, names, dtype=float).T)
        points = self.curve.points if self.curve else ()
        rows = [(p.spend, p.gain.value, p.gain.low, p.gain.high, p.random) for p in points]
        curve = pd.DataFrame(rows, columns=["spend", "gain", "low", "high", "random"])
        return {"estimates": pd.DataFrame(values).T, "actions": actions, "curve": curve}


def _blank_intervals(content: object) -> None:
    if isinstance(content, dict):
        if content.keys() == {"value", "low", "high"} and not isinstance(content["value"], dict):
            content.update(dict.fromkeys(content))
        content = list(content.values())
    for part in content if isinstance(content, list) else ():
        _blank_intervals(part)


def _without_nan(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value if value == value else None for key, value in pairs}
