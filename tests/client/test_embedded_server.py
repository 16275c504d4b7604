"""Tests of the embedded nats-server, and of how external programs are located."""

import asyncio
import json
import os
import shutil
import stat
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from handrail._launch.bus import open_bus
from handrail._settings import load
from handrail.testing import ScriptedModel
from handrail_common import programs
from handrail_schemas.errors import HandrailError, ServiceUnavailableError
from tests.support import CACHE
from tests.support.bus import append_event, connected, wait_until_idle
from tests.support.processes import named, processes_under
from tests.support.services import FINISH, run_services, sh, start_conversation, tool_results
from tests.support.waiting import eventually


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


@pytest.fixture(scope="module")
def nats_server_2_9():
    old = CACHE / "bookworm"
    if not (old / "nats-server").exists():
        programs.unpack("nats-server", old, "bookworm")
    return old / "nats-server"


@contextmanager
def serving(program, folder):
    """Run a nats-server that stores its streams in `folder`, as the embedded one does."""
    folder.mkdir(parents=True, exist_ok=True)
    flags = ["-js", "-a", "127.0.0.1", "-p", "-1", "-sd", folder, "--ports_file_dir", folder]
    with subprocess.Popen([program, *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Server is ready" in line for line in server.stderr)
            yield partial(url_of_server_in, folder)
        finally:
            server.terminate()


def url_of_server_in(folder):
    for file in folder.glob("*.ports"):
        with suppress(ValueError):
            return json.loads(file.read_text())["nats"][0]
    return None


async def test_a_data_folder_of_nats_server_2_9_goes_on_with_a_newer_server(
    home, workspace, nats_server_2_9, monkeypatch
):
    with ScriptedModel([sh("echo hello"), FINISH]) as model:
        with serving(nats_server_2_9, home / "nats") as url, monkeypatch.context() as patch:
            patch.setattr("handrail_bus.nats.connection.OLDEST_NATS_SERVER", (2, 9))
            async with open_bus(load(nats_url=await eventually(url))) as bus:
                id = await start_conversation(
                    bus.log, workspace, model=model.name, base_url=model.url
                )
        monkeypatch.setenv("PATH", f"{nats_server_2_9.parent}:{os.environ['PATH']}")
        async with open_bus(load()) as bus, run_services(bus.log):
            assert not bus.log.connection.server_version.startswith("2.9.")
            assert (await wait_until_idle(bus.log, id)).status == "finished"
    assert tool_results(model) == ["hello\n[exit code 0]"]


@pytest.mark.parametrize(
    ("replicas", "advice"), [(1, r"2\.9, which is too old"), (3, r"2\.10\.23 or later")]
)
async def test_a_bus_on_nats_server_2_9_is_refused(nats_server_2_9, tmp_path, replicas, advice):
    with serving(nats_server_2_9, tmp_path / "old") as url:
        settings = load(nats_url=await eventually(url), nats_replicas=replicas)
        with pytest.raises(HandrailError, match=advice):
            async with open_bus(settings):
                pass


def test_a_nats_server_that_is_too_old_is_named_if_no_other_can_be_fetched(
    home, nats_server_2_9, monkeypatch
):
    monkeypatch.setenv("PATH", str(nats_server_2_9.parent))
    with pytest.raises(HandrailError, match=rf"^{nats_server_2_9} is too old or broken"):
        programs.find("nats-server", home)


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
