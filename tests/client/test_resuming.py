"""Tests of which endpoints and keys a resumed conversation is trusted with."""

from pathlib import Path

import pytest

from handrail._backends.worker_settings import worker_settings
from handrail._launch.services import model_config
from handrail._settings import load
from handrail_agent.models.endpoint import resolve
from handrail_core.control import settings_changes
from tests.support.log_builder import LogBuilder

ORIGINAL_URL, NEW_URL = "http://then.test", "http://now.test"


def begun(pool, failed=False, **settings):
    builder = LogBuilder.begun(pool=pool, model="openai/then", base_url=ORIGINAL_URL, **settings)
    if failed:
        builder.add("agent.error", work="think:1", code="model_key", message="no")
    return builder


def resumed(builder, flags=None, **configured):
    """Return where the next request goes, and whether the configured key goes with it."""
    settings = load(model_api_key="key", **configured, **flags or {})
    change = settings_changes.on_resume(builder.state, settings, flags or {})
    builder.add("user.settings", **change.model_dump(exclude_unset=True))
    config = model_config(worker_settings(builder.state, settings)[0])
    builder.add("user.resume", pool="adopted")
    endpoint = resolve(builder.state.settings, config)
    return endpoint.model, endpoint.base_url, bool(endpoint.api_key)


@pytest.mark.parametrize(
    ("failed", "flags", "configured", "expected"),
    [
        (False, {}, {}, ("openai/then", ORIGINAL_URL, True)),
        (True, {}, {"model": "openai/then"}, ("openai/then", ORIGINAL_URL, False)),
        (False, {}, {"model": "openai/now"}, ("openai/then", ORIGINAL_URL, False)),
        (False, {}, {"base_url": NEW_URL}, ("openai/then", ORIGINAL_URL, False)),
        (True, {}, {"base_url": NEW_URL}, ("openai/then", NEW_URL, True)),
        (True, {}, {"model": "openai/now"}, ("openai/now", None, True)),
        (False, {"model": "openai/now"}, {}, ("openai/now", ORIGINAL_URL, False)),
        (False, {"model": "anthropic/now"}, {}, ("anthropic/now", None, True)),
    ],
)
def test_resuming_a_private_conversation_chooses_the_right_endpoint_and_key(
    failed, flags, configured, expected
):
    assert resumed(begun("private", failed), flags, **configured) == expected


def test_a_conversation_from_a_gateway_stays_untrusted_after_any_number_of_resumes():
    builder = begun("default", sandbox="local")
    assert [resumed(builder), resumed(builder)] == [("openai/then", ORIGINAL_URL, False)] * 2
    settings, roots = worker_settings(builder.state, load())
    assert (settings.sandbox, roots) == ("bwrap", [Path.cwd()])


def test_an_endpoint_that_somebody_changed_later_gets_no_key():
    builder = begun("private")
    builder.add("user.settings", base_url=NEW_URL)
    assert resumed(builder) == ("openai/then", NEW_URL, False)
