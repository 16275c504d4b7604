"""Records model calls in traces and metrics, under OpenTelemetry's GenAI names."""

from handrail_common import telemetry
from handrail_schemas.events.costs import Cost


def record_call(model: str, cost: Cost) -> None:
    provider, _, name = model.partition("/") if "/" in model else ("unknown", "", model)
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": name,
    }
    used = {"input": cost.input_tokens, "output": cost.output_tokens}
    usage = {f"gen_ai.usage.{kind}_tokens": count for kind, count in used.items()}
    telemetry.describe(f"chat {name}", {**call, **usage})
    for kind, count in used.items():
        telemetry.tokens.record(count, call | {"gen_ai.token.type": kind})
    if cost.usd is not None:
        telemetry.dollars.add(cost.usd, call)
