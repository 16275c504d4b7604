import os
from base64 import b64encode
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from handrail._launch import programs
from handrail._launch.bus import open_bus
from handrail._launch.storage import keys
from handrail._settings import load
from tests.support import CACHE
from tests.support.environment import isolate
from tests.support.postgres import Postgres
from tests.support.processes import kill, processes_under
from tests.support.sandboxes import applies
from tests.support.stack import CHOSEN, serving

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items[:] = filter(applies, items)


@pytest.fixture(scope="session", autouse=True)
def _programs_on_path():
    """Fetched once, the way the product does it. A failure to get one fails every test."""
    for name in programs.PACKAGES:
        folder = Path(programs.find(name, CACHE)).parent
        os.environ["PATH"] += os.pathsep + str(folder)


@pytest.fixture(scope="session")
def _no_skills(tmp_path_factory):
    return tmp_path_factory.mktemp("no-skills")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, _no_skills):
    """A data folder for each test, and none of the developer's own settings, keys or Docker."""
    isolate(monkeypatch, tmp_path / "data", _no_skills)
    return tmp_path / "data"


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "work space"
    folder.mkdir()
    return folder


@pytest.fixture
async def bus():
    async with open_bus(load()) as bus:
        yield bus


@pytest.fixture
def log(bus):
    return bus.log


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, home, monkeypatch):
    """One contract, which both databases pass."""
    if request.param == "sqlite":
        home.mkdir(exist_ok=True)
        return home / "handrail.db"
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("HANDRAIL_DATABASE_URL", url)
    return url


@pytest.fixture(scope="session")
def _engine():
    from tests.support.containers import Stocked

    with Stocked() as engine:
        yield engine


@pytest.fixture
def engine(_engine, home, monkeypatch):
    """A private Docker engine, which is the one that Handrail finds. It needs root."""
    for name in ("DOCKER_HOST", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, _engine.env[name])
    return _engine


@pytest.fixture
def choose(request):
    """Gives the settings for a kind of sandbox. A test that names Docker's gets an engine."""
    named = request.getfixturevalue("kind") if "kind" in request.fixturenames else ""
    wanted = ":" in named or "engine" in request.fixturenames
    engine = request.getfixturevalue("engine") if wanted else None

    def choose(kind):
        sandbox, _, image = kind.partition(":")
        return {"sandbox": sandbox} | ({"image": engine.image(image)} if image else {})

    return choose


@pytest.fixture
def chosen(kind, choose, monkeypatch):
    """Has the services allow that kind of sandbox, and conversations use it."""
    for name, value in choose(kind).items():
        monkeypatch.setenv(f"HANDRAIL_{name.upper()}", value)
        monkeypatch.setitem(CHOSEN, name, value)


@pytest.fixture
def host(log, tmp_path):
    """Starts a served runtime with a disk of its own."""
    keys.verdict_key(load())
    public = b64encode(keys.verdict_public_key(load())).decode()
    runtime = partial(serving, log, "runtime", together=False, verdict_public_key=public)
    yield lambda name, **flags: runtime(home=tmp_path / name, **flags)
    kill(processes_under(tmp_path / "a") + processes_under(tmp_path / "b"))
