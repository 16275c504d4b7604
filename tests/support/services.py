"""Runs real services in the test's own process, and scripts conversations for them."""

from contextlib import AsyncExitStack, asynccontextmanager

from handrail._launch.service_context import ServiceContext
from handrail._launch.services import SERVICES
from handrail._settings import load
from handrail.testing import ScriptedModel, call
from handrail_core.conversations import ConversationStore
from handrail_schemas.events.payloads import ConversationCreatedPayload, UserMessagePayload

WORKERS = ("security", "runtime", "agent")
STEP_SERVICES = ("agent", "security", "runtime", "persister", "gateway")
FINISH = call("finish", message="Done.")
SANDBOX_SETTINGS = {}
"""The sandbox of the running test's conversations, if it has the `use_sandbox` fixture."""
BLOCKING_COMMAND = "touch begun; until [ -e go ]; do sleep .05; done"


def sh(command, **more):
    """Return a call of the terminal tool."""
    return call("terminal", command=command, **more)


def large_output_call(number, size=2000):
    """Return a terminal call that prints about `size` bytes, marked with `number`."""
    return sh(
        f"echo begin-{number}; yes 'line of step {number}' | head -c {size}; echo end-{number}"
    )


@asynccontextmanager
async def run_services(log, *names, together=True, listener=None, drain_seconds=0, **flags):
    """Run the named services, or by default the three workers. `flags` override settings."""
    context = ServiceContext(
        log,
        load(**flags),
        roots=None,
        together=together,
        listener=listener,
        drain_seconds=drain_seconds,
    )
    async with AsyncExitStack() as exits:
        for name in names or WORKERS:
            await exits.enter_async_context(SERVICES[name](context))
        yield


async def start_conversation(log, workspace, task="task", **settings):
    """Create a conversation, post its task, and return its id."""
    conversations = ConversationStore(log)
    conversation = await conversations.create(
        ConversationCreatedPayload(**{"workspace": str(workspace)} | SANDBOX_SETTINGS | settings)
    )
    await conversations.post(conversation, UserMessagePayload(text=task))
    return conversation


@asynccontextmanager
async def scripted_conversation(log, workspace, script, **settings):
    """Start a conversation with a model that follows `script`. Yields the id and the model.

    The conversation makes progress only while services are running.
    """
    with ScriptedModel(script) as model:
        fields = {"model": model.name, "base_url": model.url} | settings
        yield await start_conversation(log, workspace, **fields), model


def tool_results(model):
    """Return the tool results in the model's last request."""
    return [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool"]


def payloads(events, kind):
    """Return the payloads of the events of this kind that are not void."""
    return [event.payload for event in events if event.kind == kind and not event.void]


def in_sequence(*answers):
    """Return a scripted step that gives the answers in order, and then repeats the last."""
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


def delegate(*tasks, **terms):
    """Return a call that delegates each task to a sub-agent."""
    return call("delegate", tasks=[{"task": task} | terms for task in tasks])


def tool_results_for(model, task):
    """Return the tool results in the last request of the conversation that has this task."""
    asked = {"role": "user", "content": task}
    own = [each["messages"] for each in model.requests if asked in each["messages"]]
    return [message["content"] for message in own[-1] if message["role"] == "tool"]


def blocking_call(name):
    """Return a call that appends to NAME.begun and then blocks until the file `go` exists."""
    return sh(f"echo >> {name}.begun; until [ -e go ]; do sleep .05; done")
