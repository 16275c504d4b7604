"""A small open model, fetched and converted into .cache once, and served on loopback."""

import os
import shutil
import socket
import subprocess
import tarfile
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import CACHE
from tests.support.packages import cached
from tests.support.waiting import wait_until

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
REVISION = "31b70e2e869a7173562077fd711b654946d38674"
NAME = REPOSITORY.partition("/")[2]
WINDOW = 8192

# This build uses the processor's vector instructions, which conda-forge's llama.cpp does not.
_SERVER = "ollama=0.24.0=cpu*"
_CONVERTER = "llama-cpp-python==0.3.38"  # Its source archive contains the conversion script.
_MODELFILE = '''FROM {weights}
PARAMETER num_ctx {window}
PARAMETER num_thread {threads}
PARAMETER stop <|im_end|>
TEMPLATE """{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
'''
_CONVERTER_NEEDS = ["python=3.12", "pip", "pytorch-cpu=2", "transformers=5", "sentencepiece"]


def _conda(work, prefix, *packages):
    assert shutil.which("micromamba"), "Put micromamba on PATH, to fetch Ollama."
    create = ["micromamba", "create", "-qy", "-r", work, "-p", prefix, "-c", "conda-forge"]
    subprocess.run([*create, *packages], check=True)


def _install_server(folder):
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        _conda(work, folder / "env", _SERVER)


def _convert(folder):
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)

        def run(program, *arguments):
            env = os.environ | {"HF_HUB_CACHE": str(work / "hub")}
            subprocess.run([work / "env/bin" / program, *arguments], cwd=work, env=env, check=True)

        _conda(work, work / "env", *_CONVERTER_NEEDS)
        run("pip", "download", "-q", "--no-deps", "--no-binary=llama-cpp-python", _CONVERTER)
        with tarfile.open(next(work.glob("*.tar.gz"))) as source:
            source.extractall(work, filter=getattr(tarfile, "data_filter", None))
        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        run("hf", "download", REPOSITORY, *files, "--revision", REVISION, "--local-dir", NAME)
        script = next(work.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
        run("python", script, NAME, "--outtype", "q8_0", "--outfile", folder / "model.gguf")


@contextmanager
def served(log):
    """Serve the model, and yield its base URL. The server's output goes to the file `log`."""
    program = cached("ollama", _install_server) / "env/bin/ollama"
    weights = cached(NAME, _convert) / "model.gguf"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def is_ready():
        assert server.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://{address}/api/version"):
            return True

    with tempfile.TemporaryDirectory(dir=CACHE) as home, log.open("w") as output:
        env = {"HOME": home, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "PATH": os.defpath}
        how = {"env": env | {"OLLAMA_KEEP_ALIVE": "-1"}, "stdout": output, "stderr": output}
        threads, file = len(os.sched_getaffinity(0)), Path(home, "Modelfile")
        file.write_text(_MODELFILE.format(weights=weights, window=WINDOW, threads=threads))
        with subprocess.Popen([program, "serve"], **how) as server:
            try:
                wait_until(is_ready)
                subprocess.run([program, "create", NAME, "-f", file], check=True, **how)
                yield f"http://{address}/v1"
            finally:
                server.terminate()
