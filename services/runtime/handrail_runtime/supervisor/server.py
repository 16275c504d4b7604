"""The supervisor process: `python -m handrail_runtime.supervisor.server DATA_FOLDER`."""

import asyncio
import os
import shutil
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail_common import awake_clock
from handrail_common.files import raise_open_file_limit
from handrail_common.locks import open_lock, try_lock
from handrail_common.tasks import AsyncioTaskSet, wait_for_event
from handrail_runtime import protocol
from handrail_runtime.backends.engine import DockerEngineError
from handrail_runtime.protocol import (
    EgressDecision,
    EnableSandboxPortalRequest,
    EndSandboxesOnWorkerExitNotification,
    HostSupervisorPortalConnectRequest,
    HostSupervisorReply,
    HostSupervisorRequest,
    InterruptActionRequest,
    ObservationWithInlineImages,
    OpenSandboxRequest,
    RunActionRequest,
)
from handrail_runtime.supervisor.docker import container_records
from handrail_runtime.supervisor.guards import git_guard
from handrail_runtime.supervisor.journal import LatestActionResultFileStore
from handrail_runtime.supervisor.sandbox import Sandbox
from handrail_schemas.errors import one_line
from handrail_schemas.rpc.tunnels import PIECE_BYTES

FIRST_WORKER_SECONDS = 5
REAP_SECONDS = 2
LIVE_BACKLOG_BYTES = 1 << 20


def _now() -> float:
    return awake_clock.clock().monotonic()


@dataclass
class _SupervisedSandboxRecord:
    """A sandbox, with the worker that owns it, its limits and the time of its last use."""

    sandbox: Sandbox
    owner: asyncio.StreamWriter
    limits: protocol.SandboxResourceLimits
    used: float = field(default_factory=_now)


