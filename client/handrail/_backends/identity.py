"""The name under which the log records what this user does by hand."""

import getpass
import os
import socket

from handrail_schemas.errors import one_line
from handrail_schemas.formats.json_values import well_formed


def whoami() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return well_formed(one_line(f"{user}@{socket.gethostname()}", 100))
