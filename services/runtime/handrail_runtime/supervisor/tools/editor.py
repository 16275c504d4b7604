"""The `file_editor` tool."""

import difflib
import posixpath
import re
import zlib
from collections import deque
from dataclasses import dataclass

from handrail_runtime.shared import images
from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ExecutorResult, ToolContext
from handrail_runtime.supervisor.tools import files
from handrail_runtime.supervisor.tools.document import ENCODING_ADVICE, TextDocument
from handrail_runtime.supervisor.tools.registry import executes
from handrail_runtime.supervisor.tools.search import list_folder
from handrail_runtime.supervisor.tools.viewed_files import ViewedFileTracker
from handrail_schemas import tools
from handrail_schemas.formats.images import media_type
from handrail_schemas.formats.json_values import digest
from handrail_schemas.limits import FILE_BYTES, OUTPUT_CHARS, UNDO_DEPTH
from handrail_workspace.masking.masker import MARK, FileSecretUnmaskError

CONTEXT_LINES = 3
LINE_CHARS = 2000
SNIPPET_CHARS = 4000
DIFF_LINES = 2000


@dataclass(frozen=True)
class _UndoEntry:
    """One edit that `undo_edit` can take back."""

    path: str
    before: bytes | None
    """The earlier content, compressed. None if the edit created the file."""
    after: str
    """A digest, to see whether somebody else has changed the file since."""


