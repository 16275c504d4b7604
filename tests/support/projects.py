"""Projects and plugins with hooks, and a whole conversation in one."""

import json
from dataclasses import dataclass
from typing import Any

from handrail._launch.storage import keys
from handrail._settings import load
from handrail_core.conversations import Conversations
from tests.support.bus import at_rest, history
from tests.support.stack import payloads, results, scripted, serving

HOOKS = ".openhands/hooks.json"


def hook(command, matcher=None, **more):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}


def hooks(**events):
    """The text of a hooks.json. An event's value is a command, a group, or a list of groups."""
    groups = {name: hook(it) if isinstance(it, str) else it for name, it in events.items()}
    lists = {name: it if isinstance(it, list) else [it] for name, it in groups.items()}
    return json.dumps({"hooks": lists})


def says(**answer):
    return f"echo '{json.dumps(answer)}'"


@dataclass
class Told:
    state: Any
    events: list
    model: Any

    @property
    def results(self):
        return results(self.model)

    @property
    def heard(self):
        """All else that the model was told, in its last request."""
        return [m["content"] for m in self.model.requests[-1]["messages"] if m["role"] == "user"]

    @property
    def moments(self):
        return [routine["moment"] for routine in payloads(self.events, "routine")]


async def give_secret(log, conversation, name, value):
    await Conversations(log, lambda: keys.secrets_key(load())).set_secret(conversation, name, value)


async def told(log, conversation, model):
    state = await at_rest(log, conversation)
    return Told(state, await history(log, conversation), model)


async def converse(log, workspace, *script, flags=None, **settings):
    settings = {"hooks": True, "guidance": True} | settings
    async with (
        scripted(log, workspace, script, **settings) as (conversation, model),
        serving(log, **flags or {}),
    ):
        return await told(log, conversation, model)
