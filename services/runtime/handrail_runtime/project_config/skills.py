"""Builds a skill from its Markdown file: its text, and the conditions for loading it."""

import glob
import re
from pathlib import Path

from handrail_runtime.project_config.file_reader import SKILL
from handrail_runtime.project_config.syntax.front_matter import (
    ConfigFileError,
    MarkdownFileWithFrontMatter,
)
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.shared.file_patterns import alternatives
from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import InstructionFileOrSkill
from handrail_schemas.limits import GUIDE_CUES
from handrail_schemas.policy.patterns import is_outside

_FIELDS = ("name", "description", "triggers", "paths", "disable-model-invocation")


def skill(page: MarkdownFileWithFrontMatter, path: Path, source: str) -> InstructionFileOrSkill:
    page.expect(_FIELDS)
    has_folder = path.name.lower() == SKILL
    description, is_manual_only = page.text("description"), page.flag("disable-model-invocation")
    triggers = _few(page, "triggers", page.items("triggers") or [])
    wanted = _few(page, "paths", page.items("paths") or [])
    paths = _few(page, "paths", [each for one in wanted for each in _patterns(page, one)])
    unconditional = not (has_folder or description or triggers or wanted or is_manual_only)
    always = unconditional or path.name.lower() == "repo.md"
    if always and (triggers or wanted or is_manual_only):
        page.note("name", "repo.md is always loaded, so its conditions are ignored")
    if has_folder and not description:
        description = one_line(page.body.partition("\n")[0].lstrip("# "))
    return InstructionFileOrSkill(
        name=page.text("name") or (path.parent.name if has_folder else path.stem),
        source=source,
        text=page.body or description,
        description=description,
        always=always,
        listed=bool(description) and not (always or is_manual_only),
        triggers=[] if always else triggers,
        paths=[] if always else paths,
    )


def command(
    plugin: str, page: MarkdownFileWithFrontMatter, path: Path, source: str
) -> InstructionFileOrSkill:
    page.expect(["description"])
    name, description = f"{plugin}:{path.stem}", page.text("description")
    return InstructionFileOrSkill(
        name=name, source=source, text=page.body, description=description, command=True
    )


def all_in(folder: str) -> str:
    """Returns a pattern for everything in a workspace folder, with special characters escaped."""
    prefix = "./" if is_outside(folder) else ""
    return f"{prefix}{glob.escape(folder)}/**"


def _few(page: MarkdownFileWithFrontMatter, key: str, items: list[str]) -> list[str]:
    if len(items := list(dict.fromkeys(items))) > GUIDE_CUES:
        raise ConfigFileError(f"it has over {GUIDE_CUES} {key}", page.line(key))
    return items


def _patterns(page: MarkdownFileWithFrontMatter, written: str) -> list[str]:
    if written.startswith("!"):
        page.note("paths", f"{written} is passed over, as a pattern cannot exclude")
        return []
    try:
        found = alternatives(re.sub(r"\\+", "/", written))
    except ToolExecutionError as error:
        raise ConfigFileError(str(error), page.line("paths")) from None
    # As in .gitignore, a slash at the start may mean the top of the project.
    return [*filter(None, found), *(f".{each}" for each in found if each.startswith("/"))]
