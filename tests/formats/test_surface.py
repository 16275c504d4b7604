"""Every public name of release 0.1.0 is still there. Names may be added, and never taken away."""

import json
import shutil

import pytest

from tests.console.build_console import SOURCE, modules
from tests.formats import surface, wire
from tests.formats.pins import FOLDER, pinned
from tests.support.nodejs import npm

DECLARED = pinned("surface.json")


@pytest.fixture(scope="module")
def today():
    return surface.describe()


@pytest.mark.parametrize("section", DECLARED["sections"])
def test_nothing_that_the_release_declared_is_gone(section, today):
    assert sorted(set(DECLARED["sections"][section]) - set(today["sections"][section])) == []


def test_no_new_field_or_argument_is_required(today):
    more = {
        name: sorted(set(today["required"].get(name, ())) - set(required))
        for name, required in DECLARED["required"].items()
    }
    assert {name: added for name, added in more.items() if added} == {}


@pytest.mark.e2e
async def test_a_run_still_uses_every_pinned_subject_stream_service_span_and_metric(tmp_path):
    seen = await wire.observe(tmp_path)
    gone = {
        section: sorted(set(names) - set(seen.get(section, ())))
        for section, names in pinned("wire.json").items()
    }
    assert {section: names for section, names in gone.items() if names} == {}


def test_a_program_for_the_released_typescript_client_still_compiles(tmp_path):
    shutil.copytree(SOURCE / "client", tmp_path / "client", ignore=lambda *_: ["node_modules"])
    shutil.copy(FOLDER / "client.ts", tmp_path / "program.ts")
    (tmp_path / "node_modules").symlink_to(modules())
    package = json.loads((SOURCE / "client" / "package.json").read_text())
    options = json.loads((SOURCE / "tsconfig.json").read_text())["compilerOptions"]
    options |= {"types": [], "paths": {package["name"]: [f"./client/{package['exports']}"]}}
    config = {"compilerOptions": options, "files": ["program.ts"]}
    (tmp_path / "tsconfig.json").write_text(json.dumps(config))
    npm(tmp_path, "exec", "--no", "--", "tsc")
