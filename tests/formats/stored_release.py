"""Installs a release's data folder or backup, and serves it with the current code."""

import asyncio
import tarfile
from contextlib import asynccontextmanager

from handrail import AsyncConversation
from handrail.testing import ScriptedModel
from tests.formats import driver, scenarios
from tests.formats.pins import FOLDER
from tests.support.bus import append_event
from tests.support.gateway import request_api
from tests.support.services import WORKERS, run_services

SOURCES = ("data folder", "data folder without its database", "backup")


async def handrail(*arguments):
    return await asyncio.to_thread(driver.handrail, *arguments)


async def install(fixture, source, home):
    """Install a fixture.

    A backup holds no private keys, so those are copied from the data folder.
    """
    with tarfile.open(FOLDER / f"{fixture}.tar.xz") as archive:
        members = archive.getmembers()
        if source == "backup":
            members = [each for each in members if each.name.startswith("keys")]
        archive.extractall(home, members, filter="data")
    home.chmod(0o700)
    if source == "backup":
        await handrail("restore", FOLDER / f"{fixture}.backup")
    elif source == "data folder without its database":
        (home / "handrail.db").unlink()


async def get(http, path):
    status, body = await request_api(http, "GET", path)
    assert status == 200, (path, body)
    return body


def open_conversation(gateway, id):
    return AsyncConversation(id=id, url=gateway.url, api_key="key")


@asynccontextmanager
async def run_workers_for(log, ids, *more_services):
    """Point the conversations at a running model, and then start the workers."""
    with ScriptedModel([scenarios.follow_up] * 20) as model:
        for id in ids:
            await append_event(log, id, "user.settings", model=model.name, base_url=model.url)
        async with run_services(
            log, *WORKERS, *more_services, model=model.name, base_url=model.url
        ):
            yield model
