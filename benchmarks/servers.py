"""Starts Handrail and OpenHands as servers on loopback, and calls their APIs."""

import json
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks import BenchmarkError
from benchmarks.contenders import DIRECT, OPENHANDS, LaunchCommand, handrail_settings
from benchmarks.model import API_KEY, MODEL, ModelServer, task
from benchmarks.report import BenchmarkContext
from benchmarks.trial import Spawn, process_spawner

KEY = "a-key-for-the-benchmark"


@dataclass
class Server:
    """A server process under measurement, with a client for its HTTP API."""

    folder: Path
    model: ModelServer
    spawn: Spawn
    port: int = 0
    ready_seconds: float = 0

    def call_api(self, path: str, body: object = None) -> Any:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        try:
            data = None if body is None else json.dumps(body)
            connection.request("POST" if data else "GET", path, data, headers)
            content = (response := connection.getresponse()).read()
        finally:
            connection.close()
        if response.status >= 400:
            raise BenchmarkError(f"{path} answered {response.status}: {content[:300]!r}")
        return json.loads(content)

    def workspace(self) -> str:
        return tempfile.mkdtemp(dir=self.folder / "workspaces")

    def _launch(self, command: list[str | Path], variables: dict[str, str], probe: str) -> None:
        (self.folder / "workspaces").mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        launch = LaunchCommand([*command, "--port", str(self.port)], variables)
        began, process = time.perf_counter(), self.spawn(launch, self.folder)

        def is_ready() -> bool:
            if process.poll() is not None:
                raise BenchmarkError(f"it exited with {process.returncode}")
            with suppress(OSError):
                return self.call_api(probe) is not None
            return False

        self.model.wait(is_ready)
        self.ready_seconds = time.perf_counter() - began


class HandrailServer(Server):
    """A running Handrail gateway."""

    @property
    def settings(self) -> dict[str, str]:
        ours = {"HANDRAIL_API_KEY": KEY, "HANDRAIL_WORKSPACE_ROOT": str(self.folder / "workspaces")}
        return handrail_settings(self.folder / "home", self.model.url) | ours

    def start(self, job: int) -> float:
        """Start a conversation, and return the time at which it was requested."""
        body, requested_at = {"task": task(job), "workspace": self.workspace()}, time.perf_counter()
        self.call_api("/api/v1/conversations", body)
        return requested_at

    def finished(self) -> int:
        """Return the number of conversations that the server lists as finished."""
        count, route = 0, "/api/v1/conversations?status=finished&limit=100"
        page = self.call_api(route)
        while page["more"]:
            count += len(listed := page["conversations"])
            page = self.call_api(f"{route}&before={listed[-1]['id']}")
        return count + len(page["conversations"])


class OpenHandsServer(Server):
    """A running OpenHands agent server."""

    def start(self, job: int) -> float:
        llm = {"model": MODEL, "base_url": self.model.url, "api_key": API_KEY}
        condenser = {"kind": "LLMSummarizingCondenser", "max_size": 80, "keep_first": 4}
        body = {
            "agent": {
                "kind": "Agent",
                "llm": llm,
                "tools": [{"name": "terminal", "params": {"terminal_type": "tmux"}}],
                "condenser": condenser | {"llm": llm | {"usage_id": "condenser"}},
            },
            "workspace": {"kind": "LocalWorkspace", "working_dir": self.workspace()},
            "initial_message": {"content": [{"type": "text", "text": task(job)}], "run": True},
            "autotitle": False,
        }
        requested_at = time.perf_counter()
        self.call_api("/api/conversations", body)
        return requested_at


@contextmanager
def handrail(
    bench: BenchmarkContext, name: str, model: ModelServer, *command: str
) -> Iterator[HandrailServer]:
    """Run `handrail up`, or another command that serves the gateway.

    Servers with the same `name` use the same data folder.
    """
    program, folder = bench.programs(DIRECT) / "handrail", bench.scratch / name
    with process_spawner(folder / "home") as spawn:
        server = HandrailServer(folder, model, spawn)
        server._launch([program, *(command or ["up"])], server.settings, "/ready")
        yield server


@contextmanager
def openhands(bench: BenchmarkContext, name: str, model: ModelServer) -> Iterator[OpenHandsServer]:
    python, folder = bench.programs(OPENHANDS) / "python", bench.scratch / name
    # By default the server runs ten conversations at once, and starts an editor and a browser.
    settings = {"OH_MAX_CONCURRENT_RUNS": "100"}
    settings |= {
        f"OH_{what}": "false" for what in ("ENABLE_VSCODE", "ENABLE_BROWSER", "PRELOAD_TOOLS")
    }
    with process_spawner(folder / "home") as spawn:
        server = OpenHandsServer(folder, model, spawn)
        command = [python, "-P", "-m", "openhands.agent_server", "--host", "127.0.0.1"]
        server._launch(command, settings, "/alive")
        yield server
