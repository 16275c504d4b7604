"""Reads documented names from source files, and formats them for the reference pages."""

import ast
import inspect
import re
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Declaration:
    """A constant or a field, with its docstring and the section comment that it stands under."""

    name: str
    description: str
    section: str


def declarations(owner):
    """Return the assignments in a module or a class body that are followed by a docstring.

    A comment of the form `# Section: Title` puts the declarations below it in that section.
    """
    source = inspect.getsource(owner)
    tree = ast.parse(source)
    body = tree.body[0].body if inspect.isclass(owner) else tree.body
    lines = source.splitlines()
    found = []
    for statement, following in pairwise(body):
        match statement, following:
            case (
                ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                ast.Expr(ast.Constant(str(docstring))),
            ):
                above = "\n".join(lines[: statement.lineno])
                sections = re.findall(r"^ *# Section: (.*)", above, re.MULTILINE)
                found.append(Declaration(name, prose(docstring), sections[-1] if sections else ""))
    return found


def prose(docstring):
    """Join a docstring into one line. Its links start at the repository's root, so adjust them."""
    line = " ".join(docstring.split())
    return line.replace("](docs/reference/", "](").replace("](docs/", "](../")


def table(header, rows):
    def line(cells):
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)

    escaped = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, escaped)])