class HostSandboxSupervisorServer:
    """Answers workers' requests, and ends the sandboxes that are no longer needed."""

    def __init__(self, data: Path) -> None:
        self._data = data
        self._journal = LatestActionResultFileStore(protocol.supervisor_folder(data) / "journal")
        self._entries: dict[str, _SupervisedSandboxRecord] = {}
        self._workers: set[asyncio.StreamWriter] = set()
        self._tasks = AsyncioTaskSet()
        self._changed = asyncio.Event()

    async def serve(self) -> None:
        shutil.rmtree(protocol.sandbox_folder(self._data, ""), ignore_errors=True)
        self._journal.prune()
        git_guard.recover(self._data)
        sweep = asyncio.create_task(
            asyncio.to_thread(container_records.sweep, container_records.entries(self._data))
        )
        with protocol.socket_path(self._data) as path:
            await asyncio.start_unix_server(self._serve_connection, path, limit=protocol.LINE_BYTES)
        await self._wait(FIRST_WORKER_SECONDS)
        while self._workers or self._entries:
            await self._wait(REAP_SECONDS)
            await self._reap(self._abandoned)
            if not self._workers and not self._entries:
                await sweep

    async def _wait(self, seconds: float) -> None:
        await wait_for_event(self._changed, seconds)
        self._changed.clear()

    def _abandoned(self, entry: _SupervisedSandboxRecord) -> bool:
        """Whether to end a sandbox. A running action always finishes, so its result is kept."""
        orphan = not entry.limits.keep and entry.owner not in self._workers
        idle = _now() - entry.used > entry.limits.idle_seconds
        return not entry.sandbox.busy and (orphan or idle or not entry.sandbox.alive)

    async def _reap(self, should_close: Callable[[_SupervisedSandboxRecord], bool]) -> None:
        sandboxes = {name: e.sandbox for name, e in self._entries.items() if should_close(e)}
        await asyncio.gather(*(sandbox.close() for sandbox in sandboxes.values()))
        for name, sandbox in sandboxes.items():
            if (entry := self._entries.get(name)) and entry.sandbox is sandbox:
                del self._entries[name]

    async def _serve_connection(
        self, reader: asyncio.StreamReader, worker: asyncio.StreamWriter
    ) -> None:
        self._workers.add(worker)
        self._changed.set()
        worker.write(protocol.GREETING)
        try:
            with suppress(ConnectionError):
                while (line := await reader.readline()).endswith(b"\n"):
                    request = HostSupervisorRequest.model_validate_json(line)
                    if isinstance(request.body, HostSupervisorPortalConnectRequest):
                        return await self._connect(request.body, reader, worker)
                    self._tasks.start(self._answer(request, worker))
        finally:
            self._workers.discard(worker)
            self._changed.set()
            worker.close()

    async def _answer(self, request: HostSupervisorRequest, worker: asyncio.StreamWriter) -> None:
        def send(**fields: Any) -> None:
            if not worker.is_closing():
                worker.write(
                    HostSupervisorReply(id=request.id, **fields).model_dump_json().encode() + b"\n"
                )

        def live(text: str) -> None:
            if worker.transport.get_write_buffer_size() < LIVE_BACKLOG_BYTES:
                send(live=text)

        try:
            match body := request.body:
                case OpenSandboxRequest():
                    replaced = await self._end_if_outdated(body)
                    sandbox = await self._open(body, worker)
                    send(
                        sandbox_id=sandbox and sandbox.id,
                        image=sandbox and sandbox.image,
                        replaced=replaced,
                    )
                case RunActionRequest():
                    send(observation=await self._run(body, worker, live, lambda t: send(wants=t)))
                case EgressDecision():
                    if entry := self._entries.get(body.name):
                        entry.sandbox.proxy.apply_decision(body)
                    send()
                case InterruptActionRequest():
                    if entry := self._entries.get(body.name):
                        entry.sandbox.interrupt(body.claim)
                    send()
                case protocol.StopCommandRequest():
                    entry = self._entries.get(body.name)
                    if entry and entry.sandbox.id == body.sandbox_id:
                        await entry.sandbox.stop_command()
                    send()
                case EnableSandboxPortalRequest():
                    await self._entry(
                        body.name, body.sandbox_id
                    ).sandbox.port_forwarder.open_portal(body.destination)
                    send()
                case protocol.DiscardSandboxesRequest(name=name):
                    entries = [
                        e for n, e in self._entries.items() if f"{n}.".startswith(f"{name}.")
                    ]
                    await self._reap(lambda entry: any(entry is each for each in entries))
                    send()
                case EndSandboxesOnWorkerExitNotification():
                    await self._reap(lambda entry: entry.owner is worker and not entry.limits.keep)
                    self._workers.discard(worker)
                    send(exiting=not self._workers and not self._entries)
                    self._changed.set()
        except (protocol.SandboxOperationError, DockerEngineError) as error:
            send(error=str(error))
        except Exception as error:
            traceback.print_exc()
            send(error=f"The sandbox failed: {one_line(str(error) or repr(error))}.")

    def _entry(self, name: str, sandbox_id: str) -> _SupervisedSandboxRecord:
        """Find a sandbox by its id. `name` may lack the id of the copy."""
        for each, entry in self._entries.items():
            if entry.sandbox.id == sandbox_id and f"{each}.".startswith(f"{name}."):
                return entry
        raise protocol.SandboxOperationError(protocol.CLOSED)

    async def _connect(
        self,
        request: HostSupervisorPortalConnectRequest,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        async def up() -> None:
            with suppress(ConnectionError):
                while data := await reader.read(PIECE_BYTES):
                    entry.used = _now()
                    await link.send(data)

        async def down() -> None:
            with suppress(ConnectionError):
                while data := await link.stdout.read(PIECE_BYTES):
                    writer.write(data)
                    await writer.drain()

        try:
            entry = self._entry(
                f"{request.tenant}.{request.dial.conversation}", request.dial.sandbox_id
            )
            async with entry.sandbox.port_forwarder.link(request.dial.destination) as link:
                writer.write(HostSupervisorReply(id=0).model_dump_json().encode() + b"\n")
                both = [asyncio.create_task(up()), asyncio.create_task(down())]
                await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
                for each in both:
                    each.cancel()
        except protocol.SandboxOperationError as error:
            writer.write(
                HostSupervisorReply(id=0, error=str(error)).model_dump_json().encode() + b"\n"
            )

    async def _end_if_outdated(self, request: OpenSandboxRequest) -> bool:
        """End the sandbox if its mount policy differs from the request's.

        A sandbox with a running action is spared, because the request then comes from a worker that
        is behind.
        """
        entry = self._entries.get(request.name)
        mark = request.plan.mark if request.plan else request.mark
        if entry is None or mark in (None, entry.sandbox.mark) or entry.sandbox.is_running_action:
            return False
        await self._reap(lambda each: each is entry)
        return True

    async def _open(
        self, request: OpenSandboxRequest, worker: asyncio.StreamWriter
    ) -> Sandbox | None:
        while (entry := self._entries.get(request.name)) and not entry.sandbox.alive:
            await self._reap(lambda each: each is entry)
        if entry is None:
            if request.plan is None:
                return None
            sandbox = Sandbox(
                request.plan, protocol.sandbox_folder(self._data, request.name), request.terms
            )
            entry = self._entries[request.name] = _SupervisedSandboxRecord(
                sandbox, worker, request.terms
            )
        entry.owner, entry.limits, entry.used = worker, request.terms, _now()
        await entry.sandbox.started()
        return entry.sandbox

    async def _run(
        self,
        run: RunActionRequest,
        worker: asyncio.StreamWriter,
        live: Callable[[str], None],
        ask: Callable[[protocol.HostAndPort], None],
    ) -> ObservationWithInlineImages:
        action_id = run.call.action_id
        entry = self._entries.get(run.name)
        if entry is None or entry.sandbox.id != run.sandbox_id:
            lost = protocol.unknown_outcome(action_id, "its sandbox was lost")
            return self._journal.result(run.name, action_id) or lost
        if run.claim < entry.sandbox.claim:
            return protocol.unknown_outcome(action_id, "a later action has taken over its sandbox")
        entry.owner = worker
        observation = await entry.sandbox.run(run, live, ask)
        self._journal.record(run.name, observation)
        entry.used = _now()
        if entry.owner not in self._workers:
            self._changed.set()
        return observation


def main(data: Path) -> None:
    if not try_lock(open_lock(protocol.supervisor_folder(data) / "lock")):
        return
    raise_open_file_limit()
    awake_clock.EventLoopExcludingProcessFreezes().run_until_complete(
        HostSandboxSupervisorServer(data).serve()
    )
    os._exit(0)  # the last worker is waiting for this, and there is nothing to tidy


if __name__ == "__main__":
    main(Path(sys.argv[1]))
