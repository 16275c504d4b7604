import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, home, monkeypatch):
    """One contract, which both databases pass."""
    if request.param == "sqlite":
        home.mkdir(exist_ok=True)
        return home / "handrail.db"
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("HANDRAIL_DATABASE_URL", url)
    return url
