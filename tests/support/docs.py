"""The examples in the README and the docs."""

import re

from tests.support import ROOT


def examples(language):
    """The rest of the info string, and the text, of each block whose own starts that way."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    fenced = re.compile(r"^```(.+?)\n(.*?)^```", re.M | re.S)
    found = [
        (info.removeprefix(language).strip(), text)
        for page in pages
        for info, text in fenced.findall(page.read_text())
        if f"{info} ".startswith(f"{language} ")
    ]
    assert found
    return found
