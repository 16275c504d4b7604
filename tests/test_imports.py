"""A rule on imports that import-linter cannot express. The others are in pyproject.toml."""

import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

CONFIG = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
PACKAGES = CONFIG["tool"]["importlinter"]["root_packages"]


def test_no_import_cycle_passes_through_a_packages_init_file():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()  # This raises CycleError, which names the modules.
