"""Handrail's interpreter runs in a sandbox, wherever it is installed."""

import json
import os
import site
import subprocess
import sys

import pytest

from handrail_common import programs

PLAN = """
import json, sys
from pathlib import Path
from handrail_runtime.backends import bwrap, plan
workspace, data = map(Path, sys.argv[1:3])
made = bwrap.plan(plan.SandboxSpec(workspace, data / "box", data, lambda *_: sys.argv[3]))
print(json.dumps([*made.launcher, made.own_python]))
"""


async def test_handrails_packages_can_be_imported_in_a_sandbox(sandbox):
    python = sandbox.instance._context.plan.own_python
    assert (await sandbox.sh(f"'{python}' -c 'import pydantic'")).exit_code == 0


@pytest.mark.parametrize("venv_path", ["apps/handrail", "data/venv", "."])
def test_an_environment_that_is_not_on_path_is_mounted_without_its_surroundings(
    venv_path, tmp_path, workspace, home
):
    user = tmp_path / "user"
    venv, data = user / venv_path, user / "data"
    (data / "box").mkdir(parents=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "only_here.py").write_text("")
    (packages / "rest.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    private = [user / "notes", data / "key", venv / ".env", venv / "bin/token"]
    for path in private:
        path.write_text("private")
    env = {"HOME": str(user), "PATH": os.defpath}
    planning = [venv / "bin/python", "-c", PLAN, workspace, data, programs.find("bwrap", home)]
    python = json.loads(subprocess.check_output(planning, env=env))
    look = (
        "import os, sys, ssl, only_here;"
        "print(os.access(only_here.__file__, os.W_OK), *filter(os.path.exists, sys.argv[1:]))"
    )
    assert subprocess.check_output([*python, "-c", look, *private], env=env) == b"False\n"
