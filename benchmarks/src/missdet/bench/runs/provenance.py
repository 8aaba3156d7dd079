"""Which software made a result."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_LIBRARIES = ("missdet", "torch", "torchvision", "timm", "ultralytics", "numpy", "pillow")


@cache
def versions() -> dict[str, str]:
    """Of Python, and of the installed libraries that bear on a stage's weights."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@cache
def commit(file: Path = Path(__file__)) -> str | None:
    """The commit of the checkout that tracks a file, with `-dirty` if tracked files differ."""

    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(file.parent), *words]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        git("ls-files", "--error-unmatch", file.name)  # an environment may lie in another checkout
        dirty = git("status", "--porcelain", "--untracked-files=no")
        return git("rev-parse", "HEAD") + ("-dirty" if dirty else "")
    except (OSError, subprocess.CalledProcessError):
        return None
