"""The system prompt and tools of a new conversation."""

from importlib.resources import files

from handrail_schemas import __version__, tools
from handrail_schemas.payloads import Briefing, Created


def brief(settings: Created) -> Briefing:
    system_prompt = _prompt("system").format(
        workspace=settings.workspace,
        sandbox=_prompt(settings.sandbox),
        audience=_prompt("unattended" if settings.unattended else "attended"),
    )
    return Briefing(system_prompt=system_prompt, tools=tools.specs(), version=__version__)


def _prompt(name: str) -> str:
    return (files("handrail_agent") / "prompts" / f"{name}.md").read_text("utf-8").strip()
