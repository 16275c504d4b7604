"""The Python kernel: `python handrail_kernel.py TOKEN FOLDER`, under its name in the sandbox.

It runs on any Python, and imports nothing of Handrail's. Each line of its input is a cell. All
output, including that of C code and child processes, goes down one pipe in order. The kernel's own
signals travel within that output, as ESC _ token words BEL, and are short enough to be written
atomically. Images are left in FOLDER, by number.
"""

from __future__ import annotations

import base64
import glob
import io
import json
import os
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Any

IMAGE_TYPES = ("image/png", "image/jpeg")
INLINE = "module://matplotlib_inline.backend_inline"
SPARED = 400


class IPythonCellRunner:
    """Reads cells from the supervisor, runs them in IPython, and signals their progress."""

    def __init__(self, token: str, folder: str) -> None:
        self.token, self.folder, self.pid = token, folder, os.getpid()
        # Code that reads its input finds none, and code that closes its output loses no signal.
        self.cells, self.signals = os.fdopen(os.dup(0), "rb"), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.images = self.room = 0
        self.output = open(self.signals, "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115

    def write(self, text: str) -> None:
        """Write after everything that was printed, even if a cell has redirected `sys.stdout`."""
        for stream in (sys.stdout, sys.__stdout__, sys.__stderr__):
            with suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        self.output.write(text)
        self.output.flush()

    def signal_supervisor(self, *words: object) -> None:
        self.write(f"\033_{self.token} {' '.join(map(str, words))}\a")

    def serve(self, shell: Any) -> None:
        self.signal_supervisor("ready", sys.version.split()[0])
        for line in self.cells:
            cell, worked = json.loads(line), False
            self.images, self.room = 0, cell["images"]
            os.environ.update(cell["environment"])
            with suppress(KeyboardInterrupt):
                try:
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                    self.signal_supervisor("begin", self.pid, *children()[-SPARED:])
                    worked = shell.run_cell(cell["code"], store_history=True).success
                finally:
                    signal.signal(signal.SIGINT, lambda *_: None)
            if os.getpid() != self.pid:  # the cell has forked
                os._exit(0)
            for name in cell["environment"]:
                os.environ.pop(name, None)
            if os.environ.get("MPLBACKEND") == INLINE:  # the import has failed
                del os.environ["MPLBACKEND"]
            if isinstance(sys.stdout, io.StringIO) or getattr(sys.stdout, "closed", False):
                self.write("[sys.stdout is redirected or closed, so print() shows nothing]\n")
            self.signal_supervisor("done", int(not worked), self.images)

    def show(self, data: dict[str, Any]) -> None:
        image = next((data[kind] for kind in IMAGE_TYPES if kind in data), None)
        if image is not None and self.images < self.room:
            with open(os.path.join(self.folder, str(self.images)), "wb") as file:
                file.write(base64.b64decode(image) if isinstance(image, str) else image)
            self.images += 1
        if "text/plain" in data:
            self.write(f"{data['text/plain']}\n")

    def find_spec(self, name: str, *_: object) -> None:
        """An import hook that finds nothing, but makes matplotlib draw inline.

        The setting is undone after the import, so that child processes do not draw inline.
        """
        if name == "matplotlib":
            os.environ["MPLBACKEND"] = INLINE
        elif name.startswith("matplotlib.") and hasattr(sys.modules["matplotlib"], "colormaps"):
            os.environ["MPLBACKEND"] = "agg"


def children() -> list[str]:
    found = []
    for path in glob.glob("/proc/self/task/*/children"):
        with suppress(OSError), open(path) as file:
            found += file.read().split()
    return found


def make_shell(kernel: IPythonCellRunner) -> Any:
    ipython = import_module("IPython.core.interactiveshell")

    class HeadlessIPythonShell(ipython.InteractiveShell):  # type: ignore[misc,name-defined]
        """An IPython shell that needs no terminal."""

        def system(self, command: str) -> None:
            """Run a command. IPython's version gives it a terminal and swallows an interrupt."""
            sys.stdout.flush()
            program = ["/bin/bash" if os.path.exists("/bin/bash") else "sh", "-c"]
            status = subprocess.call([*program, self.var_expand(command, depth=1)])
            self.user_ns["_exit_code"] = status
            if status:
                print(f"[the command's exit code was {status}]")

        def ask_exit(self) -> None:
            self.reset()  # which closes the files that were left open
            kernel.signal_supervisor("leaving")
            os._exit(0)

        def _showtraceback(self, kind: object, error: object, lines: list[str]) -> None:
            kernel.write(self.InteractiveTB.stb2text(lines) + "\n")

        def enable_gui(self, gui: object = None) -> None:
            pass

        def init_virtualenv(self) -> None:
            """Do nothing. IPython's version would mix in another environment's packages."""

        def _tee(self, channel: str) -> Any:
            """Do nothing. IPython's version keeps everything that is ever printed."""
            return nullcontext()

    config = import_module("traitlets.config").Config()
    config.HistoryManager.enabled = False
    config.DisplayFormatter.active_types = ["text/plain", *IMAGE_TYPES]
    # With automagic, a line such as `rm -r x` would be a command that was judged as Python.
    options = {"automagic": False, "xmode": "Plain", "colors": "nocolor", "display_page": True}
    shell = HeadlessIPythonShell.instance(config=config, ipython_dir=kernel.folder, **options)
    shell.displayhook.write_output_prompt = lambda: None
    shell.displayhook.write_format_data = lambda data, *_, **__: kernel.show(data)
    shell.display_pub.publish = lambda data, *_, **__: kernel.show(data)
    return shell


def main(token: str, folder: str) -> None:
    kernel = IPythonCellRunner(token, folder)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    os.makedirs(folder, exist_ok=True)
    # Handrail's copy of IPython goes last on the path. The project's folder is added only after
    # IPython is imported, so that its files cannot hide IPython's.
    package_folder = os.path.dirname(__file__)
    sys.path[:] = [*(path for path in sys.path if path != package_folder), package_folder]
    sys.argv[:] = [""]
    try:
        shell = make_shell(kernel)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).strip()}".splitlines()[0])
    sys.path.insert(0, "")
    sys.meta_path.insert(0, kernel)
    kernel.serve(shell)


if __name__ == "__main__":
    main(*sys.argv[1:])
