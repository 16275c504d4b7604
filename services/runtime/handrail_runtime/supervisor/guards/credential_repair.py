"""Puts back a credential that an action has overwritten with its mask.

The model sees `KEY=<secret:KEY>`, and may write the file out again just as it saw it. That would
destroy what may be the only copy of the value.
"""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from handrail_runtime.shared.errors import ToolExecutionError
from handrail_runtime.supervisor.context import SandboxDiedError, ToolContext
from handrail_runtime.supervisor.tools import files
from handrail_schemas.formats.json_values import well_formed
from handrail_schemas.formats.text import decode
from handrail_workspace.credentials.index import CredentialsFoundInFolderIndex
from handrail_workspace.masking.masker import FileSecretUnmaskError


async def restore_values(
    context: ToolContext, index: CredentialsFoundInFolderIndex, before: Mapping[str, bytes]
) -> list[str]:
    """Replaces masks with their values, and returns notes for the model.

    `before` has the credential files as the action found them. Each file is written from inside the
    sandbox, so the mount policy applies as it does to any write.
    """
    notes, marked, index.with_marks = [], sorted(index.with_marks), set()
    for path in marked:
        if any(map((index.root / path).is_relative_to, map(Path, context.plan.fenced))):
            continue
        inside = posixpath.join(context.plan.workspace, path)
        try:
            text = (await files.read(context, inside) or b"").decode(errors="surrogateescape")
            restored = context.masker.unmask(text, decode(before.get(path, b"")))
            if restored != text:
                await files.write(context, inside, restored.encode(errors="surrogateescape"))
                notes.append(f"{path} was written with masks. Their real values were put back.")
        except (FileSecretUnmaskError, ToolExecutionError) as error:
            notes.append(f"{path} now has a mask where a real value belongs. {error}")
        except SandboxDiedError:
            break
    return list(map(well_formed, notes))
