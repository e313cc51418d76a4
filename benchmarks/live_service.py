"""A real `otree serve` on loopback, and a plain client for it. The tests use them too."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

JSON = {"Content-Type": "application/json"}
ROUTES = "/personalizer/v1.0"


class Client:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def send(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] = JSON
    ) -> tuple[int, Any]:
        """The status, and the answer's JSON."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        self._connection.request(method, path, data, dict(headers))
        response = self._connection.getresponse()
        return response.status, json.loads(response.read() or "null")

    def post(self, path: str, body: object = None) -> Any:
        status, answer = self.send("POST", ROUTES + path, body)
        if status >= 300:
            raise RuntimeError(f"{path} gave {status}: {answer}")
        return answer

    def health(self) -> Any:
        return self.send("GET", "/health")[1]

    def settle(self) -> Any:
        """Wait until no event is pending, and give the counts."""
        deadline = time.monotonic() + 120
        while (counts := self.health())["pending"]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The service still has {counts}.")
            time.sleep(0.01)
        return counts

    def close(self) -> None:
        self._connection.close()


class Service:
    """`command` prints its address once it listens."""

    def __init__(
        self,
        *command: object,
        key: str = "",
        before: Callable[[], None] | None = None,
        tree: Path | None = None,
    ) -> None:
        """`tree` is a checkout whose code is to run."""
        environment = os.environ | {"OTREE_API_KEY": key}
        self.process = subprocess.Popen(
            [sys.executable, *map(str, command)],
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
            preexec_fn=before,
            cwd=tree,
        )
        assert self.process.stderr
        self.output = ""
        while not (address := re.search(r"http://[\d.]+:(\d+)", self.output)):
            if not (line := self.process.stderr.readline()):
                raise RuntimeError(f"The service ended with {self.process.wait()}: {self.output}")
            self.output += line
        self.port = int(address[1])
        self.client = Client(self.port)

    @classmethod
    def on(cls, database: Path | str, options: str = "", **more: Any) -> Self:
        return cls("-m", "otree_cli", "serve", database, "--port", 0, *options.split(), **more)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.process.terminate()
        self.output += self.process.communicate()[1]
