"""Installs the package as users do, in environments that hold nothing else."""

import shutil
import sys

import pytest

from runtime import samples
from runtime.native import ROOT, execute, needs

pytestmark = [pytest.mark.slow, needs("git")]

RUN = """if True:
    import importlib.util, sys, anyshape
    assert anyshape.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
    print(anyshape.load(sys.argv[1])([[1] * 16])[0, 0])"""
COMPILE = """if True:
    import anyshape, numpy, onnx.parser
    text = '<ir_version: 10, opset_import: ["": 20]> g (float[n, 2] x) => (float[n, n] y) {'
    model = anyshape.compile(onnx.parser.parse_model(text + "t = Transpose(x) y = MatMul(x, t) }"))
    print(model(numpy.float32([[1, 2]])))"""


@pytest.fixture
def checkout(tmp_path):
    """A repository of the files that git would keep, so that nothing built or ignored can help."""
    copy = tmp_path / "checkout"
    for name in execute("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).decode().split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in [("init",), ("add", "."), (*identity, "commit", "-m", "Everything")]:
        execute("git", *command, cwd=copy)
    return copy


def environment_with(requirement, folder):
    execute(sys.executable, "-m", "venv", "--without-pip", folder)
    execute(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile", requirement)
    return lambda *arguments: execute(folder / "bin/python", "-I", *arguments, cwd=folder).decode()


def test_a_wheel_built_from_the_sdist_runs_and_compiles(checkout, tmp_path):
    execute(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", checkout)
    shutil.rmtree(checkout)
    (wheel,) = (tmp_path / "dist").glob("*-abi3-*.whl")
    python = environment_with(f"{wheel}[onnx]", tmp_path / "venv")
    assert python("-c", RUN, samples.scale()) == "2.0\n"
    assert python("-c", COMPILE) == "[[5.]]\n"
    assert "f32[b, 16]" in python(tmp_path / "venv/bin/anyshape", "inspect", samples.scale())


def test_a_git_url_installs_a_runtime_that_needs_numpy_only(checkout, tmp_path):
    python = environment_with(f"git+{checkout.as_uri()}", tmp_path / "venv")
    shutil.rmtree(checkout)
    assert python("-c", RUN, samples.scale()) == "2.0\n"
    packages = {path.name.partition("-")[0] for path in (tmp_path / "venv").glob("lib/*/site-packages/*.dist-info")}
    assert packages == {"anyshape", "numpy"}
