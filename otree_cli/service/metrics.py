"""What `GET /metrics` gives, in Prometheus's text format."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from otree_cli.service.live_loop import LiveLoop

_RECENT = 10_000
"""Shares and the mean reward are of so many decisions. They are read from the database."""
_MOST_ACTIONS = 20
_OTHERS = ""
"""The label of the other actions together. No action has this id."""
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    def __init__(self, loop: LiveLoop) -> None:
        self._loop = loop
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "otree_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self._latency = Histogram(
            "otree_request_seconds", "The latency of answers.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._series: dict[tuple[str, int], tuple[Counter, Histogram]] = {}
        registry.register(self)

    def count(self, route: str, status: int, seconds: float) -> None:
        if not (series := self._series.get((route, status))):
            series = self._requests.labels(route, status), self._latency.labels(route)
            self._series[route, status] = series
        series[0].inc()
        series[1].observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        store = self._loop.store
        served = self._loop.served
        policy = {"policy_id": served.id, "algorithm": served.ranker.decider.algorithm}
        yield InfoMetricFamily("otree_policy", "The policy in use.", policy)
        yield GaugeMetricFamily("otree_events", "Events in the database.", store.counts["ranked"])
        yield GaugeMetricFamily(
            "otree_pending_events", "Events that wait for a reward.", store.counts["pending"]
        )
        yield GaugeMetricFamily(
            "otree_learned_events", "Events that this policy has learned.", served.learned
        )
        yield CounterMetricFamily(
            "otree_late_rewards", "Rewards that came after the wait.", store.counts["late"]
        )

        logged = "SELECT reward FROM events WHERE number <= ? AND clock NOT NULL ORDER BY number DESC LIMIT ?"
        mean = store.scalar(f"SELECT avg(reward) FROM ({logged})", store.settled, _RECENT)
        about = f"Of the last {_RECENT:,} decisions whose wait has ended."
        yield GaugeMetricFamily("otree_mean_reward", about, float("nan") if mean is None else mean)

        recent = "SELECT action FROM events ORDER BY number DESC LIMIT ?"
        counted = store.connection.execute(
            f"SELECT action, count(*) FROM ({recent}) GROUP BY action", (_RECENT,)
        )
        counts = Tally(dict(counted))
        shown = dict(counts.most_common(_MOST_ACTIONS))
        if len(counts) > len(shown):
            shown[_OTHERS] = counts.total() - sum(shown.values())
        about = (
            f"Of the last {_RECENT:,} decisions. All but the {_MOST_ACTIONS} commonest share an empty label."
        )
        shares = GaugeMetricFamily("otree_action_share", about, labels=["action"])
        for action, count in shown.items():
            shares.add_metric([action], count / counts.total())
        yield shares
