"""Checks the committed console build and the TypeScript client's example."""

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
    copy = tmp_path / "console"
    shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns("node_modules"))
    shutil.copytree(modules(), copy / "node_modules", symlinks=True)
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


async def test_the_clients_example(source, console, log):
    [(_, example)] = examples("ts")
    (source / "src/example.ts").write_text(f"{example}\nObject.assign(globalThis, {{ run }});")
    npm(source, "exec", "--", "tsc")
    npm(source, "exec", "--", "rolldown", "src/example.ts", "--format=iife", "--file=example.js")
    await console.serve(log, [sh("echo hello"), FINISH])
    await console.page.evaluate((source / "example.js").read_text())
    assert (
        await console.page.evaluate(
            "([url, key]) => run(url, key, 'Go.')", [console.url, console.key]
        )
        == "Done."
    )
