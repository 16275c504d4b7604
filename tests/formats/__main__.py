"""Creates a little of every kind of stored data, and saves the data folder and an export."""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from handrail import Agent, Archive, Conversation
from handrail.testing import ScriptedModel
from handrail_common import programs
from tests.support import CACHE
from tests.support.images import PNG
from tests.support.services import FINISH, delegate, sh


def step(request):
    return FINISH if request["messages"][-1]["content"] == "Look." else delegate("Look.")


def main(target):
    for name in programs.PACKAGES:
        os.environ["PATH"] += os.pathsep + str(Path(programs.find(name, CACHE)).parent)
    root = Path(tempfile.mkdtemp(prefix="handrail-"))
    (project := root / "project").mkdir()
    (project / "notes").write_text("first\n")
    home = root / "data"
    os.environ |= {"HANDRAIL_HOME": str(home), "HANDRAIL_GUIDANCE_HOME": str(root / "none")}
    script = [step, sh("echo second >> notes; ln -s notes link"), sh("cat link"), FINISH]
    with ScriptedModel(script) as model:
        agent, secrets = Agent(model.name, base_url=model.url), {"TOKEN": "made-up-value"}
        with Conversation(agent, project, upload=True, secrets=secrets) as conversation:
            conversation.send_message("Add to the notes.", images=[PNG])
            conversation.run()
            conversation.take_over("user")
            conversation.act("terminal", command="echo third >> notes")
            conversation.fork("step:2")
    with Archive() as archive:
        archive.export(conversation.id, target / "export.zip")
    with tarfile.open(target / "data.tar.xz", "w:xz") as kept:
        for name in ("nats/jetstream", "handrail.db"):  # and no private key
            kept.add(home / name, name)
    shutil.rmtree(root)


main(Path(sys.argv[1]))
