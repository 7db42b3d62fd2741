"""Where a source file is, apart from the machine that it is on."""

from __future__ import annotations

from pathlib import Path

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def installed_path(file: str) -> Path | None:
    """The path within the folder of installed packages, as in `numpy/lib/npyio.py`, if the file is in one."""
    parts = Path(file).parts
    places = [place for place, part in enumerate(parts[:-1]) if part in _PACKAGE_FOLDERS]
    return Path(*parts[places[-1] + 1 :]) if places else None


def portable_path(file: str) -> str:
    """A name for the file that is the same in any folder: its installed path, or else its last part."""
    installed = installed_path(file)
    return Path(file).name if installed is None else installed.as_posix()
