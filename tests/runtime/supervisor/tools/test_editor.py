"""Tests of the file editor in a real sandbox."""

import codecs
import os

import pytest

from handrail_schemas import limits
from tests.support.sandboxes import ALL_SANDBOXES, sandbox_kind_fixture

kind = sandbox_kind_fixture(*ALL_SANDBOXES)


@pytest.fixture
def file(workspace):
    return workspace / "-a file's $name.txt"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\n", "", b"b\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "a\nx\nb\nc\nd", b"a\nx\nb\r\nc\nd\r\n"),
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc\n", "a\nB\nc\n", b"a\nB\r\nc\nd\r\n"),
        (b"a\rb\rc\r", "a\nb", "a\nx\nb", b"a\rx\rb\rc\r"),
        (b"# caf\xe9\nn = 1\n", "1", "2", b"# caf\xe9\nn = 2\n"),
        (b"\xc3\xa9 \xff 1", "1", "2", b"\xc3\xa9 \xff 2"),
        (codecs.BOM_UTF8 + b"n = 1\n", "n = 1", "n = 2", codecs.BOM_UTF8 + b"n = 2\n"),
        ("n = 1\r\n".encode("utf-16"), "1", "2", "n = 2\r\n".encode("utf-16")),
        (b"# coding: koi8-r\n\xc4\xc1", "да", "нет", b"# coding: koi8-r\n\xce\xc5\xd4"),
        (b'open(encoding="latin-1")\nx', "x", "é", 'open(encoding="latin-1")\né'.encode()),
        (b"# coding: rot13\n1", "\n1", "\n2", b"# coding: rot13\n2"),
        (b"\tx = 1  \n\x0c\n\ty", "x = 1", "x = \\1 $&", b"\tx = \\1 $&  \n\x0c\n\ty"),
    ],
)
async def test_replace_changes_only_the_bytes_asked_for(sandbox, file, before, old, new, after):
    file.write_bytes(before)
    result = await sandbox.edit("str_replace", file, old_str=old, new_str=new)
    assert (result.outcome, file.read_bytes()) == ("done", after)
    await sandbox.edit("undo_edit", file)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("before", "line", "new", "after"),
    [
        (b"a\nb", 2, "c", b"a\nb\nc"),
        (b"a\nb\n", 2, "c\n", b"a\nb\nc\n"),
        (b"a\nb\n", 0, "c", b"c\na\nb\n"),
        (b"a\r\nb", 1, "x\ny", b"a\r\nx\r\ny\r\nb"),
        (b"a\r\nb", 2, "c", b"a\r\nb\r\nc"),
        (b"a\n", 1, "", b"a\n\n"),
        (b"", 0, "a", b"a\n"),
        (codecs.BOM_UTF8 + b"b\n", 0, "a", codecs.BOM_UTF8 + b"a\nb\n"),
        ("a\u2028\x0cb\nc\n".encode(), 1, "x", "a\u2028\x0cb\nx\nc\n".encode()),
    ],
)
async def test_insert_adds_lines_in_the_files_own_style(sandbox, file, before, line, new, after):
    file.write_bytes(before)
    await sandbox.edit("insert", file, insert_line=line, new_str=new)
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("before", "arguments", "cause"),
    [
        (b"if a:\n  go()\n" * 2, {"old_str": "if a:\n  go()\n", "new_str": "x"}, "lines 1 and 3"),
        (b"aaa", {"old_str": "aa", "new_str": "x"}, "more than once, at line 1."),
        (b"a\n" * 99, {"old_str": "a", "new_str": "x"}, "10 and more"),
        (b"a", {"old_str": "b", "new_str": "x"}, "not in the file"),
        (b"if a:\n\tb", {"old_str": "if a:\n    b", "new_str": "x"}, "other spacing"),
        (b"a", {"old_str": "", "new_str": "x"}, "empty"),
        (b"a", {"old_str": "a", "new_str": "a"}, "the same"),
        (
            b"# caf\xe9\nn = 1\n",
            {"old_str": "1", "new_str": "日", "encoding": "latin-1"},
            "latin-1, which has no '日'",
        ),
        (b"a\0b", {"old_str": "a", "new_str": "x"}, "binary"),
        (b"a\n", {"insert_line": 2, "new_str": "x"}, "from 0 to 1"),
        (b"a\n", {"insert_line": -1, "new_str": "x"}, "from 0 to 1"),
    ],
)
async def test_a_refused_edit_names_the_cause_and_changes_nothing(
    sandbox, file, before, arguments, cause
):
    file.write_bytes(before)
    result = await sandbox.edit(
        "str_replace" if "old_str" in arguments else "insert", file, **arguments
    )
    assert (result.outcome, file.read_bytes()) == ("failed", before)
    assert cause in result.output