@executes(tools.FileEditorTool)
class FileEditorExecutor:
    """Views, creates and edits files in the sandbox, and remembers recent edits for undo."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._edits: deque[_UndoEntry] = deque(maxlen=UNDO_DEPTH)
        self._viewed = ViewedFileTracker()

    async def __call__(self, call: tools.FileEditorTool) -> ExecutorResult:
        path = self._context.absolute(call.path)
        self._viewed.reply = self._context.attachment
        try:
            data = await files.read(self._context, path)
        except files.PathIsFolderError:
            if call.command != "view":
                raise
            return await list_folder(self._context, path)
        if call.command != "view":
            call = self._unmasked(call, data)
        if call.command == "create":
            return await self._create(path, data, call)
        if call.command == "undo_edit":
            return await self._undo(path, data, call.encoding)
        if data is None:
            raise ToolExecutionError(f"{path} does not exist.")
        if call.command == "view" and media_type(data):
            return self._picture(path, data)
        document = TextDocument.decode(data, call.encoding)
        if call.command == "view":
            return self._view(path, data, document, call.view_range)

        new = call.new_str or ""
        if call.command == "insert":
            self._viewed.require_unchanged(path, data)  # or its line numbers may have moved
            line = (call.insert_line or 0) + 1
            document = document.insert(line - 1, new)
        else:
            document, line = document.replace(call.old_str or "", new)
        if (edited := document.encode()) == data:
            raise ToolExecutionError("Nothing was changed: new_str is the same as old_str.")
        result = await self._edit(path, data, edited, "Edited", call.encoding)
        lines = self._shown(document)
        self._viewed.note_edit(path, data, edited, len(lines))
        first, last = max(1, line - CONTEXT_LINES), line + new.count("\n") + CONTEXT_LINES
        result.output += "\n" + _numbered(lines, first, last, SNIPPET_CHARS)[0]
        return result

    async def _create(
        self, path: str, data: bytes | None, call: tools.FileEditorTool
    ) -> ExecutorResult:
        """A text file that is replaced keeps its encoding and line endings."""
        try:
            old = TextDocument.decode(data or b"", call.encoding)
        except ToolExecutionError:
            if call.encoding:
                raise
            self._require_binary_seen(path, data or b"")
            old = TextDocument("", "utf-8")
        if data:
            self._viewed.require_seen(path, data)
        written = old.rewrite(call.file_text or "").encode()
        verb = "Created" if data is None else "Replaced"
        result = await self._edit(path, data, written, verb, call.encoding)
        self._viewed.note_written(path, written)
        return result

    def _require_binary_seen(self, path: str, data: bytes) -> None:
        try:
            self._viewed.require_seen(path, data)
        except ToolExecutionError:
            raise ToolExecutionError(
                f"Nothing was changed: {path} exists, and is a binary file that you have not seen. "
                "Choose another name, or use the terminal if it is meant to go."
            ) from None

    def _view(
        self, path: str, data: bytes, document: TextDocument, wanted: list[int] | None
    ) -> ExecutorResult:
        if not (lines := self._shown(document)):
            self._viewed.note_whole(path, data)
            return ExecutorResult("done", notes=["The file is empty."])
        first, last = wanted or (1, -1)
        last = len(lines) if last == -1 else min(last, len(lines))
        if not max(first, 1) <= last or first < 0:
            raise ToolExecutionError(
                f"view_range must be two lines, in order, from 1 to {len(lines)}."
            )
        first = max(first, 1)
        text, shown = _numbered(lines, first, last, OUTPUT_CHARS)
        result, obstacle = ExecutorResult("done", text), ""
        if shown < last:
            result.notes.append(
                f"Shown up to line {shown} of {len(lines)}. Use view_range for the rest."
            )
        if document.encoding_doubt:
            obstacle = f"It {document.encoding_doubt}. {ENCODING_ADVICE} to view it"
            result.notes.append(
                f"The file {document.encoding_doubt}, so some characters may be wrong. "
                f"{ENCODING_ADVICE}."
            )
        elif any(len(line) > LINE_CHARS for line in lines[first - 1 : shown]):
            obstacle = "It has a line that is too long to show. Use the terminal"
        self._viewed.note_lines(path, data, range(first, shown + 1), len(lines), obstacle)
        return result

    def _unmasked(self, call: tools.FileEditorTool, data: bytes | None) -> tools.FileEditorTool:
        """Put real values in place of the masks that the model copied from its view of the file."""
        texts = {name: getattr(call, name) or "" for name in ("old_str", "new_str", "file_text")}
        if not (marked := {name: text for name, text in texts.items() if MARK.search(text)}):
            return call
        original = "\n".join(TextDocument.decode(data or b"", call.encoding).lines())
        masker = self._context.masker
        try:
            restored = {name: masker.unmask(text, original) for name, text in marked.items()}
        except FileSecretUnmaskError as error:
            raise ToolExecutionError(f"Nothing was changed. {error}") from None
        return call.model_copy(update=restored)

    def _picture(self, path: str, data: bytes) -> ExecutorResult:
        kind = images.checked_image(data, path, self._context.masker).media_type
        self._viewed.note_whole(path, data)
        size = ", {:,} by {:,} pixels".format(*pixels) if (pixels := images.pixels(data)) else ""
        return ExecutorResult("done", f"{path} is an image ({kind}{size}).", images=[data])

    def _shown(self, document: TextDocument) -> list[str]:
        lines, masker = document.lines(), self._context.masker
        return masker.text("\n".join(lines)).split("\n") if masker and lines else lines

    async def _edit(
        self, path: str, before: bytes | None, after: bytes, verb: str, encoding: str | None
    ) -> ExecutorResult:
        await files.write(self._context, path, after)
        kept = None if before is None else zlib.compress(before, 1)
        self._edits.append(_UndoEntry(posixpath.normpath(path), kept, digest(after)))
        while sum(len(edit.before or b"") for edit in self._edits) > 2 * FILE_BYTES:
            self._edits.popleft()
        return ExecutorResult(
            "done", f"{verb} {path}.", diff=self._diff(path, before, after, encoding)
        )

    async def _undo(self, path: str, data: bytes | None, encoding: str | None) -> ExecutorResult:
        edit = next((e for e in reversed(self._edits) if e.path == posixpath.normpath(path)), None)
        if edit is None:
            raise ToolExecutionError(f"There is no recent edit of {path} to undo.")
        if data is not None and digest(data) != edit.after:
            raise ToolExecutionError(
                f"{path} was changed after the last edit. Undoing would lose that."
            )
        before = None if edit.before is None else zlib.decompress(edit.before)
        await files.write(self._context, path, before)
        if data is not None and before is not None:
            self._viewed.note_edit(path, data, before, before.count(b"\n") + 1)
        self._edits = deque((e for e in self._edits if e is not edit), maxlen=UNDO_DEPTH)
        return ExecutorResult(
            "done", f"Undid the last edit of {path}.", diff=self._diff(path, data, before, encoding)
        )

    def _diff(
        self, path: str, before: bytes | None, after: bytes | None, encoding: str | None
    ) -> str | None:
        """Make a diff for people to read. It is cut short, and omitted if it would be slow."""
        try:
            old, new = (
                self._shown(TextDocument.decode(data or b"", encoding)) for data in (before, after)
            )
        except ToolExecutionError:
            return None
        start = max(0, len(posixpath.commonprefix([old, new])) - CONTEXT_LINES)
        same_end = len(posixpath.commonprefix([old[start:][::-1], new[start:][::-1]]))
        end = min(0, CONTEXT_LINES - same_end) or None
        old, new = old[start:end], new[start:end]
        if min(len(old), len(new)) > DIFF_LINES:
            return None
        name = path.removeprefix(self._context.plan.workspace + "/")
        lines = difflib.unified_diff(old, new, name, name, n=CONTEXT_LINES, lineterm="")
        return "\n".join(_shifted(line, start) for line in lines)[:OUTPUT_CHARS] or None


def _shifted(line: str, by: int) -> str:
    if not line.startswith("@@"):
        return line
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + by), line)


def _numbered(lines: list[str], first: int, last: int, room: int) -> tuple[str, int]:
    """Number as many lines as fit in `room`. Returns the text and the last line's number."""
    rows: list[str] = []
    for number, line in enumerate(lines[first - 1 : last], first):
        if len(line) > LINE_CHARS:
            line = f"{line[:LINE_CHARS]} [... {len(line) - LINE_CHARS:,} more characters]"
        row = f"{number:6}\t{line}"
        if (room := room - len(row) - 1) < 0:
            break
        rows.append(row)
    return "\n".join(rows), first + len(rows) - 1
