import asyncio
import contextlib
import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from otree_cli.service import live_loop, store
from otree_cli.service.live_loop import LiveLoop
from otree_cli.service.orders import Orders
from otree_cli.service.policies import start_from_file, start_from_nothing
from otree_cli.service.routes import App
from otree_cli.service.writer import serving

WAIT = 100
NOON = 1_717_243_200  # 1 June 2024, in UTC.


class Live:
    """The service in this process, with no socket, and a clock that the test moves."""

    def __init__(
        self, name="live.db", *, policy=None, algo=None, keys=(), force=False, stated=True, **options
    ):
        """Unless it is `stated` not to, it gives the database the options that most tests want."""
        start = start_from_file(Path(policy)) if policy else start_from_nothing(algo) if algo else None
        usual = {"epsilon": 0.3, "reward_wait": WAIT, "frozen": False} if stated else {}
        self.notices = []
        self._stack = contextlib.ExitStack()
        opened = serving(Path(name), start, usual | options, force, self.notices.append)
        self.store, self.learner = self._stack.enter_context(opened)
        self.loop = LiveLoop(self.store, self.learner, self.notices.append)
        self.app = App(self.loop, keys)
        self.runner = self._stack.enter_context(asyncio.Runner())

    async def call(self, path, body=b"", method="POST", version="1.1", **headers):
        sent = {"host": "127.0.0.1:8000", "content_type": "application/json"} | headers
        pairs = [
            (key.replace("_", "-").encode(), own.encode()) for key, own in sent.items() if own is not None
        ]
        path = path if path.startswith("/") else f"/personalizer/v1.0/{path}"
        scope = {
            "type": "http",
            "method": method,
            "http_version": version,
            "path": unquote(path),
            "headers": pairs,
            "query_string": b"",
        }
        messages = []

        async def receive():
            return {
                "type": "http.request",
                "body": body if isinstance(body, bytes) else json.dumps(body).encode(),
            }

        async def send(message):
            messages.append(message)

        await self.app(scope, receive, send)
        text = messages[1]["body"].decode()
        return messages[0]["status"], text if text.startswith("#") else json.loads(text or "null")

    def send(self, *arguments, **headers):
        return self.runner.run(self.call(*arguments, **headers))

    def rank(self, context=None, actions=("a", "b"), **more):
        listed = [
            {"id": name, "features": [actions[name]] if isinstance(actions, dict) else []} for name in actions
        ]
        status, answer = self.send("rank", {"contextFeatures": [context or {}], "actions": listed, **more})
        assert status == 201, answer
        return answer

    def page(self, slots, context=None, actions="abcd", **more):
        """`slots` maps each slot's id to its baseline action, or to the slot's other keys."""
        slots = [
            {"id": name, **(slot if isinstance(slot, dict) else {"baselineAction": slot})}
            for name, slot in slots.items()
        ]
        listed = [{"id": name} for name in actions]
        body = {"contextFeatures": [context or {}], "actions": listed, "slots": slots, **more}
        status, answer = self.send("multislot/rank", body)
        assert status == 201, answer
        return answer["eventId"], {slot["id"]: slot["rewardActionId"] for slot in answer["slots"]}

    def reward_slots(self, event_id, values):
        rewards = [{"slotId": slot, "value": value} for slot, value in values.items()]
        assert self.send(f"multislot/events/{event_id}/reward", {"reward": rewards}) == (204, None)

    def admin(self, command, *arguments):
        """Run a function of `otree admin` on another thread, and carry out its orders."""
        orders = Orders(self.store, self.learner)
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(command, self.store.path, *arguments)
            while not result.done():
                if not self.runner.run(orders.carry_out_next()):
                    time.sleep(0.002)
        return result.result()

    def chances(self, *arguments, **more):
        return {own["id"]: own["probability"] for own in self.rank(*arguments, **more)["ranking"]}

    def reward(self, event_id, value=1):
        assert self.send(f"events/{event_id}/reward", {"value": value}) == (204, None)

    def play(self, rounds, world):
        """`world` gives a context, the actions and the one that pays."""
        for number in range(rounds):
            context, actions, best = world()
            if (answer := self.rank(context, actions))["rewardActionId"] == best:
                self.reward(answer["eventId"])
            if number % 50 == 49:
                self.wait()
        self.wait()

    def wait(self, seconds=WAIT):
        self.store._started -= seconds
        while self.loop.learn_due():
            pass

    @property
    def health(self):
        return self.send("/health", method="GET")[1]

    def kill(self):
        self._stack.close()

    def stop(self):
        self.loop.close()
        self.kill()


@pytest.fixture
def live(monkeypatch):
    """Its clock starts at a fixed moment, since the times of events become features of the log."""
    ticks = itertools.count(NOON * 10**9, 10**6)
    clock = SimpleNamespace(
        time=lambda: next(ticks) / 1e9, time_ns=lambda: next(ticks), monotonic=time.monotonic
    )
    for module in (live_loop, store):
        monkeypatch.setattr(module, "time", clock)
    started = []
    yield lambda *arguments, **options: started.append(Live(*arguments, **options)) or started[-1]
    for own in started:
        own.kill()


@pytest.fixture
def segments():
    def world():
        segment = random.choice("ab")
        return {"user": {"segment": segment, "age": random.randint(18, 80)}}, ("a", "b", "c"), segment

    return world