async def test_an_edit_keeps_mode_and_links(sandbox, workspace):
    script = workspace / "run.sh"
    script.write_text("one")
    script.chmod(0o751)
    (workspace / "soft").symlink_to("run.sh")
    await sandbox.edit("str_replace", "soft", old_str="one", new_str="two")
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("two", 0o751)
    assert (workspace / "soft").is_symlink()
    os.link(script, workspace / "hard")
    await sandbox.edit("str_replace", "hard", old_str="two", new_str="three")
    assert script.read_text() == "three"
    assert sorted(os.listdir(workspace)) == ["hard", "run.sh", "soft"]


async def test_a_read_only_file_is_left_alone(sandbox, file):
    file.write_text("a")
    file.chmod(0o444)
    result = await sandbox.edit("str_replace", file, old_str="a", new_str="b")
    assert "read-only" in result.output
    assert file.read_text() == "a"


async def test_create_is_exact_makes_folders_and_can_be_undone(sandbox, workspace):
    text = "a\r\n\tb\0 é"
    await sandbox.edit("create", "new/deep/f", file_text=text)
    await sandbox.edit("create", "new/deep/f", file_text="")
    await sandbox.edit("undo_edit", "new/deep/./f")
    assert (workspace / "new/deep/f").read_bytes() == text.encode()
    await sandbox.edit("undo_edit", "new/deep/f")
    assert not (workspace / "new/deep/f").exists()
    assert "no recent edit" in (await sandbox.edit("undo_edit", "new/deep/f")).output


async def test_undo_does_not_overwrite_a_later_change(sandbox, file):
    await sandbox.edit("create", file, file_text="a")
    file.write_text("the user's own")
    assert (await sandbox.edit("undo_edit", file)).outcome == "failed"
    assert file.read_text() == "the user's own"


async def test_view_numbers_lines_and_takes_a_range(sandbox, file):
    file.write_bytes(codecs.BOM_UTF8 + b"a\r\n\tb\r\nc")
    assert (await sandbox.edit("view", file)).output == "     1\ta\n     2\t\tb\n     3\tc"
    assert (await sandbox.edit("view", file, view_range=[3, -1])).output == "     3\tc"
    assert (await sandbox.edit("view", file, view_range=[3, 99])).output == "     3\tc"
    for wrong in ([4, 5], [2, 1], [-2, 1]):
        assert "from 1 to 3" in (await sandbox.edit("view", file, view_range=wrong)).output


async def test_a_long_view_says_where_it_stopped(sandbox, file):
    file.write_text("x" * 100_000 + "\n" + "line\n" * 100_000)
    result = await sandbox.edit("view", file)
    assert len(result.output) <= limits.OUTPUT_CHARS
    assert f"up to line {len(result.output.splitlines())} of 100001" in result.notes[0]


async def test_the_diff_of_a_long_file_has_true_line_numbers(sandbox, workspace):
    (workspace / "f").write_text("".join(f"{n}\n" for n in range(1, 100_001)))
    result = await sandbox.edit("str_replace", "f", old_str="\n70000\n", new_str="\nx\n")
    assert result.diff.splitlines()[2:] == [
        "@@ -69997,7 +69997,7 @@",
        *(" 69997", " 69998", " 69999", "-70000", "+x", " 70001", " 70002", " 70003"),
    ]


async def test_special_missing_and_huge_files_are_refused_with_the_reason(sandbox, workspace):
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    with open(workspace / "huge", "wb") as huge:
        huge.truncate(limits.FILE_BYTES + 1)
    causes = {
        "pipe": "not a regular file",
        "/dev/zero": "not a regular file",
        "loop": "does not exist",
        "missing": "does not exist",
        "huge": "over 16 MiB",
    }
    for path, cause in causes.items():
        assert cause in (await sandbox.edit("view", path)).output
    assert "is a folder" in (await sandbox.edit("create", ".", file_text="")).output


async def test_view_lists_a_folder_two_deep(sandbox, workspace):
    for path in ("a/b/c.py", ".git/config", "top.py"):
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).touch()
    assert (await sandbox.edit("view", ".")).output == "a/\na/b/\ntop.py"
