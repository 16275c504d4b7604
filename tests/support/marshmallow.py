"""A real bug to fix: marshmallow 3.13.0 serialises 345 ms as 344.

The package is fetched from the index at test time. The model that fixes the bug is scripted, so
this tests the platform and not a model's skill.
"""

import hashlib
import os
import shutil
import subprocess
import sys

from handrail.testing import Reply, call
from handrail_common.locks import locked
from tests.support import CACHE
from tests.support.services import sh

TASK = "TimeDelta(precision='milliseconds') serialises 345 ms as 344. Fix it."
ARCHIVE = CACHE / "marshmallow" / "marshmallow-3.13.0.tar.gz"
SHA256 = "c67929438fd73a2be92128caa0325b1b5ed8b626d91a094d2f7f2771bf1f1c0e"
FIELDS = "src/marshmallow/fields.py"
WRONG = "int(value.total_seconds() / base_unit.total_seconds())"
RIGHT = "value // base_unit"
REPRODUCE = """\
from datetime import timedelta
from marshmallow.fields import TimeDelta
print(TimeDelta(precision="milliseconds").serialize("t", {"t": timedelta(milliseconds=345)}))
"""
PYTHON = "PYTHONPATH=src:.deps python3"


def unpack(workspace):
    """Unpack the source package into the workspace, with its test dependencies under .deps."""
    pip = [sys.executable, "-m", "pip", "-qq"]
    dependencies = ARCHIVE.with_name("deps")
    with locked(ARCHIVE.with_name("lock")):
        if not ARCHIVE.exists():
            source = ["--no-deps", "--no-binary", "marshmallow", "marshmallow==3.13.0"]
            subprocess.run([*pip, "download", "-d", ARCHIVE.parent, *source], check=True)
        if not dependencies.exists():
            # setuptools brings back distutils, which this release imports, on Python 3.12+.
            needs = ["pytest==8.3.4", "pytz==2024.2", "simplejson==3.19.3", "setuptools==75.6.0"]
            subprocess.run([*pip, "install", "--target", dependencies, *needs], check=True)
    assert hashlib.sha256(ARCHIVE.read_bytes()).hexdigest() == SHA256
    subprocess.run(
        ["tar", "-xzf", ARCHIVE, "--strip-components=1", "--no-same-owner"],
        cwd=workspace,
        check=True,
    )
    shutil.copytree(dependencies, workspace / ".deps")
    (workspace / ".deps/sitecustomize.py").write_text("import _distutils_hack as h; h.add_shim()")


def answer(workspace):
    """Return what the workspace's marshmallow serialises 345 ms as."""
    env = os.environ | {"PYTHONPATH": "src:.deps"}
    return subprocess.check_output(
        [sys.executable, "-c", REPRODUCE], cwd=workspace, env=env, text=True
    ).strip()


def text_of(message):
    """Return a message's text, in either the Chat Completions or the Anthropic Messages format."""
    content = message.get("content") or message.get("text", "")
    return content if isinstance(content, str) else "\n".join(map(text_of, content))


def after(expected, step):
    """Return a scripted step that first asserts that the last result contains `expected`."""

    def checked(request):
        assert expected in text_of(request["messages"][-1]), request["messages"][-1]
        return step

    return checked


SCRIPT = [
    Reply(
        "First, where is it?",
        [call("glob", pattern="fields.py"), call("grep", pattern="total_seconds", path="src")],
    ),
    after(
        WRONG,
        [
            call("file_editor", command="create", path="/tmp/reproduce.py", file_text=REPRODUCE),
            sh(f"{PYTHON} /tmp/reproduce.py"),
        ],
    ),
    after(
        "344\n",
        call("file_editor", command="str_replace", path=FIELDS, old_str=WRONG, new_str=RIGHT),
    ),
    after(RIGHT, sh(f"{PYTHON} /tmp/reproduce.py")),
    after("345\n", sh(f"{PYTHON} -m pytest -q -p no:cacheprovider tests", timeout=100)),
    after("[exit code 0]", call("finish", message="It divided floats. Now it gives 345.")),
]
