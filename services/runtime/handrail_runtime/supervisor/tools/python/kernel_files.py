"""Puts Handrail's IPython where a sandbox can read it, without the rest of Handrail's packages."""

import os
import shutil
from importlib.metadata import entry_points
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

# These are all the modules that IPython imports to run a cell. Each is pure Python.
_MODULES = """
    IPython asttokens decorator executing ipython_pygments_lexers matplotlib_inline pexpect
    prompt_toolkit ptyprocess pure_eval pygments stack_data traitlets typing_extensions wcwidth
""".split()  # noqa: SIM905


def has_ipython() -> bool:
    return find_spec("IPython") is not None


def install_kernel_files(folder: Path) -> None:
    """Fill `folder` with the kernel's program, and with IPython if there is one.

    It does blocking I/O.
    """
    if (program := folder / "handrail_kernel.py").exists():
        return
    folder.mkdir(exist_ok=True)
    for name in _MODULES if has_ipython() else ():
        if (spec := find_spec(name)) and spec.origin:
            source = Path(spec.origin)
            if spec.submodule_search_locations:
                shutil.copytree(
                    source.parent, folder / name, copy_function=_link, dirs_exist_ok=True
                )
            else:
                _link(str(source), str(folder / source.name))
    for backend in entry_points(group="matplotlib.backend", name="inline"):
        # matplotlib finds its inline backend only by this entry point.
        (info := folder / "matplotlib_inline.dist-info").mkdir(exist_ok=True)
        for name in ("METADATA", "entry_points.txt"):
            text = backend.dist and backend.dist.read_text(name)
            (info / name).write_text(text or "", encoding="utf-8")
    program.write_bytes((files("handrail_runtime") / "in_sandbox/python_kernel.py").read_bytes())


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        shutil.copy2(source, target)
