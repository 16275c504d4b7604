"""The kinds of sandbox that the contract tests run on. A Docker kind names a test image."""

import pytest

DOCKER = ("docker:python", "docker:debian")
"""These images have bash, git and the GNU tools. Only the first has Python."""
WITHOUT_BASH = ("docker:busybox", "docker:dash")
"""These images have no bash."""
CONFINED = ("bwrap", *DOCKER)
ALL_SANDBOXES = ("local", *CONFINED, *WITHOUT_BASH)
MISSING_PROGRAMS = {
    "docker:debian": {"python"},
    "docker:dash": {"bash", "setsid"},
    "docker:busybox": {"bash", "python", "git", "gnu"},
}
NEEDS_ENGINE = [pytest.mark.slow, pytest.mark.timeout(900)]


def kinds(*names):
    """Return pytest parameters for the kinds of sandbox, with the Docker ones marked as slow."""
    return [pytest.param(name, marks=NEEDS_ENGINE if ":" in name else ()) for name in names]


def on_sandboxes(*names):
    """Run a test on these kinds of sandbox, instead of those of the module's `kind` fixture."""
    return pytest.mark.parametrize("kind", kinds(*names))


def sandbox_kind_fixture(*names):
    """Return a `kind` fixture that runs a module's tests on each of these kinds of sandbox."""

    @pytest.fixture(params=kinds(*names), name="kind")
    def kind(request):
        return request.param

    return kind


def case(*values, needs):
    """Return a test case that is left out on the images that lack the program `needs`."""
    return pytest.param(*values, marks=pytest.mark.needs(needs))


def has_needed_programs(item):
    """Return whether the test's sandbox has every program that the test needs."""
    kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
    needed = {name for mark in item.iter_markers("needs") for name in mark.args}
    return not needed or needed.isdisjoint(MISSING_PROGRAMS.get(kind, ()))
