"""Made-up live traffic whose expected rewards are known, and Vowpal Wabbit as a player of it.

A seed draws the world as well as its events. The held-out worlds, at the end, must set no default.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy.special import expit

from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import Random, stream

Features: TypeAlias = Mapping[str, Any]
Actions: TypeAlias = Mapping[Hashable, Features]
EVENTS = 5000


class Event(NamedTuple):
    """A request, with each action's expected reward and the reward that it would get this time."""

    context: Features
    actions: Actions
    means: dict[Hashable, float]
    rewards: dict[Hashable, float]

    @classmethod
    def of(cls, context: Features, actions: Actions, means: Floats, rewards: Floats) -> "Event":
        means_by_id = dict(zip(actions, means.tolist(), strict=True))
        rewards_by_id = dict(zip(actions, rewards.tolist(), strict=True))
        return cls(context, actions, means_by_id, rewards_by_id)


World: TypeAlias = Callable[[Random], Iterator[Event]]


class Player(Protocol):
    def decide(self, context: Features, *, actions: Actions) -> tuple[Hashable, float]: ...

    def learn(
        self, context: Features, action: Hashable, reward: float, propensity: float, *, actions: Actions
    ) -> object: ...


def draw_events(world: World, seed: int) -> list[Event]:
    return list(world(stream("traffic", world.__name__, seed)))


def play(player: Player, events: Iterable[Event]) -> list[Hashable]:
    """The actions that the player chose. It learns each reward before the next event."""
    chosen = []
    for context, actions, _, rewards in events:
        action, propensity = player.decide(context, actions=actions)
        player.learn(context, action, rewards[action], propensity, actions=actions)
        chosen.append(action)
    return chosen


def score(chosen: Sequence[Hashable], events: Sequence[Event]) -> float:
    """(earned - random) / (optimal - random), in expected rewards over all the events."""
    earned = sum(event.means[action] for action, event in zip(chosen, events, strict=True))
    at_random = sum(fmean(event.means.values()) for event in events)
    optimal = sum(max(event.means.values()) for event in events)
    return (earned - at_random) / (optimal - at_random)


PEER_SETTINGS = (
    "--epsilon 0.05",
    "--squarecb",
    "--squarecb --gamma_scale 100",
    "--squarecb --gamma_scale 100 -l 0.1",
    "--squarecb --gamma_scale 0.3 -l 20",
)
CONSTANT_RATE_SETTINGS = tuple(
    f"{exploration} --power_t 0 -l {rate}"
    for exploration in ("--epsilon 0.05", "--squarecb", "--squarecb --gamma_scale 100")
    for rate in (0.1, 0.3, 1, 3)
)
"""For the worlds that change, where a falling learning rate may hold Vowpal Wabbit back."""


class VowpalWabbit:
    """`learn` labels the text that `decide` wrote, so the two calls must alternate."""

    def __init__(self, setting: str, seed: int) -> None:
        from vowpalwabbit import Workspace

        self._workspace = Workspace(f"--quiet --cb_explore_adf -q UA {setting}")
        self._draws = random.Random(seed)
        self._example: list[str] = []
        self._position = 0

    def decide(self, context: Features, *, actions: Actions) -> tuple[Hashable, float]:
        self._example = [f"shared |U {vw_text(context)}"]
        self._example += [f"|A id={action} {vw_text(features)}" for action, features in actions.items()]
        chances = self._workspace.predict(self._example)
        [self._position] = self._draws.choices(range(len(chances)), chances)
        return list(actions)[self._position], chances[self._position]

    def learn(
        self, context: Features, action: Hashable, reward: float, propensity: float, *, actions: Actions
    ) -> None:
        line = 1 + self._position
        self._example[line] = f"0:{-reward}:{propensity} {self._example[line]}"
        self._workspace.learn(self._example)


def vw_text(features: Features) -> str:
    """A list of words becomes a set of features, and a list of numbers a feature for each position."""
    tokens = []
    for name, value in features.items():
        if isinstance(value, str):
            tokens.append(f"{name}={value}")
        elif not isinstance(value, list):
            tokens.append(f"{name}:{value}")
        elif value and isinstance(value[0], str):
            tokens += [f"{name}={word}" for word in value]
        else:
            tokens += [f"{name}{position}:{number}" for position, number in enumerate(value)]
    return " ".join(tokens)


