"""What Handrail itself tells the model: at the start, and when its circumstances change."""

from functools import cache
from importlib.resources import files

from handrail_schemas import __version__
from handrail_schemas.payloads import Briefing, Created, Restored, Secret
from handrail_schemas.specs import specs
from handrail_schemas.state import State
from handrail_schemas.summary import settings_of


def brief(settings: Created) -> Briefing:
    system_prompt = _prompt("system").format(
        workspace=settings.workspace,
        sandbox=" ".join(filter(None, [_prompt(settings.sandbox), _bounds(settings)])),
        audience=_prompt("unattended" if settings.unattended else "attended"),
    )
    return Briefing(system_prompt=system_prompt, tools=specs(), version=__version__)


def notice(payload: object, state: State) -> str:
    """For an event that the fold counts like a message, though it is not the user's words."""
    if isinstance(payload, Restored):
        return f"[{payload.note}]"
    if isinstance(payload, Secret):
        prompt = _prompt("secret" if payload.name in state.secrets else "secret-withdrawn")
        return f"[{prompt.format(name=payload.name)}]"
    settings = settings_of(state)
    return f"[{_prompt('changed').format(mode=settings.mode, bounds=_bounds(settings)).strip()}]"


def _bounds(settings: Created) -> str:
    if settings.sandbox == "local":
        return ""
    hosts = settings.allow_hosts
    said = [] if settings.network == "off" and hosts else [f"network-{settings.network}"]
    said += ["network-hosts"] * bool(hosts) + ["plan"] * (settings.mode == "plan")
    return " ".join(map(_prompt, said)).format(hosts=", ".join(hosts))


@cache
def _prompt(name: str) -> str:
    return (files("handrail_agent") / "prompts" / f"{name}.md").read_text("utf-8").strip()
