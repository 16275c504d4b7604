"""Generates the overviews of the tools and the event kinds from their declarations."""

from handrail_schemas import tools
from handrail_schemas.events.payloads import EVENT_KINDS
from tests.docs.markdown import table


def code_list(names):
    return ", ".join(f"`{name}`" for name in names)


def risk_of(tool):
    if tool.fixed_risk:
        return tool.fixed_risk.risk
    return "by its paths" if issubclass(tool, tools.BaseFileAccessTool) else "by what it runs"


def tool_blocks():
    rows = [
        [f"`{name}`", code_list(tool.model_fields), risk_of(tool), code_list(tool.aliases)]
        for name, tool in tools.TOOLS.items()
    ]
    return {"tools": table(["Tool", "Arguments", "Risk", "Also accepted as"], rows)}


def woken_by(kind):
    return "every service" if "user" in kind.actors else ", ".join(kind.wakes)


def event_blocks():
    rows = [
        [
            f"`{kind.name}`",
            ", ".join(kind.actors),
            woken_by(kind),
            "yes" if kind.postable else "",
            code_list(kind.blobs),
        ]
        for kind in sorted(EVENT_KINDS, key=lambda kind: (kind.name, kind.actors))
    ]
    return {"kinds": table(["Kind", "Actors", "Wakes", "Gateway", "Blobs"], rows)}
