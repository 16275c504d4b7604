"""Tests of which sandbox and image a conversation gets, and of the errors without an engine."""

import pytest

from handrail._launch.in_process import local_calls
from handrail._settings import load
from handrail_runtime.backends import engine
from handrail_schemas.errors import HandrailError, InvalidInputError
from handrail_schemas.events.payloads import DEFAULT_IMAGE, ConversationCreatedPayload
from handrail_workspace.host_checks import check_image
from tests.support.bus import wait_until_idle
from tests.support.services import FINISH, run_services, scripted_conversation, sh


def sandbox_and_image(settings, **given):
    created = settings.for_conversation(workspace="/w", **given)
    return created.sandbox, created.image


@pytest.mark.parametrize(
    ("flags", "environment", "chosen"),
    [
        ({"image": "node:22"}, {}, ("docker", "node:22")),
        ({"sandbox": "Docker"}, {}, ("docker", DEFAULT_IMAGE)),
        ({"image": "node:22"}, {"SANDBOX": "bwrap"}, ("docker", "node:22")),
        ({"sandbox": "docker"}, {"IMAGE": " node:22 "}, ("docker", "node:22")),
        ({"sandbox": "bwrap"}, {"IMAGE": "node:22"}, ("bwrap", None)),
    ],
)
def test_an_image_selects_docker_unless_a_higher_settings_layer_overrides_that(
    monkeypatch, flags, environment, chosen
):
    for name, value in environment.items():
        monkeypatch.setenv(f"HANDRAIL_{name}", value)
    assert sandbox_and_image(load(**flags)) == chosen


def test_an_image_in_a_gateway_request_selects_docker():
    assert sandbox_and_image(load(), image="node:22") == ("docker", "node:22")
    assert sandbox_and_image(load(image="node:22"), sandbox="bwrap") == ("bwrap", None)
    for contradiction in (
        lambda: sandbox_and_image(load(), image="node:22", sandbox="local"),
        lambda: load(image="node:22", sandbox="local"),
        lambda: check_image(
            ConversationCreatedPayload(workspace="/w", sandbox="local", image="node:22"), ["*"]
        ),
    ):
        with pytest.raises(InvalidInputError, match="An image needs the docker sandbox, not local"):
            contradiction()


@pytest.mark.parametrize("name", ["Node", "a/../../containers/x", "a b", "a?x=1", "-a", "a@b"])
def test_an_invalid_image_name_is_refused(name):
    with pytest.raises(InvalidInputError, match="--image is not valid: name an image like"):
        load(image=name)


def test_without_bubblewrap_docker_is_the_default_unless_the_runtime_is_elsewhere(
    monkeypatch, home
):
    monkeypatch.setenv("PATH", "")
    assert sandbox_and_image(load()) == ("docker", DEFAULT_IMAGE)
    assert sandbox_and_image(load(nats_url="nats://127.0.0.1:1")) == ("bwrap", None)
    with pytest.raises(HandrailError, match=r"no-engine: No such file.*install bubblewrap"):
        local_calls.find_engine(home)


@pytest.mark.parametrize(
    ("allowed", "image", "runs"),
    [
        ("node:22", "node:22", True),
        ("node:22", "node:220", False),
        ("node:*", "node:22-slim", True),
        ("node:*", "node:5000/theirs", False),
        ("go, example.com/team/*", "example.com/team/tools:1", True),
        ("example.com/team/*", "examplexcom/team/tools:1", False),
        ("*", "example.com/a/b", True),
    ],
)
def test_only_images_that_the_operator_allows_can_run(allowed, image, runs):
    created = ConversationCreatedPayload(workspace="/w", sandbox="docker", image=image)
    patterns = load(allow_images=allowed).allowed_images()
    if runs:
        assert check_image(created, patterns) == image
    else:
        with pytest.raises(InvalidInputError, match=f"does not run {image}"):
            check_image(created, patterns)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [({}, "does not use Docker"), ({"allow_images": "*"}, "Cannot reach Docker at unix://")],
)
async def test_a_runtime_without_docker_stops_the_conversation(log, workspace, flags, cause):
    script = [sh("touch marker"), FINISH]
    async with (
        run_services(log, **flags),
        scripted_conversation(log, workspace, script, sandbox="docker") as (id, _),
    ):
        state = await wait_until_idle(log, id)
    assert (cause in state.failure.message, list(workspace.iterdir())) == (True, [])


def test_the_engine_address_comes_from_the_current_docker_context(tmp_path, monkeypatch):
    from docker.context import ContextAPI

    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    ContextAPI.create_context("desktop", host=f"unix://{tmp_path}/desktop.sock")
    # This avoids connecting to the address.
    monkeypatch.setattr(engine, "_examined", lambda address: address)
    monkeypatch.setenv("DOCKER_HOST", "")
    monkeypatch.setenv("DOCKER_CONTEXT", "desktop")
    assert engine.find() == f"unix://{tmp_path}/desktop.sock"
    monkeypatch.setenv("DOCKER_CONTEXT", "mistyped")
    with pytest.raises(HandrailError, match="no context mistyped"):
        engine.find()
    monkeypatch.setenv("DOCKER_HOST", "ssh://somewhere.invalid")
    with pytest.raises(HandrailError, match="neither ssh nor TLS"):
        engine.find()
