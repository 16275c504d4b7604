"""Compares the current output with the output that a release recorded."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent / "1"


def pinned(name):
    return json.loads((FOLDER / name).read_text())


def without_additions(actual, expected):
    """Leaves out of `actual` the fields that `expected` lacks, as later releases may add some."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        shared = expected.keys() & actual.keys()
        return {name: without_additions(actual[name], expected[name]) for name in shared}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(without_additions, actual, expected))
    return actual


def assert_holds(actual, expected, about=""):
    __tracebackhide__ = True
    actual = without_additions(actual, expected)
    assert actual == expected, f"{about}\nrelease: {expected}\ntoday:   {actual}"
