"""Parses the names and values in a credential file. This module does no I/O.

A format's own parser understands its escapes and its values of several lines. But a parser drops
comments, and gives up on a file with a syntax error, and an old key that was commented out is
still a key. So `assignments` reads every file line by line as well.
"""

import csv
import io
import json
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from handrail_workspace.credentials.paths import CredentialFileFormat
from handrail_workspace.credentials.values import SECRET_WORD

NamedValue = tuple[str, str]

PARSED_CHARS = 1 << 17
"""A longer file is only read line by line, as the parsers that are written in Python are slow."""

_NAME = re.compile(r"[\w.-]+")
_SECRET_WORD = re.compile(SECRET_WORD, re.IGNORECASE)
_VALUE = re.compile(
    r"""["']?[ \t]*(?:[=:][ \t]*|(?<=[ \t])(?="))
    (?: "((?:[^"\\\n]|\\.)*+)" | '([^'\n]*+)' | (?![\[{|>"'])((?:[^\s]|[ \t]++(?![#;]))++) )""",
    re.VERBOSE,
)
_FIRST_WORD = re.compile(
    r"""["']?[ \t]*+[=:][ \t]*+
    (?: "([^"\n]{1,2000}+)" | '([^'\n]{1,2000}+)' | ([^\s"';\[{|>*&!][^\s"';]{0,2000}+) )""",
    re.VERBOSE,
)
_NEXT_ARGUMENT = re.compile(r'"\s*+,\s*+"([^"\n]*+)"')
_NAME_THEN_VALUE = re.compile(  # Kubernetes' variables, Postman's, and .NET's settings
    r"""\b(?:name|key)"?[:=] ?["']?([\w.-]++)["']?,?\s++"?value"?[:=] ?["']?([^\s"']++)"""
)
_OPTION_THEN_VALUE = re.compile(  # also Dockerfile's `ENV NAME value`, and redis.conf
    r"""(?m)(?:(?<![\w-])--|^ENV +|^(?=requirepass))([\w-]++)["',]*+ ++["']?([^\s"'=-][^\s"']*+)"""
)
_SYNTAX_ERRORS = (ValueError, OverflowError, RecursionError, csv.Error, ElementTree.ParseError)


def parse(format: CredentialFileFormat, text: str) -> Iterator[NamedValue]:
    """Yields the names and values up to the first syntax error."""
    if (parser := _PARSERS.get(format)) and (
        format is CredentialFileFormat.JSON or len(text) <= PARSED_CHARS
    ):
        with suppress(*_SYNTAX_ERRORS):
            yield from parser(text)


def assignments(text: str, any_name: bool) -> Iterator[NamedValue]:
    """Each `name = value` or `name: value` whose name may be that of a credential."""
    at = 0
    while name := _NAME.search(text, at):
        at = name.end()
        if not (any_name or _SECRET_WORD.search(name[0])):
            continue
        if name[0].startswith("--") and (argument := _NEXT_ARGUMENT.match(text, at)):
            yield name[0], argument[1]
        elif value := _VALUE.match(text, at):
            yield name[0], (value[1] or value[2] or value[3] or "").strip()
            at = value.end()


def project_settings(text: str) -> Iterator[NamedValue]:
    """Finds settings by pattern alone, as a project may have thousands, many of them templates."""
    lines = "\n".join(filter(_SECRET_WORD.search, text.splitlines()))
    at = 0
    while name := _NAME.search(lines, at):
        at = name.end()
        if _SECRET_WORD.search(name[0]) and (found := _FIRST_WORD.match(lines, at)):
            yield name[0], found[1] or found[2] or found[3].rstrip(",")
            at = found.end()
    yield from _NAME_THEN_VALUE.findall(text)
    for name, value in _OPTION_THEN_VALUE.findall(lines):
        yield name.replace("requirepass", "password"), value


def _dotenv(text: str) -> Iterator[NamedValue]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        if binding.key and binding.value:
            yield binding.key, binding.value


def _leaves(tree: Any) -> Iterator[NamedValue]:
    """Each string, with the key that it stands under."""
    todo: list[NamedValue | tuple[str, Any]] = [("", tree)]
    seen: set[int] = set()  # YAML's aliases can repeat a part without end
    while todo:
        name, node = todo.pop()
        if isinstance(node, str):
            yield name, node
        elif isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            todo += reversed(list(_children(name, node)))


def _children(name: str, node: dict[Any, Any] | list[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list):  # a command line may have `--api-key`, followed by the key
        for before, child in zip([None, *node], node, strict=False):
            is_flag = isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before)
            yield str(before) if is_flag else name, child
        return
    for key, child in node.items():
        if key == "value":  # as in Terraform's outputs and Kubernetes' variables
            yield str(node.get("name", name)), child
        elif name in ("github-oauth", "gitlab-oauth", "gitlab-token", "bearer"):  # Composer's hosts
            yield "token", child
        else:
            yield str(key), child


def _yaml(text: str) -> Iterator[NamedValue]:
    import yaml  # it is slow to load, and few workspaces need it

    with suppress(yaml.YAMLError):
        for document in yaml.load_all(text, yaml.BaseLoader):  # it makes nothing but strings
            yield from _leaves(document)


def _xml(text: str) -> Iterator[NamedValue]:
    for element in ElementTree.fromstring(text).iter():
        yield element.tag.rpartition("}")[2], (element.text or "").strip()
        yield element.get("key", ""), element.get("value", "")


def _csv(text: str) -> Iterator[NamedValue]:
    header, *rows = csv.reader(io.StringIO(text))
    for row in rows:
        yield from zip(header, row, strict=False)


def _netrc(text: str) -> Iterator[NamedValue]:
    """The standard library's parser reads only from a path, and keeps one login for each host."""
    for found in re.finditer(r'\b(?:password|account)\s+("(?:[^"\\\n]|\\.)*"|\S+)', text):
        yield "password", shlex.split(found[1])[0] if found[1].startswith('"') else found[1]


def _pgpass(text: str) -> Iterator[NamedValue]:
    for found in re.finditer(r"(?m)^(?:(?:[^:\\\n]|\\.)*+:){4}(.+)$", text):
        yield "password", re.sub(r"\\(.)", r"\1", found[1])


_PARSERS: dict[CredentialFileFormat, Callable[[str], Iterator[NamedValue]]] = {
    CredentialFileFormat.DOTENV: _dotenv,
    CredentialFileFormat.JSON: lambda text: _leaves(json.loads(text)),
    CredentialFileFormat.YAML: _yaml,
    CredentialFileFormat.TOML: lambda text: _leaves(tomllib.loads(text)),
    CredentialFileFormat.XML: _xml,
    CredentialFileFormat.CSV: _csv,
    CredentialFileFormat.NETRC: _netrc,
    CredentialFileFormat.PGPASS: _pgpass,
}
