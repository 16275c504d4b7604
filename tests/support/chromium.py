"""A Chromium for the tests: the one on PATH, or else Debian's, unpacked into .cache."""

import os
import shutil
import subprocess

from tests.support.packages import cached, download

# A sandbox mounts each `bin` on PATH and the `lib` beside it, so all other files go in `lib`.
LAUNCHER = """\
#!/bin/sh
root=$(dirname "$0")/../lib
for folder in "$root"/lib/*-linux-* "$root"/usr/lib/*-linux-* "$root"/usr/lib/*-linux-*/pulseaudio
do LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; done
export LD_LIBRARY_PATH FONTCONFIG_FILE="$root/fonts.conf"
exec "$root/usr/lib/chromium/chromium" "$@"
"""
FONTS = """\
<fontconfig>
  <dir prefix="relative">usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <alias><family>sans-serif</family><prefer><family>DejaVu Sans</family></prefer></alias>
</fontconfig>
"""


def path_with_chromium():
    """Return a PATH that has Chromium on it, fetching Chromium if necessary."""

    def install(folder):
        (folder / "bin").mkdir()
        (folder / "lib").mkdir()
        for deb in download(folder, ["chromium", "fonts-dejavu-core"]):
            subprocess.run(["dpkg-deb", "-x", deb, folder / "lib"], check=True)
            deb.unlink()
        (folder / "lib/fonts.conf").write_text(FONTS)
        (folder / "bin/chromium").write_text(LAUNCHER)
        (folder / "bin/chromium").chmod(0o755)

    if shutil.which("chromium"):
        return os.environ["PATH"]
    return f"{cached('chromium', install) / 'bin'}{os.pathsep}{os.environ['PATH']}"
