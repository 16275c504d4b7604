"""Tests of which endpoints and keys a resumed conversation is trusted with."""

from pathlib import Path

import pytest

from handrail._backends.operations import resume_settings
from handrail._launch.services import model_config
from handrail._settings import load
from handrail_agent.models.endpoint import resolve
from tests.support.story import Story

THEN, NOW = "http://then.test", "http://now.test"


def begun(pool, failed=False, **settings):
    story = Story.begun(pool=pool, model="openai/then", base_url=THEN, **settings)
    if failed:
        story.add("agent.error", work="think:1", code="model_key", message="no")
    return story


def resumed(story, flags=None, **configured):
    """Return where the next request goes, and whether the configured key goes with it."""
    settings = load(model_api_key="key", **configured, **flags or {})
    change = resume_settings.changes(story.state, settings, flags or {})
    story.add("user.settings", **change.model_dump(exclude_unset=True))
    config = model_config(resume_settings.worker_settings(story.state, settings)[0])
    story.add("user.resume", pool="adopted")
    endpoint = resolve(story.state.settings, config)
    return endpoint.model, endpoint.base_url, bool(endpoint.api_key)


@pytest.mark.parametrize(
    ("failed", "flags", "configured", "expected"),
    [
        (False, {}, {}, ("openai/then", THEN, True)),
        (True, {}, {"model": "openai/then"}, ("openai/then", THEN, False)),
        (False, {}, {"model": "openai/now"}, ("openai/then", THEN, False)),
        (False, {}, {"base_url": NOW}, ("openai/then", THEN, False)),
        (True, {}, {"base_url": NOW}, ("openai/then", NOW, True)),
        (True, {}, {"model": "openai/now"}, ("openai/now", None, True)),
        (False, {"model": "openai/now"}, {}, ("openai/now", THEN, False)),
        (False, {"model": "anthropic/now"}, {}, ("anthropic/now", None, True)),
    ],
)
def test_resuming_ones_own_run(failed, flags, configured, expected):
    assert resumed(begun("private", failed), flags, **configured) == expected


def test_a_conversation_from_a_gateway_stays_untrusted_after_any_number_of_resumes():
    story = begun("default", sandbox="local")
    assert [resumed(story), resumed(story)] == [("openai/then", THEN, False)] * 2
    settings, roots = resume_settings.worker_settings(story.state, load())
    assert (settings.sandbox, roots) == ("bwrap", [Path.cwd()])


def test_an_endpoint_that_somebody_changed_later_gets_no_key():
    story = begun("private")
    story.add("user.settings", base_url=NOW)
    assert resumed(story) == ("openai/then", NOW, False)
