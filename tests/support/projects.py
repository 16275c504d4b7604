"""Helpers that write hook files and run a whole conversation in a project."""

import json
from dataclasses import dataclass
from typing import Any

from handrail._launch.storage import keys
from handrail._settings import load
from handrail_core.conversations import ConversationStore
from tests.support.bus import read_events, wait_until_idle
from tests.support.services import payloads, run_services, scripted_conversation, tool_results

HOOKS = ".openhands/hooks.json"


def hook(command, matcher=None, **more):
    """Return a hooks.json group with one command."""
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}


def hooks(**events):
    """Return the text of a hooks.json. Each value is a command, a group, or a list of groups."""
    groups = {name: hook(it) if isinstance(it, str) else it for name, it in events.items()}
    lists = {name: it if isinstance(it, list) else [it] for name, it in groups.items()}
    return json.dumps({"hooks": lists})


def hook_reply(**answer):
    """Return a hook command that prints `answer` as JSON."""
    return f"echo '{json.dumps(answer)}'"


@dataclass
class ConversationOutcome:
    """The outcome of a conversation: its state, its events and the scripted model."""

    state: Any
    events: list
    model: Any

    @property
    def results(self):
        """The tool results in the model's last request."""
        return tool_results(self.model)

    @property
    def heard(self):
        """The user-role messages in the model's last request."""
        return [m["content"] for m in self.model.requests[-1]["messages"] if m["role"] == "user"]

    @property
    def moments(self):
        """The moments at which system actions were requested, in order."""
        return [routine["moment"] for routine in payloads(self.events, "routine")]


async def give_secret(log, conversation, name, value):
    """Set a secret on the conversation."""
    await ConversationStore(log, lambda: keys.secrets_key(load())).set_secret(
        conversation, name, value
    )


async def wait_for_outcome(log, conversation, model):
    """Wait until the conversation is idle, and return its outcome."""
    state = await wait_until_idle(log, conversation)
    return ConversationOutcome(state, await read_events(log, conversation), model)


async def run_conversation(log, workspace, *script, flags=None, **settings):
    """Run a scripted conversation with hooks and project instructions on. Return its outcome."""
    settings = {"hooks": True, "guidance": True} | settings
    async with (
        scripted_conversation(log, workspace, script, **settings) as (conversation, model),
        run_services(log, **flags or {}),
    ):
        return await wait_for_outcome(log, conversation, model)
