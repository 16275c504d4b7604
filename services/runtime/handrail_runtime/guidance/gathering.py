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

from handrail_runtime.guidance.agent_types import agent_type
from handrail_runtime.guidance.automation import find_hooks
from handrail_runtime.guidance.finding import AGENTS, SKILLS, Finder
from handrail_runtime.guidance.fitting import Item, fitted
from handrail_runtime.guidance.front_matter import Broken, Page, read_page
from handrail_runtime.guidance.hooks import PLUGIN_ROOT
from handrail_runtime.guidance.plugins import Unpacked
from handrail_runtime.guidance.servers import chosen, read_servers
from handrail_runtime.guidance.shelves import INSTRUCTIONS, Shelves
from handrail_runtime.guidance.skills import all_in, command, skill
from handrail_runtime.masking import Masker
from handrail_schemas import limits
from handrail_schemas.errors import one_line
from handrail_schemas.payloads import AgentType, Created, Guidance, Guide, Hook, Server

Make = Callable[[Page, Path, str], Item]

_POINTER = re.compile(r"@?(\.\.?/)?([\w.]+)")
"""Matches a file that only imports another, or a link that git checked out as a file."""


def gather(
    shelves: Shelves,
    home: Path | None,
    masker: Masker,
    settings: Created | None = None,
    plugins: Mapping[str, Unpacked] | None = None,
) -> Guidance:
    """Loads everything. Earlier files win name clashes and limits. Raises InvalidHooksError."""
    found, plugins, hooks = _Gathering(shelves), plugins or {}, list[Hook]()
    if settings and settings.hooks:
        hooks, found.warnings = find_hooks(shelves, list(plugins.values()), settings)
    finder, wanted = Finder(shelves, found.warn), not settings or settings.guidance
    if wanted:
        found.instructions(finder.instructions(), nested=False)
        found.kept_in(shelves.workspace, finder)
    for name, plugin in plugins.items():
        found.plugin(name, plugin)
    if wanted:
        found.instructions(finder.nested(), nested=True)
    if wanted and home:
        found.kept_in(home, finder)
    servers, warnings = chosen(found.servers)
    for each in (shelves, *(plugin.shelves for plugin in plugins.values())):
        warnings += dict.fromkeys(each.warnings)
    return fitted([*servers, *found.items], found.warnings + warnings, masker, hooks)


class _Gathering:
    """Collects the instructions, skills, agent types, MCP servers and warnings of one load."""

    def __init__(self, shelves: Shelves) -> None:
        self.items: list[Item] = []
        self.servers: list[Server] = []
        self.warnings: list[str] = []
        self._shelves = shelves
        self._files = 0
        self._named: dict[tuple[type, str], Item] = {}
        self._texts: dict[str, Guide] = {}

    def warn(self, path: Path, fault: Broken | OSError) -> None:
        if isinstance(fault, OSError):
            dangling = isinstance(fault, FileNotFoundError) and path.is_symlink()
            fault = Broken("it is a link to nothing" if dangling else str(fault.strerror).lower())
        self._note(path, fault.line, f"not loaded: {fault}")

    def instructions(self, paths: Iterable[Path], nested: bool) -> None:
        for path in self._counted(paths):
            with self._warning(path):
                text, source = self._shelves.text(path).strip(), self._shelves.source(path)
                pointer = _POINTER.fullmatch(text)
                if not text or (pointer and pointer[2].lower() in INSTRUCTIONS):
                    continue
                scope = [all_in(source.rpartition("/")[0])] if nested else []
                self._add(
                    Guide(name=source, source=source, text=text, always=not nested, paths=scope)
                )

    def pages(self, paths: Iterable[Path], make: Make) -> None:
        for path in self._counted(paths):
            with self._warning(path):
                page = read_page(text := self._shelves.text(path))
                item = _within_limits(make(page, path, self._shelves.source(path)), page)
                if not (item.text if isinstance(item, Guide) else text.strip()):
                    raise Broken("it is empty")
                if self._is_first(item, page):
                    self._add(item)
                    for line, why in page.notes:
                        self._note(path, line, why)

    def kept_in(self, top: Path, finder: Finder) -> None:
        self.pages(finder.pages(top, AGENTS), _agent_type)
        self.pages(finder.pages(top, SKILLS), skill)
        self.mcp(finder.servers(top))

    def plugin(self, name: str, plugin: Unpacked) -> None:
        ours, self._shelves = self._shelves, plugin.shelves
        finder = Finder(plugin.shelves, self.warn)
        self.warnings += plugin.warnings
        makers: dict[str, Make] = {
            "agents": _agent_type,
            "skills": skill,
            "commands": partial(command, name),
        }
        for kind, make in makers.items():
            for path, _ in plugin.parts(kind):
                self.pages(finder.pages_at(path), partial(_rooted, make, plugin.root))
        for path, inline in plugin.parts("mcpservers"):
            with self._warning(path):
                text = json.dumps(inline) if inline else plugin.shelves.text(path)
                source = plugin.shelves.source(path)
                servers, warnings = read_servers(text, source, plugin.root, own=True)
                self.servers += servers
                self.warnings += warnings
        self._shelves = ours

    def mcp(self, paths: Iterable[Path]) -> None:
        shelves = self._shelves
        for path in paths:
            with self._warning(path):
                own = not shelves.real(path).is_relative_to(shelves.workspace)
                servers, warnings = read_servers(shelves.text(path), shelves.source(path), own=own)
                self.servers += servers
                self.warnings += warnings

    def _is_first(self, item: Item, page: Page) -> bool:
        first = self._named.setdefault((type(item), item.name.lower()), item)
        same = first.model_dump(exclude={"source"}) == item.model_dump(exclude={"source"})
        if not same and first.source.startswith("/") == item.source.startswith("/"):
            raise Broken(f"{first.source} has the name {item.name} too", page.line("name"))
        return first is item

    def _add(self, item: Item) -> None:
        """Adds an item. A text that the model is given without asking is kept only once."""
        if isinstance(item, Guide) and (item.always or item.name == item.source):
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
                self.warn(path, Broken(why))
                return
            yield path

    @contextmanager
    def _warning(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (Broken, OSError) as fault:
            self.warn(path, fault)

    def _note(self, path: Path, line: int, why: str) -> None:
        where = self._shelves.source(path) + (f", line {line}" if line else "")
        self.warnings.append(f"{where}: {why.rstrip('.')}.")


def _rooted(make: Make, root: str, page: Page, path: Path, source: str) -> Item:
    page.body = PLUGIN_ROOT.sub(lambda _: root, page.body)
    return make(page, path, source)


def _agent_type(page: Page, path: Path, source: str) -> AgentType:
    return agent_type(page, path.stem, source)


def _within_limits(item: Item, page: Page) -> Item:
    for key in ("name", "model"):
        if len(getattr(item, key, None) or "") > limits.GUIDE_NAME_CHARS:
            raise Broken(f"{key} is over {limits.GUIDE_NAME_CHARS} characters", page.line(key))
    most = limits.GUIDE_DESCRIPTION_CHARS
    if len(item.description) > most:
        page.note("description", f"the description is cut to {most:,} characters")
    short = {"name": " ".join(item.name.split()), "description": one_line(item.description, most)}
    return item.model_copy(update=short)
