"""The `list`, `show` and `watch` commands."""

from contextlib import aclosing

from handrail._cli.commands.run import cli_backend, cli_backend_with_reserve
from handrail._cli.execute import command_line
from handrail._cli.render import formatting
from handrail._cli.render.conversation_printer import ConversationPrinter, console
from handrail._settings import load
from handrail_common.disk_space import check_space
from handrail_schemas.fold.state import ConversationState
from handrail_schemas.fold.summary import Summary, settings_of
from handrail_schemas.limits import PAGE_SIZE
from handrail_schemas.rpc.queries import ConversationListQuery


async def list_conversations(
    search: str | None, status: str | None, parent: str | None, limit: int, json: bool
) -> int:
    status = status.lower() if status else None
    found: list[Summary] = []
    async with cli_backend_with_reserve(settings := load()) as backend:
        await backend.start_persister()
        parent, more = parent and await backend.conversations.resolve(parent), True
        while more and len(found) < limit:
            before, size = found[-1].id if found else None, min(PAGE_SIZE, limit - len(found))
            query = ConversationListQuery.model_validate(
                {
                    "search": search,
                    "status": status,
                    "parent": parent,
                    "before": before,
                    "limit": size,
                }
            )
            page = await backend.conversations.list(query)
            found, more = found + page.conversations, page.more
    if json:
        for summary in found:
            print(summary.model_dump_json())
    elif found:
        _print_table(found, more)
    else:
        print(
            "No conversation matches."
            if search or status or parent
            else "There are no conversations yet."
        )
    if not (settings.url or settings.nats_url):
        check_space(settings.home)
    return 0


def _print_table(found: list[Summary], more: bool) -> None:
    rows = [("ID", "STATUS", "UPDATED", "STEPS", "COST", "TASK")]
    for each in found:
        updated = each.updated_at.astimezone().strftime("%Y-%m-%d %H:%M")
        rows.append(
            (
                each.id,
                each.status,
                updated,
                str(each.steps),
                formatting.price(each.cost, each.unpriced_tokens),
                each.title,
            )
        )
    widths = [max(len(row[column]) for row in rows) for column in range(5)]
    out = console()
    for row in rows:
        line = formatting.text(
            "  ".join([*map(str.ljust, row, widths), row[5]]), "bold" if row is rows[0] else ""
        )
        if out.is_terminal:
            line.truncate(out.width, overflow="ellipsis")
        out.print(line)
    if more:
        out.print("There are more. Raise --limit.", style="dim")


async def show(id: str, json: bool, follow: bool) -> int:
    async with cli_backend(load()) as backend:
        conversations = backend.conversations
        state = ConversationState(await conversations.resolve(id))
        with ConversationPrinter(state, json) as view:
            async for event in conversations.read(state):
                view.show(event)
            settings_of(state)
            if state.status in ("running", "queued") and not await backend.is_served(state):
                hint = command_line("resume", state.id)
                view.print_line(
                    f"Nothing is working on this conversation. To carry on: {hint}", "yellow"
                )
            async with aclosing(conversations.watch(state)) as items:
                while follow and not (
                    state.is_idle and state.phase in ("finished", "stuck", "error", "interrupted")
                ):
                    view.activity()
                    view.show(await backend.with_watchdog(anext(items)))
            view.summary()
            if state.failure and not json:
                view.print_line(state.failure.message, "red")
    return 0
