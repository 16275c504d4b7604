"""Tests of behaviour specific to Docker. The shared sandbox contract is tested elsewhere."""

import asyncio
import json
import os
from dataclasses import replace

import pytest

from handrail_common.tasks import stop
from handrail_runtime.backends import docker
from handrail_runtime.backends.engine import DockerEngineError
from handrail_runtime.backends.plan import BindMount
from handrail_runtime.protocol import SandboxOperationError, SandboxResourceLimits
from handrail_runtime.supervisor.docker import container
from handrail_runtime.supervisor.sandbox import Sandbox
from handrail_runtime.worker.image_pull import ensure_image
from handrail_runtime.worker.supervisor_client import HostSandboxSupervisorClient
from handrail_schemas import limits
from handrail_schemas.limits import MIB
from tests.runtime.conftest import SandboxDriver
from tests.runtime.supervisor.test_supervisor import run
from tests.support.accessibility_tree import parse_page
from tests.support.docker_images import root_archive
from tests.support.docker_registry import registry
from tests.support.processes import kill, named
from tests.support.sandboxes import NEEDS_ENGINE, on_sandboxes
from tests.support.waiting import eventually

pytestmark = [*NEEDS_ENGINE, pytest.mark.usefixtures("engine")]


def inspect_container(engine):
    [found] = json.loads(engine.docker("inspect", *engine.containers()))
    return found


async def test_a_container_is_labelled_logs_nothing_and_is_removed_when_closed(
    open_sandbox, engine, home
):
    sandbox = await open_sandbox("docker:busybox")
    found = inspect_container(engine)
    assert found["Config"]["Labels"]["handrail.sandbox"] == sandbox.instance.id
    assert (found["LogPath"], found["Image"]) == ("", sandbox.instance.image)
    assert (await sandbox.sh("ip route")).output == ""
    await sandbox.instance.close()
    assert (engine.containers(), list(docker.container_records_folder(home).iterdir())) == ([], [])


async def test_the_images_environment_is_used_but_not_its_entrypoint_or_user(open_sandbox, engine):
    recipe = """FROM debian
        ENV PATH=/opt/tools KEPT="a b" PAGER=less
        USER 4321
        ENTRYPOINT ["/bin/false"]
        CMD ["-c", "exit"]
        HEALTHCHECK --interval=1ms CMD /bin/false"""
    sandbox = await open_sandbox(f"docker:{engine.image('odd', recipe)}")
    said = await sandbox.sh('echo "${PATH%%:*} $KEPT $PAGER $(id -u)"; touch ~/mine')
    assert (said.output, said.exit_code) == (f"/opt/tools a b cat {os.getuid()}\n", 0)
    assert "Health" not in inspect_container(engine)["State"]


@pytest.mark.parametrize(
    ("removed", "cause"),
    [("/bin/sh", "the image has no /bin/sh"), ("/usr/bin/stty /usr/bin/tr", "lacks stty, tr")],
)
async def test_an_unusable_image_is_refused_with_what_it_lacks(
    open_sandbox, engine, removed, cause
):
    image = engine.image(f"lacking-{len(removed)}", f"FROM debian\nRUN rm {removed}")
    with pytest.raises(SandboxOperationError, match=cause):
        await open_sandbox(f"docker:{image}")
    assert engine.containers() == []


async def test_a_tool_whose_program_is_missing_names_it(
    open_sandbox, engine, make_launch_plan, home
):
    image = engine.image("bare", "FROM debian\nRUN rm /usr/bin/find /usr/bin/perl")
    sandbox = await open_sandbox(f"docker:{image}")
    assert (await sandbox("glob", pattern="*")).output == "find is not installed"
    assert "has no Python" in (await sandbox("python", code="1")).output
    await sandbox.instance.close()
    with pytest.raises(SandboxOperationError, match="none of perl, python3 and BusyBox's nc"):
        await Sandbox(
            replace(make_launch_plan(f"docker:{image}"), proxy_port=31280), sandbox.instance._folder
        ).started()


@on_sandboxes("docker:python", "docker:dash")
async def test_the_kernel_runs_on_the_images_python(sandbox):
    await sandbox.sh("export K=2")
    first = await sandbox("python", code="import os; n = 21 * int(os.environ['K'])")
    assert " at /usr/bin/python3." in " ".join(first.notes)
    assert (await sandbox("python", code="while True: pass", timeout=1)).outcome == "timeout"
    assert (await sandbox("python", code="n")).output == "42\n"


@on_sandboxes("docker:python", "docker:debian")
async def test_the_browser_reports_what_the_image_must_install(sandbox):
    result = await sandbox("browser", code="goto('http://localhost:1/')")
    assert (result.outcome, "Chromium in the image. Add:" in result.output) == ("failed", True)
    # Without this, Chromium would be installed in root's home folder.
    assert "ENV PLAYWRIGHT_BROWSERS_PATH=" in result.output


async def test_an_ordinary_user_has_every_tool_and_no_privilege(make_launch_plan, home, workspace):
    """The tests run as root, so this one switches to an ordinary user."""
    planned = make_launch_plan("docker:browser")
    planned = replace(planned, container=replace(planned.container, user="4321:4321"))
    os.chown(workspace, 4321, 4321)
    sandbox = SandboxDriver(Sandbox(planned, home / "runtime/sandboxes/test"))
    try:
        await sandbox.instance.started()
        page = "<form><input name=who aria-label=Who><button>Go</button></form>"
        await sandbox.edit("create", "index.html", file_text=page)
        rights = await sandbox.sh(
            "touch ~/a /tmp/a && id -u; grep CapBnd /proc/self/status; >/etc/a"
        )
        assert rights.output.split()[:3] == ["4321", "CapBnd:", "0" * 16]
        assert "Permission denied" in rights.output
        await sandbox("python", code="!git init -q; git add .; git commit -qm One")
        await sandbox.sh("python -um http.server >log 2>&1 & until [ -s log ]; do sleep .05; done")
        form = parse_page((await sandbox("browser", code="goto('localhost:8000')")).output)
        code = f"fill({form.one('textbox')}, 'Ada'); click({form.one('button')})"
        sent = await sandbox("browser", code=code)
        assert ("8000/?who=Ada" in sent.output, len(sent.pictures)) == (True, 1)
        assert (await sandbox.sh("git log --format=%s")).output == "One\n"
    finally:
        await sandbox.instance.close()
    assert {path.stat().st_uid for path in workspace.rglob("*")} == {4321}