def _successes(chances: Floats, draws: Random) -> Floats:
    return 1.0 * (draws.random_sample(len(chances)) < chances)


def _without_features(names: Iterable[str]) -> Actions:
    return {name: {} for name in names}


def clicks(draws: Random) -> Iterator[Event]:
    """No context. The click rates of five banners run from 2% to 4%."""
    banners = [f"banner{number}" for number in range(5)]
    rates = np.array([0.02, 0.025, 0.03, 0.035, 0.04])
    draws.shuffle(rates)
    for _ in range(20_000):
        yield Event.of({}, _without_features(banners), rates, _successes(rates, draws))


class Article(NamedTuple):
    name: str
    topic: int
    length: int
    quality: float


class NewsSite:
    """A front page of 20 articles. A reader's segment favours topics, and a device favours a length."""

    PAGE = 20
    SEGMENTS = 4
    TOPICS = 5
    DEVICES = 3
    COUNTRIES = 5
    LENGTHS = ("short", "long")

    def __init__(self, draws: Random) -> None:
        self._draws = draws
        self._length_effects = draws.normal(0, 0.4, (self.DEVICES, len(self.LENGTHS)))
        self._page: deque[Article] = deque(maxlen=self.PAGE)
        self._published = 0
        self.draw_tastes()
        for _ in range(self.PAGE):
            self.publish()

    def draw_tastes(self) -> None:
        self._topic_effects = self._draws.normal(0, 0.8, (self.SEGMENTS, self.TOPICS))

    def publish(self) -> None:
        """Add an article, which pushes the oldest off a full page."""
        topic = self._draws.randint(self.TOPICS)
        length = self._draws.randint(len(self.LENGTHS))
        quality = self._draws.normal(0, 0.3)
        self._page.append(Article(f"article{self._published}", topic, length, quality))
        self._published += 1

    def visit(self, user: int | None = None) -> Event:
        """A known `user` keeps to one segment, and the context names the user in the segment's place."""
        segment = self._draws.randint(self.SEGMENTS) if user is None else user % self.SEGMENTS
        device = self._draws.randint(self.DEVICES)
        country = self._draws.randint(self.COUNTRIES)
        reader = {"segment": f"s{segment}"} if user is None else {"user": f"u{user}"}
        context = {**reader, "device": f"d{device}", "country": f"c{country}"}
        actions: Actions = {
            article.name: {"topic": f"t{article.topic}", "length": self.LENGTHS[article.length]}
            for article in self._page
        }
        _, topics, lengths, qualities = zip(*self._page, strict=True)
        appeal = self._topic_effects[segment, topics] + self._length_effects[device, lengths]
        rates = expit(appeal + qualities - 2.6)
        return Event.of(context, actions, rates, _successes(rates, self._draws))


def news(draws: Random) -> Iterator[Event]:
    site = NewsSite(draws)
    for _ in range(EVENTS):
        yield site.visit()


def fresh_news(draws: Random) -> Iterator[Event]:
    """A new article comes before one visit in 20."""
    site = NewsSite(draws)
    for _ in range(EVENTS):
        if draws.random_sample() < 0.05:
            site.publish()
        yield site.visit()


def changed_news(draws: Random) -> Iterator[Event]:
    """The readers' tastes are drawn anew half-way. It is a change to tune on, and is not in `WORLDS`."""
    site = NewsSite(draws)
    for number in range(EVENTS):
        if number == EVENTS // 2:
            site.draw_tastes()
        yield site.visit()


