"""Random edits to a folder, and a model of what merging or undoing them must give.

Everything that is written holds a token of its own, such as `user-12`, so a search shows whether
it is still there. A text file has three lines that can be edited, far enough apart to merge.
"""

import os
import re
import shlex
import stat
import subprocess
from dataclasses import dataclass, replace
from itertools import count, groupby
from pathlib import PurePosixPath

from handrail.testing import call
from tests.support.services import sh

GITIGNORE = "*.ini\nprivate\n"
FOLDERS = ("d", "d/sub", "e f", "private")
FILES = ("a", "b", "c", "é.txt", "local.ini", "d/a", "d/b", "d/sub/a", "e f/a", "private/a")
PLACES, LINES = (0, 4, 8), 9
CLASH = "clash"
"""Marks a path with conflicting edits, whose content the reference model cannot predict."""


@dataclass(frozen=True)
class TreeEntry:
    """A file, folder or symbolic link in a tree."""

    kind: str
    data: bytes = b""
    mode: int | None = None
    """None for a link, and where either side's mode would be right."""


def read(folder):
    """Read a folder into a tree, which maps each relative path to its entry."""
    found = {}
    for around, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".handrail-")]
        for path in (os.path.join(around, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                entry = TreeEntry("link", os.fsencode(os.readlink(path)))
            elif stat.S_ISDIR(mode):
                entry = TreeEntry("folder", mode=mode & 0o777)
            else:
                with open(path, "rb") as file:
                    entry = TreeEntry("file", file.read(), mode & 0o777)
            found[os.path.relpath(path, folder)] = entry
    return found


def put_back(folder, top, tree):
    """Restore the top-level name `top`, and everything under it, from `tree`."""
    subprocess.run(["rm", "-rf", top], cwd=folder, check=True)
    for path, entry in sorted(tree.items()):
        if top not in (path, *parents(path)):
            continue
        if entry.kind == "link":
            os.symlink(entry.data, folder / path)
            continue
        if entry.kind == "folder":
            (folder / path).mkdir()
        else:
            (folder / path).write_bytes(entry.data)
        (folder / path).chmod(entry.mode)


def users_tokens(tree):
    """Return the tokens in the tree that the user wrote."""
    return {token for entry in tree.values() for token in re.findall(rb"user-\d+", entry.data)}


def is_ignored(path):
    """Return whether GITIGNORE matches the path."""
    return path.endswith(".ini") or "private" in path.split("/")


def not_ignored(tree):
    """Return the tree without its ignored paths."""
    return {path: entry for path, entry in tree.items() if not is_ignored(path)}


def parents(path):
    """Return the folders that contain the path, innermost first."""
    return [str(parent) for parent in PurePosixPath(path).parents][:-1]


def related(path, others):
    """Whether the path is one of the others, is inside one, or has one inside it."""
    return any(path == o or o in parents(path) or path in parents(o) for o in others)


def differing(one, other):
    """Return the paths at which two trees differ."""
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


class EditGenerator:
    """Generates random edits: shell commands and, for the agent, also file editor calls."""

    def __init__(self, random):
        self._random, self._numbers = random, count()
        self._recent = []

    def token(self, author):
        return f"{author}-{next(self._numbers)}"

    def first_files(self):
        names = self._random.sample(FILES, 7)
        return {".gitignore": GITIGNORE} | {name: self._text("user") for name in names}

    def command(self, author, tree):
        kinds = [self._line] * 7 + [self._create, self._rename, self._chmod] * 2
        kinds += [self._binary, self._link, self._delete, self._delete, self._folder]
        while not (command := self._random.choice(kinds)(author, tree)):
            pass
        return command

    def call(self, tree):
        chance = self._random.random()
        if chance < 0.15 and (path := self._pick(filter(lambda p: _lines(tree[p]), tree))):
            old = _lines(tree[path])[self._random.choice(PLACES)].decode()
            edit = {"old_str": f"{old}\n", "new_str": f"{self.token('agent')}\n"}
            return call("file_editor", command="str_replace", path=path, **edit)
        if chance < 0.2 and (path := self._pick(_places(tree, FILES) - tree.keys())):
            return call("file_editor", command="create", path=path, file_text=self._text("agent"))
        return sh(self.command("agent", tree))

    def _pick(self, paths):
        """Choose a path.

        Recently edited ones are preferred, so that both authors edit the same files.
        """
        paths = sorted(set(paths) - {".gitignore"})
        recent = [path for path in paths if path in self._recent[-3:]]
        if paths:
            pool = recent if recent and self._random.random() < 0.35 else paths
            self._recent.append(self._random.choice(pool))
            return self._recent[-1]
        return None

    def _text(self, author):
        name = next(self._numbers)
        lines = (self.token(author) if n in PLACES else f"line {n} of {name}" for n in range(LINES))
        return "".join(f"{line}\n" for line in lines)

    def _put(self, tree, command):
        """Return a command that creates a file, which sometimes takes a folder's name."""
        names = FILES + FOLDERS[:2] if self._random.random() < 0.3 else FILES
        path = self._pick(_places(tree, names))
        return f"{_make_way(path)} && {command} {shlex.quote(path)}"

    def _line(self, author, tree):
        path = self._pick(path for path in tree if _lines(tree[path]))
        script = f"{self._random.choice(PLACES) + 1}s/.*/{self.token(author)}/"
        return path and shlex.join(["sed", "-i", script, path])

    def _create(self, author, tree):
        text = self._text(author).replace("\n", r"\n")
        return self._put(tree, f"printf '{text}' >")

    def _binary(self, author, tree):
        return self._put(tree, rf"printf '\000\377{self.token(author)}\r\n\001' >")

    def _link(self, author, tree):
        return self._put(tree, f"ln -s {self._random.choice([self.token(author), 'a', '.'])}")

    def _delete(self, _, tree):
        return (path := self._pick(tree)) and shlex.join(["rm", "-r", path])

    def _rename(self, _, tree):
        if not (source := self._pick(tree)):
            return None
        names = FOLDERS if tree[source].kind == "folder" else FILES
        target = self._pick(path for path in _places(tree, names) if not related(path, [source]))
        return target and f"{_make_way(target)} && {shlex.join(['mv', source, target])}"

    def _chmod(self, _, tree):
        if not (path := self._pick(path for path in tree if tree[path].kind != "link")):
            return None
        modes = ["700", "750", "755"] + (["600", "644"] if tree[path].kind == "file" else [])
        return shlex.join(["chmod", self._random.choice(modes), path])

    def _folder(self, _, tree):
        path = self._pick(_places(tree, FOLDERS))
        return f"{_make_way(path)} && mkdir {shlex.quote(path)}"


def _places(tree, names):
    """The names that can be reached without going through a file or a link."""
    return {n for n in names if all(p not in tree or tree[p].kind == "folder" for p in parents(n))}


def _make_way(path):
    around = shlex.quote(os.path.dirname(path) or ".")
    return f"mkdir -p {around} && rm -rf {shlex.quote(path)}"


def _lines(entry):
    lines = entry.data.splitlines() if entry else []
    return lines if len(lines) == LINES else None


def merge(base, ours, theirs):
    """Return the entry that results from applying the change from `base` to `theirs` to `ours`."""
    if base == theirs or ours == theirs:
        return ours
    if ours == base:
        return theirs
    if not (base and ours and theirs and base.kind == ours.kind == theirs.kind):
        return CLASH
    mode = _either(base.mode, ours.mode, theirs.mode)
    if (data := _either(base.data, ours.data, theirs.data)) is None:
        texts = [_lines(each) for each in (base, ours, theirs)]
        if not all(texts) or len({text[1] for text in texts}) > 1:
            return CLASH
        if None in (lines := list(map(_either, *texts))):
            return CLASH
        data = b"".join(line + b"\n" for line in lines)
    return TreeEntry(ours.kind, data, mode)


def _either(base, ours, theirs):
    if base == theirs or ours == theirs:
        return ours
    return theirs if ours == base else None


def merged(base, ours, theirs):
    """Return the expected result of a three-way merge of whole trees."""
    paths = base.keys() | ours.keys() | theirs.keys()
    return _fitted({p: merge(base.get(p), ours.get(p), theirs.get(p)) for p in paths})


def undone(edits, present):
    """Return the tree without the agent's edits. Each edit is (author, tree before, tree after)."""
    outcome = dict(present)
    for path in {path for _, before, after in edits for path in differing(before, after)}:
        own = [(who, b.get(path), a.get(path)) for who, b, a in edits if b.get(path) != a.get(path)]
        for author, group in groupby(reversed(own), key=lambda edit: edit[0]):
            run = list(group)
            if author == "agent" and outcome.get(path) != CLASH:
                outcome[path] = merge(run[0][2], outcome.get(path), run[-1][1])
    return _fitted(outcome)


def _fitted(outcome):
    """Adds the folders that paths need, and marks a clash where something else has that name."""
    tree = {path: entry for path, entry in outcome.items() if entry}
    for path in list(tree):
        for parent in parents(path):
            around = tree.setdefault(parent, TreeEntry("folder"))
            if around != CLASH and around.kind != "folder":
                tree[parent] = CLASH
    return tree


def clashes(expected):
    """Return the paths that have conflicting edits."""
    return {path for path, entry in expected.items() if entry == CLASH}


def mismatches(found, expected, unchecked=()):
    """Map each path that differs from the expected tree to (found entry, expected entry)."""
    wrong = {}
    for path in differing(found, expected):
        got, wanted = found.get(path), expected.get(path)
        if path in unchecked or wanted == CLASH or not clashes(expected).isdisjoint(parents(path)):
            continue
        kinds = {each.kind for each in (got, wanted) if each}
        if "folder" in kinds and related(path, {*unchecked, *clashes(expected)}):
            continue
        if not (got and wanted and replace(got, mode=None) == wanted):
            wrong[path] = got, wanted
    return wrong
