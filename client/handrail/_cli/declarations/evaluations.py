"""Declares the commands for evaluations."""

from typing import Annotated

import typer
from typer import Argument, Option

from handrail._cli import options as o
from handrail._cli.options import Json, do
from handrail_schemas.limits import EVAL_PARALLEL, EVAL_REPEATS

app, evaluations = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(evaluations, name="eval", help="Measure an agent on a benchmark.")

Benchmark = Annotated[
    str, Argument(help="smoke, shell, swe-bench, swe-bench-ungraded, gaia, miniwob, or FILE.py.")
]
Source = Annotated[str | None, Argument(help="The file or folder that has its tasks.")]
Only = Annotated[
    list[str] | None, Option("--task", metavar="ID", help="Only this one. A * matches anything.")
]
Limit = Annotated[int | None, Option(min=1, help="Only so many tasks, from the first.")]


@evaluations.command()
def run(
    benchmark: Benchmark,
    source: Source = None,
    name: Annotated[
        str | None, Option(help="By default, one that follows from the benchmark and settings.")
    ] = None,
    only: Only = None,
    limit: Limit = None,
    repeats: Annotated[int, Option(min=1, max=EVAL_REPEATS, help="Trials of each task.")] = 1,
    parallel: Annotated[int, Option(min=1, max=EVAL_PARALLEL, help="Trials at once.")] = 4,
    budget: Annotated[float | None, Option(min=0, metavar="USD", help="For all trials.")] = None,
    budget_tokens: Annotated[int | None, Option(min=0, metavar="TOKENS", help="Likewise.")] = None,
    without: Annotated[
        list[str] | None, Option(metavar="TOOL", help="A tool to take away, such as delegate.")
    ] = None,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    tool_calls: o.ToolCalls = None,
    context_window: o.ContextWindow = None,
    reasoning_effort: o.ReasoningEffort = None,
    max_steps: o.MaxSteps = None,
    max_cost: o.MaxCost = None,
    max_tokens: o.MaxTokens = None,
    max_seconds: o.MaxSeconds = None,
    image: o.Image = None,
    confirm: o.Confirm = None,
    network: o.Network = None,
    allow_hosts: o.AllowHosts = None,
    json: Json = False,
) -> None:
    """Run a benchmark, or carry one on. The --max flags are for each trial."""
    do("evaluations.run", **locals())


@evaluations.command()
def tasks(
    benchmark: Benchmark,
    source: Source = None,
    only: Only = None,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """List a benchmark's tasks, as the agent would get them."""
    do("evaluations.list_tasks", **locals())


@evaluations.command()
def report(
    name: Annotated[str, Argument(help="An evaluation.")],
    other: Annotated[str | None, Argument(help="Another, to compare with it.")] = None,
    json: Json = False,
) -> None:
    """Show an evaluation's results so far, or compare two."""
    do("evaluations.show", **locals())
