"""Finds the Docker engine and asks it about its features and images. Every call here blocks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from handrail_schemas.errors import HandrailError, one_line
from handrail_schemas.limits import ENGINE_SECONDS

if TYPE_CHECKING:
    from docker import APIClient


class DockerEngineError(HandrailError):
    """The Docker engine cannot be reached, cannot be used, or refused a request."""

    code = "sandbox"


@dataclass(frozen=True)
class DockerEngineInfo:
    """The address, API version and system information of a Docker engine."""

    address: str
    api_version: str
    info: dict[str, Any]

    def has(self, security_option: str) -> bool:
        options = self.info.get("SecurityOptions") or ()
        return any(each.split(",")[0] == f"name={security_option}" for each in options)

    def image(self, name: str) -> dict[str, Any] | None:
        from docker.errors import NotFound

        with docker_client(self.address, self.api_version) as api, suppress(NotFound):
            return dict(api.inspect_image(name))
        return None


def find() -> DockerEngineInfo:
    """Return the engine that the `docker` command would use."""
    if address := os.environ.get("DOCKER_HOST"):
        encrypted = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    else:
        address, encrypted = _of_the_context(os.environ.get("DOCKER_CONTEXT") or None)
    address = address.removeprefix("http+")
    if not (address.startswith("unix://") or (address.startswith("tcp://") and not encrypted)):
        raise DockerEngineError(
            f"Docker is at {one_line(address, 200)}, and Handrail speaks neither ssh nor TLS to "
            "it. Forward its socket to this host, and name that in DOCKER_HOST."
        )
    return _examined(address)


def _of_the_context(name: str | None) -> tuple[str, bool]:
    from docker.context import ContextAPI

    try:
        context = ContextAPI.get_context(name)
    except Exception as error:  # the package raises a bare Exception for a broken file
        raise DockerEngineError(f"Cannot read Docker's context: {cause_of(error)}.") from None
    if not (context and context.Host):
        raise DockerEngineError(
            f"Docker has no context {one_line(name or 'by the name in its config.json')}. "
            "Choose one with `docker context use`."
        )
    return context.Host, bool(context.TLSConfig)


@cache
def _examined(address: str) -> DockerEngineInfo:
    with docker_client(address, "auto") as api:
        engine = DockerEngineInfo(address, api.api_version, api.info())
    if engine.info.get("OSType") != "linux":
        raise DockerEngineError("Docker runs no Linux containers here. Switch it to those.")
    if not (engine.info.get("MemoryLimit") and engine.info.get("PidsLimit")):
        raise DockerEngineError(
            "Docker cannot limit memory and processes here. Give it those cgroup controllers."
        )
    return engine


@contextmanager
def docker_client(
    address: str, api_version: str, failure: str = "Docker refused"
) -> Iterator["APIClient"]:
    """Yield an API client, and turn its errors into one line that names the cause."""
    from docker import APIClient
    from docker.errors import APIError, DockerException
    from urllib3.exceptions import HTTPError

    try:
        with APIClient(address, api_version, ENGINE_SECONDS) as api:
            yield api
    except APIError as error:
        raise DockerEngineError(f"{failure}: {cause_of(error)}.") from None
    except (DockerException, HTTPError, OSError) as error:
        remedy = (
            "Join the group that owns its socket."
            if isinstance(_innermost(error), PermissionError)
            else "Start it, or name another in DOCKER_HOST."
        )
        raise DockerEngineError(
            f"Cannot reach Docker at {address}: {cause_of(error)}. {remedy}"
        ) from None


def cause_of(error: BaseException) -> str:
    inner = _innermost(error)
    message = getattr(error, "explanation", None) or getattr(inner, "strerror", None) or inner
    return one_line(str(message), 500).rstrip(".")


def _innermost(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error
