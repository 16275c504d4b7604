"""A sandbox's environment variables. They come from an allow-list, so no key gets in."""

import os
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from handrail_runtime.backends.plan import PROXY_PORT
from handrail_workspace.git_safety.settings import git_quoted

TOOLCHAIN_VARIABLES = (
    "ASDF_DATA_DIR",
    "CONDA_PREFIX",
    "DOTNET_ROOT",
    "GOROOT",
    "JAVA_HOME",
    "NVM_DIR",
    "PLAYWRIGHT_BROWSERS_PATH",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "RUSTUP_HOME",
    "VIRTUAL_ENV",
)

_INHERITED = ("PATH", "TZ", "USER", "LOGNAME", "PYENV_VERSION", *TOOLCHAIN_VARIABLES)

# Nobody is there to page through output or to close an editor.
UNATTENDED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_MERGE_AUTOEDIT": "no",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PYTHON_BASIC_REPL": "1",
}

_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_NAMED = {"HTTP_PROXY": _PROXY, "HTTPS_PROXY": _PROXY, "NO_PROXY": "localhost,127.0.0.1,::1"}
PROXIED = _NAMED | {k.lower(): v for k, v in _NAMED.items()} | {"NODE_USE_ENV_PROXY": "1"}


def clean_environment() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    base = {"PATH": os.defpath, "HOME": str(Path.home()), "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
    return base | inherited | UNATTENDED


@cache
def git_identity() -> str:
    """Build a git config with only the user's name and email, so that commits work."""
    lines = ["[include]", "path = /etc/gitconfig"]
    lines += ["[branch]", "autoSetupMerge = false"]  # which would write to .git/config
    lines += ["[user]", "name = Handrail", "email = handrail@localhost"]
    with suppress(OSError, subprocess.SubprocessError):
        command = [
            shutil.which("git", path=f"/usr/local/bin:{os.defpath}") or "/usr/bin/git",
            "config",
            "--global",
            "--includes",
            "--get-regexp",
            r"^user\.(name|email)$",
        ]
        found = subprocess.run(command, capture_output=True, cwd="/", timeout=5).stdout
        for line in found.decode(errors="replace").splitlines():
            key, _, value = line.removeprefix("user.").partition(" ")
            if key in ("name", "email"):
                lines.append(f"{key} = {git_quoted(value)}")
    return "\n".join(lines) + "\n"
