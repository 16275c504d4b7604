"""What is known at one point of a script, and the report that all its scopes share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from tree_sitter import Node

from handrail_schemas.events.payloads import Risk
from handrail_security import paths
from handrail_security.positions import Positions, ShellScriptPosition
from handrail_security.risk import HOLE, PathAccess, RiskFinding, printable_excerpt
from handrail_security.shell import limits

Place = Literal["here", "container", "remote"]
_THE_CONTAINERS_OWN = ("outside-workspace", "system")


class KnownShellPipeContent(NamedTuple):
    """What flows through a pipe, as far as the script's text shows."""

    text: str = HOLE
    exact: bool = False
    """If false, `text` only shows the kind of line to expect, or lines that may or may not come."""
    origin: Literal["", "download", "encoded", "environment"] = ""


OPAQUE = KnownShellPipeContent()


@dataclass
class ShellRiskFindingCollector:
    """Collects the results of one analysis, and enforces its limits.

    Dictionaries serve as ordered sets. The callables are passed in, because they call each other
    recursively.
    """

    workspace: str
    script: Callable[[str, "ShellScope", KnownShellPipeContent | None], KnownShellPipeContent]
    command: Callable[
        [list[str], "ShellScope", KnownShellPipeContent | None], KnownShellPipeContent
    ]
    grade: Callable[[str], RiskFinding]
    findings: dict[RiskFinding, None] = field(default_factory=dict)
    risks: dict[tuple[RiskFinding, Positions], None] = field(default_factory=dict)
    """The findings above LOW, once for each place where they arose."""
    commands: dict[tuple[str | None, ...], Positions] = field(default_factory=dict)
    paths: dict[PathAccess, Positions] = field(default_factory=dict)
    positions: Positions = ()
    """Where the analysis is now."""
    above_low: int = 0
    """How often something was graded worse than LOW."""
    depth: int = 0
    steps: int = 0
    deadline: float = field(default_factory=lambda: time.thread_time() + limits.SECONDS)

    def past_deadline(self) -> bool:
        return time.thread_time() > self.deadline

    def step(self) -> None:
        self.steps += 1
        if self.steps > limits.STEPS or self.past_deadline():
            raise limits.ShellAnalysisLimitExceededError("too complex")

    @contextmanager
    def inside(self, row: int, source: Node | str) -> Iterator[None]:
        """Enters a script or a piece of code that the current command holds."""
        outer = self.positions
        self.positions = (*outer, ShellScriptPosition(row, source))
        try:
            yield
        finally:
            self.positions = outer

    def move_to(self, node: Node) -> None:
        """Moves on within the innermost script."""
        self.positions = (*self.positions[:-1], ShellScriptPosition(node.start_point.row, node))

    def __enter__(self) -> None:
        self.step()
        self.depth += 1
        if self.depth > limits.DEPTH:
            raise limits.ShellAnalysisLimitExceededError("nested too deeply")

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


@dataclass
class ShellScope:
    """What is known about the shell at one point of a script."""

    report: ShellRiskFindingCollector
    folder: str
    variables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The values that each variable may have."""
    environment: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Node | None] = field(default_factory=dict)
    """The definition of each function. It is None while that function is being analyzed."""
    folders: tuple[str, ...] = ()
    """Where `popd` and `cd -` go back to."""
    place: Place = "here"
    root: bool = False
    piped: bool = False
    source: str = ""
    """The command as typed, where the names of its variables still show."""

    def child(self) -> Self:
        return replace(
            self,
            variables=dict(self.variables),
            environment=dict(self.environment),
            functions=dict(self.functions),
        )

    def add(self, risk: Risk, rule: str, reason: str) -> None:
        if self.place == "container" and rule in _THE_CONTAINERS_OWN:
            risk = "MEDIUM"
        elif risk in ("MEDIUM", "UNKNOWN") and self.place == "remote":
            risk, rule, reason = "HIGH", "outside", f"on another machine, {reason}"
        elif risk in ("MEDIUM", "UNKNOWN") and self.root and rule != "installs":
            risk, rule, reason = "HIGH", "privileged", f"as another user, {reason}"
        finding = RiskFinding(risk, rule, reason)
        self.report.findings[finding] = None
        if risk != "LOW":
            self.report.above_low += 1
            self.report.risks[finding, self.report.positions] = None

    def locate(self, path: str) -> str:
        if len(path) > paths.PATH_CHARS:
            half = paths.PATH_CHARS // 2
            path = path[:half] + HOLE + path[-half:]
        return paths.absolute(path, self.folder)

    def is_scratch(self, path: str) -> bool:
        return paths.is_scratch(self.locate(path), self.report.workspace)

    def touch(self, use: paths.Use, path: str, label: str) -> None:
        self.report.step()
        if not path:
            return
        full = self.locate(path)
        # If the path has a computed part, only the folder that it must be in is known.
        known = full.partition(HOLE)[0].rpartition("/")[0] if HOLE in full else full
        if self.place == "here" and known:
            known = known.partition("/**")[0] or "/"
            access = PathAccess("~/" if known == "~" else known, use not in ("name", "read"))
            self.report.paths.setdefault(access, self.report.positions)
        if judgement := paths.judge(use, full, self.report.workspace):
            risk, rule, does = judgement
            what = "a computed path" if path == HOLE else printable_excerpt(path)
            self.add(risk, rule, f"{label} {does.format(what)}")
