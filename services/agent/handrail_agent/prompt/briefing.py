"""Builds the briefing: the system prompt, the tools and the templates of later messages.

The briefing is recorded in the log, so old requests can be rebuilt after the prompts have changed.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from handrail_schemas import __version__, tools
from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    InstructionFileOrSkill,
    McpOrUserToolSpec,
    ProjectInstructionsPayload,
    SubagentDefinition,
    SystemPromptAndToolsPayload,
)
from handrail_schemas.tools import tool_names
from handrail_schemas.tools.specs import registered_specs, specs

COMPACT_SKILLS = 12


class PromptTemplates:
    """Fills in message templates, preferring those that the conversation's briefing recorded."""

    def __init__(self, recorded: Mapping[str, str]) -> None:
        self._known = {**_phrases(), **recorded}

    def __call__(self, phrase: str, /, **values: object) -> str:
        return fill(self._known[phrase], **values)

    def describe_restrictions(self, settings: ConversationCreatedPayload) -> str:
        """Describes the sandbox's network and write restrictions to the model."""
        if settings.sandbox == "local":
            return ""
        hosts = settings.allow_hosts
        phrases = [] if settings.network == "off" and hosts else [f"network-{settings.network}"]
        if hosts:
            phrases.append("network-hosts")
        if settings.mode == "plan":
            phrases.append("read-only" if settings.lineage else "plan")
        return " ".join(self(phrase, hosts=", ".join(hosts)) for phrase in phrases)


def build_briefing(
    settings: ConversationCreatedPayload,
    guidance: ProjectInstructionsPayload,
    registered: Sequence[McpOrUserToolSpec] = (),
) -> SystemPromptAndToolsPayload:
    templates, lineage = PromptTemplates({}), settings.lineage
    names = tools.permitted(settings)
    skills = [guide for guide in guidance.guides if guide.listed and "skill" in names]
    names = [name for name in names if name != "skill" or skills]
    agents = guidance.agents if "delegate" in names else []
    audience = templates(
        "delegated" if lineage else "unattended" if settings.unattended else "attended"
    )
    if settings.check:
        audience += " " + templates("check", command=settings.check)
    where = {"workspace": settings.workspace, "bounds": templates.describe_restrictions(settings)}
    sandbox = f"{templates(settings.sandbox)} {where['bounds']}".strip()

    rules = [templates("rules", source=g.source, text=g.text) for g in guidance.guides if g.always]
    rules += (
        [templates("role", text=lineage.agent.prompt)] if lineage and lineage.agent.prompt else []
    )
    full = [fill(prompt("system"), **where, sandbox=sandbox, audience=audience), *rules]
    if skills:
        full.append(templates("skills", list=_listed(skills, 1024)))
    if agents:
        full.append(templates("agents", list=_listed(agents, 1024)))
    if missing := _servers_without_tools(settings, guidance, registered):
        full.append(templates("no-servers", names=", ".join(missing)))
    added = tools.offered(settings, registered)
    chosen = [name.lower() for name in settings.tools or () if not lineage]
    few = specs(name for name in names if tools.TOOLS[name].in_compact_prompt)
    few += registered_specs(spec for spec in added if spec.name.lower() in chosen)
    compact = [fill(prompt("compact"), **where), *rules]
    if skills:
        compact.append(templates("skills", list=_listed(skills[:COMPACT_SKILLS], 100)))
    return SystemPromptAndToolsPayload(
        system_prompt="\n\n".join(full),
        tools=specs(names) + registered_specs(added),
        compact_prompt="\n\n".join(compact),
        compact_tools=[_terse(spec) for spec in few],
        phrases=_phrases(),
        version=__version__,
    )


def fill(template: str, /, **values: object) -> str:
    """Fills placeholders in one pass, so that braces in a value or an example stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda name: str(values.get(name[1], name[0])), template)


@cache
def prompt(name: str) -> str:
    return _read(f"{name}.md").strip()


def _servers_without_tools(
    settings: ConversationCreatedPayload,
    guidance: ProjectInstructionsPayload,
    registered: Sequence[McpOrUserToolSpec],
) -> list[str]:
    working = {tool_names.server_of(spec.name) for spec in registered}
    named = (tool_names.of_server(server.name) for server in guidance.servers)
    wanted = (name for name in named if tools.is_among(name, settings.tools))
    return [name.removeprefix(tool_names.MCP) for name in wanted if name not in working]


def _listed(items: Iterable[InstructionFileOrSkill | SubagentDefinition], chars: int) -> str:
    return "\n".join(f"- {item.name}: {one_line(item.description, chars)}" for item in items)


def _terse(spec: dict[str, Any]) -> dict[str, Any]:
    function = spec["function"]
    function["description"] = re.split(r"(?<=\.)\s", function["description"])[0]
    function["parameters"]["properties"].pop("security_risk", None)
    for field in function["parameters"]["properties"].values():
        field.pop("description", None)
    return spec


@cache
def _phrases() -> dict[str, str]:
    return tomllib.loads(_read("phrases.toml")) | {"text-mode": prompt("text-mode")}


def _read(name: str) -> str:
    return (files("handrail_agent") / "prompts" / name).read_text("utf-8")
