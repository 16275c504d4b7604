"""The reference pages match the code, and the links in the docs work."""

import re

import pytest

from handrail._settings import Settings
from handrail_schemas import limits, tools
from handrail_schemas.events.payloads import KINDS
from handrail_security.analyzer import analyze
from tests.docs import generate
from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def find_in_page(pattern, page):
    return re.findall(pattern, (ROOT / "docs/reference" / page).read_text(), re.MULTILINE)


@pytest.mark.parametrize("page", generate.GENERATORS)
def test_generated_pages_are_current(page):
    written = (generate.REFERENCE / page).read_text()
    assert written == generate.render(page), "Run scripts/generate-docs."


def test_every_limit_is_documented():
    real = {name for name in vars(limits) if name.isupper()} - {"KIB", "MIB"}
    assert set(find_in_page(r"^\| `(\w+)` \|", "limits.md")) == real


def test_every_setting_is_documented():
    settings = {name.lower() for name in find_in_page(r"^\| `HANDRAIL_(\w+)`", "settings.md")}
    assert settings == set(Settings.model_fields)


def test_exactly_the_declared_event_kinds_are_documented():
    kinds = find_in_page(
        r"`(user|parent|agent|security|runtime|persister|evaluator)\.(\w+)`(?=.* \|.* \|.* \|$)",
        "events.md",
    )
    assert set(kinds) == set(KINDS)


def test_the_example_commands_have_their_documented_risks():
    rows = find_in_page(r"^\| ([A-Z]+) \|.*\| `(.*)` \|$", "risk.md")
    graded = [analyze(tools.TerminalTool(command=c), "/w").finding.risk for _, c in rows]
    assert graded == [risk for risk, _ in rows]
    assert len(rows) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_an_existing_file_and_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text(errors="replace")
        headings = [h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", target, re.M)]
        assert not anchor or anchor in headings
