"""Writes the generated parts of the reference pages. Run it with `scripts/generate-docs`.

A page marks such a part with the lines `<!-- generated: NAME -->` and `<!-- end generated -->`.
Each function in `GENERATORS` returns the text of its page's parts, by name.
"""

import re

from tests.docs import command_table, declaration_tables, limit_tables, setting_tables
from tests.support import ROOT

REFERENCE = ROOT / "docs/reference"
GENERATORS = {
    "cli.md": command_table.blocks,
    "events.md": declaration_tables.event_blocks,
    "limits.md": limit_tables.blocks,
    "settings.md": setting_tables.blocks,
    "tools.md": declaration_tables.tool_blocks,
}
BLOCK = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end generated -->", re.DOTALL)


def render(page):
    """Return the text of a page with its generated parts brought up to date."""
    text, blocks = (REFERENCE / page).read_text(), GENERATORS[page]()
    if unmatched := blocks.keys() ^ set(BLOCK.findall(text)):
        raise ValueError(f"The markers in {page} and its generator disagree on {unmatched}.")

    def fill(match):
        return f"<!-- generated: {match[1]} -->\n\n{blocks[match[1]]}\n\n<!-- end generated -->"

    return BLOCK.sub(fill, text)


if __name__ == "__main__":
    for page in GENERATORS:
        (REFERENCE / page).write_text(render(page))
