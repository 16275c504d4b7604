"""Selects the guides that a message or a step causes to be loaded. It does no I/O."""

import posixpath
import re

from handrail_schemas.events.payloads import InstructionFileOrSkill, ModelReplyToolCallRecord
from handrail_schemas.policy.patterns import covers

PATHS_PER_COMMAND = 100


def by_words(guides: list[InstructionFileOrSkill], message: str) -> list[InstructionFileOrSkill]:
    """Returns the guides whose trigger word, or whose /name, is a whole word of the message."""
    normalized = " ".join(message.casefold().split()) if guides else ""
    return [
        g for g in guides if any(_holds(normalized, word) for word in (f"/{g.name}", *g.triggers))
    ]


def by_command(guides: list[InstructionFileOrSkill], message: str) -> list[InstructionFileOrSkill]:
    """Returns the /name or /plugin:name command that starts the message, with its arguments."""
    typed = re.match(r"(?s)\s*/(\S+)(.*)", message)
    name, rest = (typed[1].casefold(), typed[2].strip()) if typed else (None, "")
    for guide in guides:
        if guide.command and name in (whole := guide.name.casefold(), whole.partition(":")[2]):
            return [guide.model_copy(update={"text": _filled(guide.text, rest)})]
    return []


def _filled(text: str, arguments: str) -> str:
    found = re.findall(r""""([^"]*)"|'([^']*)'|(\S+)""", arguments[:10_000])
    words = {str(number): "".join(word) for number, word in enumerate(found, 1)}
    words["ARGUMENTS"] = arguments
    return re.sub(r"\$(ARGUMENTS|[1-9])\b", lambda item: words.get(item[1], item[0]), text)


def by_name(
    guides: list[InstructionFileOrSkill], calls: list[ModelReplyToolCallRecord]
) -> list[InstructionFileOrSkill]:
    names = {_argument(call, "skill").casefold() for call in calls if call.tool == "skill"}
    return [guide for guide in guides if guide.listed and guide.name.casefold() in names]


def by_path(
    guides: list[InstructionFileOrSkill], calls: list[ModelReplyToolCallRecord], workspace: str
) -> list[InstructionFileOrSkill]:
    if not (guides := [guide for guide in guides if guide.paths]):
        return []
    named = {_argument(call, "path") for call in calls} - {""}
    for call in calls:
        if call.tool == "terminal":
            named.update(re.findall(r"[\w./@+-]+", _argument(call, "command"))[:PATHS_PER_COMMAND])
    paths = [posixpath.normpath(posixpath.join(workspace, name[:4096])) for name in named]
    return [g for g in guides if any(covers(p, path, workspace) for p in g.paths for path in paths)]


def _holds(normalized: str, trigger: str) -> bool:
    word = " ".join(trigger.casefold().split())
    if not word or word not in normalized:
        return False
    # Only ASCII letters extend a word, because scripts such as Chinese have no spaces.
    edge = r"[a-z0-9_/-]" if word.startswith("/") else r"[a-z0-9_]"
    return bool(re.search(f"(?<!{edge}){re.escape(word)}(?!{edge})", normalized))


def _argument(call: ModelReplyToolCallRecord, name: str) -> str:
    return str(call.arguments.get(name) or "") if isinstance(call.arguments, dict) else ""
