"""Recognises the provider errors that an adapted request can avoid. It does no I/O.

Servers share no error code for these, and some answer 404 or 500, so the error's text is matched.
"""

import re
from typing import Literal

from handrail_agent.models.drivers.interface import ModelCapabilityExceededError, ModelError
from handrail_schemas.limits import SMALLEST_WINDOW

_SCANNED_CHARS = 2000  # further on, an error tends to quote the request, which may say anything


def _any(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings).replace("…", ".{0,120}?"), re.IGNORECASE | re.DOTALL)


_THROTTLED = _any(r"rate.?limit", r"per (min|hour|day)", "throttl", "quota", "please wait")
_NOT = r"(?:does not|doesn\\?'t|do not|cannot) (?:support|accept)"
_REASONING = "reasoning|reasoning_content|reasoning_details|reasoning_items|thinking_blocks"
_UNKNOWN = "(?:unsupported|not permitted|not allowed|unknown|unrecognized)"

_ERROR_PATTERNS: dict[Literal["window", "tools", "images", "reasoning"], re.Pattern[str]] = {
    "window": _any(
        r"maximum (context|prompt|model) length",  # OpenAI, vLLM, OpenRouter, Mistral, xAI
        r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
        r"exceed…context (window|limit|size|length)",  # Responses, Anthropic, llama.cpp, Ollama
        r"context[ _](window|size|length)…exceeded",
        r"input token count…exceeds",  # Gemini
        r"input tokens exceed",  # OpenAI, where the input has a limit of its own
        r"(greater|longer) than the…context length",  # LM Studio, Together
        r"context (the )?overflows|reached context length",  # LM Studio
        r"context length is only",  # vLLM
        r"reduce the length of the messages",  # Groq
        r"exceeded model token limit|prompt token count…exceeds|request_too_large",
    ),
    "reasoning": _any(
        r"invalid \W?(signature|data)\W? in \W?(redacted_)?thinking|thinking\.signature",
        r"thinking…cannot be modified",
        r"expected .?thinking.? or|thinking is disabled…cannot contain",
        r"encrypted[ _]content…(verified|decrypted)|invalid_encrypted_content",
        r"of type \W*reasoning\W* was provided without|without its required \W*reasoning",
        r"item with id \W*rs_…not found",
        r"(corrupted|invalid) thought.?signature|thought.?signature is not valid",
        rf"messages…\b({_REASONING})\b…{_UNKNOWN}",
        rf"{_UNKNOWN}…messages…\b({_REASONING})\b",
    ),
    "images": _any(
        rf"{_NOT} (the )?(image|vision|multi-?modal)",
        r"(image|vision|multi-?modal)[\w ]{0,30} (is|are) (not|only) (supported|enabled)",
        r"support image input|not a multi-?modal model|required for image input",
        r"(invalid|unsupported)[ _](base64 )?image|unknown variant .image_url",
        r"(could not|unable to|failed to|cannot) (process|load|decode|identify) (input )?image",
        r"image\.source|image…(exceeds? …(maximum|max allowed)|does not match…media type)",
        r"(not represent|not) a valid image|image is not valid|at most \d+ image|too many images",
    ),
    "tools": _any(
        rf"{_NOT} (tools|tool.(use|call)|function.call)",
        r"\b(tools?|tool.(use|calling|calls)|function.calling)\W* (is |are )?not "
        r"(currently )?(supported|enabled)",
        r"support tool use|enable-auto-tool-choice|tools param requires",
        r"(unsupported|unrecognized|unknown) (param\w*|request argument supplied|field)\W*tools\b"
        r"(?![.\[])",
    ),
}

_WINDOW = _any(
    r"maximum (?:context|prompt|model) length(?: is| of)? \(?(\d[\d,]*)",
    r"(\d[\d,]*) maximum",
    r"context limit: \d+ \+ \d+ > (\d+)",
    r"n_ctx\W{1,5}(\d+)",
    r"context (?:size|length|window)(?: is| of)?(?: only)? \(?(\d[\d,]*)",
    r"tokens allowed \(?(\d[\d,]*)",
    r"limit(?: of|:) (\d[\d,]*)",
)


def classify_error(error: ModelError, text: str, status: int | None = None) -> ModelError:
    """Returns a ModelCapabilityExceededError if the server's `text` matches one, or `error`."""
    text = text.partition("Received Messages=")[0][:_SCANNED_CHARS]
    if status in (401, 403, 429) or _THROTTLED.search(text):
        return error
    what = next((what for what, pattern in _ERROR_PATTERNS.items() if pattern.search(text)), None)
    if what == "window" or (what is None and status == 413):
        return ModelCapabilityExceededError("window", error.cause, _window(text))
    return ModelCapabilityExceededError(what, error.cause) if what else error


def _window(text: str) -> int | None:
    found = _WINDOW.search(text)
    tokens = int(found[found.lastindex or 0].replace(",", "")) if found else 0
    return tokens if SMALLEST_WINDOW <= tokens <= 10**9 else None
