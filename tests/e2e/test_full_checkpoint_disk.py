"""Tests of checkpoints and uploads that do not fit on the data folder's disk."""

import random
import re
import shlex
import shutil

import pytest

from tests.support.services import FINISH, sh


def on_a_small_disk(cli, disk, steps):
    """Run the steps with a 100 MB disk that exists only in the command's mount namespace."""
    disk.mkdir()
    small = ["--dev-bind", "/", "/", "--size", str(100 * 10**6), "--tmpfs", str(disk)]
    cli.command = [shutil.which("bwrap"), *small, "sh", "-c", steps]
    return cli(HANDRAIL_HOME=str(disk / "data"))


@pytest.mark.parametrize(
    "megabytes", [60, pytest.param(35, marks=pytest.mark.slow, id="fits once, and not thrice")]
)
def test_a_checkpoint_that_does_not_fit_fails_and_cleans_up_and_the_run_continues(
    cli, workspace, tmp_path, megabytes
):
    disk = tmp_path / "small"
    (workspace / "large").write_bytes(random.Random(1).randbytes(megabytes * 10**6))
    cli.script(sh("echo 1 > a"), FINISH)
    handrail = shlex.join(cli.command)
    steps = f"""
        {handrail} run go --sandbox local --confirm never > {tmp_path}/out; echo "status $?"
        cat {tmp_path}/out
        echo "cache $(du -sk {disk}/data/checkpoints | cut -f 1)"
        {handrail} delete --yes $(head -c 16 {tmp_path}/out); echo "status $?"
        {handrail} prune; echo "status $?"
    """
    done = on_a_small_disk(cli, disk, steps)
    assert re.findall(r"status (\d+)", done.stdout) == ["0", "0", "0"], done
    assert "No checkpoint: the disk of Handrail's data folder is too full" in done.stdout
    assert int(re.search(r"cache (\d+)", done.stdout)[1]) < 1024
    assert (workspace / "a").read_text() == "1\n"


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [60, 25])
def test_an_upload_that_does_not_fit_leaves_space_for_the_next_run(
    cli, workspace, tmp_path, megabytes
):
    """A copy needs the space several times: in two stores, on the bus, and as files."""
    (workspace / "large").write_bytes(random.Random(1).randbytes(megabytes * 10**6))
    cli.script(sh("echo 1 > a"), FINISH)
    run = f"{shlex.join(cli.command)} run go --sandbox local --confirm never"
    steps = f"""
        {run} --upload 2>&1; echo "status $?"
        rm large; {run} 2>&1; echo "status $?"
    """
    done = on_a_small_disk(cli, tmp_path / "small", steps)
    assert re.findall(r"status (\d+)", done.stdout) == ["1", "0"], done
    assert "the disk of Handrail's data folder is too full" in done.stdout
