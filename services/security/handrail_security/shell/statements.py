"""Walks a script in the order that bash would run it.

Every branch is read, whether or not it would be taken. A variable or folder that a branch changes
is not known after it. A node that no rule here names is searched for statements.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tree_sitter import Node

from handrail_security.risk import HOLE, printable_excerpt
from handrail_security.shell import limits, program_catalog, redirections, syntax, variables
from handrail_security.shell.scope import OPAQUE, KnownShellPipeContent, ShellScope
from handrail_security.shell.syntax import text_of
from handrail_security.shell.word_expansion import ShellWordExpander

_WORDS = (
    *("word", "string", "raw_string", "ansi_c_string", "concatenation", "regex"),
    *("expansion", "command_substitution", "process_substitution", "extglob_pattern"),
)
_A_TEST = re.compile(r"(?:^|&& *)(?:\[|\(\(|!|test\b|false\b|grep\b)")


def script(
    text: str, scope: ShellScope, stdin: KnownShellPipeContent | None
) -> KnownShellPipeContent:
    root = syntax.parse(text, scope.report)
    if root.has_error:
        scope.add("UNKNOWN", "unparsed", "it could not be read as bash")
        _piece_by_piece(text, scope, stdin)
    with scope.report.inside(0, ""):
        return _sequence(root.named_children, scope, stdin)


def _piece_by_piece(text: str, scope: ShellScope, stdin: KnownShellPipeContent | None) -> None:
    """Analyze an unparsable script in pieces.

    Bash runs the lines before a syntax error, and the error may be the grammar's own.
    """
    if re.search(r"[\n;]", text) and not re.search(r"<<-? *['\"]?\w+['\"]?(?:\s|$)", text):
        for row, line in enumerate(text.split("\n")):
            with scope.report.inside(row, line):
                for piece in line.split(";"):
                    script(piece, scope.child(), stdin)


def _walk(
    node: Node, scope: ShellScope, stdin: KnownShellPipeContent | None, more: tuple[Node, ...] = ()
) -> KnownShellPipeContent:
    """`more` holds redirections that the grammar put around this node."""
    scope.report.move_to(node)
    with scope.report:
        match node.type:
            case "redirected_statement":
                body = node.child_by_field_name("body")
                more = (*(c for c in node.named_children if c.type in redirections.KINDS), *more)
                _sequence([c for c in node.named_children if c.type == "ERROR"], scope, None)
                return _walk(body, scope, stdin, more) if body else _run(None, scope, stdin, more)
            case "pipeline":
                return _pipeline(node, scope, stdin, more)
            case "list":
                return _list(node, scope, stdin, more)
            case "negated_command" if node.named_children:
                return _walk(node.named_children[0], scope, stdin, more)
            case _ if more or node.type == "command":
                return _run(node, scope, stdin, more)
            case "file_redirect":
                return _run(None, scope, stdin, (node,))
        return _compound(node, scope, stdin)


def _compound(
    node: Node, scope: ShellScope, stdin: KnownShellPipeContent | None
) -> KnownShellPipeContent:
    children = node.named_children
    match node.type:
        case "subshell" | "command_substitution" | "process_substitution":
            return _sequence(children, scope.child(), stdin)
        case "variable_assignment":
            variables.assign(*_assignment(node, ShellWordExpander(scope, _walk)), scope)
        case "declaration_command" | "unset_command":
            _declaration(node, scope)
        case "for_statement":
            _for(node, scope, stdin)
        case "function_definition":
            _function(node, scope)
        case "while_statement" | "c_style_for_statement":
            for name in re.findall(r"\b(\w++)\+?=", text_of(node)):
                scope.variables.pop(name, None)
            with _branch(scope):
                _sequence(children, scope, stdin)
        case "if_statement" | "case_item" | "elif_clause" | "else_clause":
            plain = [child for child in children if not child.type.endswith("_clause")]
            with _branch(scope):
                _sequence(plain, scope, stdin)
            _sequence([child for child in children if child not in plain], scope, stdin)
        case "test_command":
            if re.match(r"\[ [^\]]* >", text_of(node)):  # in single brackets that redirects
                scope.add("UNKNOWN", "computed-path", "`[` redirects its output")
            _sequence(children, scope, None)
        case _:
            return _sequence(children, scope, stdin)
    return OPAQUE


def _sequence(
    nodes: list[Node], scope: ShellScope, stdin: KnownShellPipeContent | None
) -> KnownShellPipeContent:
    printed = []
    for node in nodes:
        if node.type in _WORDS:
            for value in ShellWordExpander(scope, _walk).whole(node):
                variables.subscripts(value, scope)
        elif node.type != "comment":
            printed.append(_walk(node, scope, stdin))
            if (after := node.next_sibling) and after.type == "&":  # it ran in a subshell
                if re.match(r"\w+=", text_of(node)):
                    scope.variables.clear()
                if text_of(node).startswith("cd ") and scope.folders:
                    scope.folder = scope.folders[-1]
    return _together(printed)


def _together(printed: list[KnownShellPipeContent]) -> KnownShellPipeContent:
    if len(printed) == 1:
        return printed[0]
    origin = max((each.origin for each in printed), key=bool, default=OPAQUE.origin)
    text = "".join(each.text if each.exact else each.text + "\n" for each in printed)
    if len(text) > limits.TEXT_CHARS:
        raise limits.ShellAnalysisLimitExceededError("too long")
    return KnownShellPipeContent(text, all(each.exact for each in printed), origin)


def _pipeline(
    node: Node, scope: ShellScope, stdin: KnownShellPipeContent | None, more: tuple[Node, ...]
) -> KnownShellPipeContent:
    stages = [child for child in node.named_children if child.type != "comment"]
    for at, stage in enumerate(stages, 1):
        inner, last = scope.child(), at == len(stages)
        inner.piped |= not last
        stdin = _walk(stage, inner, stdin, more if last else ())
    return stdin or OPAQUE


def _list(
    node: Node, scope: ShellScope, stdin: KnownShellPipeContent | None, more: tuple[Node, ...]
) -> KnownShellPipeContent:
    # The list is unrolled, because the grammar nests `a && b && …` as deeply as it is long.
    rights: list[tuple[Node, bool]] = []
    while node.type == "list":
        parts = [child for child in node.children if child.type != "comment"]
        rights += [(part, parts[1].type == "||") for part in parts[:0:-1] if part.is_named]
        node = parts[0]
    printed, tested = [_walk(node, scope, stdin)], _A_TEST.match(text_of(node)) is not None
    # After `&&` the left side is taken to have worked, unless it is a test.
    doubtful = tested or any(otherwise or _A_TEST.match(text_of(r)) for r, otherwise in rights)
    with _branch(scope, doubtful):
        for at, (right, otherwise) in enumerate(reversed(rights), 1):
            with _branch(scope, otherwise):
                printed.append(_walk(right, scope, stdin, more if at == len(rights) else ()))
    return _together(printed)._replace(exact=False)


@contextmanager
def _branch(scope: ShellScope, doubtful: bool = True) -> Iterator[None]:
    before, folder = dict(scope.variables), scope.folder
    yield
    if doubtful:
        for name, values in scope.variables.items():
            if values != (old := before.get(name, (HOLE,))):
                both = tuple(dict.fromkeys(old + values))
                scope.variables[name] = both if len(both) <= limits.ALTERNATIVES else (HOLE,)
        scope.folder = folder if scope.folder == folder else HOLE


def _run(
    node: Node | None,
    scope: ShellScope,
    stdin: KnownShellPipeContent | None,
    more: tuple[Node, ...],
) -> KnownShellPipeContent:
    """Analyze a statement together with its redirections."""
    expand = ShellWordExpander(scope, _walk)
    scope.source = text_of(node)[:2000] if node else ""
    simple = node if node and node.type == "command" else None
    parts = simple.children if simple else []
    redirects = [part for part in parts if part.type in redirections.KINDS]
    redirected = redirections.read([*redirects, *more], scope, expand, stdin)
    printed = OPAQUE
    if simple:
        printed = _command(simple, scope, expand, redirected)
    elif node:
        printed = _walk(node, scope, redirected.stdin)
    for stage in redirected.piped_to:
        printed = _walk(stage, scope, printed)
    _sequence(redirected.followed_by, scope, None)
    return printed


def _command(
    node: Node,
    scope: ShellScope,
    expand: ShellWordExpander,
    redirected: redirections.RedirectedStdinAndTrailingSyntax,
) -> KnownShellPipeContent:
    settings: list[str] = []
    words: list[str] = []
    for part in node.children:
        if part.type == "variable_assignment":
            name, values = _assignment(part, expand)
            settings += [f"{name}={value}" for value in values]
        elif part.type in ("subshell", "ERROR"):
            _walk(part, scope, redirected.stdin)
        elif part.type == "$" and (after := part.next_sibling) and after.type == "string":
            continue
        elif part.type not in redirections.KINDS and part.type != "comment":
            words += expand.words([part])
    words += redirected.words
    stdin = redirected.stdin
    if expand.downloaded:
        stdin = (stdin or OPAQUE)._replace(origin="download")
    if words and words[0] in scope.functions:
        _call(words, scope, stdin)
        if words[0] not in program_catalog.index():
            return OPAQUE
    scope.report.move_to(node)
    return scope.report.command(settings + words, scope, stdin)


def _assignment(node: Node, expand: ShellWordExpander) -> tuple[str, tuple[str, ...]]:
    target, value = node.child_by_field_name("name"), node.child_by_field_name("value")
    values = expand.whole(value) if value else ("",)
    name = text_of(target) if target else ""
    if "[" in name or any(child.type == "+=" for child in node.children):
        expand.text(name)
        return name.partition("[")[0], tuple(HOLE + each for each in values)
    return name, values


def _declaration(node: Node, scope: ShellScope) -> None:
    expand, words = ShellWordExpander(scope, _walk), []
    for part in node.children:
        if part.type == "variable_assignment":
            name, values = _assignment(part, expand)
            words.append(f"{name}={values[0] if len(values) == 1 else HOLE}")
        else:
            words += expand.words([part])
    scope.report.command(words, scope, None)


def _for(node: Node, scope: ShellScope, stdin: KnownShellPipeContent | None) -> None:
    variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
    values = ShellWordExpander(scope, _walk).words(node.children_by_field_name("value")) or [HOLE]
    if len(values) > limits.ALTERNATIVES:
        values = [*values[: limits.ALTERNATIVES], HOLE]
    name = text_of(variable) if variable else ""
    for value in values:
        variables.assign(name, (value,), scope)
        _sequence([body] if body else [], scope, stdin)


def _function(node: Node, scope: ShellScope) -> None:
    name = text_of(node.child_by_field_name("name") or node)
    scope.add("MEDIUM", "shell-state", f"it defines the function `{printable_excerpt(name)}`")
    scope.functions[name] = node
    # The body is analyzed now, because a later tool call can use it without showing its text.
    _call([name], scope.child(), None)


def _call(words: list[str], scope: ShellScope, stdin: KnownShellPipeContent | None) -> None:
    name, definition = words[0], scope.functions[words[0]]
    if definition is None:
        if scope.piped:
            scope.add("HIGH", "fork-bomb", f"`{printable_excerpt(name)}` starts itself without end")
        return
    outer = dict(scope.variables)
    scope.functions[name] = None
    variables.set_arguments(words[1:], scope)
    with _branch(scope):
        _sequence(definition.named_children[1:], scope, stdin)
    variables.set_arguments([], scope)
    scope.variables |= {key: outer[key] for key in outer if key.isdigit() or key in "@*"}
    scope.functions[name] = definition
