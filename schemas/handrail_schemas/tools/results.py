"""Renders an action's result as the text that a model reads."""

from handrail_schemas.events.payloads import ObservationPayload


def render(result: ObservationPayload) -> str:
    notes = list(result.notes)
    if result.outcome == "done" and result.exit_code is not None:
        notes.append(f"exit code {result.exit_code}")
    output = result.output.rstrip("\n") if result.output.strip() else ""
    if result.outcome == "failed":
        output = f"Error: {output}"
    return "\n".join(filter(None, [output, *(f"[{note}]" for note in notes)])) or "[no output]"


def shorten(text: str, limit: int, gap: str = "\n[… {count} characters …]\n") -> str:
    """Cut out the middle. More of the end is kept than of the start, because errors come last."""
    if len(text) <= limit + len(gap):
        return text
    head, left_out = limit // 3, len(text) - limit
    return text[:head] + gap.replace("{count}", f"{left_out:,}") + text[head + left_out :]
