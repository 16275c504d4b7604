"""What must stay out of a conversation's checkpoints: forbidden paths, and files with secrets."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

from handrail_schemas.limits import CHECKPOINT_FILE_BYTES, MIB
from handrail_schemas.policy.patterns import covers
from handrail_workspace.checkpoints.git_history.git_objects import LOOSE_OBJECT
from handrail_workspace.masking.masker import SecretMasker


@dataclass(frozen=True)
class CheckpointPathFilter:
    """Decides which paths stay out of a checkpoint, by the policy and by the known secrets."""

    forbidden: tuple[str, ...] = ()
    workspace: str = "/"
    """The path at which the agent sees the files. Absolute patterns refer to that path."""
    masker: SecretMasker = field(default_factory=SecretMasker)

    @property
    def key(self) -> object:
        return self.forbidden, self.forbidden and self.workspace, self.masker.secrets

    def forbids(self, path: str) -> bool:
        return any(covers(p, f"{self.workspace}/{path}", self.workspace) for p in self.forbidden)

    def name_holds_secret(self, path: str) -> bool:
        """Whether the path itself holds a secret. Such a path cannot even be listed as left out."""
        return bool(self.masker and self.masker.secret_name_in([os.fsencode(path)]))

    def secret_in(self, path: str, file: IO[bytes]) -> str | None:
        if not self.masker:
            return None
        pieces = (
            _inflated(file) if LOOSE_OBJECT.fullmatch(path) else iter(lambda: file.read(MIB), b"")
        )
        name = self.masker.secret_name_in(pieces)
        file.seek(0)
        return name


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        for _ in range(2 * CHECKPOINT_FILE_BYTES // MIB):
            if inflater.eof or not (data := inflater.unconsumed_tail or file.read(MIB)):
                return
            yield inflater.decompress(data, MIB)
