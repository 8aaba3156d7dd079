"""Putting a track's public data in the data folder. No file that is there is ever replaced."""

import logging
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from missdet.bench.data.annotations import Lists
from missdet.bench.data.download import DownloadError, download, has_md5
from missdet.bench.data.official import Archive, official
from missdet.bench.data.survey import ListStatus, survey
from missdet.bench.tracks.track import Track
from missdet.splits import InputError
from missdet.splits.errors import some

log = logging.getLogger(__name__)

WORK = ".missdet-fetch"
"""The folder, within the data folder, for unfinished downloads and unpacking."""

_DAMAGED = (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)


def fetch(
    track: Track, root: Path, archives: Sequence[Path] = (), mirror: str | None = None
) -> tuple[list[ListStatus], list[str]]:
    """What is there afterwards, and what is left for the user to do.

    `archives` are files that the user has. `mirror` is the address of a folder that holds the
    archives under their official names; with it, no other address is asked.
    """
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise InputError(f"--mirror: '{mirror}' is no web address. For a file, use --archive.")
    for file in archives:
        if not file.is_file():
            raise InputError(f"--archive: {file} is not a file. For a folder, use --data.")
    try:
        for file in archives:
            _unpack(file, official().archives_of(*track.files), root)
        findings = survey(track, Lists(root))
        wanted = _wanted(findings, root)
        left = [text for archive in wanted if (text := _get(archive, root, mirror))]
    except OSError as error:
        raise InputError(f"{error}. Check the free space and permissions of {root}.") from None
    return survey(track, Lists(root)) if len(left) < len(wanted) else findings, left


def _wanted(findings: list[ListStatus], root: Path) -> list[Archive]:
    """For each list with a problem, its archives that show no sign of being unpacked, else all."""
    wanted = []
    for archives in (official().archives_of(f.file) for f in findings if f.problem):
        wanted += [a for a in archives if not (root / a.into / a.holds).exists()] or archives
    return list(dict.fromkeys(wanted))


def _get(archive: Archive, root: Path, mirror: str | None) -> str | None:
    """Unpack an archive from the data folder or the web, or say what the user must do."""
    if (root / archive.name).is_file():
        _unpack(root / archive.name, [archive], root)
        return None
    urls = [f"{mirror.rstrip('/')}/{archive.name}"] if mirror else archive.urls
    if not urls:
        return f"{archive.name}: {archive.obtain}"
    file = root / WORK / archive.name
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        log.warning("Downloading %s (%s).", archive.name, archive.terms)
        try:
            if not file.exists():
                download(urls, file, archive.md5)
            _unpack(file, [archive], root)
        except (DownloadError, InputError) as error:
            file.unlink(missing_ok=True)
            return f"{archive.name}: {archive.obtain} The download failed: {error}"
        file.unlink()
    return None


def _unpack(file: Path, candidates: list[Archive], root: Path) -> None:
    """Unpack apart and then move, so that an interruption leaves no file half written."""
    if any(a.name == file.name and not has_md5(file, a.md5) for a in candidates):
        raise InputError(f"{file} does not have the official checksum. Download it again.")
    log.warning("Unpacking %s.", file.name)
    (root / WORK).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root / WORK) as name:
        try:
            # A zip takes no filter: it makes no links, and paths that lead outside are skipped.
            shutil.unpack_archive(file, name, filter=None if file.suffix == ".zip" else "data")
        except _DAMAGED as error:
            raise InputError(f"{file} cannot be unpacked ({error}). Download it again.") from None
        for archive in candidates:
            if content := archive.content(Path(name)):
                (root / archive.into).mkdir(exist_ok=True)
                return _move_new(content, root / archive.into)
    raise InputError(
        f"{file} is none of this track's archives, which hold "
        f"{some(a.holds for a in candidates)}. Unpack it into {root} yourself."
    )


def _move_new(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        if not (there := target / entry.name).exists():
            shutil.move(entry, there)
        elif entry.is_dir():
            _move_new(entry, there)
