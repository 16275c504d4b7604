"""Renders a page for the model. Every text is masked whole, and only then cut. It does no I/O."""

from dataclasses import dataclass

from handrail_runtime.supervisor.shells.capture import plain_text
from handrail_runtime.supervisor.tools.browser.connection import BrowserHelperProcessReply
from handrail_schemas import limits
from handrail_workspace.masking.masker import SecretMasker

HEAD_LINE_CHARS = 300


@dataclass(frozen=True)
class PageTextResult:
    """The reply to `get_text` or `get_html`, and the offset from which to show it."""

    reply: BrowserHelperProcessReply
    start: int


def line(text: str, masker: SecretMasker) -> str:
    return _clipped(" ".join(_masked(text, masker).split()), HEAD_LINE_CHARS)


def page(
    seen: BrowserHelperProcessReply, readings: list[PageTextResult], masker: SecretMasker
) -> str:
    head = [
        f"Tab {index}{' (current)' if tab.current else ''}: {line(tab.url, masker)} "
        f'"{line(_title(tab.title, tab.url), masker)}"'
        for index, tab in enumerate(seen.tabs)
    ]
    head += [line(event, masker) for event in seen.events]
    room = limits.BROWSER_PAGE_CHARS // max(1, len(readings))
    parts = [_reading(each, room, masker) for each in readings] or [_tree(seen, masker)]
    return "\n\n".join(filter(None, ["\n".join(head), *parts]))


def screenshot(
    seen: BrowserHelperProcessReply, masker: SecretMasker
) -> tuple[list[bytes], list[str]]:
    """Return the screenshot, or a note on why there is none. Pixels cannot be masked."""
    if not seen.screenshot:
        return [], ["The page could not be drawn, so there is no screenshot."]
    if masker and seen.drawn is None:
        return [], ["No screenshot: the page has too much text to be checked for secrets."]
    if masker and any(masker.text(text) != text for text in (seen.drawn or "", seen.text or "")):
        return [], ["No screenshot: the page shows a secret."]
    return [seen.screenshot], []


def _tree(seen: BrowserHelperProcessReply, masker: SecretMasker) -> str:
    lines = _masked(seen.text or "", masker).split("\n")
    tree = "\n".join(_clipped(each, limits.BROWSER_LINE_CHARS) for each in lines)
    if len(tree) > limits.BROWSER_PAGE_CHARS:
        tree = tree[: limits.BROWSER_PAGE_CHARS].rpartition("\n")[0] + "\n…"
    if seen.partial:
        tree += (
            f"\n[The page is long. This is the part from {seen.scrolled:,} of its "
            f"{seen.height:,} pixels. Scroll for more, or use get_text().]"
        )
    return tree


def _reading(reading: PageTextResult, room: int, masker: SecretMasker) -> str:
    text, end = _masked(reading.reply.text or "", masker), reading.start + room
    shown = text[reading.start : end] or f"[No text here. It has {len(text):,} characters.]"
    if end < len(text):
        return f"{shown}\n[Cut, of {len(text):,} characters. Go on with start={end}.]"
    if reading.reply.partial:
        return shown + "\n[The rest is too far down. Read it by element.]"
    return shown


def _title(title: str, url: str) -> str:
    """Drop a title that is only the URL, which Chromium gives to a page without a title."""
    return "" if url.rstrip("/").endswith(title) and ":" in title else title


def _masked(text: str, masker: SecretMasker) -> str:
    return masker.text(plain_text(masker.text(text).replace("\r", "").encode()))


def _clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"
