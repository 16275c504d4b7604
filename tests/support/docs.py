"""The examples in the README and the docs."""

import re

from tests.support import ROOT


def examples(language):
    """Find the blocks whose info string starts with `language`, as (rest of the info, text)."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    fenced = re.compile(r"^```(.+?)\n(.*?)^```", re.M | re.S)
    found = [
        (info.removeprefix(language).strip(), text)
        for page in pages
        for info, text in fenced.findall(page.read_text())
        if f"{info} ".startswith(f"{language} ")
    ]
    assert found
    return found
