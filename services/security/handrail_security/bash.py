"""Finds every command and redirection in bash text, wherever the grammar lets one stand."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from handrail_security import commands, paths
from handrail_security.risk import Finding

NESTED_SCRIPTS = 8
_BASH = Language(tree_sitter_bash.language())


def findings(text: str, workspace: str, depth: int = 0) -> Iterator[Finding]:
    if depth > NESTED_SCRIPTS:
        yield Finding("HIGH", "too-deep", "its scripts are nested too deeply to be read")
        return
    root = Parser(_BASH).parse(text.encode()).root_node
    if root.has_error:
        yield Finding("UNKNOWN", "unparsed", "it could not be read as bash")
    nested = partial(findings, workspace=workspace, depth=depth + 1)
    todo = [root]
    while todo:
        node = todo.pop()
        todo += reversed(node.named_children)
        if node.type == "command":
            words = _words(node)
            yield from commands.grade(words, workspace, nested)
            if words and posixpath.basename(words[0] or "") in commands.SHELLS:
                for script in _here_documents(node):
                    yield from nested(script)
                if _is_fed_a_download(node):
                    yield Finding("HIGH", "downloaded-script", "it runs whatever it downloads")
        elif node.type == "file_redirect":
            yield from _redirection(node, workspace)
        elif node.type in ("variable_assignment", "function_definition", "unset_command"):
            yield Finding("MEDIUM", "shell-state", "it changes the shell's variables or functions")


def simple_commands(text: str) -> Iterator[tuple[commands.Word, ...]]:
    todo = [Parser(_BASH).parse(text.encode()).root_node]
    while todo:
        node = todo.pop()
        todo += reversed(node.named_children)
        if node.type == "command" and (words := _words(node)):
            yield (words[0] and posixpath.basename(words[0]), *words[1:])


def _words(command: Node) -> list[commands.Word]:
    nodes = command.children_by_field_name("name") + command.children_by_field_name("argument")
    # The grammar gives the words after a redirection to the redirection.
    for redirect in _redirects(command):
        nodes += redirect.children_by_field_name("destination")[1:]
        nodes += redirect.children_by_field_name("argument")
    return [_literal(node) for node in nodes]


def _redirects(command: Node) -> list[Node]:
    redirects = command.children_by_field_name("redirect")
    if (parent := command.parent) and parent.type == "redirected_statement":
        redirects += parent.children_by_field_name("redirect")
    return redirects


def _here_documents(command: Node) -> Iterator[str]:
    for redirect in _redirects(command):
        for part in redirect.named_children:
            if part.type == "heredoc_body":
                yield (part.text or b"").decode(errors="replace")
            elif redirect.type == "herestring_redirect":
                yield _literal(part) or ""


def _is_fed_a_download(shell: Node) -> bool:
    pipeline = shell.parent
    stages = pipeline.named_children if pipeline and pipeline.type == "pipeline" else []
    return any(_words(stage)[:1] in (["curl"], ["wget"]) for stage in stages)


def _redirection(node: Node, workspace: str) -> Iterator[Finding]:
    operator = next((child.type for child in node.children if not child.is_named), "")
    destination = node.child_by_field_name("destination")
    if destination is None or destination.type == "process_substitution":
        return
    path = _literal(destination)
    if path is None:
        yield Finding("UNKNOWN", "computed-path", "it redirects to or from a computed path")
    elif path.startswith(("/dev/tcp/", "/dev/udp/")):
        yield Finding("HIGH", "network", "it opens a network connection")
    elif ">" not in operator:
        yield from paths.reading(path)
    elif not (operator == ">&" and re.fullmatch(r"\d+|-", path)):
        yield from paths.writing(path, workspace)


def _literal(node: Node) -> commands.Word:
    """A word with its quoting removed, or None if it holds an expansion."""
    text = (node.text or b"").decode(errors="replace")
    match node.type:
        case "word" | "number":
            return re.sub(r"\\(.)", r"\1", text.replace("\\\n", ""))
        case "raw_string":
            return text[1:-1]
        case "simple_expansion" | "expansion" if text in ("$HOME", "${HOME}"):
            return "~"
        case "string":
            text = re.sub(r"^\$(HOME\b|\{HOME\})", "~", text[1:-1])
            if re.search(r"`|\$[\w({@*#?!$-]", re.sub(r"\\.", "", text)):
                return None
            return re.sub(r'\\([$`"\\])', r"\1", text.replace("\\\n", ""))
        case "command_name" | "concatenation":
            parts = [_literal(child) for child in node.children]
            braces = "{" in parts and "," in text
            return None if braces or None in parts else "".join(map(str, parts))
    return None
