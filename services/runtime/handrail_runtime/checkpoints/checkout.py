"""Writes a tree of the store into a new folder. It blocks."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from os.path import dirname
from pathlib import Path
from typing import IO

from handrail_runtime.checkpoints import layout
from handrail_runtime.checkpoints.layout import Kind
from handrail_runtime.checkpoints.store import CheckpointError, Store
from handrail_schemas.limits import CHECKPOINT_BYTES, CHECKPOINT_PATHS, MIB


@dataclass(frozen=True, slots=True)
class Item:
    kind: Kind
    path: str
    mode: str
    id: str
    size: int


def items(store: Store, tree: str) -> Iterator[Item]:
    """All that is in a tree. A few bytes can describe an endless one, so the limits hold here."""
    count, size, rest = 0, 0, b""
    with store.start("ls-tree", "-r", "-l", "-z", tree) as (_, listing):
        while piece := listing.read(65_536):
            *lines, rest = (rest + piece).split(b"\0")
            for line in lines:
                head, _tab, place = os.fsdecode(line).partition("\t")
                try:
                    mode, _type, id, length = head.split()
                    item = Item(*layout.read(place), mode, id, int(length))
                except ValueError as error:
                    raise CheckpointError(f"the snapshot is malformed: {error}") from None
                count, size = count + 1, size + item.size
                if count > CHECKPOINT_PATHS or size > CHECKPOINT_BYTES + 16 * MIB:
                    raise CheckpointError("the snapshot is past the limits of a checkpoint")
                yield item


def checkout(store: Store, tree: str, target: Path) -> dict[str, str]:
    """Gives the paths that the snapshot left out, with the reasons."""
    everything, left_out, links = list(items(store, tree)), {}, []
    target.mkdir()
    folders = {each.path if each.kind is Kind.FOLDER else dirname(each.path) for each in everything}
    for folder in sorted(folders):
        os.makedirs(f"{target}/{folder}", exist_ok=True)
    wanted = [item for item in everything if item.kind is not Kind.FOLDER]
    with store.start("cat-file", "--batch", "--buffer") as (asking, answers):
        threading.Thread(target=_ask_for, args=(wanted, asking), daemon=True).start()
        for item in wanted:
            path = f"{target}/{item.path}"
            answers.readline()
            if item.kind is Kind.LEFT_OUT:
                left_out[item.path] = answers.read(item.size)[:100].decode(errors="replace")
            elif item.mode == layout.LINK:
                links.append((answers.read(item.size)[:4096].partition(b"\0")[0], path))
            else:
                mode = 0o777 if item.mode == layout.EXECUTABLE else 0o666
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    for at in range(0, item.size, MIB):
                        file.write(answers.read(min(MIB, item.size - at)))
            answers.read(1)
    # Last, when every folder is there already, so that nothing is written through one.
    for points_to, path in links:
        os.symlink(points_to, path)
    return left_out


def _ask_for(wanted: list[Item], asking: IO[bytes]) -> None:
    with suppress(OSError, ValueError), asking:  # git has ended, and whoever reads it knows why
        asking.write("".join(f"{item.id}\n" for item in wanted).encode())