def router(draws: Random) -> Iterator[Event]:
    """A prompt's embedding hints at its subject and difficulty. A model earns 1 if right, less its price."""
    models = ("tiny", "small", "medium", "large")
    prices = np.array([0.01, 0.06, 0.15, 0.35])
    subjects = 8
    width = 256
    skills = draws.normal([-0.3, 0.3, 1.0, 2.2], 1, (subjects, len(models)))
    common_axis, difficulty_axis, *subject_axes = draws.normal(0, 1 / 16, (2 + subjects, width))
    for _ in range(EVENTS):
        subject = draws.randint(subjects)
        difficulty = draws.normal()
        centre = 0.6 * (common_axis + subject_axes[subject]) + 0.25 * difficulty * difficulty_axis
        embedding = draws.normal(centre, 1 / 32)
        embedding /= np.linalg.norm(embedding)
        context = {"embedding": embedding.round(5).tolist()}
        chances = expit(skills[subject] - 1.2 * difficulty)
        rewards = _successes(chances, draws) - prices
        yield Event.of(context, _without_features(models), chances - prices, rewards)


def offers(draws: Random) -> Iterator[Event]:
    """A reward is the money that a customer spends on one of six offers. Age and spend are not scaled."""
    names = [f"offer{number}" for number in range(6)]
    segment_effects = draws.normal(-1.5, 0.6, (4, len(names)))
    slopes = draws.normal(0, 0.4, (len(names), 2))
    mean_orders = draws.uniform(80, 250, len(names))
    for _ in range(EVENTS):
        segment = draws.randint(len(segment_effects))
        age = draws.randint(18, 80)
        spend = round(draws.lognormal(6, 0.7), 2)
        context = {"segment": f"s{segment}", "age": age, "spend": spend}
        scaled = np.clip([(age - 48.5) / 18, (spend - 515) / 410], -2, 2)
        chances = expit(segment_effects[segment] + slopes @ scaled)
        orders = draws.uniform(0, 2 * mean_orders)
        rewards = _successes(chances, draws) * orders
        yield Event.of(context, _without_features(names), chances * mean_orders, rewards)


# The held-out worlds. Whoever tunes a learner should not read on.


def _zipf(count: int) -> Floats:
    weights = 1 / np.arange(1.0, count + 1)
    return weights / float(weights.sum())


def help_desk(draws: Random) -> Iterator[Event]:
    """One of ten guides is suggested for a tagged ticket, and earns 1 if the customer then closes it.

    The tags hint at a hidden problem. Guides help most with their own problem, and long ones suit
    customers of long standing. Some of the 200 companies seldom read a guide at all.
    """
    problems = 6
    guides = 10
    words = 60
    companies = 200
    tag_chances = 0.7 * draws.dirichlet(np.full(words, 0.08), problems) + 0.3 * _zipf(words)
    subjects = np.arange(guides) % problems
    fits = draws.normal(0, 0.4, (problems, guides)) + 1.6 * (subjects == np.arange(problems)[:, None])
    guide_tags = [np.argsort(-tag_chances[subject] * draws.uniform(size=words))[:3] for subject in subjects]
    minutes = draws.randint(2, 15, guides)
    company_effects = draws.normal(-2.2, 0.6, companies)
    for _ in range(8000):
        problem = draws.choice(problems, p=_zipf(problems))
        company = draws.choice(companies, p=_zipf(companies))
        tags = draws.choice(words, draws.randint(1, 6), replace=False, p=tag_chances[problem])
        days = int(draws.lognormal(5, 1.3))
        context = {"tags": [f"w{tag}" for tag in tags], "company": f"c{company}", "account_days": days}
        actions: Actions = {
            f"guide{guide}": {"tags": [f"w{tag}" for tag in guide_tags[guide]], "minutes": int(length)}
            for guide, length in enumerate(minutes)
        }
        patience = 0.06 * math.tanh(math.log1p(days) - 5)
        chances = expit(company_effects[company] + fits[problem] + patience * (minutes - 8))
        yield Event.of(context, actions, chances, _successes(chances, draws))


