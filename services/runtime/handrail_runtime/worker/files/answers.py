"""Writes the answers to file queries: a listing, a file or an archive. It does blocking I/O."""

import heapq
import posixpath
import tarfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from gzip import GzipFile
from itertools import islice
from typing import IO, cast

from handrail_runtime.worker.files.access_rules import UserFileTransferDenylist
from handrail_runtime.worker.files.download_buffer import WorkspaceFileDownloadBuffer, check_size
from handrail_runtime.worker.files.views import (
    PathComponentNotFolderError,
    WorkspaceFileEntry,
    WorkspaceFileReaderProtocol,
)
from handrail_schemas.errors import ForbiddenError, InvalidInputError, ResourceNotFoundError
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.limits import CHECKPOINT_DEPTH, DOWNLOAD_PATHS, PAGE_SIZE
from handrail_schemas.rpc.files import (
    FileKind,
    FolderListingEntry,
    FolderListingPage,
    WorkspaceFilesQuery,
)

TOO_MANY = f"That is over {DOWNLOAD_PATHS:,} paths. Ask for a smaller part."
PASSED_OVER = (ResourceNotFoundError, PathComponentNotFolderError, ForbiddenError)
"""An archive skips a path that is forbidden, or that has gone or become a link meanwhile."""


def listing(
    view: WorkspaceFileReaderProtocol,
    access_rules: UserFileTransferDenylist,
    query: WorkspaceFilesQuery,
    out: WorkspaceFileDownloadBuffer,
) -> None:
    def name(node: WorkspaceFileEntry) -> str:
        return well_formed(posixpath.basename(node.path))

    def entry(node: WorkspaceFileEntry) -> FolderListingEntry:
        withheld = access_rules.withheld_reason(node.path) or node.lacking
        if withheld:
            return FolderListingEntry(
                name=name(node), kind=node.kind, withheld=well_formed(withheld)
            )
        target = access_rules.checkpoint_filter.masker.text(well_formed(node.target)) or None
        size = node.size if node.kind == "file" else None
        return FolderListingEntry(name=name(node), kind=node.kind, size=size, target=target)

    _expect(view, query.path, "folder")
    nodes = _children(view, query.path, DOWNLOAD_PATHS)
    wanted = (
        n
        for n in nodes
        if name(n) > query.after and not access_rules.checkpoint_filter.name_holds_secret(n.path)
    )
    page = heapq.nsmallest(PAGE_SIZE + 1, wanted, key=name)
    found = FolderListingPage(
        entries=list(map(entry, page[:PAGE_SIZE])), more=len(page) > PAGE_SIZE
    )
    out.write(found.model_dump_json().encode())


def file(
    view: WorkspaceFileReaderProtocol,
    access_rules: UserFileTransferDenylist,
    query: WorkspaceFilesQuery,
    out: WorkspaceFileDownloadBuffer,
) -> None:
    check_size(_expect(view, query.path, "file").size)
    out.fill(out.masking(view.read(query.path), access_rules.checkpoint_filter.masker))


def archive(
    view: WorkspaceFileReaderProtocol,
    access_rules: UserFileTransferDenylist,
    query: WorkspaceFilesQuery,
    out: WorkspaceFileDownloadBuffer,
) -> None:
    """Writes a folder as a tar.gz. Each file is masked first, as its header needs the size."""
    nodes, now = (
        list(_walk(view, access_rules, _expect(view, query.path, "folder"))),
        int(time.time()),
    )
    top, total = posixpath.basename(query.path) or "workspace", 0
    with (
        GzipFile("", "wb", compresslevel=1, fileobj=cast(IO[bytes], out)) as packed,
        tarfile.open(fileobj=packed, mode="w|") as tar,
    ):
        for node in nodes:
            inner = node.path.removeprefix(query.path).lstrip("/")
            info = tarfile.TarInfo(posixpath.join(top, inner))
            info.mtime, info.mode = now, 0o644 if node.kind == "file" else 0o755
            if node.kind == "folder":
                info.type = tarfile.DIRTYPE
                tar.addfile(info)
            elif node.kind == "link" and _stays_inside(inner, node.target):
                info.type, info.linkname = (
                    tarfile.SYMTYPE,
                    access_rules.checkpoint_filter.masker.text(node.target),
                )
                tar.addfile(info)
            elif node.kind == "file":
                with closing(out.new_buffer()) as whole, suppress(*PASSED_OVER):
                    whole.fill(
                        out.masking(view.read(node.path), access_rules.checkpoint_filter.masker)
                    )
                    check_size(total := total + whole.size)
                    info.size = whole.size
                    if node.executable:
                        info.mode |= 0o111
                    whole.file.seek(0)
                    tar.addfile(info, whole.file)


def _expect(view: WorkspaceFileReaderProtocol, path: str, kind: FileKind) -> WorkspaceFileEntry:
    node = view.node(path)
    if node.lacking is not None:
        raise ResourceNotFoundError(f"The latest checkpoint leaves out {path} ({node.lacking}).")
    if node.kind != kind:
        what = {"link": "a link, and no link is followed", "other": "neither a file nor a folder"}
        raise InvalidInputError(
            f"{path or 'The workspace'} is {what.get(node.kind, f'a {node.kind}')}."
        )
    return node


def _children(view: WorkspaceFileReaderProtocol, path: str, limit: int) -> list[WorkspaceFileEntry]:
    if len(nodes := list(islice(view.children(path), limit + 1))) > limit:
        raise InvalidInputError(TOO_MANY)
    return nodes


def _walk(
    view: WorkspaceFileReaderProtocol,
    access_rules: UserFileTransferDenylist,
    top: WorkspaceFileEntry,
) -> Iterator[WorkspaceFileEntry]:
    """Yields the allowed nodes, and refuses too large a folder before any file is read."""
    todo, room, size = [top], DOWNLOAD_PATHS, 0
    while todo:
        yield (node := todo.pop())
        check_size(size := size + node.size)
        if node.kind == "folder" and node.path.count("/") < CHECKPOINT_DEPTH:
            with suppress(*PASSED_OVER):
                inside = _children(view, node.path, room)
                room -= len(inside)
                allowed = (each for each in inside if not access_rules.withheld_reason(each.path))
                todo += sorted(allowed, key=lambda each: each.path, reverse=True)


def _stays_inside(link: str, target: str) -> bool:
    """Whether a link stays in the archive. `..` must come first, as later it may follow a link."""
    names = target.split("/")
    up = names.count("..")
    return names[0] != "" and names[:up] == [".."] * up and up <= link.count("/")
