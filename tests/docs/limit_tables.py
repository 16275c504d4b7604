"""Generates the tables of docs/reference/limits.md from the docstrings in `limits.py`."""

from itertools import groupby

from handrail_schemas import limits
from tests.docs.markdown import declarations, table

HEADER = ["Limit", "Value", "When it is exceeded"]


def value_of(name):
    value = getattr(limits, name)
    if name.endswith("_BYTES"):
        for unit, size in (("MiB", limits.MIB), ("KiB", limits.KIB)):
            if value % size == 0:
                return f"{value // size:,} {unit}"
    return f"{value:,}"


def blocks():
    sections = []
    for section, members in groupby(declarations(limits), lambda each: each.section):
        rows = [[f"`{each.name}`", value_of(each.name), each.description] for each in members]
        sections.append(f"## {section}\n\n{table(HEADER, rows)}")
    return {"limits": "\n\n".join(sections)}
