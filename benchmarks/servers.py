"""Handrail and OpenHands as servers on loopback, and their users' side."""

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
from benchmarks.contenders import DIRECT, OPENHANDS, Launch, handrail_settings
from benchmarks.model import API_KEY, MODEL, Model, task
from benchmarks.report import Bench
from benchmarks.trial import Spawn, spawning

KEY = "a-key-for-the-benchmark"


@dataclass
class Server:
    folder: Path
    model: Model
    spawn: Spawn
    port: int = 0
    ready_seconds: float = 0

    def ask(self, path: str, body: object = None) -> Any:
        link = HTTPConnection("127.0.0.1", self.port, timeout=120)
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        try:
            data = None if body is None else json.dumps(body)
            link.request("POST" if data else "GET", path, data, headers)
            said = (response := link.getresponse()).read()
        finally:
            link.close()
        if response.status >= 400:
            raise BenchmarkError(f"{path} answered {response.status}: {said[:300]!r}")
        return json.loads(said)

    def workspace(self) -> str:
        return tempfile.mkdtemp(dir=self.folder / "workspaces")

    def _launch(self, command: list[str | Path], variables: dict[str, str], probe: str) -> None:
        (self.folder / "workspaces").mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        launch = Launch([*command, "--port", str(self.port)], variables)
        began, process = time.perf_counter(), self.spawn(launch, self.folder)

        def answers() -> bool:
            if process.poll() is not None:
                raise BenchmarkError(f"it exited with {process.returncode}")
            with suppress(OSError):
                return self.ask(probe) is not None
            return False

        self.model.wait(answers)
        self.ready_seconds = time.perf_counter() - began


class Handrail(Server):
    @property
    def settings(self) -> dict[str, str]:
        ours = {"HANDRAIL_API_KEY": KEY, "HANDRAIL_WORKSPACE_ROOT": str(self.folder / "workspaces")}
        return handrail_settings(self.folder / "home", self.model.url) | ours

    def start(self, job: int) -> float:
        """Gives the time at which it was asked for."""
        body, asked = {"task": task(job), "workspace": self.workspace()}, time.perf_counter()
        self.ask("/api/v1/conversations", body)
        return asked

    def finished(self) -> int:
        """How many conversations have, by the server's own account."""
        count, route = 0, "/api/v1/conversations?status=finished&limit=100"
        page = self.ask(route)
        while page["more"]:
            count += len(listed := page["conversations"])
            page = self.ask(f"{route}&before={listed[-1]['id']}")
        return count + len(page["conversations"])


class OpenHands(Server):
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
        asked = time.perf_counter()
        self.ask("/api/conversations", body)
        return asked


@contextmanager
def handrail(bench: Bench, name: str, model: Model, *command: str) -> Iterator[Handrail]:
    """`handrail up`, or another command that serves the gateway. One name is one data folder."""
    program, folder = bench.programs(DIRECT) / "handrail", bench.scratch / name
    with spawning(folder / "home") as spawn:
        server = Handrail(folder, model, spawn)
        server._launch([program, *(command or ["up"])], server.settings, "/ready")
        yield server


@contextmanager
def openhands(bench: Bench, name: str, model: Model) -> Iterator[OpenHands]:
    python, folder = bench.programs(OPENHANDS) / "python", bench.scratch / name
    # By default it runs ten at once, and starts an editor and a browser.
    settings = {"OH_MAX_CONCURRENT_RUNS": "100"}
    settings |= {
        f"OH_{what}": "false" for what in ("ENABLE_VSCODE", "ENABLE_BROWSER", "PRELOAD_TOOLS")
    }
    with spawning(folder / "home") as spawn:
        server = OpenHands(folder, model, spawn)
        command = [python, "-P", "-m", "openhands.agent_server", "--host", "127.0.0.1"]
        server._launch(command, settings, "/alive")
        yield server
