"""Reads and writes whole files, from inside the sandbox."""

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import ToolContext
from handrail_schemas.errors import one_line
from handrail_schemas.limits import FILE_BYTES, MIB

_MISSING, _FOLDER, _SPECIAL = 90, 91, 92

_READ = f"""
    [ -e "$1" ] || exit {_MISSING}
    [ -d "$1" ] && exit {_FOLDER}
    [ -f "$1" ] || exit {_SPECIAL}
    exec cat "$1"
"""

# A file is replaced by renaming a finished copy, so that a full disk or a crash leaves the old one
# whole. Where a rename would change its owner or break a hard link, it is written in place, after
# the copy has shown that there is room.
_WRITE = """
    mkdir -p "${1%/*}/" && target=$(readlink -f "$1") || exit
    if [ ! -e "$target" ]; then
        cat "$2" >"$target" || { rm -f "$target"; exit 1; }
        exit
    fi
    # For root, -w may hold whatever the mode is.
    [ -w "$target" ] && stat -c %A "$target" | grep -q w || { echo "it is read-only"; exit 1; }
    [ -w "${target%/*}/" ] || { echo "its folder is read-only"; exit 1; }
    copy=$(mktemp "${target%/*}/.handrail-XXXXXX") || exit
    trap 'rm -f "$copy"' EXIT
    cat "$2" >"$copy" && chmod "$(stat -c %a "$target")" "$copy" || exit
    if [ "$(stat -c %h:%u:%g "$target")" = "$(stat -c %h:%u:%g "$copy")" ]; then
        mv -f "$copy" "$target"
    else
        rm -f "$copy" && cat "$2" >"$target"
    fi
"""


class PathIsFolderError(ToolExecutionError):
    """The path to read is a folder."""


async def read(context: ToolContext, path: str) -> bytes | None:
    """Return the file's bytes, or None if it is missing. They are unmasked, for writing back."""
    found = await context.run(_READ, path, masked=False)
    if found.overflowed:
        raise ToolExecutionError(
            f"{path} is over {FILE_BYTES // MIB} MiB. Use the terminal for it."
        )
    if found.status == _MISSING:
        return None
    if found.status == _FOLDER:
        raise PathIsFolderError(f"{path} is a folder.")
    if found.status:
        why = "it is not a regular file" if found.status == _SPECIAL else one_line(found.text)
        raise ToolExecutionError(f"Cannot read {path}: {why}")
    return found.output


async def write(context: ToolContext, path: str, data: bytes | None) -> None:
    """Make the file hold `data`. None removes it."""
    staged = context.folder / "file"
    try:
        staged.write_bytes(data or b"")
        script = 'rm -f "$(readlink -f "$1")"' if data is None else _WRITE
        done = await context.run(script, path, f"{context.plan.control}/file", interruptible=False)
    except OSError as error:
        raise ToolExecutionError(f"Cannot write {path}: {error.strerror}") from None
    finally:
        staged.unlink(missing_ok=True)
    if done.status != 0:
        raise ToolExecutionError(f"Cannot write {path}: {one_line(done.text)}")
