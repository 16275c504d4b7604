"""The editor overwrites nothing that the model has not seen, and mixes no encodings."""

import codecs

import pytest

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.tools.document import TextDocument
from tests.support.images import PNG
from tests.support.sandboxes import sandbox_kind_fixture

kind = sandbox_kind_fixture("bwrap")


async def refusal(sandbox, file, command="create", **arguments):
    before = file.read_bytes()
    result = await sandbox.edit(command, file, **arguments or {"file_text": "new\n"})
    assert (result.outcome, file.read_bytes()) == ("failed", before)
    return result.output


async def can_overwrite(sandbox, file):
    await sandbox.edit("create", file, file_text="new\n")
    return file.read_bytes() == b"new\n"


async def test_create_replaces_only_a_file_that_was_viewed_in_its_current_state(sandbox, workspace):
    (file := workspace / "notes").write_text("one\ntwo\n")
    (link := workspace / "link").symlink_to("notes")
    assert "View it first" in await refusal(sandbox, file)
    assert "View it first" in await refusal(sandbox, link)
    await sandbox.edit("str_replace", file, old_str="one", new_str="1")
    assert "View it first" in await refusal(sandbox, file)

    await sandbox.edit("view", file)
    file.write_text("1\ntwo\nthe user's\n")
    assert "has changed since" in await refusal(sandbox, file)
    assert "has changed since" in await refusal(sandbox, file, "insert", insert_line=1, new_str="x")
    await sandbox.edit("str_replace", file, old_str="two", new_str="2")
    assert file.read_text() == "1\n2\nthe user's\n"
    assert "has changed since" in await refusal(sandbox, file)

    await sandbox.edit("view", "./notes")
    await sandbox.edit("str_replace", file, old_str="2", new_str="two")
    assert await can_overwrite(sandbox, file)
    await sandbox.edit("undo_edit", file)
    assert await can_overwrite(sandbox, file)
    file.write_text("the user's again")
    assert "has changed since" in await refusal(sandbox, file)


async def test_a_partial_view_does_not_allow_overwriting(sandbox, workspace):
    (file := workspace / "long").write_text(("x" * 92 + "\n") * 400)
    await sandbox.edit("view", file)
    assert "View lines 301 to 400" in await refusal(sandbox, file)
    await sandbox.edit("view", file, view_range=[350, -1])
    assert "View lines 301 to 349" in await refusal(sandbox, file)
    await sandbox.edit("view", file, view_range=[290, 360])
    assert await can_overwrite(sandbox, file)

    for data, cause in [(b"x" * 3000, "too long"), (b"a\0b", "binary"), (b"caf\xe9", "encoding")]:
        file.write_bytes(data)
        await sandbox.edit("view", file)
        assert cause in await refusal(sandbox, file)
    file.write_bytes(PNG)
    await sandbox.edit("view", file)
    assert await can_overwrite(sandbox, file)
    file.write_bytes(b"")
    assert await can_overwrite(sandbox, file)


async def test_a_new_sandbox_requires_a_new_view(open_sandbox, workspace):
    first, file = await open_sandbox(), workspace / "made"
    await first.edit("create", file, file_text="old\n")
    await first.instance.close()
    second = await open_sandbox()
    assert "View it first" in await refusal(second, file)
    await second.edit("view", file)
    assert await can_overwrite(second, file)


SAMPLES = [
    ("gbk", "为学习而写", "中文注释"),
    ("gbk", "这是一个计算总和的函数", "中文注释"),
    ("big5", "計算總和", "中文註解"),
    ("shift_jis", "合計を表示する", "日本語"),
    ("cp1251", "сумма", "комментарий"),
    ("latin-1", "café", "thé"),
    ("cp1252", "“quoted”", "€"),
]


async def test_a_comment_is_written_in_the_files_encoding_or_refused(sandbox, workspace):
    file = workspace / "old.py"
    for encoding, old, new in SAMPLES:
        file.write_bytes(f"# {old}\r\nn = 1\r\n".encode(encoding))
        assert "not valid UTF-8" in (await sandbox.edit("view", file)).notes[0]
        edit = {"old_str": "n = 1", "new_str": f"# {new}\nn = 1"}
        assert "argument encoding" in await refusal(sandbox, file, "str_replace", **edit)
        assert "encoding" in await refusal(sandbox, file, "insert", insert_line=0, new_str=new)
        assert "cannot be read as utf-8" in await refusal(
            sandbox, file, "str_replace", encoding="utf-8", **edit
        )
        assert old in (await sandbox.edit("view", file, encoding=encoding)).output
        result = await sandbox.edit("str_replace", file, encoding=encoding, **edit)
        assert file.read_bytes() == f"# {old}\r\n# {new}\r\nn = 1\r\n".encode(encoding)
        assert f"+# {new}" in result.diff
        assert "encoding" in await refusal(sandbox, file, file_text=new)
    assert "cannot be read as" in await refusal(sandbox, file, "view", encoding="nonesuch")


@pytest.mark.parametrize(
    ("head", "encoding", "bom"),
    [
        ("# coding: gbk\n", "gbk", b""),
        ('<?xml version="1.0" encoding="Shift_JIS"?>\n', "shift_jis", b""),
        ('<!doctype html>\n<html>\n<head>\n<meta charset="gbk">\n', "gbk", b""),
        ('@charset "gb18030";\n', "gb18030", b""),
        ('<?xml version="1.0" encoding="UTF-16LE" ?>\n', "utf-8", b""),
        ("", "utf-16-le", codecs.BOM_UTF16_LE),
        ("", "utf-16-be", codecs.BOM_UTF16_BE),
        ("", "utf-8", codecs.BOM_UTF8),
    ],
)
def test_a_declared_encoding_and_the_line_endings_survive_a_rewrite(head, encoding, bom):
    def saved(text):
        return bom + (head + text).replace("\n", "\r\n").encode(encoding)

    document = TextDocument.decode(saved("学\n"))
    assert document.replace("学", "学\n中文")[0].encode() == saved("学\n中文\n")
    assert document.rewrite(head + "中文\n").encode() == saved("中文\n")


@pytest.mark.parametrize(("declared", "text"), [("iso-8859-1", "café"), ("gbk", "你好")])
def test_a_declaration_that_the_bytes_contradict_is_not_trusted(declared, text):
    data = f"# coding: {declared}\n{text} = 1\n".encode()
    assert TextDocument.decode(data).replace("= 1", "= 2")[0].encode() == data.replace(
        b"= 1", b"= 2"
    )
    with pytest.raises(ToolExecutionError, match="looks like UTF-8"):
        TextDocument.decode(data).insert(2, text)
    assert (
        TextDocument.decode(data, "utf-8").insert(2, text).encode() == data + f"{text}\n".encode()
    )


def test_half_of_a_character_is_not_taken_for_ascii():
    with pytest.raises(ToolExecutionError, match="middle of a character"):
        TextDocument.decode("表n".encode("shift_jis")).replace("\\n", "x")


def test_a_damaged_utf_8_file_can_be_edited_as_utf_8():
    document = TextDocument.decode(b"\xc3\xa9 \xff 1", "utf-8")
    assert document.replace("1", "é")[0].encode() == b"\xc3\xa9 \xff \xc3\xa9"
