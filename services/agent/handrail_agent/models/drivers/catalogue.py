"""Reads LiteLLM's model catalogue without I/O. LiteLLM's own look-up guesses and calls servers."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from handrail_schemas.config.profiles import ModelTraits

Entry = Mapping[str, Any]


def entry(catalogue: Mapping[str, Entry], model: str) -> Entry:
    """Returns the model's catalogue entry, which is empty if the model is not listed."""
    model = re.sub(r"/(?:responses|converse|invoke)/", "/", model, count=1)
    provider, _, name = model.partition("/")
    if provider.startswith("ollama"):  # the window is whatever its operator has set
        return {}
    if model in catalogue:
        return catalogue[model]
    found = catalogue.get(name, {})
    return found if str(found.get("litellm_provider")).startswith(provider) else {}


def traits(listed: Entry) -> ModelTraits:
    # The list does not say whether an input limit leaves the output out. Taken as the whole
    # window, it is safe either way.
    window, output = listed.get("max_input_tokens"), listed.get("max_output_tokens")
    tools = listed.get("supports_function_calling")
    known = {
        "context_window": window,
        "max_output_tokens": None if output == window else output,  # a stand-in for "not known"
        "images": listed.get("supports_vision"),
        "tool_calls": None if tools is None else "native" if tools else "text",
        "input_price": _price(listed.get("input_cost_per_token")),
        "output_price": _price(listed.get("output_cost_per_token")),
        "cached_price": _price(listed.get("cache_read_input_token_cost")),
    }
    try:
        return ModelTraits.model_validate(known)
    except ValidationError as error:
        return ModelTraits.model_validate(
            known | {str(each["loc"][0]): None for each in error.errors()}
        )


def _price(per_token: object) -> float | None:
    """Converts to dollars per million tokens. The catalogue often has 0 for an unknown price."""
    return round(per_token * 1e6, 9) if isinstance(per_token, int | float) and per_token else None
