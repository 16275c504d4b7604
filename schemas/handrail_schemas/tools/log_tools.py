"""The tools that are answered from the log."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from handrail_schemas import limits
from handrail_schemas.tools.base import Tool, Word


class Think(Tool):
    """Reason in writing before a hard decision. It changes nothing and tells you nothing new."""

    name = "think"
    sandboxed = False

    thought: str


class PlanItem(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    title: Annotated[str, Field(min_length=1, max_length=500)]
    status: Literal["todo", "in_progress", "done"] = "todo"
    notes: Annotated[str, Field(max_length=2000)] = ""


class TaskTracker(Tool):
    """Keep a plan for a task of several parts. The user sees it, and it outlasts any summary.

    Give the whole list each time, and update it as you go. Leave the list out to see it.
    """

    name = "task_tracker"
    sandboxed = False

    command: Literal["view", "plan"] = "plan"
    task_list: Annotated[list[PlanItem], Field(max_length=limits.PLAN_ITEMS)] | None = None


class Skill(Tool):
    """Load one of the skills that you were told of. Do so before work that it describes."""

    name = "skill"
    sandboxed = False

    skill: Word
    """Its name."""


class Recall(Tool):
    """Look up earlier steps that were shortened or summarized, without running them again."""

    name = "recall"
    sandboxed = False

    step: Annotated[int, Field(ge=1)] | None = None
    """Show this step whole."""
    search: Word | None = None
    """Or find the steps and messages that hold this text."""
    offset: Annotated[int, Field(ge=0)] = 0
    """With step, the character to start at."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.step is None and self.search is None:
            raise ValueError("give step or search")
        return self


class Finish(Tool):
    """End your work on the task. Call this alone, after you have seen your last results."""

    name = "finish"
    sandboxed = False

    message: str
    """For the user: what you changed, how you checked it, and anything left undone."""


def plan_text(plan: list[PlanItem]) -> str:
    marks = {"todo": " ", "in_progress": ">", "done": "x"}
    lines = []
    for item in plan:
        notes = f" ({item.notes})" if item.notes else ""
        lines.append(f"[{marks[item.status]}] {item.title}{notes}")
    return "\n".join(lines)
