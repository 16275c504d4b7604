"""Tests of the embedded nats-server, and of how external programs are located."""

import asyncio
import os
import shutil
import stat

import pytest

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail_common import programs
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from tests.support import CACHE
from tests.support.bus import append_event, connected, wait_until_idle
from tests.support.processes import named, processes_under
from tests.support.services import FINISH, run_services, scripted_conversation, sh, tool_results


async def test_users_share_one_server_and_the_last_one_stops_it(home):
    async def use(n):
        async with open_bus(load()) as bus:
            await together.wait()
            return await append_event(bus.log, "c", "user.message", text=str(n))

    together = asyncio.Barrier(4)
    async with open_bus(load()):
        assert sorted(await asyncio.gather(*map(use, range(4)))) == [1, 2, 3, 4]
        assert len(named(home, "nats-server")) == 1
    assert processes_under(home) == []


async def test_the_server_listens_on_loopback_and_requires_a_private_credential(bus, home):
    [server] = named(home, "nats-server")
    assert {link.laddr.ip for link in server.net_connections()} == {"127.0.0.1"}
    url = (home / "nats" / "url").read_text().strip()
    with pytest.raises(ServiceUnavailableError):
        async with connected("nats://" + url.partition("@")[2]):
            pass
    for path in (home, home / "nats/url", home / "nats/server.conf", home / "keys/nats"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


async def test_a_conversation_runs_on_nats_server_2_9_but_replication_is_refused(
    workspace, monkeypatch
):
    old = CACHE / "bookworm"
    if not (old / "nats-server").exists():
        programs.unpack("nats-server", old, "bookworm")
    monkeypatch.setenv("PATH", f"{old}:{os.environ['PATH']}")
    async with open_bus(load()) as bus:
        assert bus.log.connection.server_version == "2.9.10"
        async with (
            run_services(bus.log),
            scripted_conversation(bus.log, workspace, [sh("echo old"), FINISH]) as (id, model),
        ):
            assert (await wait_until_idle(bus.log, id)).status == "finished"
        with pytest.raises(HandrailError, match=r"2\.10\.23 or later"):
            async with open_bus(load(nats_url=bus.server.url(), nats_replicas=3)):
                pass
        assert (tool_results(model), await bus.log.conversations()) == (
            ["old\n[exit code 0]"],
            [id],
        )


def test_a_program_that_cannot_be_fetched_reports_its_install_command(home, tmp_path, monkeypatch):
    (tmp_path / "dnf").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        HandrailError, match=r"not installed\. Install it: sudo dnf install bubblewrap$"
    ):
        programs.find("bwrap", home)


def test_no_program_is_loaded_from_a_folder_that_an_agent_can_write(
    home, workspace, tmp_path, monkeypatch
):
    folders = [workspace / "bin", tmp_path / "other/.venv/bin", tmp_path / "installed"]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "bwrap").symlink_to(shutil.which("true"))
    monkeypatch.chdir(folders[0])
    monkeypatch.setenv("PATH", os.pathsep.join([".", "", *map(str, folders)]))
    assert programs.locate("bwrap", home, avoid=workspace) == str(folders[2] / "bwrap")
