"""Ends a command and all that it started, and spares the jobs of earlier commands."""

from collections import defaultdict

from handrail_runtime.supervisor.context import ToolContext

GRACE_SECONDS = 0.5

# This prints the shell's pid and its older jobs, then the pids that carry this command's mark, and
# then every process.
_SURVEY = """
    tr '\\n' ' ' <"$1/spared"; echo
    grep -ls "_HANDRAIL_ACTION=$2" /proc/[0-9]*/environ | cut -d/ -f3 | tr '\\n' ' '; echo
    cat /proc/[0-9]*/stat 2>/dev/null
"""
_SIGNAL_SHELL = 'read -r shell rest <"$1/spared" && [ "$shell" -gt 1 ] && kill -s "$2" "$shell"'


async def stop_command(context: ToolContext) -> None:
    """Send Ctrl-C, then SIGKILL to the command's processes, and last of all to the shell."""
    shell = context.shell

    def over() -> bool:
        return shell.status is not None

    await shell.wait(lambda: shell.begun or over(), GRACE_SECONDS)
    # The shell forgets which jobs are older once it is back at its prompt, so look now.
    mark = f"{shell.token}-{shell.number}"
    spared = (await _survey(context, mark))[0]
    await _signal_shell(context, "USR2")
    await shell.type(b"\x03", GRACE_SECONDS)
    await shell.wait(over, GRACE_SECONDS)
    await kill_processes(context, spared, mark)
    if not await shell.wait(over, GRACE_SECONDS):
        await _signal_shell(context, "KILL")
        await shell.wait(over, GRACE_SECONDS)
        await kill_processes(context, spared, mark)
    if not over():
        shell.end()


async def _signal_shell(context: ToolContext, name: str) -> None:
    await context.run(_SIGNAL_SHELL, context.plan.scratch, name, interruptible=False)


async def kill_processes(context: ToolContext, spared: list[int], mark: str) -> None:
    for _ in range(5):  # again, for whatever was forked meanwhile
        if not await signal_processes(context, spared, mark, "KILL"):
            return


async def signal_processes(context: ToolContext, spared: list[int], mark: str, name: str) -> bool:
    """Signal the processes that `choose_victims` picks. Returns False if there were none."""
    _, marked, processes = await _survey(context, mark)
    if targets := choose_victims(spared, marked, processes):
        pids = map(str, sorted(targets)[:2000])
        await context.run('kill -s "$@"', name, *pids, interruptible=False)
    return bool(targets)


async def _survey(
    context: ToolContext, mark: str
) -> tuple[list[int], list[int], dict[int, tuple[int, int]]]:
    found = await context.run(
        _SURVEY, context.plan.scratch, f"{mark}\\.", interruptible=False, masked=False
    )
    spared, marked, *table = [*found.text.split("\n"), "", ""]
    processes = {}
    for row in table:
        fields = [row.partition(" ")[0], *row.rpartition(") ")[2].split()[:3]]
        if len(numbers := numbers_in(fields)) == 3 and fields[1] != "Z":
            processes[numbers[0]] = (numbers[1], numbers[2])
    return numbers_in(spared.split()), numbers_in(marked.split()), processes


def numbers_in(words: list[str]) -> list[int]:
    """Return the words that can be a process id or a status. The sandbox may write anything."""
    return [int(word) for word in words if word.isdecimal() and len(word) < 10]


def choose_victims(
    spared: list[int], marked: list[int], processes: dict[int, tuple[int, int]]
) -> set[int]:
    """The shell's new children, the marked processes, and all their descendants.

    `spared` is the shell, then its older jobs. `processes` gives each one's parent and group.
    """
    children = defaultdict(list)
    for pid, (parent, _) in processes.items():
        children[parent].append(pid)
    shell = spared[0] if spared else -1
    older = set(spared[1:])
    todo = [pid for pid in children[shell] if older.isdisjoint((pid, processes[pid][1]))]
    todo += [pid for pid in marked if pid in processes and pid != shell]
    targets = set()
    while todo:
        if (pid := todo.pop()) not in targets:
            targets.add(pid)
            todo += children[pid]
    return targets
