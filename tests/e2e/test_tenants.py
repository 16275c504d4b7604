"""Two tenants on one deployment, with keys from `handrail keys`."""

import asyncio
import json
from contextlib import suppress

import pytest

from handrail.testing import ScriptedModel
from handrail_bus.admin import stream_snapshots
from handrail_bus.admin.api_keys import KEY_STREAM, ApiKeyStore
from handrail_bus.nats import management
from handrail_schemas.api.keys import CreateApiKeyRequest
from handrail_schemas.errors import ServiceUnavailableError
from tests.support.nats_cluster import NatsCluster
from tests.support.services import BLOCKING_COMMAND, FINISH, sh, tool_results
from tests.support.waiting import eventually, wait_until


@pytest.fixture
def folders(cli, workspace):
    cli.env |= {"HANDRAIL_TENANTS": "red,blue", "HANDRAIL_WORKSPACE_ROOT": str(workspace)}
    for tenant in ("red", "blue"):
        (workspace / tenant).mkdir()
        (workspace / tenant / "own").write_text(f"{tenant}-only\n")
    return {tenant: workspace / tenant for tenant in ("red", "blue")}


def as_tenant(cli, url, tenant, role="operate"):
    key = cli("keys", "create", "test", "--role", role, "--tenant", tenant).stdout.strip()
    return {"HANDRAIL_URL": url, "HANDRAIL_API_KEY": key}


@pytest.mark.parametrize("command", ["up", "serve"])
def test_two_tenants_work_side_by_side(cli, folders, command):
    cli.script(sh(BLOCKING_COMMAND), sh("cat own ../*/own | sort -u > seen"), FINISH)
    if command == "serve":
        for service in ("security", "runtime", "agent", "persister"):
            cli.serve("serve", service)
    url = cli.serve(*(["up"] if command == "up" else ["serve", "gateway"]), "--port", 0).url
    users = {tenant: as_tenant(cli, url, tenant) for tenant in folders}
    runs = [
        cli.start("run", f"Task of {t}", "--workspace", folders[t], "--confirm=never", **users[t])
        for t in folders
    ]
    wait_until(lambda: all((folder / "begun").exists() for folder in folders.values()))
    for folder, run in zip(folders.values(), runs, strict=True):
        (folder / "go").touch()
        cli.finish(run)

    cli("rebuild")
    for tenant, other in [("red", "blue"), ("blue", "red")]:
        [listed] = cli.events("list", "--search", "task", **users[tenant])
        assert (listed["title"], listed["status"]) == (f"Task of {tenant}", "finished")
        assert (folders[tenant] / "seen").read_text() == f"{tenant}-only\n"
        assert "no conversation" in cli("show", listed["id"], status=1, **users[other]).stderr
    (folders["red"] / "link").symlink_to(folders["blue"])
    for path in (folders["blue"], folders["blue"].parent, folders["red"] / "link"):
        refused = cli("run", "Go", "--in-place", "--workspace", path, status=1, **users["red"])
        assert "outside the folders" in refused.stderr


def test_a_tenant_cannot_point_the_agent_at_an_endpoint_of_its_own(cli, folders):
    cli.script(FINISH)
    with ScriptedModel([FINISH]) as listed, ScriptedModel([FINISH]) as unlisted:
        url = cli.serve("up", "--port", 0, HANDRAIL_MODEL_ENDPOINTS=listed.url).url
        red, run = as_tenant(cli, url, "red"), ("run", "Go", "--workspace", folders["red"])
        refused = cli(*run, "--base-url", unlisted.url, status=1, **red)
        cli(*run, "--base-url", listed.url, **red)
    assert "HANDRAIL_MODEL_ENDPOINTS" in refused.stderr
    assert (len(listed.requests), len(unlisted.requests)) == (1, 0)


def test_a_folder_that_becomes_a_link_does_not_lead_to_another_tenant(cli, folders):
    """Another conversation of the tenant, working in the parent folder, could make this link."""
    model = cli.script(sh(BLOCKING_COMMAND), sh("cat own"), FINISH)
    (project := folders["red"] / "project").mkdir()
    red = as_tenant(cli, cli.serve("up", "--port", 0).url, "red")
    run = cli.start("run", "Go", "--workspace", project, "--confirm=never", **red)
    wait_until((project / "begun").exists)
    moved = project.rename(project.with_name("moved"))
    project.symlink_to("../blue")
    # Changing the mode starts a new sandbox.
    cli("set", cli.events("list", **red)[0]["id"], "--mode", "plan", **red)
    (moved / "go").touch()
    _, said = run.communicate(timeout=60)
    assert "blue-only" not in str(tool_results(model))
    assert "outside the folders" in said


def test_keys_are_managed_over_the_bus_and_through_the_gateway(cli, folders):
    url = cli.serve("up", "--port", 0).url
    admin = as_tenant(cli, url, "red", "admin")
    [made] = cli.events("keys", "create", "a viewer", "--role", "observe", "--days", 30, **admin)
    viewer = admin | {"HANDRAIL_API_KEY": made["key"]}
    assert cli.events("keys", "list", "--tenant", "blue") == []
    first, second = cli.events("keys", "list", "--tenant", "red")
    assert (second["id"], second["created_by"]) == (made["id"], first["id"])
    assert made["key"] not in json.dumps(second)
    assert f"{made['expires_at'][:10]}  a viewer" in cli("keys", "list", **admin).stdout
    cli("list", **viewer)
    for arguments, user, cause in [
        (["keys", "list"], viewer, "needs the role admin"),
        (["keys", "list", "--tenant", "blue"], admin, "that of your key"),
        (["keys", "revoke", made["id"], "--tenant", "blue"], {}, "has no key of that id"),
        (["keys", "create", "x", "--role", "root"], {}, "'observe', 'operate' or 'admin'"),
        (["keys", "list", "--tenant", "a.b"], {}, "--tenant is not valid"),
    ]:
        assert cause in cli(*arguments, status=1, **user).stderr
    cli("keys", "revoke", made["id"], **admin)
    assert "refused the key" in cli("list", status=1, **viewer).stderr


async def test_keys_are_backed_up_and_survive_the_loss_of_a_node(cli, log, tmp_path):
    ring, wanted = ApiKeyStore(log.connection), CreateApiKeyRequest(name="test", role="admin")
    kept, revoked = [await ring.create("red", wanted) for _ in "12"]
    await ring.revoke("red", revoked.id)
    await asyncio.to_thread(cli, "backup", tmp_path / "backup")
    async with NatsCluster(tmp_path / "cluster") as nodes:
        await asyncio.to_thread(cli, "restore", tmp_path / "backup", **nodes.env)
        ring = ApiKeyStore(nodes.log.connection)
        assert (await ring.identify(kept.key)).role == "admin"
        assert await ring.identify(revoked.key) is None

        await stream_snapshots.delete(nodes.log.connection, KEY_STREAM)
        made = await ring.create("red", wanted)
        info = await management.api(nodes.log.connection, f"STREAM.INFO.{KEY_STREAM}")
        await next(node for node in nodes.nodes if node.name == info["cluster"]["leader"]).end()

        async def accepted():
            with suppress(ServiceUnavailableError):
                return await ApiKeyStore(nodes.log.connection).identify(made.key)

        await eventually(accepted)
