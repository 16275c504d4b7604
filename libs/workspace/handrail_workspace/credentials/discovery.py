"""Finds the credentials in the content of one file. This module does no I/O."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from urllib.parse import unquote

from handrail_schemas.formats.text import decode
from handrail_schemas.limits import CREDENTIAL_FILE_BYTES, CREDENTIAL_VALUES, SECRET_BYTES
from handrail_workspace.credentials import parsers, paths, values
from handrail_workspace.credentials.parsers import NamedValue
from handrail_workspace.credentials.paths import CredentialFileFormat
from handrail_workspace.masking.masker import SecretToMask

NAME_CHARS = 48
CONTEXT_CHARS = 200

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----((?:[^-]|-(?!----))*+)"
    r"|Private-Lines: \d+\n([A-Za-z0-9+/=\n]+)\n"  # PuTTY
)
_URL_LOGIN = re.compile(r"://([^\s/:@\"']*+)(?::([^\s/\"]+))?@")
_PARAMETER = re.compile(r"(?:[?&;]|(?<!\S)-*+)([A-Za-z][\w-]*+)=([^\s&;\"']+)")
_DSN_LOGIN = re.compile(r"[\w.-]+:(\S+)@(?:tcp|unix)\(")  # Go's MySQL driver
_FALLBACK = re.compile(r"\$\{([\w.]++):[-=]?([^{}]++)\}")
_HEADER = re.compile(r"(?i)\b(bearer|basic|(?<=: )token) +([\w+/=.~-]{8,})")
_HTTPS_URL = re.compile(r"https://[^\s\"'?]+")


def credentials_in(path: str, data: bytes) -> list[SecretToMask]:
    """Returns the file's credentials, or none if the path is not that of a credential file.

    The list may be one longer than the limit, which shows that the limit was passed.
    """
    if (format := paths.format_of(path)) is None:
        return []
    text = decode(data[:CREDENTIAL_FILE_BYTES]).replace("\0", "")
    found: dict[str, SecretToMask] = {}
    for name, value in _candidates(path, format, text):
        if len(found) > CREDENTIAL_VALUES:
            break
        value = value.encode(errors="replace").decode()[:SECRET_BYTES]  # JSON allows surrogates
        if paths.is_template(path) and not values.looks_random(value):
            continue
        if format is CredentialFileFormat.PROJECT and not values.is_strong(name, value):
            continue
        if values.is_distinctive(value):
            found.setdefault(value, SecretToMask(_label(name), value, discovered=True))
            continue
        for before in _contexts(text, name, value):
            found.setdefault(before + value, SecretToMask(_label(name), value, before, True))
    return list(found.values())


def credential_in(path: str, data: bytes) -> str | None:
    """Returns the name of a credential in the file. This is cheap for non-credential files."""
    return next((each.name for each in credentials_in(path, data)), None)


def _candidates(path: str, format: CredentialFileFormat, text: str) -> Iterator[NamedValue]:
    file_name = path.rpartition("/")[2]
    yield from _private_keys(text)
    if format is CredentialFileFormat.KEY or file_name.startswith(("secret", "credentials")):
        if re.fullmatch(r"\S+", lone := text.strip()) and not re.search(r"[=:][^=]", lone):
            yield from _entry(file_name, lone, values.is_password(lone))
        if format is CredentialFileFormat.KEY:
            yield from (("token", token) for token in _tokens(text))
            return
    if format is CredentialFileFormat.PROJECT:
        for name, value in parsers.project_settings(text):
            yield from _entry(name, value, _is_project_credential(name, value))
        yield from _embedded("", text)
        return
    any_name = format is CredentialFileFormat.DOTENV or paths.is_mcp_configuration(path)
    for name, value in chain(parsers.parse(format, text), parsers.assignments(text, any_name)):
        # Bundler names a login after its host.
        is_login = name.startswith("BUNDLE_") and "__" in name and re.fullmatch(r"\S+:\S+", value)
        yield from _entry(name, value, is_login or values.is_credential(name, value, any_name))
    yield from _embedded("", text)


def _is_project_credential(name: str, value: str) -> bool:
    """A bare `key` is nearly always that of a cache, a map or a public service."""
    return name not in ("key", "keys") and values.is_credential(name, value)


def _entry(name: str, value: str, is_credential: object) -> Iterator[NamedValue]:
    """A credential inside a longer value is masked alone, so that the rest can still be read."""
    if "PRIVATE KEY" in value:
        yield from _private_keys(value)
        return
    if is_credential and not _HEADER.search(value):
        yield name, value
        if re.search(r"(?i)auth|bundle_", name):
            yield from _login(name, _base64(value) or value)
    yield from _embedded(name, value)
    if (login := _DSN_LOGIN.match(value)) and values.is_password(login[1]):
        yield f"{name}_password", login[1]
    for variable, fallback in _FALLBACK.findall(value):  # as in ${API_KEY:-fallback}
        if values.looks_random(fallback) and values.is_credential(variable, fallback):
            yield variable, fallback
    for parameter in _PARAMETER.finditer(value):  # a URL's query, or a connection string
        if parameter[1] == "sig" or values.is_credential(parameter[1], parameter[2]):
            yield parameter[1], parameter[2]


def _embedded(name: str, text: str) -> Iterator[NamedValue]:
    """Yields the credentials that are recognized by their shape, whatever their name."""
    for login in _URL_LOGIN.finditer(text):
        user, password = login[1], login[2] or ""
        if values.is_password(password):
            label = f"{name}_password" if name else "password"
            yield from ((label, each) for each in (password, unquote(password)))
        elif values.is_password(user) and not values.could_be_ordinary_text(user):
            is_http = re.search(r"https?$", text[max(0, login.start() - 5) : login.start()])
            if is_http and (len(user) >= values.RANDOM_CHARS or values.looks_random(user)):
                yield name or "token", user
    for header in _HEADER.finditer(text):
        if values.is_password(header[2]) and not values.could_be_ordinary_text(header[2]):
            yield name or "authorization", header[2]
            yield from _login(name, _base64(header[2]))
    for url in _HTTPS_URL.findall(text):  # whoever knows a webhook's path can use it
        last = url.rstrip("/").rpartition("/")[2]
        if "hook" in f"{name}{url}".lower() and values.looks_random(last):
            yield name or "webhook", last
        elif re.search(r"/v\d/[^/]+/?$", url) and values.looks_random(last):  # an RPC endpoint
            yield name or "token", last
    yield from ((name or "token", token) for token in _tokens(text))


def _tokens(text: str) -> Iterator[str]:
    return filter(values.is_password, values.TOKEN.findall(text))


def _private_keys(text: str) -> Iterator[NamedValue]:
    """Yields only each key's body, as code that handles keys has the first and last lines too."""
    for key in _PRIVATE_KEY.finditer(text):
        lines = (line.strip(" \t\\\"',") for line in re.split(r"\n|\\n", key[1] or key[2] or ""))
        body = "\n".join(line for line in lines if re.fullmatch(r"[\w+/= -]+", line))
        if values.is_password(body) and len(body) >= values.RANDOM_CHARS:
            yield "private_key", body


def _login(name: str, login: str) -> Iterator[NamedValue]:
    """The password of `user:password`."""
    if values.is_password(password := login.partition(":")[2]):
        yield f"{name}_password", password


def _base64(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True).decode()
    return ""


def _contexts(text: str, name: str, value: str) -> Iterator[str]:
    """Yields the text before the value in the file: its name, or the user whose password it is."""
    last_word = re.escape(name[-NAME_CHARS:])
    before = re.compile(rf"(?:{last_word}\W{{1,16}}|(?:://|:)[^\s/:]*:)\Z")
    for match in islice(re.finditer(re.escape(value), text), 100):
        if context := before.search(text, max(0, match.start() - CONTEXT_CHARS), match.start()):
            yield context[0]


def _label(name: str) -> str:
    label = re.sub(r"\W+", "_", name[-NAME_CHARS:], flags=re.ASCII).strip("_")
    return label if label[:1].isalpha() else f"credential_{label}".rstrip("_")
