"""Writes a patch as text that applies byte for byte, whatever encoding the files have.

A prediction is JSON, which holds only Unicode. So a file whose changes are not UTF-8 goes in git's
binary form, and a file name that is not UTF-8 goes in git's quoted form. Both forms are ASCII.
"""

import re
import tempfile
from contextlib import suppress

from handrail_schemas.errors import HandrailError
from handrail_workspace.checkpoints import changes
from handrail_workspace.checkpoints.store import CheckpointGitTreeStore

_FILE_HEADER = re.compile(rb"^(?=diff --git )", re.MULTILINE)


def patch_as_text(store: CheckpointGitTreeStore, old: str, new: str) -> str:
    """Return the patch between two trees. This function blocks."""
    with suppress(UnicodeDecodeError):
        return changes.patch(store, old, new).decode()
    before = changes.ordinary_files_tree(store, old, changes.left_out(store, new))
    after = changes.ordinary_files_tree(store, new, set())

    def sections(attributes: str) -> list[bytes]:
        with tempfile.NamedTemporaryFile("w", buffering=1) as file:
            print(attributes, file=file)
            settings = ["-c", "core.quotePath=true", "-c", f"core.attributesFile={file.name}"]
            # Without renames, both forms have the same files in the same order.
            command = ["diff-tree", "-r", "--no-renames", "-p", "--binary", before, after]
            return _FILE_HEADER.split(store.run(*settings, *command))

    pairs = zip(sections(""), sections("* -diff"), strict=True)
    return "".join(_first_in_utf8(text, binary) for text, binary in pairs)


def _first_in_utf8(*forms: bytes) -> str:
    for form in forms:
        with suppress(UnicodeDecodeError):
            return form.decode()
    header = forms[0].partition(b"\n")[0].decode()
    raise HandrailError(f"A patch in UTF-8 cannot hold the target of this link: {header}")
