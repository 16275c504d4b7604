"""A diff against HEAD reports a file that git converts only if git would report it."""

import hashlib

import pytest

from tests.gateway.test_files import files  # noqa: F401
from tests.support.folders import git, repository, write


@pytest.mark.parametrize(
    "conversion", ["* text=auto", "*.txt text", "*.txt eol=crlf", "autocrlf", ""]
)
async def test_line_endings_are_compared_as_git_compares_them(files, workspace, conversion):  # noqa: F811
    repository(workspace, {"old.dat": b"1\r\n"})
    if conversion == "autocrlf":
        git(workspace, "config", "core.autocrlf", "true")
    elif conversion:
        write(workspace, {"d/.gitattributes": conversion})
    first = {"d/same.txt": b"1\r\n2\r\n", "d/edited.txt": b"1\r\n2\r\n", "d/a.bin": b"\0\r\n"}
    repository(workspace, first | {"d/turned.txt": b"1\n"})
    write(workspace, {"d/edited.txt": b"1\r\n3\r\n", "d/turned.txt": b"1\r\n", "old.dat": b"2\r\n"})
    _, found = await files.get("changes", since="HEAD")
    ours = ["{insertions}\t{deletions}\t{path}".format(**each) for each in found["changes"]]
    assert ours == git(workspace, "diff", "--numstat", "HEAD").splitlines()
    assert (await files.get("diff", "old.dat", since="HEAD"))[1].endswith(b"-1\r\n+2\r\n")


async def test_a_file_of_git_lfs_is_compared_with_its_pointer(files, workspace):  # noqa: F811
    data = b"\0large"
    oid = hashlib.sha256(data).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(data)}\n"
    repository(workspace, dict.fromkeys(["same.bin", "edited.bin", "unfetched.bin"], pointer))
    write(workspace, {".gitattributes": "*.bin filter=lfs -text"})
    write(workspace, {"same.bin": data, "edited.bin": data + b"r"})
    assert await files.changes(since="HEAD") == {
        ".gitattributes": "added",
        "edited.bin": "modified",
    }
