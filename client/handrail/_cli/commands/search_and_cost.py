"""The `search` and `cost` commands."""

from pydantic_core import to_json
from rich.text import Text

from handrail._cli.commands.run import cli_backend
from handrail._cli.render import formatting
from handrail._cli.render.conversation_printer import console
from handrail._cli.render.formatting import text
from handrail._settings import load
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.rpc.queries import CostQuery, EventTextSearchQuery


async def search(words: list[str], limit: int, json: bool) -> int:
    async with cli_backend(load()) as backend:
        await backend.start_persister()
        query = EventTextSearchQuery(words=well_formed(" ".join(words)), limit=limit)
        found = await backend.conversations.search(query)
    out = console(stderr=json)
    for hit in found.hits:
        if json:
            print(hit.model_dump_json())
        else:
            where = f"{hit.conversation} {hit.seq} {hit.actor}.{hit.kind}  "
            out.print(Text.assemble(text(where, "dim"), text(hit.excerpt)))
    if found.more or not found.hits:
        out.print(
            "There are more. Raise --limit." if found.more else "Nothing matches.", style="dim"
        )
    return 0


async def cost(id: str | None, since: str | None, json: bool) -> int:
    settings, out = load(), console()
    for tenant in [settings.tenant] if id or settings.url else settings.served_tenants:
        async with cli_backend(settings.for_tenant(tenant)) as backend:
            await backend.start_persister()
            params = {
                "conversation": id and await backend.conversations.resolve(id),
                "since": since,
            }
            report = await backend.conversations.cost(CostQuery.model_validate(params))
        owner = None if settings.url else tenant  # Behind a gateway, the key decides the tenant.
        if json:
            print(to_json({"tenant": owner, **dict(report)}).decode())
            continue
        rows = [
            *report.by_model.items(),
            *report.by_day.items(),
            (f"all of {owner or 'it'}", report.total),
        ]
        width = max(len(name) for name, _ in rows)
        unpriced = sum(each.tokens for each in report.by_model.values() if each.usd is None)
        for name, each in rows:
            tokens = f"{each.input_tokens:>14,} in {each.output_tokens:>11,} out"
            price = formatting.price(each, unpriced if each is report.total else 0)
            style = "bold" if each is report.total else ""
            out.print(text(f"{name:{width}} {tokens}  {price}", style))
    return 0
