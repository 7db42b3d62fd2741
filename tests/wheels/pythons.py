"""Pythons of the platforms that a Debian 12 machine for x86-64 can run. They are kept in the user's cache folder."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from runtime import wine
from runtime.native import execute

HOME = platformdirs.user_cache_path("anyshape-tests")
# Programs in Rust, such as tokenizers, import this function, which Wine 8 lacks.
_RANDOM_BYTES = b"""#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, (ULONG)count); }"""


@dataclass(frozen=True)
class Python:
    command: tuple
    packages: Path
    platform: str
    """As uv names it. pip would choose a foreign platform's dependencies by the markers of this one."""
    version: str

    def install(self, *requirements):
        where = ("--target", self.packages, "--python-platform", self.platform, "--python-version", self.version)
        options = ("--only-binary=:all:", "--reinstall-package=anyshape")
        execute(sys.executable, "-m", "uv", "pip", "install", *where, *options, *requirements)

    def run(self, *arguments, cwd=None):
        return execute(*self.command, "-I", *arguments, cwd=cwd, input=b"", timeout=1800).decode()


def made_once(name, make):
    folder = HOME / name
    if not (folder / ".ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        (folder / ".ready").touch()
    return folder


def from_conda_forge(name, platform, *packages):
    options = ("--yes", "--platform", platform, "--override-channels", "--channel", "conda-forge")
    return made_once(name, lambda folder: execute("micromamba", "create", "--prefix", folder, *options, *packages))


def debian(folder, kind, architecture, *command):
    """Runs apt-get in `folder` with lists of its own, so that the machine's settings stay as they are."""
    listed = execute("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Release: bookworm")
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    (folder / "sources.list").write_text(f"{kind} {listed.decode().split()[0]} bookworm main\n")
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list", "Dir::Etc::SourceParts": os.devnull, "Dir::Cache": folder,
        "Dir::State::Lists": folder / "lists", "APT::Architecture": architecture, "APT::Architectures": architecture,
    }  # fmt: skip
    for words in (["update"], command):
        execute("apt-get", *(f"-o{name}={value}" for name, value in settings.items()), *words, cwd=folder)


def write_script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def this_machine():
    version = "{}.{}".format(*sys.version_info)
    folder = made_once(f"venv-{version}", lambda folder: execute(sys.executable, "-m", "venv", "--without-pip", folder))
    return Python((folder / "bin/python",), folder / f"lib/python{version}/site-packages", "linux", version)


def arm64_with_old_glibc():
    folder = from_conda_forge("arm64", "linux-aarch64", "python=3.13", "sysroot_linux-aarch64=2.17", "libstdcxx")
    command = ("qemu-aarch64", "-L", folder / "aarch64-conda-linux-gnu/sysroot", folder / "bin/python")
    return Python(command, folder / "lib/python3.13/site-packages", "aarch64-manylinux_2_17", "3.13")


def emulate_zig(python):
    """QEMU does not follow a program into those that it starts."""
    zig = python.packages / "ziglang/zig"
    if zig.stat().st_size > 1000:
        zig.replace(zig.with_suffix(".arm64"))
        write_script(zig, 'exec qemu-aarch64 "$0.arm64" "$@"')


def windows():
    """Its folder is named as a user's may be."""
    folder = from_conda_forge("windows é 日本", "win-64", "python=3.12")
    if not (library := folder / "bcryptprimitives.dll").exists():
        execute(wine.MINGW_GCC, "-shared", "-x", "c", "-", "-o", library, input=_RANDOM_BYTES)
    # Each setting avoids a function that Wine 8 lacks: for numpy, for `platform`, and for torch's OpenMP.
    launcher = wine.launcher("ucrtbase=n,b", "propsys=d")
    command = ("env", "KMP_AFFINITY=disabled", *launcher, folder / "python.exe")
    return Python(command, folder / "Lib/site-packages", "x86_64-pc-windows-msvc", "3.12")


def musl():
    """Debian has musl but no Python for it, so one is built from Debian's source, and runs where it was built."""

    def make(folder):
        debian(folder, "deb-src", "amd64", "source", "--download-only", "python3.11", "libffi")
        compiler = folder / "cc"  # musl-gcc alone would name glibc's folders
        write_script(compiler, 'case $1 in *print-multiarch) echo x86_64-linux-musl;; *) musl-gcc "$@";; esac')
        settings = {"CC": str(compiler), "CFLAGS": "-O0", "OPT": "-O0", "PKG_CONFIG": "false"}
        settings |= {"CPPFLAGS": f"-I{folder}/include", "LDFLAGS": f"-L{folder}/lib"}
        for name, goal, options in [
            ("libffi", "install", ["--disable-shared", "--with-pic", "--disable-docs", "--disable-exec-static-tramp"]),
            ("python", "all", ["--disable-test-modules"]),
        ]:
            (source := folder / name).mkdir()
            execute("tar", "--strip-components=1", "-xf", *folder.glob(f"{name}*.orig.tar.gz"), cwd=source)
            configure = ("./configure", "--build=x86_64-linux-musl", f"--prefix={folder}", *options)
            for command in (configure, ("make", goal)):
                execute(*command, cwd=source, env=settings, timeout=1800)

    folder = made_once("musl", make)
    packages = folder / "lib/python3.11/site-packages"
    return Python((folder / "python/python",), packages, "x86_64-unknown-linux-musl", "3.11")


def arm64_musl_loader():
    def make(folder):
        debian(folder, "deb", "arm64", "download", "musl")
        execute("dpkg", "--extract", *folder.glob("musl_*.deb"), folder)

    return made_once("arm64-musl", make) / "lib/aarch64-linux-musl/libc.so"
