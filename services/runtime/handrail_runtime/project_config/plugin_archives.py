"""Packs a plugin into one blob and unpacks it, so that no runtime needs its path or its host."""

import gzip
import io
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from handrail_runtime.project_config.syntax.front_matter import ConfigFileError
from handrail_schemas.limits import EVENT_BYTES, MIB, PLUGIN_BYTES, PLUGIN_FILES
from handrail_schemas.rpc.secret_masks import SecretsToExcludeFromUpload
from handrail_workspace.credentials.discovery import credential_in
from handrail_workspace.credentials.index import scan
from handrail_workspace.credentials.paths import (
    CredentialFileFormat,
    format_of,
    is_mcp_configuration,
    is_template,
)
from handrail_workspace.masking.fingerprints import SecretFingerprintMasker
from handrail_workspace.masking.masker import SecretMasker

_LEFT_OUT = (".git", "__pycache__")
_TOO_LARGE = f"it has over {PLUGIN_FILES:,} files and folders, or over {PLUGIN_BYTES // MIB} MiB"


def pack(
    folder: Path,
    on_left_out: Callable[[str], None] = lambda _: None,
    secrets: SecretsToExcludeFromUpload | None = None,
) -> bytes:
    """Packs a folder, given by its real path. The same files always give the same bytes.

    Raises ConfigFileError or OSError.
    """
    paths = list(islice(_paths(folder, folder, ()), PLUGIN_FILES + 1))
    files = [path for path in paths if path.is_file()]
    if len(paths) > PLUGIN_FILES or sum(path.stat().st_size for path in files) > PLUGIN_BYTES:
        raise ConfigFileError(_TOO_LARGE)
    given, fingerprints = secrets or SecretsToExcludeFromUpload({})
    masker = SecretFingerprintMasker(
        [*given.items(), *scan(folder, Path(os.devnull))], fingerprints
    )
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for path in files:
            member = tarfile.TarInfo(str(path.relative_to(folder)))
            if (data := _without_credentials(member.name, path.read_bytes(), masker)) is None:
                on_left_out(masker.text(member.name))
                continue
            member.size, member.mode = len(data), _mode(path.stat().st_mode)
            archive.addfile(member, io.BytesIO(data))
    if len(data := gzip.compress(packed.getvalue(), 6, mtime=0)) > EVENT_BYTES:
        raise ConfigFileError(f"it is over {EVENT_BYTES // MIB} MiB when compressed")
    return data


def _without_credentials(name: str, data: bytes, masker: SecretMasker) -> bytes | None:
    """Returns the content to pack, or None for a file that must stay off the bus."""
    if format_of(name) is CredentialFileFormat.DOTENV and not is_template(name):
        return None
    if is_mcp_configuration(name):  # its masks become variables, which the user gives as secrets
        return masker.mask(data)
    return (
        None
        if masker.secret_name_in([os.fsencode(name), data]) or credential_in(name, data)
        else data
    )


def unpack(data: bytes, target: Path) -> None:
    """Creates `target` atomically, with plain files only. Raises ConfigFileError or OSError."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
        (staged := Path(temporary, "files")).mkdir()
        try:
            with tarfile.open(fileobj=io.BytesIO(_inflated(data)), mode="r:") as archive:
                _extract(archive, staged)
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, ValueError):
            raise ConfigFileError(
                "it is not a tar archive, plain or compressed with gzip"
            ) from None
        with suppress(OSError):  # another worker was quicker
            staged.rename(target)


def _inflated(data: bytes) -> bytes:
    limit = PLUGIN_BYTES + 4096 * PLUGIN_FILES  # with the archive's own headers
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
    if len(data) > limit:
        raise ConfigFileError(_TOO_LARGE)
    return data


def _extract(archive: tarfile.TarFile, folder: Path) -> None:
    size = 0
    for count, member in enumerate(archive, 1):
        if count > PLUGIN_FILES or (size := size + member.size) > PLUGIN_BYTES:
            raise ConfigFileError(_TOO_LARGE)
        if member.isdir():
            continue
        name = Path(member.name)
        inside = not (name.is_absolute() or ".." in name.parts or len(name.parts) > 64)
        if not (inside and member.isreg() and (source := archive.extractfile(member))):
            raise ConfigFileError(f"{member.name[:200]} is not a plain file within it")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            shutil.copyfileobj(source, file)
        (folder / name).chmod(_mode(member.mode))


def _paths(top: Path, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yields the paths, following links. A link may be a stranger's, so it must stay inside."""
    for path in sorted(each for each in folder.iterdir() if each.name not in _LEFT_OUT):
        if not (real := Path(os.path.realpath(path))).is_relative_to(top):
            raise ConfigFileError(f"{path.relative_to(top)} is a link that leads out of it")
        yield path
        if path.is_dir() and real not in (top, *above):
            yield from _paths(top, path, (*above, real))


def _mode(mode: int) -> int:
    return 0o755 if mode & 0o100 else 0o644
