"""Decides from the evidence who changed each path. This module does no I/O."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from handrail_runtime.worker.attribution.commands import WrittenPathForChangeAttribution, matching
from handrail_schemas import limits
from handrail_schemas.events.payloads.runtime import ChangedBy
from handrail_schemas.formats.json_values import well_formed
from handrail_workspace.checkpoints.layout import path_and_parents


@dataclass(frozen=True)
class ActionFileAuthorshipEvidence:
    """What is known about one action's writes, and about the file events around the action."""

    outputs: list[WrittenPathForChangeAttribution] = field(default_factory=list)
    """What the action says that it writes."""
    writes_only_outputs: bool = False
    writable_names: frozenset[str] | None = None
    """If known, it writes only files and folders with these names, and what is in them."""
    alone: bool = False
    """Nobody else is likely to have written while it ran."""
    during: Mapping[str, int] = field(default_factory=dict)
    outside_action: Collection[str] = ()


@dataclass(frozen=True)
class FileAuthorshipEvidence:
    """Everything that is known about who may have written since the previous checkpoint."""

    workspace: str
    """Where the agent sees the folder."""
    jobs_ran: bool = False
    job_outputs: Collection[str] = ()
    foreign_outputs: Collection[str] = ()
    """What the jobs of other conversations append to."""
    action: ActionFileAuthorshipEvidence | None = None
    """None if no action has changed a file since the checkpoint before."""


def attribute(paths: set[str], evidence: FileAuthorshipEvidence) -> dict[str, ChangedBy]:
    found = _without_action(paths, evidence)
    if (action := evidence.action) is None:
        return found
    named = _named(paths, action.outputs, evidence.workspace)
    outside_action = {path for path in paths if _among(path, action.outside_action)}
    foreign = {matching(name, evidence.workspace, paths) for name in evidence.foreign_outputs}
    for path in paths:
        if found[path] == "action" or (action.writes_only_outputs and path not in named):
            continue
        if path in outside_action:
            if _among(path, action.during):
                found[path] = "unknown"
        elif path in named:
            saved_by_another = action.during.get(path, 0) > named[path]
            certain = action.alone or action.writes_only_outputs or not saved_by_another
            found[path] = "action" if certain else "unknown"
        else:
            presumed = action.alone and path not in foreign and _may_write(action, path)
            found[path] = "action" if presumed else "unknown"
    return found


def summarize(found: Mapping[str, ChangedBy]) -> tuple[ChangedBy, dict[str, ChangedBy]]:
    """Returns the most common author and the exceptions. Paths that do not fit become unknown."""
    authors: dict[str, ChangedBy] = {}
    for path, author in sorted(found.items()):
        name = well_formed(path)  # two names that are not UTF-8 can come out the same
        authors[name] = author if authors.get(name, author) == author else "unknown"
    usual = Counter(authors.values()).most_common(1)[0][0]
    exceptions = {path: author for path, author in authors.items() if author != usual}
    if sum(map(_size, exceptions)) <= limits.ATTRIBUTION_BYTES:
        return usual, exceptions
    exceptions, room = {}, limits.ATTRIBUTION_BYTES
    for path, author in authors.items():
        if author != "unknown" and _size(path) <= room:
            exceptions[path] = author
            room -= _size(path)
    return "unknown", exceptions


def _without_action(paths: set[str], evidence: FileAuthorshipEvidence) -> dict[str, ChangedBy]:
    if not evidence.jobs_ran:
        return dict.fromkeys(paths, "outside")
    by_jobs = {matching(name, evidence.workspace, paths) for name in evidence.job_outputs}
    return {path: "action" if path in by_jobs else "unknown" for path in paths}


def _may_write(action: ActionFileAuthorshipEvidence, path: str) -> bool:
    """A name may have been given a suffix, as `sed -i.bak` does."""
    if action.writable_names is None:
        return True
    names = tuple(action.writable_names)
    return any(part in names or part.rpartition(".")[0] in names for part in path.split("/"))


def _named(
    paths: set[str], outputs: list[WrittenPathForChangeAttribution], workspace: str
) -> Counter[str]:
    """How often the action names each path, or a path in it if it is a folder."""
    named, whole_folders = Counter[str](), set[str]()
    for output in outputs:
        if path := matching(output.name, workspace, paths):
            named.update(path_and_parents(path))
            if output.with_contents:
                whole_folders.add(path)
    named.update(path for path in paths if path not in named and _among(path, whole_folders))
    return named


def _among(path: str, others: Collection[str]) -> bool:
    """A new folder is not watched yet, so an event for it stands for all that is in it."""
    return any(outer in others for outer in path_and_parents(path))


def _size(path: str) -> int:
    return len(path.encode()) + len('"":"outside",')
