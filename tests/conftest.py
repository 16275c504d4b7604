"""Fixtures for all tests: an isolated data folder, a bus, databases and sandboxes."""

import gc
import os
from base64 import b64encode
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from handrail._launch.bus import open_bus
from handrail._launch.storage import keys
from handrail._settings import load
from handrail_common import programs
from tests.support import CACHE
from tests.support.environment import isolate
from tests.support.postgres import Postgres
from tests.support.processes import end_supervisor, kill, processes_under
from tests.support.sandboxes import has_needed_programs
from tests.support.services import SANDBOX_SETTINGS, run_services

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


SERVER_FIXTURES = {"bus", "postgres", "shared_browser", "start_browser"}
SERVER_IMPORTS = {"open_bus", "run_gateway", "Conversation", "AsyncConversation"}


def pytest_itemcollected(item):
    """Mark the tests that start a server, through a fixture or through what their file imports."""
    if SERVER_FIXTURES & set(item.fixturenames) or SERVER_IMPORTS & vars(item.module).keys():
        item.add_marker("server")


def pytest_collection_modifyitems(items):
    """Drop the tests that need a program which their sandbox image lacks."""
    items[:] = filter(has_needed_programs, items)
    # The chaos test takes minutes. If it began last, the other workers would have to wait for it.
    items.sort(key=lambda item: item.path.parent.name != "chaos")


def pytest_collection_finish():
    """Exempt the imported modules from garbage collection, which would search them many times."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _programs_on_path():
    """Fetch the external programs once, as the product does. If that fails, every test fails."""
    for name in programs.PACKAGES:
        folder = Path(programs.find(name, CACHE)).parent
        os.environ["PATH"] += os.pathsep + str(folder)


@pytest.fixture(scope="session")
def _no_skills(tmp_path_factory):
    """An empty folder that replaces the developer's own skills and instructions."""
    return tmp_path_factory.mktemp("no-skills")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, _no_skills):
    """The test's own data folder. The developer's settings, keys and Docker are hidden."""
    isolate(monkeypatch, tmp_path / "data", _no_skills)
    yield tmp_path / "data"
    end_supervisor(tmp_path / "data")


@pytest.fixture
def workspace(tmp_path):
    """An empty project folder. Its name has a space, to expose quoting mistakes."""
    folder = tmp_path / "work space"
    folder.mkdir()
    return folder


@pytest.fixture
async def bus():
    """A connection to the test's own embedded nats-server."""
    async with open_bus(load()) as bus:
        yield bus


@pytest.fixture
def log(bus):
    """The event log on the test's bus."""
    return bus.log


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server that all tests share."""
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, home, monkeypatch):
    """A new database. A test that uses it runs once on SQLite and once on PostgreSQL."""
    if request.param == "sqlite":
        home.mkdir(exist_ok=True)
        return home / "handrail.db"
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("HANDRAIL_DATABASE_URL", url)
    return url


@pytest.fixture(scope="session")
def _engine():
    """The private Docker engine that all tests share."""
    from tests.support.docker_images import EngineWithImages

    with EngineWithImages() as engine:
        yield engine


@pytest.fixture
def engine(_engine, home, monkeypatch):
    """A private Docker engine, with the environment pointing Handrail at it. It needs root."""
    for name in ("DOCKER_HOST", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, _engine.env[name])
    return _engine


@pytest.fixture
def sandbox_settings(request):
    """A function that returns the settings for a kind of sandbox, such as "docker:python".

    The Docker engine is started only if the test's `kind` names an image or the test uses `engine`.
    """
    named = request.getfixturevalue("kind") if "kind" in request.fixturenames else ""
    wanted = ":" in named or "engine" in request.fixturenames
    engine = request.getfixturevalue("engine") if wanted else None

    def sandbox_settings(kind):
        sandbox, _, image = kind.partition(":")
        return {"sandbox": sandbox} | ({"image": engine.image(image)} if image else {})

    return sandbox_settings


@pytest.fixture
def use_sandbox(kind, sandbox_settings, monkeypatch):
    """Make the services allow the sandbox that `kind` names, and make conversations use it."""
    for name, value in sandbox_settings(kind).items():
        monkeypatch.setenv(f"HANDRAIL_{name.upper()}", value)
        monkeypatch.setitem(SANDBOX_SETTINGS, name, value)


@pytest.fixture
def host(log, tmp_path):
    """A function that starts a runtime with its own data folder, as if on another host."""
    keys.verdict_key(load())
    public = b64encode(keys.verdict_public_key(load())).decode()
    runtime = partial(run_services, log, "runtime", together=False, verdict_public_key=public)
    yield lambda name, **flags: runtime(home=tmp_path / name, **flags)
    kill(processes_under(tmp_path / "a") + processes_under(tmp_path / "b"))
