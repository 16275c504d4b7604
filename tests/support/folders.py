"""Helpers that create and compare folders."""

import os
import subprocess

IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]


def write(folder, files):
    """Write files into the folder. `files` maps relative paths to text or bytes."""
    for name, data in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())


def git(folder, *arguments):
    """Run git in the folder with a test identity, and return its output."""
    return subprocess.check_output(["git", *IDENTITY, *arguments], cwd=folder, text=True)


def repository(folder, files):
    """Make the folder a git repository whose one commit holds the files."""
    write(folder, files)
    git(folder, "init", "-q"), git(folder, "add", "-A"), git(folder, "commit", "-qm", "First")


def contents(folder):
    """Map each path to what a checkpoint records: its type, executable bit and content."""
    found = {}
    for around, folders, files in os.walk(folder):
        for path in (os.path.join(around, name) for name in folders + files):
            if os.path.islink(path):
                held = "link", os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    held = bool(os.stat(path).st_mode & 0o100), file.read()
            else:
                held = "folder"
            found[os.path.relpath(path, folder)] = held
    return found
