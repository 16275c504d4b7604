"""Declares the commands for evaluations."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from handrail._cli import options as o
from handrail._cli.options import Json, run_and_exit
from handrail._cli.setting_flags import with_setting_flags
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
@with_setting_flags(without=["max_output_tokens", "fallbacks", "check", "mode"])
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
    budget_tokens: Annotated[
        int | None, Option(min=0, metavar="TOKENS", help="For all trials.")
    ] = None,
    without: Annotated[
        list[str] | None, Option(metavar="TOOL", help="A tool to take away, such as delegate.")
    ] = None,
    image: o.Image = None,
    json: Json = False,
    **flags: Any,
) -> None:
    """Measure the agent on a benchmark, or continue an unfinished evaluation.

    The --max flags are for each trial.

    \f
    See docs/guides/evaluate-a-model.md.
    """
    from handrail._cli.commands import evaluations as evaluations_commands

    run_and_exit(
        evaluations_commands.run,
        benchmark=benchmark,
        source=source,
        name=name,
        only=only,
        limit=limit,
        repeats=repeats,
        parallel=parallel,
        budget=budget,
        budget_tokens=budget_tokens,
        without=without,
        image=image,
        json=json,
        **flags,
    )


@evaluations.command()
def tasks(
    benchmark: Benchmark,
    source: Source = None,
    only: Only = None,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """List a benchmark's tasks, as the agent would get them."""
    from handrail._cli.commands import evaluations as evaluations_commands

    run_and_exit(
        evaluations_commands.list_tasks,
        benchmark=benchmark,
        source=source,
        only=only,
        limit=limit,
        json=json,
    )


@evaluations.command()
def report(
    name: Annotated[str, Argument(help="An evaluation.")],
    other: Annotated[str | None, Argument(help="Another, to compare with it.")] = None,
    json: Json = False,
) -> None:
    """Show an evaluation's results so far, or compare two."""
    from handrail._cli.commands import evaluations as evaluations_commands

    run_and_exit(evaluations_commands.show, name=name, other=other, json=json)
