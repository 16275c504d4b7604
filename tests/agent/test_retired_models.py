"""The notice for a retired model names its successor. No test here depends on today's date."""

import re
from datetime import date

import pytest

from handrail.testing import Fault, ScriptedModel
from handrail_agent.models.drivers import make_drivers, retirement
from handrail_agent.models.drivers.catalogue import entry
from handrail_agent.models.drivers.interface import CompletionRequest, ModelError, discard_text
from handrail_agent.models.endpoint import ModelEndpoint
from tests.support import ROOT

DAY = date(2027, 1, 1)


def catalogue_entry(provider="acme", ends=None, successor=None):
    return {"litellm_provider": provider, "deprecation_date": ends, "successor_model": successor}


CATALOGUE = {
    "big-1": catalogue_entry(ends="2026-01-01", successor="big-2"),
    "big-2": catalogue_entry(ends="2026-06-01", successor="big-3"),
    "big-3": catalogue_entry(ends="2027-06-01", successor="big-4"),
    "big-4": catalogue_entry(),
    "small-2-5": catalogue_entry(),
    "loop": catalogue_entry(ends="2026-01-01", successor="loop"),
    "cloud/big-1": catalogue_entry("cloud", "2026-01-01", "cloud/big-3"),
}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("acme/big-1", "acme/big-1 was retired on 2026-01-01. Its successor is acme/big-3."),
        ("big-2", "big-2 was retired on 2026-06-01. Its successor is big-3."),
        ("acme/responses/big-2", "Its successor is acme/responses/big-3."),
        ("cloud/big-1", "Its successor is cloud/big-3."),
        ("acme/1-5-small-20240101", "may be retired. Its successor is acme/small-2-5."),
        ("acme/loop", "acme/loop was retired on 2026-01-01."),
    ],
)
def test_the_successor_comes_from_the_catalogue(model, expected):
    assert retirement.retirement_notice(CATALOGUE, model, DAY).endswith(expected)


@pytest.mark.parametrize("model", ["acme/big-3", "acme/big-9", "acme/mine", "other/big-1"])
def test_a_current_or_unknown_model_gets_no_notice(model):
    assert retirement.retirement_notice(CATALOGUE, model, DAY) == ""


@pytest.mark.parametrize(
    ("model", "successor"),
    [
        ("anthropic/claude-sonnet-4-5", "anthropic/claude-sonnet-5-5"),
        ("anthropic/claude-opus-4-1", "anthropic/claude-opus-5-5"),
        ("openai/gpt-5", "openai/gpt-6.2-sol"),
    ],
)
def test_the_installed_catalogue_names_successors(model, successor):
    assert retirement.retirement_notice(retirement.installed_catalogue(), model, DAY).endswith(
        f"{successor}."
    )


@pytest.mark.parametrize("name", ["direct", "litellm"])
async def test_a_refusal_of_a_retired_model_names_its_successor(name):
    driver, asked = make_drivers()[name], CompletionRequest([{"role": "user", "content": "x"}], [])
    with ScriptedModel([Fault(404, "No such model.")]) as model:
        with pytest.raises(ModelError, match=r"retired on 2026-12-11\. Its successor is openai/"):
            await driver.complete(
                ModelEndpoint("openai/gpt-5", model.url, name), asked, discard_text
            )
        await driver.close()


def test_the_docs_and_messages_name_no_model_that_the_pinned_catalogue_retires():
    catalogue = retirement.installed_catalogue()
    paths = [ROOT / "README.md", ROOT / "docker-compose.yml"]
    for pattern in ("docs/**/*.md", "infra/**/*.y*ml", "client/**/*.py", "services/**/*.py"):
        paths += ROOT.glob(pattern)
    named = {
        (name, path.name)
        for path in paths
        for name in re.findall(
            r"(?:anthropic|openai)/[\w/]*(?:claude|gpt)-[\w.-]*\w", path.read_text()
        )
    }
    assert named
    for name, where in sorted(named):
        found = entry(catalogue, name)
        assert found, f"{where} names {name}, which is not in the catalogue"
        assert "deprecation_date" not in found, f"{where} names {name}"
