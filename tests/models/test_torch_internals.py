"""PyTorch's private names stay in one module, which is cheap to import."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import anyshape
from anyshape._compiler.frontends.torch import internals

PRIVATE = re.compile(r"(?<!\w)_[a-zA-Z]\w*")
PYTHONS_OWN = {"_GeneratorContextManager", "_asdict", "_exit", "_fields", "_getframe", "_make", "_replace"}


def attributes_and_strings(tree):
    """Leaves out what an object reads of itself, docstrings, and the names of ops, which belong to the op set."""
    skipped = set()
    for node in ast.walk(tree):
        match node:
            case ast.Expr(ast.Constant() as text):
                skipped.add(text)
            case ast.Attribute(ast.Name("self" | "cls" | "aten") | ast.Call(ast.Name("super"))):
                pass
            case ast.Attribute() | ast.Constant(str()) if node not in skipped:
                yield node


def private_names(node):
    return set(PRIVATE.findall(node.attr if isinstance(node, ast.Attribute) else node.value))


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (".".join(filter(None, [getattr(node, "module", ""), alias.name])) for alias in node.names)


def is_internal(path):
    return re.match(r"torch\.(\w+\.)*(_[a-zA-Z]|experimental\b)", path) is not None


KNOWN = {
    *(x for x in [*dir(torch.Tensor), *dir(torch.nn.Module())] if PRIVATE.match(x) and not hasattr(torch.ops.aten, x)),
    *(
        name
        for x in attributes_and_strings(ast.parse(Path(internals.__file__).read_text()))
        for name in private_names(x)
    ),
}


def violations(source):
    """Names that the file defines are its own. Where it uses torch, any other private attribute counts."""
    tree = ast.parse(source)
    found = set(filter(is_internal, imported(tree)))
    uses_torch = any("torch" in path.split(".") for path in imported(tree))
    defined = {*re.findall(r"(?:def |self\.)(_\w+)", source), *PYTHONS_OWN}
    for node in attributes_and_strings(tree):
        is_attribute = isinstance(node, ast.Attribute)
        if is_internal(text := ast.unparse(node) if is_attribute else node.value):
            found.add(text)
        if uses_torch or is_attribute or node.value.isidentifier():
            found |= (private_names(node) & KNOWN) - defined
        if uses_torch and is_attribute:
            found |= private_names(node) - defined
    return found


def test_no_other_module_names_them():
    files = set(Path(anyshape.__file__).parent.rglob("*.py")) - {Path(internals.__file__)}
    found = {str(file): names for file in files if (names := violations(file.read_text(encoding="utf-8")))}
    assert len(files) > 100
    assert not found


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils import _pytree",
        "from torch.fx.experimental.symbolic_shapes import ShapeEnv",
        "import torch; torch.fx.experimental.proxy_tensor",
        "import torch; op._unheard_of",
        "import torch; name == 'torch._refs'",
        "tensor._version",
        "vars(module)['_buffers']",
        "getattr(tensor, '_is_param')",
    ],
)
def test_each_way_to_name_one_is_found(source):
    assert violations(source)


def test_capture_loads_neither_dynamo_nor_sympy():
    script = (
        "import sys, anyshape._compiler.frontends.torch.capture\n"
        "sys.exit('torch._dynamo' in sys.modules or 'sympy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
