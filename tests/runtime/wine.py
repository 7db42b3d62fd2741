"""Runs Windows programs under Wine, in the prefix that WINEPREFIX names, or else in build/wine."""

import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from runtime.native import ROOT, Flavour, needs

PREFIX = Path(os.environ.get("WINEPREFIX", ROOT / "build/wine"))
MINGW_GCC = "x86_64-w64-mingw32-gcc"
ZIG_CC = (sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu")
needs_wine = needs("wine", "wineserver", MINGW_GCC)


def launcher(*overrides):
    """The words that go before a Windows program. `overrides` are entries of WINEDLLOVERRIDES."""
    _start_server()
    return (*_environment(*overrides), "wine")


def flavour(compiler=(MINGW_GCC,)):
    """gcc is the default, since zig would first spend minutes building MinGW."""
    return Flavour(compiler, launcher(), libraries=("-municode",), suffix=".exe")


def _environment(*overrides):
    without_downloads = "mscoree,mshtml=d"  # or Wine would offer to fetch Mono and Gecko
    libraries = ";".join((without_downloads, "winemenubuilder.exe=d", *overrides))
    return ("env", f"WINEPREFIX={PREFIX}", "WINEDEBUG=-all", "LC_ALL=C.UTF-8", f"WINEDLLOVERRIDES={libraries}")


def _start_server():
    """Wine's services would otherwise start with each program, and hold its output open for seconds after it."""
    PREFIX.mkdir(parents=True, exist_ok=True)
    detached = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with FileLock(PREFIX / "starting.lock"):
        was_running = subprocess.run([*_environment(), "wineserver", "-p30"], check=False, **detached).returncode
        if not was_running:
            subprocess.run([*_environment(), "wine", "winecfg", "-v", "win10"], check=True, timeout=600, **detached)
