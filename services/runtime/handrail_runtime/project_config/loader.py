"""Loads all project instructions and configuration into one event.

A file that cannot be loaded causes a warning, and does not stop the others. Hooks are the
exception.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from handrail_runtime.project_config.agent_types import agent_type
from handrail_runtime.project_config.event_builder import GuideOrAgentType, build_guidance_event
from handrail_runtime.project_config.file_finder import AGENTS, SKILLS, InstructionFileFinder
from handrail_runtime.project_config.file_reader import INSTRUCTIONS, InstructionFileReader
from handrail_runtime.project_config.hooks.discovery import find_hooks
from handrail_runtime.project_config.hooks.parser import PLUGIN_ROOT
from handrail_runtime.project_config.mcp_servers import read_servers, select_servers
from handrail_runtime.project_config.plugins import UnpackedPlugin
from handrail_runtime.project_config.skills import all_in, command, skill
from handrail_runtime.project_config.syntax.front_matter import (
    ConfigFileError,
    MarkdownFileWithFrontMatter,
    read_page,
)
from handrail_schemas import limits
from handrail_schemas.errors import one_line
from handrail_schemas.events.payloads import (
    ConversationCreatedPayload,
    HookCommandDefinition,
    InstructionFileOrSkill,
    McpServerDefinition,
    ProjectInstructionsPayload,
    SubagentDefinition,
)
from handrail_workspace.masking.masker import SecretMasker

ItemFactory = Callable[[MarkdownFileWithFrontMatter, Path, str], GuideOrAgentType]

_POINTER = re.compile(r"@?(\.\.?/)?([\w.]+)")
"""Matches a file that only imports another, or a link that git checked out as a file."""


def load_project_config(
    reader: InstructionFileReader,
    home: Path | None,
    masker: SecretMasker,
    settings: ConversationCreatedPayload | None = None,
    plugins: Mapping[str, UnpackedPlugin] | None = None,
) -> ProjectInstructionsPayload:
    """Loads everything. Earlier files win name clashes and limits. Raises InvalidHooksError."""
    found, plugins, hooks = (
        _ProjectConfigLoader(reader),
        plugins or {},
        list[HookCommandDefinition](),
    )
    if settings and settings.hooks:
        hooks, found.warnings = find_hooks(reader, list(plugins.values()), settings)
    finder, wanted = InstructionFileFinder(reader, found.warn), not settings or settings.guidance
    if wanted:
        found.instructions(finder.instructions(), nested=False)
        found.load_from(reader.workspace, finder)
    for name, plugin in plugins.items():
        found.plugin(name, plugin)
    if wanted:
        found.instructions(finder.nested(), nested=True)
    if wanted and home:
        found.load_from(home, finder)
    servers, warnings = select_servers(found.servers)
    for each in (reader, *(plugin.reader for plugin in plugins.values())):
        warnings += dict.fromkeys(each.warnings)
    return build_guidance_event([*servers, *found.items], found.warnings + warnings, masker, hooks)


class _ProjectConfigLoader:
    """Collects the instructions, skills, agent types, MCP servers and warnings of one load."""

    def __init__(self, reader: InstructionFileReader) -> None:
        self.items: list[GuideOrAgentType] = []
        self.servers: list[McpServerDefinition] = []
        self.warnings: list[str] = []
        self._reader = reader
        self._files = 0
        self._named: dict[tuple[type, str], GuideOrAgentType] = {}
        self._texts: dict[str, InstructionFileOrSkill] = {}

    def warn(self, path: Path, fault: ConfigFileError | OSError) -> None:
        if isinstance(fault, OSError):
            dangling = isinstance(fault, FileNotFoundError) and path.is_symlink()
            fault = ConfigFileError(
                "it is a link to nothing" if dangling else str(fault.strerror).lower()
            )
        self._note(path, fault.line, f"not loaded: {fault}")

    def instructions(self, paths: Iterable[Path], nested: bool) -> None:
        for path in self._counted(paths):
            with self._warning(path):
                text, source = self._reader.text(path).strip(), self._reader.source(path)
                pointer = _POINTER.fullmatch(text)
                if not text or (pointer and pointer[2].lower() in INSTRUCTIONS):
                    continue
                scope = [all_in(source.rpartition("/")[0])] if nested else []
                self._add(
                    InstructionFileOrSkill(
                        name=source, source=source, text=text, always=not nested, paths=scope
                    )
                )

    def pages(self, paths: Iterable[Path], make: ItemFactory) -> None:
        for path in self._counted(paths):
            with self._warning(path):
                page = read_page(text := self._reader.text(path))
                item = _within_limits(make(page, path, self._reader.source(path)), page)
                if not (item.text if isinstance(item, InstructionFileOrSkill) else text.strip()):
                    raise ConfigFileError("it is empty")
                if self._is_first(item, page):
                    self._add(item)
                    for line, why in page.notes:
                        self._note(path, line, why)

    def load_from(self, top: Path, finder: InstructionFileFinder) -> None:
        self.pages(finder.pages(top, AGENTS), _agent_type)
        self.pages(finder.pages(top, SKILLS), skill)
        self.mcp(finder.servers(top))

    def plugin(self, name: str, plugin: UnpackedPlugin) -> None:
        ours, self._reader = self._reader, plugin.reader
        finder = InstructionFileFinder(plugin.reader, self.warn)
        self.warnings += plugin.warnings
        makers: dict[str, ItemFactory] = {
            "agents": _agent_type,
            "skills": skill,
            "commands": partial(command, name),
        }
        for kind, make in makers.items():
            for path, _ in plugin.parts(kind):
                self.pages(finder.pages_at(path), partial(_rooted, make, plugin.root))
        for path, inline in plugin.parts("mcpservers"):
            with self._warning(path):
                text = json.dumps(inline) if inline else plugin.reader.text(path)
                source = plugin.reader.source(path)
                servers, warnings = read_servers(text, source, plugin.root, own=True)
                self.servers += servers
                self.warnings += warnings
        self._reader = ours

    def mcp(self, paths: Iterable[Path]) -> None:
        reader = self._reader
        for path in paths:
            with self._warning(path):
                own = not reader.real(path).is_relative_to(reader.workspace)
                servers, warnings = read_servers(reader.text(path), reader.source(path), own=own)
                self.servers += servers
                self.warnings += warnings

    def _is_first(self, item: GuideOrAgentType, page: MarkdownFileWithFrontMatter) -> bool:
        first = self._named.setdefault((type(item), item.name.lower()), item)
        same = first.model_dump(exclude={"source"}) == item.model_dump(exclude={"source"})
        if not same and first.source.startswith("/") == item.source.startswith("/"):
            raise ConfigFileError(f"{first.source} has the name {item.name} too", page.line("name"))
        return first is item

    def _add(self, item: GuideOrAgentType) -> None:
        """Adds an item. A text that the model is given without asking is kept only once."""
        if isinstance(item, InstructionFileOrSkill) and (item.always or item.name == item.source):
            first = self._texts.setdefault(" ".join(item.text.split()), item)
            if first is not item and not (item.always and first.paths):
                first.paths.extend(p for p in item.paths if not (first.always or p in first.paths))
                return
        self.items.append(item)

    def _counted(self, paths: Iterable[Path]) -> Iterator[Path]:
        for path in paths:
            self._files += 1
            if self._files > limits.GUIDE_FILES:
                why = f"it and the like come after the first {limits.GUIDE_FILES:,} files"
                self.warn(path, ConfigFileError(why))
                return
            yield path

    @contextmanager
    def _warning(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (ConfigFileError, OSError) as fault:
            self.warn(path, fault)

    def _note(self, path: Path, line: int, why: str) -> None:
        where = self._reader.source(path) + (f", line {line}" if line else "")
        self.warnings.append(f"{where}: {why.rstrip('.')}.")


def _rooted(
    make: ItemFactory, root: str, page: MarkdownFileWithFrontMatter, path: Path, source: str
) -> GuideOrAgentType:
    page.body = PLUGIN_ROOT.sub(lambda _: root, page.body)
    return make(page, path, source)


def _agent_type(page: MarkdownFileWithFrontMatter, path: Path, source: str) -> SubagentDefinition:
    return agent_type(page, path.stem, source)


def _within_limits(item: GuideOrAgentType, page: MarkdownFileWithFrontMatter) -> GuideOrAgentType:
    for key in ("name", "model"):
        if len(getattr(item, key, None) or "") > limits.GUIDE_NAME_CHARS:
            raise ConfigFileError(
                f"{key} is over {limits.GUIDE_NAME_CHARS} characters", page.line(key)
            )
    limit = limits.GUIDE_DESCRIPTION_CHARS
    if len(item.description) > limit:
        page.note("description", f"the description is cut to {limit:,} characters")
    short = {"name": " ".join(item.name.split()), "description": one_line(item.description, limit)}
    return item.model_copy(update=short)