def deliveries(draws: Random) -> Iterator[Event]:
    """An order goes to one of three to six carriers, each with its own quote. The cost is in money.

    It is the price, plus 0.2 for each minute on the way, plus a refund of 15 if the order goes wrong.
    Carriers differ in how much they understate the time, in rush hours, with weight, and by zone.
    """
    carriers = 8
    zones = 120
    vehicles = ("bike", "scooter", "van")
    vehicle_of = np.arange(carriers) % len(vehicles)
    fees = draws.uniform(3, 5, carriers)
    understatements = draws.lognormal(0.1, 0.15, carriers)
    rush_delays = np.array([0.05, 0.2, 0.5])[vehicle_of]
    weight_limits = np.array([4, 10, 50])[vehicle_of]
    district_delays = draws.normal(0, 0.1, (6, carriers))
    zone_delays = draws.normal(district_delays[draws.randint(6, size=zones)], 0.07)
    for _ in range(6000):
        zone = draws.choice(zones, p=_zipf(zones))
        hour = draws.randint(7, 23)
        distance = round(draws.lognormal(1.1, 0.5), 1)
        weight = round(draws.lognormal(0.8, 0.9), 1)
        context = {"zone": f"z{zone}", "hour": hour, "km": distance, "kg": weight}
        free = np.sort(draws.choice(carriers, draws.randint(3, 7), replace=False))
        prices = ((fees[free] + 0.6 * distance) * draws.lognormal(0, 0.12, len(free))).round(2)
        quotes = (draws.uniform(5, 18, len(free)) + 3.5 * distance).round()
        actions: Actions = {
            f"carrier{carrier}": {"vehicle": vehicles[vehicle_of[carrier]], "price": price, "minutes": quote}
            for carrier, price, quote in zip(free, prices.tolist(), quotes.tolist(), strict=True)
        }
        rush = math.exp(-((hour - 8.5) ** 2) / 2) + math.exp(-((hour - 17.5) ** 2) / 3)
        slowness = understatements * np.exp(zone_delays[zone]) * (1 + rush * rush_delays)
        minutes = quotes * slowness[free]
        risks = 0.02 + 0.25 * expit(4 * np.log((weight + 0.1) / weight_limits[free]))
        mean_costs = prices + 0.2 * minutes + 15 * risks
        costs = prices + 0.2 * draws.gamma(12, minutes / 12) + 15 * _successes(risks, draws)
        yield Event.of(context, actions, -mean_costs, -costs.round(2))


def notifications(draws: Random) -> Iterator[Event]:
    """An app sends one of eight messages, and earns 1 if it is opened.

    Each message has a best hour, and a best time since the last visit. Somewhere in the middle, a new
    season changes how well each message does overall. What the users' interests favour stays as it was.
    """
    names = [f"message{number}" for number in range(8)]
    platforms = ("android", "ios", "web")
    interests = 15
    events = 10_000
    change = draws.randint(4000, 6000)
    popularity = draws.normal(0, 0.5, len(names))
    interest_effects = draws.normal(0, 0.3, (interests, len(names)))
    platform_effects = draws.normal([[0.2], [0.0], [-0.5]], 0.15, (len(platforms), len(names)))
    best_hours = draws.uniform(7, 22, len(names))
    best_log_absences = draws.uniform(0, 4, len(names))
    for number in range(events):
        if number == change:
            leader = popularity.argmax()
            popularity = draws.normal(0, 0.5, len(names))
            popularity[leader] = popularity.min()
        platform = draws.choice(len(platforms), p=[0.5, 0.4, 0.1])
        liked = draws.choice(interests, draws.randint(5), replace=False, p=_zipf(interests))
        hour = draws.randint(6, 24)
        days_away = int(draws.lognormal(1.5, 1.2))
        context = {
            "platform": platforms[platform],
            "interests": [f"i{interest}" for interest in liked],
            "hour": hour,
            "days_away": days_away,
        }
        absence = math.log1p(days_away)
        timing = 0.3 * np.cos(2 * np.pi * (hour - best_hours) / 24)
        timing += 0.6 * np.exp(-((absence - best_log_absences) ** 2) / 2)
        taste = platform_effects[platform] + interest_effects[liked].sum(axis=0)
        chances = expit(popularity + taste + timing - 0.3 * absence - 2)
        yield Event.of(context, _without_features(names), chances, _successes(chances, draws))


TUNED: list[World] = [clicks, news, fresh_news, router, offers]
HELD_OUT: list[World] = [help_desk, deliveries, notifications]
WORLDS = TUNED + HELD_OUT
CHANGING: list[World] = [fresh_news, notifications]


def peer_settings(world: World) -> tuple[str, ...]:
    return PEER_SETTINGS + CONSTANT_RATE_SETTINGS if world in CHANGING else PEER_SETTINGS