async def test_the_model_is_told_once_that_there_is_no_bash(open_sandbox):
    sandbox = await open_sandbox("docker:busybox", warm=False)
    assert [(await sandbox.sh("true")).notes for _ in range(2)] == [[container.NO_BASH], []]


async def test_an_engine_that_cannot_see_the_workspace_gives_a_clear_error(make_launch_plan, home):
    planned = make_launch_plan("docker:busybox")
    binds = planned.container.binds | {planned.workspace: BindMount("/run/not-there")}
    elsewhere = replace(planned, container=replace(planned.container, binds=binds))
    with pytest.raises(
        SandboxOperationError, match=r"/run/not-there\. The engine must see the workspace"
    ):
        await Sandbox(elsewhere, home / "runtime/sandboxes/test").started()


async def test_a_process_over_the_memory_limit_is_killed_and_the_shell_survives(open_sandbox):
    sandbox = await open_sandbox("docker:python", memory_bytes=64 * MIB)
    greedy = await sandbox.sh("kept=1; python -c \"b'x' * 2**27 + b'y'\"")
    assert (greedy.exit_code, "64 MiB of memory" in greedy.notes[0]) == (137, True)
    after = await sandbox.sh("echo $kept; head -c 40M /dev/zero > /tmp/f")
    assert (after.output[:2], "No space left" in after.output, after.notes) == ("1\n", True, [])


async def test_the_kernel_limits_processes_and_cpu(open_sandbox):
    sandbox = await open_sandbox("docker:python", processes=16, cpus=0.5)
    forks = """python -c 'if True:
        import os, signal
        children = []
        try:
            while len(children) < 200:
                children.append(os.fork() or signal.pause())
        except BlockingIOError:
            print(len(children))
        for child in children:
            os.kill(child, 9), os.wait()'"""
    assert 100 < int((await sandbox.sh(forks, timeout=100)).output) < 128
    quota = await sandbox.sh("cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null")
    assert quota.output.split()[0] == "50000"


async def test_writes_to_the_containers_own_file_system_are_limited(
    open_sandbox, engine, monkeypatch
):
    monkeypatch.setattr(container, "LAYER_LOOK_SECONDS", 0)
    image = engine.image("open", "FROM busybox\nRUN mkdir -m 777 /go")
    sandbox = await open_sandbox(f"docker:{image}", disk_bytes=8 * MIB)
    result = await sandbox.sh("head -c 9000000 /dev/zero > /go/f; sleep 600", timeout=60)
    assert (result.outcome, "8 MiB outside the workspace" in result.notes[0]) == ("killed", True)


@pytest.mark.parametrize("frozen", [False, True])
async def test_no_container_outlives_a_killed_worker_and_supervisor(
    make_launch_plan, home, engine, frozen
):
    """A frozen container cannot notice that its stdin closed, so the next supervisor removes it."""
    crashing_client = HostSandboxSupervisorClient(home, SandboxResourceLimits(keep=True))
    await crashing_client.run(
        run(
            await crashing_client.open("test", make_launch_plan("docker:busybox")), 1, "sleep 600 &"
        )
    )
    if frozen:
        engine.docker("pause", *engine.containers())
    kill(named(home, "supervisor.server"))
    await stop(crashing_client._listener)
    if frozen:
        assert engine.containers()
        async with HostSandboxSupervisorClient(home, SandboxResourceLimits(keep=False)) as worker:
            await worker.find("other", "")
        await eventually(lambda: not list(docker.container_records_folder(home).iterdir()))
    await eventually(lambda: not engine.containers())


async def test_a_container_that_is_removed_in_mid_action_is_an_unknown_outcome(
    open_sandbox, engine, workspace
):
    sandbox = await open_sandbox("docker:busybox")
    action = asyncio.create_task(sandbox.sh("touch begun; sleep 600"))
    await eventually((workspace / "begun").exists)
    engine.docker("rm", "--force", *engine.containers())
    assert ((await action).outcome, sandbox.instance.alive) == ("unknown", False)


async def test_closing_a_container_that_is_starting_leaves_nothing(make_launch_plan, home, engine):
    planned = make_launch_plan("docker:busybox")
    for turns in (0, 1, 5):
        sandbox = Sandbox(planned, home / "runtime/sandboxes/test")
        for _ in range(turns):
            await asyncio.sleep(0)
        await sandbox.close()
        with pytest.raises(SandboxOperationError):
            await sandbox.started()
    assert engine.containers() == []


async def test_a_stalled_pull_fails_and_can_be_retried(engine, monkeypatch):
    async def tell(_):
        pass

    with registry(engine, root_archive("busybox").read_bytes() + bytes(1024)) as served:
        with monkeypatch.context() as patch:
            patch.setattr(limits, "PULL_SILENCE_SECONDS", 1)
            with pytest.raises(DockerEngineError, match="nothing came"):
                await ensure_image(f"{served.name}:1", tell)
        served.go.set()
        await ensure_image(f"{served.name}:1", tell)
    assert engine.docker("images", "--quiet", served.name)
