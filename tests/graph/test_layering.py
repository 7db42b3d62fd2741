"""Imports run one way through the tree, and foreign formats stop at the front ends and the exporters."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest

import anyshape

PACKAGE = Path(anyshape.__file__).parent
FIXTURE = Path(__file__).parents[1] / "runtime/fixtures/format1.ash"


def within(folder, names):
    return [f"_compiler.{folder}.{name}" for name in names.split()]


# In each list, a part may import those before it.
RUNNING = ["_errors", "_interrupts", "_hub", "_native", "_format", "_runtime", "delegate", "_comparing", "_cache"]
RUNNING += ["_pipelines"]
COMMON = [*RUNNING, "_compiler.reporting", "_compiler.collecting", "_compiler.departures"]
COMMON += within("ir", "sizes graph recipes")
TORCH = [*within("frontends.torch", "internals definitions hollow lowering fx capture"), "_compiler.frontends.hub"]
ONNX = within("frontends", "onnx")
PASSES = within("passes", "stages simplify relative_positions unpad state half_state quantize buckets")
EXPORT = ["_compiler.export", "_compiler.passes.delegation"]  # a delegate is handed exported subgraphs
BACK_END = within("backend", "typical indexing kernels layout fuse loops memory codegen toolchain")
DRIVERS = [f"_compiler.{name}" for name in ("notation", "description", "building", "budget", "onnx_shapes", "api")]
USERS = ["_compiler.pipelines", "_compiled_once", "_opening", "_dynamo", "_accelerating"]
USERS += ["anyshape", "onnx_backend", "_cli"]
STAGES = [TORCH, ONNX, [*PASSES, *EXPORT], BACK_END]  # none imports another
ORDER = [*COMMON, *(part for stage in STAGES for part in stage), *DRIVERS, *USERS]

FOREIGN = {
    "torch": [*TORCH, "_dynamo", "_accelerating", "_cli"],
    "sympy": [*TORCH, "_dynamo"],
    "onnx": [*ONNX, "_compiler.export", "onnx_backend", "_cli"],
}
# These handle tensors that a caller has passed, so torch is loaded already.
TAKE_TENSORS = ["_runtime.tensors", "_runtime.complex", "_runtime.mutation"]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix("__init__").rstrip(".") or "anyshape"


MODULES = {name_of(path): path for path in [*PACKAGE.rglob("*.py"), *PACKAGE.glob("*.pyi")]}


def imported_by(statement):
    if isinstance(statement, ast.Import):
        names = [alias.name for alias in statement.names]
    elif isinstance(statement, ast.ImportFrom):
        assert statement.level == 0, "imports are absolute"
        whole = [f"{statement.module}.{alias.name}" for alias in statement.names]
        names = [name if name.removeprefix("anyshape.") in MODULES else statement.module for name in whole]
    else:
        names = []
    return [x.removeprefix("anyshape.") if x.startswith("anyshape") else f"{x.split('.')[0]}:" for x in names]


@cache
def tree_of(module):
    return ast.parse(MODULES[module].read_text())


def imports(module):
    """Those inside functions too. Another package's name ends in a colon."""
    return {name for statement in ast.walk(tree_of(module)) for name in imported_by(statement)}


def part_of(module):
    return next((part for part in ORDER if f"{module}.".startswith(f"{part}.")), None)


def may_import(part, other):
    stages = {number for number, stage in enumerate(STAGES) if part in stage or other in stage}
    return ORDER.index(other) <= ORDER.index(part) and len(stages) <= 1


def test_every_module_has_a_place():
    assert [module for module, path in MODULES.items() if not part_of(module) and len(tree_of(module).body) > 1] == []


def test_imports_run_one_way():
    pairs = [(module, name) for module in MODULES for name in imports(module) if part_of(module) and name in MODULES]
    assert len(pairs) > 1000
    assert [pair for pair in pairs if not may_import(*map(part_of, pair))] == []


def test_no_modules_import_each_other():
    """Within a stage too. Imports for annotations, and those inside functions, do not count."""
    at_top = {module: {name for x in tree_of(module).body for name in imported_by(x)} for module in MODULES}
    TopologicalSorter(at_top).prepare()  # raises CycleError, with the cycle


@pytest.mark.parametrize("package", FOREIGN)
def test_foreign_formats_stop_at_the_door(package):
    users = [module for module in MODULES if f"{package}:" in imports(module)]
    excused = TAKE_TENSORS if package == "torch" else []
    assert users
    assert [module for module in users if part_of(module) not in FOREIGN[package] and module not in excused] == []


@pytest.mark.linux
def test_running_and_inspecting_import_none_of_the_compiler(tmp_path):
    script = """if True:
        import sys
        from anyshape._cli.app import app
        for arguments in (["inspect", sys.argv[1], "--html", sys.argv[2]], ["run", sys.argv[1], sys.argv[3]]):
            assert not app(arguments, standalone_mode=False)
        loaded = {"anyshape._compiler", "torch", "onnx", "sympy"} & set(sys.modules)
        assert not loaded, loaded"""
    page, ids = tmp_path / "page.html", tmp_path / "ids.npy"
    np.save(ids, np.int64([1, 2]))
    subprocess.run([sys.executable, "-c", script, FIXTURE, page, ids], check=True, cwd=tmp_path)
    assert "<polyline" in page.read_text()  # the plot of the memory formula, from a file of the first format
