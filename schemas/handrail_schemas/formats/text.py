"""Decodes text files in the encodings and line endings that people use, and shortens text."""

import codecs


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("handrail.windows-1252", _as_windows_1252)


def decode(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, and normalize the line endings.

    A byte that is not valid UTF-8 is read as Windows-1252, and changes nothing around it.
    """
    encoding = _encoding(data)
    text = data.decode(encoding, "handrail.windows-1252" if encoding == "utf-8-sig" else "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def first_invalid_line(data: bytes) -> int | None:
    """The number of the first line that `decode` may have misread."""
    try:
        data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        return decode(error.object[: error.start]).count("\n") + 1
    return None


def truncate(text: str, limit: int) -> str:
    """Cut the end off a text that is over `limit` characters, and mark the cut with an ellipsis."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8-sig"
