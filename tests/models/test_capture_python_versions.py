"""What differs between versions of Python is traced as the running one does it. `make test-python` runs the newest."""

import _ast
import ast
import importlib.util
import itertools
import math
import random
import sys
import textwrap

import numpy as np
import pytest
import torch

from anyshape import CompileError, InputError
from anyshape._compiler.frontends.torch.capture import bytecode
from anyshape._compiler.frontends.torch.capture.python import comparisons, operations, source
from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter
from models.evaluated import check, rows, traced

IMPORTS = "import copy, dataclasses, functools, itertools, math, typing, uuid\nimport torch\n"
CALLS = rows(4, 1, 2, 7, 70)


def defined(text, folder):
    """The `model` in a file of its own, since older versions cannot parse the text."""
    path = folder / "versioned.py"
    path.write_text(IMPORTS + textwrap.dedent(text))
    spec = importlib.util.spec_from_file_location("versioned", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.model


def cases(table):
    """Those that the running version has."""
    chosen = {name: text for name, (minor, text) in table.items() if sys.version_info >= (3, minor)}
    return pytest.mark.parametrize("text", chosen.values(), ids=chosen)


def lambda_of(expression):
    return f"model = lambda x: {expression}"


AT_ANY_SIZE = {
    "a type statement": (12, """
        def model(x):
            type Rows[T] = list[T] | Later
            type Later = torch.Tensor
            total = x[0] * 0
            for row in x:
                type Row = Undefined
                total = total + row
            return total * isinstance(x, Later.__value__) * len(Rows.__type_params__)
        """),
    "type parameters": (12, """
        T = None
        class Box[V]:
            def get[W](self, x: W) -> W:
                return x * len(V.__name__ + W.__name__)
        def model[U](x: U):
            count = 0
            def inner[T: (int, Undefined), *Ts, **P](y: T, default=T):
                nonlocal count
                count += len(y)
                return y * len(T.__name__ + Ts.__name__) * (default is None)
            return Box[int]().get(inner(x)) + count + len(inner.__type_params__)
        """),
    "defaults of type parameters": (13, """
        def model(x):
            def inner[T = float]():
                return T.__default__(len(x))
            return x * inner()
        """),
    "is_integer": (12, lambda_of("x * len(x).is_integer() + (len(x) > 2).is_integer() + (len(x) / 2).is_integer()")),
    "no is_integer": (11, lambda_of("x * hasattr(len(x), 'is_integer')")),
    "nested f-strings": (12, lambda_of("""x * {f"{"a"}{len(x)}": 2}[f"a{f"{len(x)}"}"]""")),
    "template strings": (14, """
        def model(x):
            template = t"rows {len(x)!r:>{3}} of {x * 2}"
            count, scaled = template.interpolations
            same = (count.expression, count.conversion, count.format_spec) == ("len(x)", "r", ">3")
            return scaled.value * count.value * same + len(template.strings[1])
        """),
    "deferred annotations": (14, """
        @dataclasses.dataclass
        class Held:
            rows: Undefined
        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x: Undefined):
                return x * 2
        def model(x: Undefined) -> Undefined:
            def inner(y: Undefined):
                return Held([row + 1 for row in y])
            return torch.stack(inner(Twice.apply(x)).rows)
        """),
    "except without parentheses": (14, """
        def model(x):
            try:
                return x[3]
            except KeyError, IndexError:
                return x[0]
        """),
    "batched": (12, lambda_of("torch.stack([torch.stack(part).sum(0) for part in itertools.batched(x, 3)])")),
    "batched sizes": (12, lambda_of("torch.cat([x[p[0] : p[-1] + 1] for p in itertools.batched(range(len(x)), 2)])")),
    "sumprod": (12, lambda_of("math.sumprod(x.shape, (3, 1)) + math.sumprod(x, x)")),
    "strict map": (14, lambda_of("torch.stack(list(map(torch.add, x, x * 2, strict=True)))")),
    "reduce with a keyword": (14, lambda_of("functools.reduce(torch.add, x, initial=x[0] * 5)")),
    "copy.replace": (13, """
        @dataclasses.dataclass
        class Held:
            x: torch.Tensor
            count: int
        def model(x):
            held = copy.replace(Held(x, 1), count=len(x))
            if len(x) > 2:
                held.count += 1
            return held.x * held.count
        """),
    "NotImplemented as a bool": (11, """
        def model(x):
            try:
                return x * 2 if NotImplemented else x
            except TypeError:
                return x * 3
        """),
    "a partial in a class": (11, """
        class Holder:
            count = functools.partial(lambda *args: len(args) + args[-1])
        model = lambda x: x * Holder().count(len(x))
        """),
    "placeholders": (14, lambda_of("functools.partial(torch.sub, functools.Placeholder, len(x))(x)")),
    "locals": (11, """
        def outer(enclosed):
            def model(x):
                n = len(x)
                for row in x:
                    if row[0] > 100:
                        return row * enclosed
                first = locals()
                later = 2
                first["added"] = 3
                return x * locals()["n"] + len(vars()) + 10 * len(first) + 100 * len(dir())
            return model
        model = outer(5)
        """),
    "locals in a loop": (11, """
        def scaled(row, n, **others):
            return row * n
        def model(x):
            n, total = len(x), torch.zeros(3)
            for row in x:
                total = total + scaled(**locals())
            return total
        """),
    "locals in a comprehension": (11, """
        def model(x):
            n = len(x)
            return x * sum([locals().get(name, 0) for name in ("n", "m")])
        """),
    "eval": (11, lambda_of("""eval("x * len(x)") + eval(" math.pi")""")),
    "a native comprehension": (11, """
        def parts(x):
            yield x * all(n > 0 for n in x.shape) * any([len(x) > 2]) + len(tuple(n for n in x.shape))
        model = lambda x: next(parts(x))
        """),
}  # fmt: skip


@cases(AT_ANY_SIZE)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_at_any_size(text, tmp_path):
    check(defined(text, tmp_path), CALLS, ["n 3"], {"n": (1, 100)})  # too many to compile for each


FOR_EACH_SIZE = {
    "slices as keys": (12, """
        table = {slice(2): [5], (0, slice(1)): [7]}
        def model(x):
            made = {slice(len(x)): 3}
            return x * table.get(slice(len(x)), [1])[0] + made.get(slice(4), 0) + ((0, slice(len(x))) in table)
        """),
    "a list under a slice": (12, """
        table = {slice(2): [0]}
        def model(x):
            table[:2][0] += 1
            return x * table[:2][0]
        """),
    "sumprod": (12, lambda_of("x + math.sumprod([1e17, len(x), -1e17], [1.0, 0.5, 1.0])")),
    "fma": (13, lambda_of("x + 1e17 * math.fma(0.1, len(x), -0.1 * len(x))")),
    "a modular power": (14, lambda_of("x * pow(2, len(x), 5)")),
}  # fmt: skip


@cases(FOR_EACH_SIZE)
def test_for_each_size(text, tmp_path):
    model, eager = defined(text, tmp_path), defined(text, tmp_path)
    compiled = traced(model, (CALLS[0],), ["n 3"], {"n": (1, 7)})
    for x in CALLS[:-1]:
        torch.testing.assert_close(compiled(x), eager(x))


REFUSED = {
    "a lazy variable": (12, """
        def model(x):
            '''reads the variable 'n' '''
            n = len(x)
            type Kind = int if n > 2 else float
            return x * Kind.__value__(1.5)
        """),
    "exec": (11, """
        def model(x):
            '''exec.. runs code on the variables of its caller'''
            exec("x = x * 2")
            return x
        """),
    "uuid7": (14, """
        def model(x):
            '''what uuid7.. gives'''
            return x * (uuid.uuid7().int % 2)
        """),
    "an error that a stand-in causes in a library": (11, """
        import json
        def model(x):
            '''too many values'''
            try:
                return x * len(json.dumps(len(x)))
            except TypeError:
                return x
        """),
}  # fmt: skip


@cases(REFUSED)
def test_refused_by_name(text, tmp_path):
    model = defined(text, tmp_path)
    with pytest.raises(CompileError, match=model.__doc__.strip()):
        traced(model, (CALLS[0],), ["n 3"])


@cases(
    {
        "batched": (13, lambda_of("torch.stack([a + b for a, b in itertools.batched(x, 2, strict=True)])")),
        "map": (14, lambda_of("torch.stack(list(map(torch.add, x, x[:4], strict=True)))")),
        "zip": (11, lambda_of("torch.stack([a + b for a, b in zip(x, x[:4], strict=True)])")),
    }
)
def test_strict_iterators_check_their_lengths(text, tmp_path):
    with pytest.raises(InputError):
        check(defined(text, tmp_path), rows(4, 2), ["n 3"])(*rows(7))


def doubles(*numbers):
    return torch.tensor(numbers, dtype=torch.float64)


def same_bits(got, wanted):
    return [repr(float(x)) for x in got] == [repr(float(x)) for x in wanted]


def test_sum_of_any_number_of_floats():
    def model(x):
        return doubles(sum(x.tolist()), sum((v / 3 for v in x.tolist()), 0.1), sum([1, *x.tolist(), len(x)]))

    compiled = traced(model, (doubles(1.5, 2.5),), ["n"])
    for numbers in ([0.1] * 10, [1e100, 1.0, -1e100], [1.0], [math.inf, 1.0], [1e308] * 3, [1e16, 1, 1, 1]):
        assert same_bits(compiled(doubles(*numbers)), model(doubles(*numbers)))


@pytest.mark.parametrize("seed", range(4))
def test_sum_of_mixed_numbers(seed):
    kinds = [float] * 6 + [int, int, bool, np.float64, lambda v: complex(v, -v / 3)]
    draw = random.Random(seed)
    mixes = [[draw.choice(kinds) for _ in range(6)] for _ in range(12)]
    mixes = [mix for mix in mixes if not (np.float64 in mix and kinds[-1] in mix)]

    def model(x):
        totals = [sum([kind(v) for kind, v in zip(mix[1:], x[1:].tolist())], mix[0](x[0].item())) for mix in mixes]
        return doubles(*[part for z in totals for part in ((z.real, z.imag) if isinstance(z, complex) else (z,))])

    compiled = traced(model, (doubles(*range(6)) + 0.5,), ["6"])
    for _ in range(10):
        x = doubles(*(draw.uniform(-1, 1) * 10 ** draw.randrange(16) for _ in range(6)))
        assert same_bits(compiled(x), model(x))


def test_a_real_number_beside_a_complex_one():
    def model(x):
        v = x.item()
        results = [v + complex(1, -0.0), v - complex(1, 0.0), v * complex(math.inf, 1), complex(v, math.inf) * 2]
        return doubles(*[part for z in results for part in (z.real, z.imag)])

    assert same_bits(traced(model, (doubles(1.5),), ["1"])(doubles(-2.0)), model(doubles(-2.0)))


@pytest.mark.parametrize("edit", ["x[:2] * 4", "x[:1] * 3", "x[:2] + 3"])
def test_a_file_that_was_edited_after_its_import_is_not_believed(edit, tmp_path):
    model = defined("def model(x):\n    return x[:2] * 3", tmp_path)
    defined(f"def model(x):\n    return {edit}  ", tmp_path)
    assert source.definition_of(model) is None


def test_bytecode_reads_the_same_in_every_version():
    text = """if True:
        def function(a, b):
            try:
                print(type(a), b, len(a), other, torch.cat(*a), torch.nn.relu(a), torch.sum, b(a))
            except (errors.Own, KeyError):
                return any(x for x in a)
            except:
                return 0
        """
    exec(text, names := {})
    code = names["function"].__code__
    called = {(name, path) for name, paths in bytecode.only_called(code).items() for path in paths}
    assert called == {*((name, "") for name in ("print", "type", "len", "any")), ("torch", "cat"), ("torch", "nn.relu")}
    assert bytecode.caught_by(code) == (Exception, KeyError, BaseException)
    assert [load.value for load in bytecode.given_to_type(code)] == ["a"]
    returns = [lambda: 0, lambda: None, lambda: 1, lambda a: a]
    assert [bytecode.may_return_true(x.__code__) for x in returns] == [False, False, True, True]


# Those that are read as a part of another node.
PARTS = """
    Starred Load Store Del And Or Not Is IsNot In NotIn comprehension ExceptHandler arguments arg keyword alias withitem
    match_case MatchValue MatchSingleton MatchSequence MatchMapping MatchClass MatchStar MatchAs MatchOr
    TypeVar ParamSpec TypeVarTuple"""
# No function that is interpreted can hold these.
ELSEWHERE = "Module Interactive Expression FunctionType TypeIgnore AsyncFor AsyncWith"
FIELDS = """
    annotation arg args argtypes asname attr bases body bound cases cause cls comparators context_expr conversion ctx
    decorator_list default_value defaults elt elts exc finalbody format_spec func generators guard handlers id ifs
    is_async items iter key keys keywords kind kw_defaults kwarg kwd_attrs kwd_patterns kwonlyargs left level lineno
    lower module msg name names op operand ops optional_vars orelse pattern patterns posonlyargs rest returns right
    simple slice step str subject tag target targets test type type_comment type_ignores type_params upper value values
    vararg"""


def node_classes():
    kinds = [kind for kind in vars(_ast).values() if isinstance(kind, type) and issubclass(kind, ast.AST)]
    return [kind for kind in kinds if not any(other.__base__ is kind for other in kinds)]


def test_every_node_of_this_version_is_handled():
    operators = {*operations._BINARY, *operations._UNARY, *comparisons._COMPARISONS}
    others = [kind.__name__ for kind in node_classes() if kind not in (*operators, *source._NOT_INTERPRETED)]
    assert {name for name in others if not hasattr(Interpreter, f"_{name}")} <= {*PARTS.split(), *ELSEWHERE.split()}
    assert set(itertools.chain.from_iterable(kind._fields for kind in node_classes())) <= set(FIELDS.split())
    assert len(others) > 70


@pytest.mark.parametrize("name", ["Return", "BinOp"])
def test_syntax_that_the_tracer_does_not_know_is_refused_by_name(name, monkeypatch):
    def model(x):
        return x * 2

    monkeypatch.delattr(next(base for base in Interpreter.__mro__ if f"_{name}" in vars(base)), f"_{name}")
    with pytest.raises(CompileError, match=rf"(?s)syntax that cannot be traced \(ast.{name}\).*return x \* 2"):
        traced(model, (CALLS[0],))
