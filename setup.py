"""Builds the runtime's Python extension. Everything else is declared in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FOLDERS = [Path("src/anyshape/_runtime/native"), Path("src/anyshape/_runtime/binding")]
LINK_FLAGS = {
    "linux": ["-lm", "-ldl", "-lpthread"],
    "macos": ["-undefined", "dynamic_lookup"],
    "windows": ["-lpython3"],
}


def files(pattern: str) -> list[str]:
    return sorted(str(path) for folder in FOLDERS for path in folder.glob(pattern))


def zig_target() -> str | None:
    """What zig builds for, or None where the system's compiler is used. MSVC lacks the GNU C that the runtime uses."""
    if target := os.environ.get("ANYSHAPE_BUILD_FOR"):  # as scripts/wheels.py sets it
        return target
    if sys.platform == "win32":
        return "native-windows-gnu"
    if sys.platform == "darwin":
        return "native-macos.11.0"
    command = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
    return None if shutil.which(shlex.split(command)[0]) else "native"


TARGET = zig_target()
SYSTEM = next((system for system in LINK_FLAGS if system in (TARGET or "")), "linux")


class BuildWithZig(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + (".pyd" if SYSTEM == "windows" else ".abi3.so")

    def build_extension(self, ext: Extension) -> None:
        installed = Path(self.get_ext_fullpath(ext.name))
        built = Path(self.build_temp, installed.name)  # apart, since the linker leaves other files beside it
        for path in (installed, built):
            path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "ziglang", "cc", "-target", TARGET, "-mcpu=baseline", "-shared", "-s"]
        # The command's own folders go first, so that those given for another platform hide this one's.
        command += [f"-I{folder}" for folder in (*self.include_dirs, *ext.include_dirs)]
        command += [f"-L{folder}" for folder in self.library_dirs if SYSTEM == "windows" and Path(folder).is_dir()]
        command += [f"-D{name}={value}" for name, value in ext.define_macros]
        subprocess.run([*command, *ext.extra_compile_args, *ext.sources, *ext.extra_link_args, "-o", built], check=True)
        shutil.copy(built, installed)


setup(
    setup_requires=["ziglang>=0.17,<0.18"] if TARGET else [],
    cmdclass={"build_ext": BuildWithZig} if TARGET else {},
    ext_modules=[
        Extension(
            "anyshape._native",
            sources=files("*.c"),
            depends=files("*.h"),
            include_dirs=[str(FOLDERS[0]), numpy.get_include()],
            define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", "1"), ("ASH_API", "")],
            extra_compile_args=["-std=c11", "-O2", "-g0", "-fvisibility=hidden"],
            extra_link_args=LINK_FLAGS[SYSTEM],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
