"""Fingerprints of what a task starts from and of what scores it, so that a change is noticed.

A fingerprint covers content and not location, so a folder of tasks may be moved.
"""

import ast
import dataclasses
import hashlib
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Set
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from handrail._eval.adapter import Benchmark, Task
from handrail._eval.evaluation_store import BenchmarkTaskFingerprint, fingerprint
from handrail_schemas.errors import InvalidInputError

_CACHES = ("__pycache__", ".pytest_cache")


class BenchmarkTaskFingerprinter:
    """Computes each task's version. It reads a file once, however many tasks share that file."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self._of_path = cache(_path_fingerprint)
        self._of_code = cache(_code_fingerprint)

    def of(self, task: Task) -> BenchmarkTaskFingerprint:
        try:
            files, check = self._benchmark.depends_on(task) or self._everything(task)
            return BenchmarkTaskFingerprint(
                files=self._of_value(files), check=self._of_value(check)
            )
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}"
            raise InvalidInputError(f"Cannot read the task {task.id}. {cause}.") from None
        except RecursionError:
            raise InvalidInputError(
                f"The data of the task {task.id} refers to itself, or is nested too deeply. "
                "Give the benchmark a `depends_on`."
            ) from None

    def _everything(self, task: Task) -> tuple[object, object]:
        """Return the default dependencies, for a benchmark whose `depends_on` returns None."""
        file = Path(inspect.getfile(type(self._benchmark)))
        set_up = self._of_code(file, without=("tasks", "score"))
        return [task.data, self._benchmark.source, set_up], self._of_code(file, without=("tasks",))

    def _of_value(self, value: object) -> str:
        if isinstance(value, Path):
            return self._of_path(value)
        if isinstance(value, BaseModel):
            value = dict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return fingerprint(sorted(map(self._of_value, value.items())))
        if isinstance(value, Set):
            return fingerprint(sorted(map(self._of_value, value)))
        if isinstance(value, list | tuple):
            return fingerprint(list(map(self._of_value, value)))
        if isinstance(value, str | bytes):
            return fingerprint(ascii(value))
        shown = re.sub(r" at 0x[0-9a-f]+", "", ascii(value))  # an address differs in each run
        if type(value).__repr__ is object.__repr__:
            return fingerprint([shown, self._of_value(getattr(value, "__dict__", None))])
        return fingerprint(shown)


def _path_fingerprint(path: Path) -> str:
    """Hash a file or folder. `path` is followed, but a link inside counts only for its target."""
    if path.is_dir():
        return fingerprint(list(_entries(path, "")))
    return _file_fingerprint(path)


def _entries(folder: Path, prefix: str) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if path.name in _CACHES or (folder.name, path.name) == (".git", "index"):
            continue  # running tests or `git status` rewrites these
        if path.is_symlink():
            yield ascii((name, "link", os.readlink(path)))
        elif path.is_dir():
            yield ascii((name, "folder"))
            yield from _entries(path, f"{name}/")
        else:
            yield ascii((name, os.access(path, os.X_OK), _file_fingerprint(path)))


def _file_fingerprint(path: Path) -> str:
    if not path.is_file():
        return "no file"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _code_fingerprint(file: Path, without: tuple[str, ...]) -> str:
    """Hash a module's code without the named methods. Comments and layout do not count."""
    module = ast.parse(file.read_bytes())
    for node in ast.walk(module):
        if isinstance(node, ast.ClassDef):
            node.body = [each for each in node.body if getattr(each, "name", "") not in without]
    return fingerprint(ast.unparse(module))
