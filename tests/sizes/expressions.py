"""Seeded random expressions, each of which can be built as sizes, as Python integers or as z3 terms."""

import operator
import random

import z3

from anyshape._compiler.ir.sizes import ON_NUMBERS, Interpreter, eq, maximum, minimum, select, size

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
ORDER = {"<": operator.lt, "<=": operator.le}
AS_INTEGERS = {
    **ARITHMETIC,
    **ORDER,
    "int": int,
    "min": min,
    "max": max,
    "==": operator.eq,
    "not": operator.not_,
    "and": operator.and_,
    "or": operator.or_,
    "if": lambda cond, a, b: a if cond else b,
}
AS_SIZES = AS_INTEGERS | {"int": size, "min": minimum, "max": maximum, "==": eq, "not": operator.invert, "if": select}


def z3_floor_div(a, b):
    return z3.If(b > 0, a / b, -a / -b)


AS_Z3 = AS_INTEGERS | {
    "int": z3.IntVal,
    "//": z3_floor_div,
    "%": lambda a, b: a - b * z3_floor_div(a, b),
    "min": lambda a, b: z3.If(a < b, a, b),
    "max": lambda a, b: z3.If(a < b, b, a),
    "not": z3.Not,
    "and": z3.And,
    "or": z3.Or,
    "if": z3.If,
}


def to_z3(expr):
    shared = {"int": "int", "floordiv": "//", "min": "min", "max": "max", "select": "if"}
    operations = {**ON_NUMBERS, **{name: AS_Z3[key] for name, key in shared.items()}}
    operations |= {"all": lambda *conds: z3.And(True, *conds), "any": lambda *conds: z3.Or(False, *conds)}
    return Interpreter(operations, lambda symbol: z3.Int(symbol.name))(expr)


def build(tree, operations, values):
    if isinstance(tree, str):
        return values[tree]
    if isinstance(tree, int):
        return operations["int"](tree)
    return operations[tree[0]](*(build(part, operations, values) for part in tree[1:]))


class Trees:
    """With `linear`, one side of every product and every divisor is a number, so that z3 can decide the result."""

    def __init__(self, seed, names="abc", *, linear=False):
        self.rng, self.names, self.linear = random.Random(seed), names, linear

    def integer(self, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.1:
            return rng.choice(self.names) if rng.random() < 0.7 else rng.randint(-3, 6)
        op = rng.choice(["+", "+", "-", "-", "*", "*", "//", "//", "%", "min", "max", "if"])
        if op == "if":
            return op, self.condition(depth - 1), self.integer(depth - 1), self.integer(depth - 1)
        if op in ("*", "//", "%") and (self.linear or rng.random() < 0.5):
            return op, self.integer(depth - 1), rng.choice([-3, -1, 2, 2, 3, 4, 6, 8])
        return op, self.integer(depth - 1), self.integer(depth - 1)

    def condition(self, depth):
        op = self.rng.choice(["<", "<=", "<=", "==", *(["not", "and", "or"] if depth else [])])
        if op in ("not", "and", "or"):
            return op, *(self.condition(depth - 1) for _ in range(1 if op == "not" else 2))
        return op, self.integer(depth), self.integer(max(depth - 1, 0))
