"""A private Docker engine, in new network, mount and process namespaces.

The engine has no outside network, so it cannot pull from public registries. When its first process
ends, the kernel ends all its other processes and removes its mounts.
"""

import ctypes
import json
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import packages
from tests.support.waiting import wait_until

NAMESPACES = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
# The shell stays as the first process, to reap what the containers leave.
START = 'mount -t tmpfs none /run && ip link set lo up && { dockerd "$@"; exit; }'


class PrivateDockerEngine:
    """Starts dockerd on entry, and removes it with all its data on exit."""

    def __enter__(self):
        assert os.getuid() == 0, "A private Docker engine needs root."
        with ExitStack() as exits:
            temporary = tempfile.TemporaryDirectory(prefix="handrail-engine-")
            self.folder = Path(exits.enter_context(temporary))
            self.env = self._environment()
            exits.callback(self._remove_cgroups)
            self._start(exits)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def docker(self, *arguments, **how):
        """Run a docker command that must succeed, and return its output."""
        command = ["docker", *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, **how)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()[-4000:]
        return done.stdout.decode().strip()

    def crash(self, pid):
        """Kill a process without telling the engine. `pid` is its id in the engine's namespace."""
        enter = ["nsenter", "--target", str(self._first.pid), "--pid"]
        subprocess.run([*enter, "sh", "-c", f"kill -9 {pid:d}"], check=True)

    @contextmanager
    def network(self):
        """Within the block, this thread and all that it starts are on the engine's network."""
        with (
            open("/proc/thread-self/ns/net") as outside,
            open(f"/proc/{self._first.pid}/ns/net") as inside,
        ):
            _join(inside)
            try:
                yield
            finally:
                _join(outside)

    def _environment(self):
        # Since Debian 13 the client is a package of its own.
        root = packages.from_debian("docker", "^docker(.io|-cli)$", "iptables", "iproute2")
        links, plugins = self.folder / "bin", self.folder / "client" / "cli-plugins"
        links.mkdir(), plugins.mkdir(parents=True)
        (plugins / "docker-compose").symlink_to(packages.compose())
        for name in ("iptables", "ip6tables"):  # as the package's own installation would
            (links / name).symlink_to(root / "usr/sbin/xtables-legacy-multi")
        programs = [links, *root.glob("usr/*bin"), *root.glob("*bin"), os.environ["PATH"]]
        return {
            "PATH": os.pathsep.join(map(str, [*programs, "/usr/sbin"])),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, root.glob("usr/lib/*-linux-gnu"))),
            "XTABLES_LIBDIR": str(next(root.glob("usr/lib/*/xtables"))),
            "DOCKER_HOST": f"unix://{self.folder}/socket",
            "DOCKER_CONFIG": str(plugins.parent),
        }

    def _start(self, exits):
        key = {"deprecated-key-path": str(self.folder / "key.json")}  # else it writes to /etc
        (self.folder / "daemon.json").write_text(json.dumps(key))
        options = [
            f"--config-file={self.folder}/daemon.json",
            f"--data-root={self.folder}/data",
            f"--host={self.env['DOCKER_HOST']}",
            f"--cgroup-parent=/{self.folder.name}",
            "--exec-opt=native.cgroupdriver=cgroupfs",
        ]
        with open(self.folder / "log", "wb") as log:
            process = subprocess.Popen(
                [*NAMESPACES, "sh", "-c", START, "sh", *options],
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        exits.callback(process.wait)

        def said(words):
            text = (self.folder / "log").read_text()
            assert process.poll() is None, text[-4000:]
            return words in text

        [self._first] = wait_until(lambda: said("") and psutil.Process(process.pid).children())
        exits.callback(_kill, self._first)
        wait_until(lambda: said("API listen on"))

    def _remove_cgroups(self):
        groups = Path("/sys/fs/cgroup")
        for ours in [*groups.glob(self.folder.name), *groups.glob(f"*/{self.folder.name}")]:
            for folder, _, _ in os.walk(ours, topdown=False):
                os.rmdir(folder)


def _kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")
