"""Parses the accessibility tree that the `browser` tool shows to the model."""

import json
import re
from dataclasses import dataclass, field

_LINE = re.compile(r'( *)(?:\[(\d+)\] )?([\w-]+)(?: ("(?:[^"\\]|\\.)*"))?(.*)')


@dataclass
class PageNode:
    """One element of the accessibility tree. Iterating over it yields all its descendants."""

    id: str
    role: str
    name: str
    details: str
    children: list = field(default_factory=list)

    def __str__(self):
        """Return the quoted id, in the form that a browser action takes."""
        assert self.id, f"{self!r} has no id"
        return repr(self.id)

    def __iter__(self):
        for child in self.children:
            yield child
            yield from child

    @property
    def value(self):
        found = re.search(r'value=("(?:[^"\\]|\\.)*")', self.details)
        return json.loads(found[1]) if found else ""

    def all(self, role=None, name=None, has=None):
        """Return the descendants with this role and name, and with `has` among their details."""
        return [
            node
            for node in self
            if role in (None, node.role)
            and name in (None, node.name)
            and (has is None or has in node.details.split())
        ]

    def one(self, role=None, name=None, has=None):
        """Return the first matching descendant, which must exist."""
        found = self.all(role, name, has)
        assert found, f"no {role} {name!r} {has} among {[(n.role, n.name) for n in self]}"
        return found[0]


def parse_page(output):
    """Parse the last section of a tool result into nodes, and return their root."""
    path = [PageNode("", "root", "", "")]
    for line in output.rpartition("\n\n")[2].split("\n"):
        if found := _LINE.fullmatch(line):
            indent, id, role, name, details = found.groups()
            del path[len(indent) + 1 :]
            path[-1].children.append(node := PageNode(id, role, json.loads(name or '""'), details))
            path.append(node)
    return path[0]
