"""What sizes cost: the prover's steps when compiling, and the multiplications in generated code."""

import importlib
import re

import pytest

from anyshape._compiler.backend.codegen.sizes import Sizes
from anyshape._compiler.backend.codegen.writer import Writer
from anyshape._compiler.ir.sizes import Symbol, evaluate, maximum, minimum, product, size

bounds = importlib.import_module("anyshape._compiler.ir.sizes.bounds")


def test_a_product_of_sums_is_not_multiplied_out_in_c():
    symbols = [Symbol(name, 0, 100) for name in "abcdef"]
    volume = product(size(symbol) + 2 * place + 1 for place, symbol in enumerate(symbols))
    assert len(volume.terms) == 64
    writer = Writer()
    sizes = Sizes(writer)
    result = sizes.text(volume)
    code = "\n".join(re.sub(r"\s*const int64_t ", "", line) for line in writer.lines)
    assert code.count("*") <= 3 * len(symbols)
    point = dict(zip(symbols, [3, 100, 0, 17, 1, 58]))
    variables = {sizes.name(symbol): value for symbol, value in point.items()}
    exec(code, variables)
    assert variables[result] == evaluate(volume, point)


@pytest.fixture
def eliminations(monkeypatch):
    made, eliminate = [], bounds._eliminations
    monkeypatch.setattr(bounds, "_eliminations", lambda *arguments: made.append(arguments) or eliminate(*arguments))
    return made


def test_a_false_claim_is_refuted_at_a_point_without_a_search(eliminations):
    h, w = (size(Symbol(name, 1, 4096)) for name in ("height_of_this_test", "width_of_this_test"))
    a, b = minimum((h + 6) // 7 * 7, w) * ((w + 1) // 2), maximum(h // 4, (w + 2) // 3) * h
    eliminations.clear()
    claim = a >= b
    assert not claim.proved and not claim.refuted
    assert eliminations == []
    assert ((h + 6) // 7 * 7 * w >= h * w).proved
    assert eliminations


def test_a_true_claim_stops_at_its_first_proof(eliminations):
    h, w = (size(Symbol(name, 1, 4096)) for name in ("height_of_that_test", "width_of_that_test"))
    area = ((h + 1) // 2 + 3) * ((w + 6) // 7) + maximum(h // 4, w)
    assert bounds.never_negative(area)
    assert area not in [arguments[0] for arguments in eliminations]
