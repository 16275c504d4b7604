"""A real bug: marshmallow 3.13.0 serialises 345 ms as 344. Fetched from the index at test time.

The model that fixes it here is scripted. That shows the harness at work, not a clever agent.
"""

import hashlib
import os
import shutil
import subprocess
import sys

from handrail._launch.storage.locks import locked
from handrail.testing import Reply, call
from tests.support import CACHE
from tests.support.stack import sh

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
    """The source package, with what its own tests need under .deps."""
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
    env = os.environ | {"PYTHONPATH": "src:.deps"}
    return subprocess.check_output(
        [sys.executable, "-c", REPRODUCE], cwd=workspace, env=env, text=True
    ).strip()


def text_of(message):
    """In Chat Completions a message's content is text, and in Anthropic's Messages it is blocks."""
    content = message.get("content") or message.get("text", "")
    return content if isinstance(content, str) else "\n".join(map(text_of, content))


def after(expected, step):
    """A step that is taken only if the last result holds what a model would need to see."""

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
