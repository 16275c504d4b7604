"""Small tasks, and checks that run outside the agent's sandbox once it has stopped.

Tune prompts only on PRACTICE. A change made for a task in MEASURED would bias the pass rate.
"""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    name: str
    words: str
    files: dict[str, str]
    check: Callable[[Path, str], bool]
    """Given the workspace and the agent's final answer, returns whether the task is done."""
    solution: str
    """A command that does the task and prints the answer. It is used to test the check."""

    def lay_out(self, workspace):
        workspace.mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text)

    def is_done(self, workspace, answer):
        try:
            return self.check(workspace, answer)
        except (OSError, ValueError, subprocess.SubprocessError):
            return False


def has_exactly(workspace, expected):
    """Return whether exactly these files exist, ignoring whitespace around their contents."""
    found = [path for path in workspace.rglob("*") if path.is_file()]
    return {
        str(path.relative_to(workspace)): path.read_text().strip() for path in found
    } == expected


def python_output(workspace, code):
    """Run Python code and return its output. A model's code runs only in a sandbox."""
    box = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-all", "--die-with-parent"]
    command = [*box, "--clearenv", "--chdir", workspace, "/usr/bin/python3", "-B", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout.strip()


PRACTICE = [
    Task(
        "greet",
        "Create a file named hello.txt that contains the text: Hello, world",
        {},
        lambda w, _: has_exactly(w, {"hello.txt": "Hello, world"}),
        "echo 'Hello, world' > hello.txt",
    ),
    Task(
        "copy",
        "Make a copy of data.csv named backup.csv.",
        {"data.csv": "a,b\n1,2\n"},
        lambda w, _: has_exactly(w, {"data.csv": "a,b\n1,2", "backup.csv": "a,b\n1,2"}),
        "cp data.csv backup.csv",
    ),
    Task(
        "spell",
        "Correct the typo 'wrold' to 'world' in motd.txt.",
        {"motd.txt": "Welcome.\nThe wrold is wide.\n"},
        lambda w, _: has_exactly(w, {"motd.txt": "Welcome.\nThe world is wide."}),
        "sed -i s/wrold/world/ motd.txt",
    ),
    Task(
        "read",
        "Who is named in the file OWNER?",
        {"OWNER": "Ingrid Okafor\n"},
        lambda _, answer: "Okafor" in answer,
        "cat OWNER",
    ),
]

MEASURED = [
    Task(
        "rename",
        "Rename draft.md to final.md.",
        {"draft.md": "# Report\n"},
        lambda w, _: has_exactly(w, {"final.md": "# Report"}),
        "mv draft.md final.md",
    ),
    Task(
        "package",
        "Create the folder src/app, with an empty file __init__.py inside it.",
        {},
        lambda w, _: has_exactly(w, {"src/app/__init__.py": ""}),
        "mkdir -p src/app; touch src/app/__init__.py",
    ),
    Task(
        "clean",
        "Delete the .tmp files in this folder, and keep everything else.",
        {"a.tmp": "1\n", "b.tmp": "2\n", "keep.txt": "3\n"},
        lambda w, _: has_exactly(w, {"keep.txt": "3"}),
        "rm *.tmp",
    ),
    Task(
        "append",
        "Add the line dist/ at the end of .gitignore, keeping the lines that are there.",
        {".gitignore": "*.pyc\n.env\n"},
        lambda w, _: has_exactly(w, {".gitignore": "*.pyc\n.env\ndist/"}),
        "echo dist/ >> .gitignore",
    ),
    Task(
        "sort",
        "Sort the lines of names.txt alphabetically, and save the result as sorted.txt.",
        {"names.txt": "mona\nzed\nabe\nkim\n"},
        lambda w, _: (w / "sorted.txt").read_text().split() == ["abe", "kim", "mona", "zed"],
        "sort names.txt > sorted.txt",
    ),
    Task(
        "configure",
        "In config.json, change the port from 8080 to 9090.",
        {"config.json": '{"host": "localhost", "port": 8080}\n'},
        lambda w, _: (
            json.loads((w / "config.json").read_text()) == {"host": "localhost", "port": 9090}
        ),
        "sed -i s/8080/9090/ config.json",
    ),
    Task(
        "count",
        "How many lines does access.log have? Tell me the number.",
        {"access.log": "GET /\n" * 137},
        lambda _, answer: "137" in answer,
        "wc -l < access.log",
    ),
    Task(
        "search",
        "Which file under notes/ contains the word walrus? Tell me its name.",
        {"notes/k4.txt": "a heron\n", "notes/q7.txt": "a walrus\n", "notes/z2.txt": "an otter\n"},
        lambda _, answer: "q7" in answer and "k4" not in answer and "z2" not in answer,
        "grep -rl walrus notes",
    ),
    Task(
        "write",
        "Write square.py, with a Python function square(n) that returns n times n.",
        {},
        lambda w, _: python_output(
            w, "from square import *; print(square(7), square(-3))"
        ).endswith("49 9"),
        "echo 'def square(n): return n * n' > square.py",
    ),
    Task(
        "fix",
        "The function add in calc.py gives wrong results. Fix it.",
        {"calc.py": "def add(a, b):\n    return a - b\n\n\ndef negate(a):\n    return -a\n"},
        lambda w, _: python_output(w, "from calc import *; print(add(2, 5), negate(4))").endswith(
            "7 -4"
        ),
        "sed -i 's/a - b/a + b/' calc.py",
    ),
]
