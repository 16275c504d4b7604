"""The built-in ways to choose a cut."""

from handrail_schemas.config.condenser import Condensing, Cut, Strategy


async def summarize(past: Condensing) -> Cut:
    """Drop old bulky output. Once that frees too little, have the old steps summarized."""
    if past.tokens_after(trim := Cut(trimmed=past.old)) <= past.target:
        return trim
    return Cut(summarized=past.old, summary=await past.summarize(past.old))


def forget(past: Condensing) -> Cut:
    """Drop old bulky output. Once that frees too little, drop the old steps without a summary."""
    if past.tokens_after(trim := Cut(trimmed=past.old)) <= past.target:
        return trim
    return Cut(summarized=past.old)


STRATEGIES: dict[str, Strategy | None] = {"summarize": summarize, "forget": forget, "none": None}
