"""Builds each wheel, audits it, and installs it in each Python that can run here. `make test-wheels` runs these."""

import functools
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from models import catalog
from runtime import cases
from runtime.native import ROOT, execute, needs, new_folder
from wheels import preparing, pythons

pytestmark = [pytest.mark.slow, pytest.mark.linux]

SCRIPT = ROOT / "scripts/wheels/build.py"
PLATFORMS = [
    "manylinux_2_17_x86_64", "manylinux_2_17_aarch64", "musllinux_1_2_x86_64", "musllinux_1_2_aarch64", "win_amd64",
    "macosx_11_0_arm64",
]  # fmt: skip
WINDOWS = "windows-x86-64-avx2"


@functools.cache
def wheel(platform):
    execute(sys.executable, SCRIPT, "--outdir", folder := new_folder(), platform, timeout=1800)
    (path,) = folder.glob(f"anyshape-*-cp311-abi3-{platform}.whl")
    return path


def extension(platform):
    with zipfile.ZipFile(wheel(platform)) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith((".so", ".pyd", ".lib", ".pdb"))]
        return archive.extract(name, new_folder())


@functools.cache
def checks():
    preparing.prepare(folder := new_folder(), ["arm64", WINDOWS])
    return folder


def check(python, *names, folder=None):
    report = python.run("-m", "pytest", *(f"check_{name}.py" for name in names), cwd=folder or checks())
    assert re.search(r"^\d+ passed(, \d+ warnings?)? in ", report, re.MULTILINE), report


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_wheel_keeps_to_the_stable_abi(platform):
    execute(sys.executable, "-m", "abi3audit", "--strict", wheel(platform))
    assert extension(platform).endswith("_native.pyd" if platform == "win_amd64" else "_native.abi3.so")


@pytest.mark.parametrize("platform", [name for name in PLATFORMS if "manylinux" in name])
def test_a_manylinux_wheel_needs_no_more_than_its_tag_says(platform):
    report = " ".join(execute(sys.executable, "-m", "auditwheel", "show", wheel(platform)).decode().split())
    assert f'is consistent with the following platform tag: "{platform}"' in report


@pytest.mark.parametrize("platform", [name for name in PLATFORMS if name != "win_amd64"])
def test_the_maths_library_is_the_systems(platform):
    """zig may link its own forms, which are less exact. The extension is stripped, so a name in it is an import."""
    contents = Path(extension(platform)).read_bytes()
    assert [name for name in ("log2", "exp", "sin", "fmod") if f"{name}\0".encode() not in contents] == []


def test_on_this_machine():
    python, path = pythons.this_machine(), wheel("manylinux_2_17_x86_64")
    python.install(f"{path}[onnx,pipeline]", "pytest")
    check(python, "running", "compiling", "commands")


@needs("micromamba", "qemu-aarch64")
def test_on_arm64_with_the_oldest_glibc():
    python = pythons.arm64_with_old_glibc()
    python.install(f"{wheel('manylinux_2_17_aarch64')}[onnx]", "pytest")
    pythons.emulate_zig(python)
    check(python, "running", "compiling")


@needs("apt-get", "musl-gcc")
def test_on_musl():
    python, numpy = pythons.musl(), "numpy==1.26.4"  # the newest needs a later musl than Debian's
    python.install(wheel("musllinux_1_2_x86_64"), numpy, "pytest")
    check(python, "running")


@needs("apt-get", "qemu-aarch64")
def test_musl_for_arm64_has_all_that_the_extension_needs_besides_python():
    command = ["qemu-aarch64", pythons.arm64_musl_loader(), "--list", extension("musllinux_1_2_aarch64")]
    complaints = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert complaints
    assert [line for line in complaints if not re.search(r": _?Py\w+: symbol not found$", line)] == []


@needs("micromamba", "wine")
def test_on_windows():
    python = pythons.windows()
    python.install(f"{wheel('win_amd64')}[torch,onnx,pipeline]", "pytest")
    check(python, "running", "compiling", "commands", "modules")


@needs("micromamba", "wine")
def test_the_cases_on_windows():
    python, folder = pythons.windows(), Path(shutil.copytree(checks(), new_folder() / "checks"))
    for name in catalog.CASES:
        shutil.copy(cases.build(name, WINDOWS), folder / f"files/{name}.ash")
        preparing.write_calls(catalog.load(name), folder / f"files/{name}.calls")
    python.install(wheel("win_amd64"), "pytest")
    check(python, "running", folder=folder)
