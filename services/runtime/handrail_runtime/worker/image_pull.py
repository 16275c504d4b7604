"""Makes the Docker engine pull an image that it lacks, and reports the progress."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from handrail_common import awake_clock
from handrail_common.tasks import background, run_in_thread
from handrail_runtime.backends import engine as engines
from handrail_runtime.backends.engine import (
    DockerEngineError,
    DockerEngineInfo,
    cause_of,
    docker_client,
)
from handrail_schemas import limits
from handrail_schemas.errors import one_line

TELL_SECONDS = 2
_DONE = ("Pull complete", "Already exists")


async def ensure_image(name: str, report: Callable[[str], Awaitable[None]]) -> None:
    """Pull the image if needed. A cancelled pull goes on, and the next caller joins it."""
    engine = await run_in_thread(engines.find)
    if await run_in_thread(engine.image, name):
        return
    pull, reported = _DockerImagePull(engine, name), ""
    async with background(run_in_thread(pull.run)) as pulling:
        while not pulling.done():
            if (progress := pull.progress) != reported:
                await report(reported := progress)
            if awake_clock.clock().monotonic() - pull.heard_at > limits.PULL_SILENCE_SECONDS:
                silence = f"nothing came for {limits.PULL_SILENCE_SECONDS} seconds"
                raise DockerEngineError(f"Cannot pull {name}: {silence}. Try again.")
            await asyncio.wait([pulling], timeout=TELL_SECONDS)
        pulling.result()
    await report(f"Pulled {name}")


class _DockerImagePull:
    """One blocking pull of an image, whose progress another thread can read."""

    def __init__(self, engine: DockerEngineInfo, name: str) -> None:
        self.progress, self.heard_at = f"Pulling {name}", awake_clock.clock().monotonic()
        self._engine, self._name = engine, name
        self._layers: dict[str, bool] = {}
        self._bytes: dict[str, tuple[int, int]] = {}

    def run(self) -> None:
        from docker.errors import DockerException, StreamParseError

        failure = f"Cannot pull {self._name}"
        with docker_client(self._engine.address, self._engine.api_version) as api:
            try:
                for message in api.pull(self._name, stream=True, decode=True):
                    if description := message.get("errorDetail", {}).get(
                        "message", message.get("error")
                    ):
                        raise DockerEngineError(
                            f"{failure}: {one_line(description, 500).rstrip('.')}."
                        )
                    self._note(message)
            # this includes a credential helper's errors
            except (DockerException, StreamParseError) as error:
                raise DockerEngineError(f"{failure}: {cause_of(error)}.") from None

    def _note(self, message: dict[str, Any]) -> None:
        self.heard_at = awake_clock.clock().monotonic()
        layer, status, detail = map(message.get, ("id", "status", "progressDetail"))
        if not layer or detail is None:
            return
        self._layers[layer] = status in _DONE
        if status == "Downloading":
            got = detail.get("current", 0)
            self._bytes[layer] = got, max(got, detail.get("total", 0))
        elif status == "Download complete" and layer in self._bytes:
            self._bytes[layer] = (self._bytes[layer][1],) * 2
        got, size = (sum(each[n] for each in self._bytes.values()) / 1e6 for n in (0, 1))
        layers = f"{sum(self._layers.values())} of {len(self._layers)} layers"
        megabytes = f", {got:,.1f} of {size:,.1f} MB" if size else ""
        self.progress = f"Pulling {self._name}: {layers}{megabytes}"
