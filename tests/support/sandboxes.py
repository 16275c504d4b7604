"""The kinds of sandbox that the contract is held on. Those of Docker name an image of ours."""

import pytest

DOCKER = ("docker:python", "docker:debian")
"""With bash, git and GNU's programs. Only the first has Python."""
PLAIN = ("docker:busybox", "docker:dash")
"""Without bash."""
CONFINED = ("bwrap", *DOCKER)
EVERY = ("local", *CONFINED, *PLAIN)
LACKS = {
    "docker:debian": {"python"},
    "docker:dash": {"bash", "setsid"},
    "docker:busybox": {"bash", "python", "git", "gnu"},
}
NEEDS_ENGINE = [pytest.mark.slow, pytest.mark.timeout(900)]


def kinds(*names):
    return [pytest.param(name, marks=NEEDS_ENGINE if ":" in name else ()) for name in names]


def on(*names):
    """Runs a test on these, in place of the `kind` fixture's own."""
    return pytest.mark.parametrize("kind", kinds(*names))


def each_of(*names):
    """A `kind` fixture, for all the tests of a module."""

    @pytest.fixture(params=kinds(*names), name="kind")
    def kind(request):
        return request.param

    return kind


def case(*values, needs):
    """One that is about a program, and so is left out on the images that lack it."""
    return pytest.param(*values, marks=pytest.mark.needs(needs))


def applies(item):
    kind = item.callspec.params.get("kind") if hasattr(item, "callspec") else None
    needed = {name for mark in item.iter_markers("needs") for name in mark.args}
    return not needed or needed.isdisjoint(LACKS.get(kind, ()))
