"""The environment of a sandbox. It is built from a list, so no key gets in by accident."""

import os
from pathlib import Path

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
_UNATTENDED = {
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


def clean_environment() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    base = {"PATH": os.defpath, "HOME": str(Path.home()), "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
    return base | inherited | _UNATTENDED
