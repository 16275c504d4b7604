"""Checks the committed console build and the TypeScript client's example."""

import json
import shutil

import pytest

from handrail_gateway.console_routes import FILES, FOLDER
from tests.console.build_console import SOURCE, build, modules
from tests.support.docs import examples
from tests.support.nodejs import npm
from tests.support.services import FINISH, sh

pytestmark = pytest.mark.e2e


@pytest.fixture
def source(tmp_path):
    """A copy of the console's source, with links to the cached dependencies."""
    copy = tmp_path / "console"
    shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns("node_modules"))
    (copy / "node_modules").mkdir()
    for package in modules().iterdir():
        if package.name == "@handrail":  # Its relative link must lead to the copy's client.
            shutil.copytree(package, copy / "node_modules" / package.name, symlinks=True)
        else:
            (copy / "node_modules" / package.name).symlink_to(package)
    return copy


def test_the_types_and_the_built_console_match_their_source(source, tmp_path):
    built = tmp_path / "built"
    npm(source, "exec", "--", "prettier", "--check", ".")
    build(source, built)
    pairs = [(SOURCE / "client/schema.ts", source / "client/schema.ts")]
    pairs += [(FOLDER / file.name, file) for file in built.iterdir()]
    stale = [kept.name for kept, made in pairs if kept.read_bytes() != made.read_bytes()]
    assert stale == [], "run: .venv/bin/python -m tests.console.build_console"
    assert {file.name for file in built.iterdir()} == {name for name, _ in FILES.values()}


@pytest.mark.asyncio(loop_scope="module")
async def test_the_clients_example(source, console, log):
    [(_, example)] = examples("ts")
    (source / "src/example.ts").write_text(f"{example}\nObject.assign(globalThis, {{ run }});")
    only_the_example = {"extends": "./tsconfig.json", "include": ["src/example.ts"]}
    (source / "example.json").write_text(json.dumps(only_the_example))
    npm(source, "exec", "--", "tsc", "--project", "example.json")
    npm(source, "exec", "--", "rolldown", "src/example.ts", "--format=iife", "--file=example.js")
    await console.serve(log, [sh("echo hello"), FINISH])
    await console.page.evaluate((source / "example.js").read_text())
    assert (
        await console.page.evaluate(
            "([url, key]) => run(url, key, 'Go.')", [console.url, console.key]
        )
        == "Done."
    )
