"""The real command, on loopback."""

import asyncio
import contextlib
import re
import select
import shutil
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from azure.ai.personalizer import PersonalizerClient
from azure.cognitiveservices import personalizer as older
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import HttpResponseError
from msrest.authentication import CognitiveServicesCredentials
from starlette.applications import Starlette

from benchmarks.live_operation import survive
from benchmarks.live_service import Service
from otree_cli.service.server import run

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_microsofts_clients_rank_reward_and_activate():
    with Service.on("live.db", "--reward-wait 0.2", key="old, secret") as service:
        address = f"http://127.0.0.1:{service.port}"
        actions = [{"id": name, "features": [{"kind": name}]} for name in ["tea", "juice"]]
        request = {"actions": actions, "contextFeatures": [{"time": "morning"}], "deferActivation": True}
        client = PersonalizerClient(address, AzureKeyCredential("secret"))
        answer = client.rank(request | {"excludedActions": ["juice"]})
        assert answer["rewardActionId"] == "tea"
        client.reward(answer["eventId"], {"value": 0.5})
        client.activate(answer["eventId"])
        with pytest.raises(HttpResponseError, match=r"\(BadRequest\) actions"):
            client.rank({"actions": []})
        with pytest.raises(HttpResponseError, match="must hold the service's key"):
            PersonalizerClient(address, AzureKeyCredential("wrong")).rank(request)

        slots = [
            {"id": f"slot {name}", "baselineAction": name, "features": [{}]} for name in ["tea", "juice"]
        ]
        answer = client.rank_multi_slot(request | {"slots": slots})
        assert {slot["rewardActionId"] for slot in answer["slots"]} == {"tea", "juice"}
        client.reward_multi_slot(answer["eventId"], {"reward": [{"slotId": "slot juice", "value": 0.25}]})
        client.activate_multi_slot(answer["eventId"])

        client = older.PersonalizerClient(address, CognitiveServicesCredentials("secret"))
        listed = [older.models.RankableAction(**action) for action in actions]
        answer = client.rank(
            older.models.RankRequest(actions=listed, event_id="visit/2", defer_activation=True)
        )
        assert answer.ranking[0].id == answer.reward_action_id
        client.events.reward(answer.event_id, 1)
        client.events.activate(answer.event_id)
        with pytest.raises(older.models.ErrorResponseException, match="at least 1"):
            client.rank(older.models.RankRequest(actions=[]))
        assert service.client.settle() == {"ranked": 3, "pending": 0, "late": 0, "learned": 3}
    assert service.process.returncode == 0
    with contextlib.closing(sqlite3.connect("live.db")) as connection:
        assert connection.execute("SELECT reward FROM events").fetchall() == [(0.5,), (0,), (0.25,), (1,)]
        assert connection.execute("SELECT learned FROM policies").fetchall() == [(3,)]


HALVES = [b"", b"POST /personalizer/rank HTTP/1.1\r\nHost: loc"]
HALVES.append(HALVES[1] + b"alhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
IMPATIENT = """
from otree_cli.cli.main import main
from otree_cli.service import server
server._PATIENCE_SECONDS = 0.6
server._GRACE_SECONDS = 0.1
main()
"""


@pytest.mark.slow
def test_half_sent_requests_time_out_and_do_not_spoil_a_stop():
    with (
        contextlib.ExitStack() as stack,
        Service("-c", IMPATIENT, "serve", "live.db", "--port", 0) as service,
    ):

        def half_sent(text):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 30))
            connection.sendall(text)
            return connection

        waiting = list(map(half_sent, HALVES))
        while waiting:
            assert service.client.health()  # A connection that is in use stays open.
            for connection in select.select(waiting, [], [], 0.05)[0]:
                with contextlib.suppress(ConnectionResetError):
                    assert connection.recv(1) == b""
                waiting.remove(connection)
        half_sent(HALVES[2])
        service.client.health()
    printed = [line for line in service.output.splitlines() if not line.startswith("Busy: compiling")]
    assert (service.process.returncode, len(printed)) == (0, 1)


@pytest.mark.parametrize("seconds", [0, 0.2])
def test_a_failure_in_the_background_stops_the_service(seconds):
    async def fail():
        await asyncio.sleep(seconds)
        raise RuntimeError("no more learning")

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(RuntimeError, match="no more"):
        run(Starlette(), listener, fail)


@pytest.mark.slow
def test_admin_commands_and_a_kill_under_load_lose_nothing():
    found = survive(Path("live.db"), deploys=1, kills=1, seconds=1.5)
    assert (found.refused, found.lost, found.changed_answers) == (0, 0, 0)
    assert found.learned == found.stored >= found.events > 0
    assert found.mean_gap < 1e-9


@pytest.mark.skipif(not shutil.which("curl") or not shutil.which("bash"), reason="it needs curl and bash")
@pytest.mark.slow
def test_the_page_from_an_empty_folder_to_a_verdict():
    start, *blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/serving.md").read_text("utf-8"), re.DOTALL)
    _, _, database, *options = start.split()
    with Service.on(database, " ".join(options)) as service:
        commands = "".join(blocks).replace(":8000", f":{service.port}")
        script = f'otree() {{ "{sys.executable}" -m otree_cli "$@"; }}\n{commands}'
        printed = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True).stdout
    assert '"rewardActionId"' in printed
    assert "A gain was shown: the service earns" in printed
    assert "A gain was shown: the policy beats" in printed
    assert re.search(r"thompson is in use again, in place of rule-\w{8}", printed)
    assert "Erased 1 event(s) whose 'event_id' is 'visit-7'" in printed
