"""What the redirections of one statement read, write and feed to it."""

import re
from dataclasses import dataclass, field

from tree_sitter import Node

from handrail_security.shell.scope import OPAQUE, KnownShellPipeContent, ShellScope
from handrail_security.shell.syntax import text_of
from handrail_security.shell.word_expansion import ShellWordExpander

KINDS = ("file_redirect", "heredoc_redirect", "herestring_redirect")


@dataclass
class RedirectedStdinAndTrailingSyntax:
    """What a statement's redirections supply: its input, and parts that the grammar misplaces."""

    stdin: KnownShellPipeContent | None
    words: list[str] = field(default_factory=list)
    """The grammar attaches the words after a redirection to that redirection."""
    piped_to: list[Node] = field(default_factory=list)
    followed_by: list[Node] = field(default_factory=list)
    """The grammar also puts the rest of the line inside a here-document's redirection."""


def read(
    nodes: list[Node],
    scope: ShellScope,
    expand: ShellWordExpander,
    stdin: KnownShellPipeContent | None,
) -> RedirectedStdinAndTrailingSyntax:
    result = RedirectedStdinAndTrailingSyntax(stdin)
    todo = nodes[::-1]
    while todo:
        node = todo.pop()
        scope.report.move_to(node)
        if node.type == "file_redirect":
            _file(node, scope, expand, result)
        elif node.type == "heredoc_redirect":
            todo += _here_document(node, expand, result)
        elif node.named_children:
            text = "\n".join(expand.whole(node.named_children[-1]))
            result.stdin = KnownShellPipeContent(
                text, True, "download" if expand.downloaded else ""
            )
    return result


def _file(
    node: Node,
    scope: ShellScope,
    expand: ShellWordExpander,
    result: RedirectedStdinAndTrailingSyntax,
) -> None:
    operator = next((child.type for child in node.children if not child.is_named), "")
    destinations = node.children_by_field_name("destination")
    taken = 0 if operator.endswith("-") else 1
    for path in expand.words(destinations[:taken]):
        if ">" not in operator:
            scope.touch("read", path, "a redirection")
            result.stdin = KnownShellPipeContent(origin="download") if expand.downloaded else OPAQUE
        elif not (operator == ">&" and re.fullmatch(r"\d+-?|-", path)):
            bare = operator != ">>" and re.match(r"(?::|true|cat /dev/null)?\s*(>|$)", scope.source)
            scope.touch("empty" if bare else "write", path, "a redirection")
    result.words += expand.words(destinations[taken:])


def _here_document(
    node: Node, expand: ShellWordExpander, result: RedirectedStdinAndTrailingSyntax
) -> list[Node]:
    quoted, more = False, []
    for at, part in enumerate(node.children):
        if part.type == "heredoc_start":
            quoted = bool(re.search(r"""['"\\]""", text_of(part)))
        elif part.type == "heredoc_body":
            body = text_of(part)
            result.stdin = KnownShellPipeContent(body if quoted else expand.text(body), True)
        elif part.type in KINDS:
            more.append(part)
        elif node.field_name_for_child(at) == "argument":
            result.words += expand.words([part])
        elif part.type == "pipeline" and node.field_name_for_child(at) != "right":
            result.piped_to.append(part)
        elif part.is_named and part.type != "heredoc_end":
            result.followed_by.append(part)
    return more
