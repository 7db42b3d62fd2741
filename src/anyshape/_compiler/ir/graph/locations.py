"""Where a source file is, apart from the machine that it is on."""

from __future__ import annotations

from pathlib import Path

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def installed_path(file: str) -> Path | None:
    """The path within the folder of installed packages, as in `numpy/lib/npyio.py`, if the file is in one."""
    parts = Path(file).parts
    places = [place for place, part in enumerate(parts[:-1]) if part in _PACKAGE_FOLDERS]
    return Path(*parts[places[-1] + 1 :]) if places else None
