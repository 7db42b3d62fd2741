"""Builds the runtime's Python extension. Everything else is declared in pyproject.toml."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup

FOLDERS = [Path("src/anyshape/_runtime/native"), Path("src/anyshape/_runtime/binding")]


def files(pattern: str) -> list[str]:
    return sorted(str(path) for folder in FOLDERS for path in folder.glob(pattern))


def has_c_compiler() -> bool:
    command = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
    return shutil.which(shlex.split(command)[0]) is not None


build_requirements = []
if not has_c_compiler():
    build_requirements.append("ziglang>=0.17,<0.18")
    zig = f"{shlex.quote(sys.executable)} -m ziglang cc -mcpu=baseline"
    os.environ.update(CC=zig, LDSHARED=f"{zig} -shared")

setup(
    setup_requires=build_requirements,
    ext_modules=[
        Extension(
            "anyshape._native",
            sources=files("*.c"),
            depends=files("*.h"),
            include_dirs=[str(FOLDERS[0]), numpy.get_include()],
            define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", None), ("ASH_API", "")],
            extra_compile_args=["-std=c11", "-O2", "-g0", "-fvisibility=hidden"],
            libraries=["m", "dl", "pthread"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
