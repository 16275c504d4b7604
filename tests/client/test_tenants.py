"""Tests of the settings for several tenants."""

from pathlib import Path

import pytest

from handrail._launch.service_context import ServiceContext
from handrail._launch.tenants import service_instances
from handrail._settings import load
from handrail_schemas.errors import InvalidInputError


@pytest.mark.parametrize(
    ("tenants", "listed", "allowed", "root"),
    [
        (None, None, None, "/w"),
        ("a,a", None, None, "/w"),
        (None, "anthropic", ["anthropic"], "/w"),
        ("a,b", None, [], "/w/a"),
        ("a,b", "http://m.test/v1,gemini", ["http://m.test/v1", "gemini"], "/w/a"),
        ("a,b", "*", None, "/w/a"),
    ],
)
def test_with_several_tenants_the_default_endpoints_and_folders_are_restricted(
    tenants, listed, allowed, root
):
    settings = load(tenants=tenants, model_endpoints=listed, workspace_root="/w").for_tenant("a")
    assert settings.allowed_endpoints() == allowed
    assert settings.roots_for_serve() == settings.roots_for_up() == [Path(root)]


@pytest.mark.parametrize(
    ("roots", "cause"), [("/opt/work", "Every sandbox can read"), ("/w:/w/a", "another tenant's")]
)
def test_a_runtime_does_not_start_on_folders_that_tenants_would_share(roots, cause):
    settings = load(tenants="a,b", workspace_root=roots)
    contexts = [
        ServiceContext(None, s, roots=s.roots_for_serve()) for s in map(settings.for_tenant, "ab")
    ]
    with pytest.raises(InvalidInputError, match=cause):
        service_instances("runtime", contexts, settings)
