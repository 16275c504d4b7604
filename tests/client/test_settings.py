"""Tests of loading settings from flags, the environment and the config file."""

import pytest

from handrail._cli.commands import automations
from handrail._settings import load
from handrail_schemas.errors import InvalidInputError

FILE = '# café\nmodel = "file/m"\nconfirm = "always"\nmax_steps = 7\n'


@pytest.fixture
def config(home):
    home.mkdir()
    return home / "config.toml"


def test_precedence_is_flag_then_environment_then_file_then_default(config, monkeypatch):
    config.write_text(FILE)
    monkeypatch.setenv("HANDRAIL_MODEL", "environment/m")
    monkeypatch.setenv("HANDRAIL_CONFIRM", "never")
    monkeypatch.setenv("HANDRAIL_MAX_STEPS", "")
    found = load(model="flag/m", confirm=None)
    assert (found.model, found.confirm, found.max_steps, found.sandbox) == (
        "flag/m",
        "never",
        7,
        "bwrap",
    )


@pytest.mark.parametrize(
    "saved",
    [
        FILE.replace("\n", "\r\n").encode(),
        FILE.replace("\n", "\r").encode(),
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.encode("utf-16-be"),
        FILE.encode("cp1252"),
        b'HANDRAIL_MODEL = "file/m "\nConfirm = "ALWAYS"\nmax-steps = "7"',
    ],
    ids=range(7),
)
def test_a_config_file_is_read_in_any_common_encoding_or_style(config, saved):
    config.write_bytes(saved)
    assert (load().model, load().confirm, load().max_steps) == ("file/m", "always", 7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nmodel = gpt", "config.toml.*line 2"),
        ('modle = "m"', "Did you mean mode"),
        ('confirm = "maybe"', "confirm in .*config.toml.*'risky'"),
        ('model = "a"\nMODEL = "b"', "twice"),
        ("model = " + "[" * 5000, "config.toml"),
        ("#" * 2_000_000, "over 1 MiB"),
        ('model =\u00a0"m"', "line 1.*no-break spaces"),
    ],
    ids=range(7),
)
def test_a_broken_file_names_the_cause(config, text, cause):
    config.write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        load()


def test_an_error_names_where_the_value_came_from(monkeypatch):
    monkeypatch.setenv("HANDRAIL_BASE_URL", "localhost:8080")
    with pytest.raises(InvalidInputError, match=r"HANDRAIL_BASE_URL.*http://"):
        load()
    with pytest.raises(InvalidInputError, match="--max-steps"):
        load(base_url="http://localhost:8080", max_steps=0)


def test_a_key_configured_with_an_endpoint_is_used_only_for_that_endpoint(monkeypatch):
    monkeypatch.setenv("HANDRAIL_MODEL_API_KEY", "key")
    assert not load(base_url="http://b.test").model_api_key
    monkeypatch.setenv("HANDRAIL_BASE_URL", "http://a.test")
    assert load(base_url="http://a.test/").model_api_key
    assert not load(base_url="http://b.test").model_api_key


def test_a_key_configured_with_a_model_is_used_only_for_its_provider(config):
    config.write_text('model = "anthropic/a"\nmodel_api_key = "key"')
    assert load(model="anthropic/b").model_api_key
    assert not load(model="openai/a", base_url="http://b.test").model_api_key


PROFILE = '[profiles.local]\nmodel = "openai/m"\ntool_calls = "text"\nfallbacks = ["a", "b"]\n'


@pytest.mark.parametrize(
    "saved",
    [
        PROFILE.replace("\n", "\r\n").encode("utf-16"),
        b'[Profiles.LOCAL]\nModel = " openai/m"\ntool-calls = "Text"\nfallbacks = "a, b"',
        b'profiles.local = {model = "openai/m", tool_calls = "text", fallbacks = ["a", "b"]}',
    ],
    ids=range(3),
)
def test_a_profile_is_read_in_its_common_spellings(config, saved):
    config.write_text(PROFILE)
    clean = load().profiles
    config.write_bytes(saved)
    assert (load().profiles, clean["local"].fallbacks) == (clean, ["a", "b"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PROFILE + "contxt_window = 1", "profile local.*Did you mean context_window"),
        (PROFILE + 'confirm = "never"', "goes above the first"),
        (PROFILE + "context_window = 8", "profiles.local.context_window.*1024"),
        (PROFILE + PROFILE.replace("local", "Local"), "twice"),
        ("[profiles.local]", "profiles.local.model.*required"),
        ('[profiles]\nmodel = "m"', "as a table"),
    ],
    ids=range(6),
)
def test_a_broken_profile_names_the_cause(config, text, cause):
    config.write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        load()


def test_an_error_does_not_advise_moving_a_key_that_is_already_at_the_top_level(config):
    config.write_text('tsak = "Tidy up."')
    with pytest.raises(InvalidInputError, match=r"called 'tsak'\. Did you mean task"):
        automations.read(config)
