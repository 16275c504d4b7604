"""The tools that are answered from the log."""

# The base class declares the mappings below as read-only class variables.
# ruff: noqa: RUF012

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from handrail_schemas import limits
from handrail_schemas.base_model import LazyPydanticModel
from handrail_schemas.tools.base import FixedToolRisk, Tool, ToolCallDisplayOptions, Word, built_in

_RUNS_NOTHING = FixedToolRisk("LOW", "inward", "it runs nothing")


@built_in(position=70)
class ThinkTool(Tool):
    """Reason in writing before a hard decision. It changes nothing and tells you nothing new."""

    name = "think"
    sandboxed = False
    display = ToolCallDisplayOptions(("thought",), category="think", shows_output=False)
    fixed_risk = _RUNS_NOTHING

    thought: str


class PlanItem(LazyPydanticModel):
    model_config = ConfigDict(frozen=True)

    title: Annotated[str, Field(min_length=1, max_length=500)]
    status: Literal["todo", "in_progress", "done"] = "todo"
    notes: Annotated[str, Field(max_length=2000)] = ""


@built_in(position=80)
class TaskTrackerTool(Tool):
    """Keep a plan for a task of several parts. The user sees it, and it outlasts any summary.

    Give the whole list each time, and update it as you go. Leave the list out to see it.
    """

    name = "task_tracker"
    sandboxed = False
    fixed_risk = _RUNS_NOTHING
    aliases = ("todowrite", "todo_write", "update_plan")
    hook_names = {"task_tracker": ("TodoWrite",)}
    argument_synonyms = {
        "task_list": ("todos", "tasks", "plan", "items"),
        "title": ("content", "step", "task", "description"),
    }
    value_synonyms = {
        "todo": ("pending", "not_started"),
        "in_progress": ("doing",),
        "done": ("completed", "complete", "finished"),
    }

    command: Literal["view", "plan"] = "plan"
    task_list: Annotated[list[PlanItem], Field(max_length=limits.PLAN_ITEMS)] | None = None


@built_in(position=90)
class LoadSkillTool(Tool):
    """Load one of the skills that you were told of. Do so before work that it describes."""

    name = "skill"
    sandboxed = False
    display = ToolCallDisplayOptions(("skill",), shows_output=False)
    in_compact_prompt = True
    fixed_risk = _RUNS_NOTHING
    aliases = ("invoke_skill", "load_skill")
    hook_names = {"skill": ("Skill",)}
    argument_synonyms = {"skill": ("name", "skill_name")}

    skill: Word
    """Its name."""


@built_in(position=100)
class RecallHistoryTool(Tool):
    """Look up earlier steps that were shortened or summarized, without running them again."""

    name = "recall"
    sandboxed = False
    in_compact_prompt = True
    fixed_risk = _RUNS_NOTHING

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


@built_in(position=1000)
class FinishTool(Tool):
    """End your work on the task. Call this alone, after you have seen your last results."""

    name = "finish"
    sandboxed = False
    in_compact_prompt = True
    fixed_risk = FixedToolRisk("LOW", "finish", "it runs nothing")
    aliases = ("done", "submit", "final_answer", "attempt_completion")
    argument_synonyms = {"message": ("answer", "final_answer", "result", "summary", "text")}

    message: str
    """For the user: what you changed, how you checked it, and anything left undone."""


def plan_text(plan: list[PlanItem]) -> str:
    marks = {"todo": " ", "in_progress": ">", "done": "x"}
    lines = []
    for item in plan:
        notes = f" ({item.notes})" if item.notes else ""
        lines.append(f"[{marks[item.status]}] {item.title}{notes}")
    return "\n".join(lines)
