"""Builds the sdist, and from it a wheel for each platform, whichever one this machine is.

    python scripts/wheels/build.py [--outdir dist] [PLATFORM ...]

zig has each platform's C library. The extension keeps to the stable ABI, so this Python's headers serve for all.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import abi3info

ROOT = Path(__file__).parents[2]
# Each wheel's platform tag, with zig's name for that platform.
PLATFORMS = {
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
    "musllinux_1_2_x86_64": "x86_64-linux-musl",
    "musllinux_1_2_aarch64": "aarch64-linux-musl",
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
}
# Its headers differ by platform. This is the last one with wheels for all the above, and later ones keep its ABI.
NUMPY = "numpy==2.2.6"
NUMPY_HEADERS = "numpy/_core/include"


def python(*arguments: str | Path, **environment: str) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, env=os.environ | environment)


def build_sdist(folder: Path) -> Path:
    python("build", "--quiet", "--no-isolation", "--sdist", "--outdir", folder, ROOT)
    (sdist,) = folder.glob("*.tar.gz")
    return sdist


def python_headers(folder: Path) -> Path:
    headers = Path(shutil.copytree(sysconfig.get_path("include"), folder / "python"))
    shutil.copy(Path(__file__).with_name("pyconfig.h"), headers)
    return headers


def numpy_headers(tag: str, folder: Path) -> Path:
    wanted = ("--platform", tag, "--python-version", "3.11", "--only-binary", ":all:", NUMPY)
    python("pip", "download", "--quiet", "--dest", folder, *wanted)
    (wheel,) = folder.glob("numpy-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(NUMPY_HEADERS)])
    return folder / NUMPY_HEADERS


def write_import_library(folder: Path) -> None:
    """What a Windows extension links with: the names that python3.dll exports."""
    exports = [*(symbol.name for symbol in abi3info.FUNCTIONS), *(f"{symbol.name} DATA" for symbol in abi3info.DATAS)]
    definition = folder / "python3.def"
    definition.write_text("\n".join(["LIBRARY python3.dll", "EXPORTS", *exports, ""]), encoding="ascii")
    python("ziglang", "dlltool", "-m", "i386:x86-64", "-d", definition, "-l", folder / "python3.lib")


def build_wheel(sdist: Path, tag: str, outdir: Path, folder: Path) -> None:
    shutil.unpack_archive(sdist, folder)
    if tag.startswith("win"):
        write_import_library(folder)
    headers = os.pathsep.join(map(str, [python_headers(folder), numpy_headers(tag, folder)]))
    settings = folder / "setup.cfg"
    lines = ["[build_ext]", f"include_dirs={headers}", f"library_dirs={folder}", "[bdist_wheel]", f"plat_name={tag}"]
    settings.write_text("\n".join(lines).replace("%", "%%"), encoding="utf-8")
    source = folder / sdist.name.removesuffix(".tar.gz")
    environment = {"ANYSHAPE_BUILD_FOR": PLATFORMS[tag], "DIST_EXTRA_CONFIG": str(settings)}
    python("build", "--quiet", "--no-isolation", "--wheel", "--outdir", outdir, source, **environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("platforms", nargs="*", metavar="PLATFORM", help=f"by default, all of {', '.join(PLATFORMS)}")
    parser.add_argument("--outdir", type=Path, default=ROOT / "dist")
    options = parser.parse_args()
    for tag in sorted(set(options.platforms) - PLATFORMS.keys()):
        parser.error(f"'{tag}' is none of {', '.join(PLATFORMS)}")
    options.outdir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="anyshape-wheels-") as scratch:
        sdist = build_sdist(Path(scratch))
        shutil.copy(sdist, options.outdir)
        for tag in dict.fromkeys(options.platforms or PLATFORMS):
            build_wheel(sdist, tag, options.outdir, Path(scratch, tag))


if __name__ == "__main__":
    main()
