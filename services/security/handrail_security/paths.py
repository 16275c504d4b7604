"""What a path says about the risk of touching it. Judged as text: the sandbox is the boundary."""

import posixpath
import re
from collections.abc import Iterator

from handrail_security.risk import Finding

_CREDENTIALS = re.compile(
    r"""(?:^|[/=@])(?:
        \.ssh | \.aws | \.gnupg | \.kube | \.azure | \.config/(?:gcloud|gh) | \.docker/config\.json
        | \.netrc | \.pypirc | \.git-credentials | \.pgpass | id_(?:rsa|dsa|ecdsa|ed25519)
        | \.env(?:\.(?:local|prod|production|staging))? | etc/g?shadow | proc/[^/]+/environ
    )(?:/|$)""",
    re.VERBOSE,
)
_VIRTUAL_ENV = re.compile(r"\.env/(?:bin|lib)")
_DISCARDED = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty")
_TEMPORARY = ("/tmp/", "/var/tmp/")


def reading(path: str) -> Iterator[Finding]:
    if _CREDENTIALS.search(path) and not _VIRTUAL_ENV.search(path):
        yield Finding("HIGH", "credentials", f"{path[:100]} may hold credentials")


def writing(path: str, workspace: str) -> Iterator[Finding]:
    if path in _DISCARDED:
        return
    yield from reading(path)
    full = absolute(path, workspace)
    if ".git" in full.split("/"):
        yield Finding("HIGH", "git-internals", f"it writes {path[:100]}, which git may run or need")
    elif inside(full, workspace) or full.startswith(_TEMPORARY):
        yield Finding("MEDIUM", "writes", f"it writes {path[:100]}")
    else:
        yield Finding("HIGH", "outside-workspace", f"it writes {path[:100]}, outside the workspace")


def is_scratch(path: str, workspace: str) -> bool:
    """Whether this is temporary, or something that a build makes again."""
    full = absolute(path, workspace)
    if inside(workspace, full) or (not inside(full, workspace) and re.search(r"[*?\[]", path)):
        return False
    if not inside(full, workspace):
        return full.startswith(_TEMPORARY)
    made = r"build|dist|target|node_modules|__pycache__|\.\w+_cache|\.tox|htmlcov|.*\.egg-info"
    return re.fullmatch(made, posixpath.basename(full)) is not None


def absolute(path: str, workspace: str) -> str:
    return posixpath.normpath(posixpath.join(workspace, re.sub("^~", "/~", path)))


def inside(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")
