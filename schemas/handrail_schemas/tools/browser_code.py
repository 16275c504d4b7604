"""Reads the code of a `browser` call as a list of actions. It is parsed, and never evaluated.

The security service and the runtime both read a call through this. So a URL leaves here in a form
that a browser cannot take to mean another host or file than the one that was judged.
"""

import ast
import posixpath
import re
import warnings
from dataclasses import dataclass
from functools import cache
from textwrap import dedent
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from handrail_schemas import limits
from handrail_schemas.tools.base import Word, without_nul

LOCAL_HOSTS = r"(?:[\w-]+\.)*localhost|127\.0\.0\.1|0\.0\.0\.0|::1"
"""The sandbox's own. Any other goes through its proxy."""


@dataclass(frozen=True)
class BrowserStep:
    action: str
    arguments: dict[str, Any]
    """All of them, by name."""


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def file_of(url: str) -> str | None:
    return unquote(urlsplit(url).path) if url.startswith("file:") else None


def _url(text: str) -> str:
    if (text := text.strip()) == "about:blank":
        return text
    if "\\" in text or not text.isprintable():
        raise ValueError("must not hold a backslash or a control character")
    if re.match(r"(?:\w[\w.-]*|\[[\d:]+\])(?::\d+)?(?:[/?#]|$)", text):
        local = re.fullmatch(LOCAL_HOSTS, host_of(f"//{text}"))
        text = f"{'http' if local else 'https'}://{text}"
    parts = urlsplit(text)
    if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path[:1] == "/":
        path = posixpath.normpath("/" + without_nul(unquote(parts.path)).lstrip("/"))
        return f"file://{quote(path)}" + re.sub(r"^[^?#]*", "", text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a whole URL that starts with http://, https:// or file:///")
    return parts.geturl()


def _host(text: str) -> str:
    if not (host := host_of(text if "://" in text else f"//{text}")):
        raise ValueError("must be a host, such as example.com")
    return host


_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Text = Annotated[str, Field(coerce_numbers_to_str=True)]
_Url = Annotated[_Text, AfterValidator(_url)]
_Id = Annotated[
    str,
    Field(pattern=r"^[0-9]{1,12}$"),
    BeforeValidator(lambda value: str(value).strip("[]")),
]
_Pixels = Annotated[float, Field(ge=-1e9, le=1e9)]
_Count = Annotated[int, Field(ge=0, le=10**9)]
_Side = Annotated[int, Field(ge=100, le=limits.BROWSER_WINDOW_PIXELS)]
_Wait = Annotated[float, Field(ge=0, le=limits.BROWSER_LOAD_SECONDS * 1000)]
_Modifier = Literal["Alt", "Control", "ControlOrMeta", "Meta", "Shift"]

Parameters = dict[str, Any]
"""Each has a type and, if it may be left out, a default."""

_MODIFIERS: Parameters = {"modifiers": (Annotated[list[_Modifier], _Listed], [])}
_ELEMENT = {"bid": (_Id,)}
_BUTTON = {"button": (Literal["left", "middle", "right"], "left")}
_CLICK = {**_ELEMENT, **_BUTTON, **_MODIFIERS}
_POINT = {"x": (_Pixels,), "y": (_Pixels,)}
_READ = {"bid": (_Id, None), "start": (_Count, 0)}

LOOKING: dict[str, Parameters] = {
    "goto": {"url": (_Url,)},
    "go_back": {},
    "go_forward": {},
    "new_tab": {"url": (_Url, "about:blank")},
    "tab_focus": {"index": (_Count,)},
    "tab_close": {},
    "scroll": {"delta_x": (_Pixels,), "delta_y": (_Pixels,), "bid": (_Id, None)},
    "hover": _ELEMENT,
    "mouse_move": _POINT,
    "set_viewport": {"width": (_Side,), "height": (_Side,)},
    "get_text": _READ,
    "get_html": _READ,
    "noop": {"wait_ms": (_Wait, 1000)},
    "on_site": {"host": (Annotated[Word, AfterValidator(_host)],)},
}
ACTING: dict[str, Parameters] = {
    "reload": {},  # which may post a form again
    "click": _CLICK,
    "dblclick": _CLICK,
    "focus": _ELEMENT,
    "clear": _ELEMENT,
    "fill": {**_ELEMENT, "value": (_Text,)},
    "select_option": {**_ELEMENT, "options": (Annotated[list[_Text], _Listed],)},
    "press": {**_ELEMENT, "key_comb": (Word,)},
    "drag_and_drop": {"from_bid": (_Id,), "to_bid": (_Id,)},
    "upload_file": {**_ELEMENT, "file": (Annotated[list[Word], _Listed],)},
    "mouse_click": {**_POINT, **_BUTTON},
    "mouse_drag_and_drop": dict.fromkeys(("from_x", "from_y", "to_x", "to_y"), (_Pixels,)),
    "keyboard_press": {"key": (Word,)},
    "keyboard_type": {"text": (_Text,)},
    "accept_dialogs": {"text": (_Text, None)},
}
ACTIONS = LOOKING | ACTING


def steps(code: str) -> list[BrowserStep]:
    """Raises ValueError, in words for the model."""
    code = code.removeprefix("\ufeff").replace("\r\n", "\n")
    if fenced := re.fullmatch(r"```\w*\n(.*)```", code.strip(), re.DOTALL):
        code = fenced[1]
    try:
        with warnings.catch_warnings(action="ignore"):  # of an escape such as \d, on stderr
            body = ast.parse(dedent(code).strip()).body
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno or 1}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None
    if len(body) > limits.BROWSER_ACTIONS:
        raise ValueError(f"one call takes at most {limits.BROWSER_ACTIONS} actions")
    found = []
    for statement in body:
        try:
            found.append(_step(statement))
        except ValueError as error:
            raise ValueError(f"line {statement.lineno}: {error}") from None
    return found


def _step(statement: ast.stmt) -> BrowserStep:
    match statement:
        case ast.Expr(ast.Call(ast.Name(action), ordered, keywords)) if action in ACTIONS:
            parameters = ACTIONS[action]
        case _:
            raise ValueError(f"only these calls are understood: {', '.join(ACTIONS)}")
    named = [*zip(parameters, ordered, strict=False), *((k.arg, k.value) for k in keywords)]
    given = dict(named)
    required = {name for name, parameter in parameters.items() if len(parameter) == 1}
    if len(given) != len(ordered) + len(keywords) or not required <= set(given) <= set(parameters):
        raise ValueError(f"write it as {action}({', '.join(parameters)})")
    return BrowserStep(action, {name: _value(action, name, given.get(name)) for name in parameters})


def _value(action: str, name: str, node: ast.expr | None) -> Any:
    try:
        value = ast.literal_eval(node) if node else None
    except (ValueError, TypeError, ArithmeticError, RecursionError):
        raise ValueError(f"{name} of {action} must be a plain string, number or list") from None
    if value is None and (default := ACTIONS[action][name][1:]):
        return default[0]
    try:
        return _adapter(action, name).validate_python(value)
    except ValidationError as error:
        why = error.errors()[0]["msg"].removeprefix("Value error, ")
        why = "must be an id from the tree, such as '12'" if name.endswith("bid") else why
        raise ValueError(f"{name} of {action}: {why}") from None


@cache
def _adapter(action: str, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(ACTIONS[action][name][0])
