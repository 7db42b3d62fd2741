"""Random Python programs with state: effects in every kind of place, under branches and loops, with aliasing.

Every value is a small whole number, so eager and compiled results are equal or else one of them is wrong.
`python -m models.programs SEED` prints one.
"""

import random
import sys
import textwrap

PRELUDE = """\
import collections, contextlib, dataclasses, types
import numpy as np
import torch

class Slotted:
    __slots__ = ("value",)

@dataclasses.dataclass
class Box:
    value: object

class Guarded:
    @property
    def value(self):
        return self._value
    @value.setter
    def value(self, new):
        self._value = new

def filled(holder, value):
    holder.value = value
    return holder
"""

# For each place: how code names it, and how it gets its first value.
PLACES = [
    ("self.{n}", "self.{n} = {v}"),
    ("self.{n}", "self.{n} = {v}"),
    ("self.{n}", "Model.{n} = {v}"),
    ("Model.{n}", "Model.{n} = {v}"),
    ("self.child.{n}", "self.child.{n} = {v}"),
    ("self.{n}[1]", "self.{n} = [0, {v}]"),
    ("self.{n}['key']", "self.{n} = {{'key': {v}}}"),
    ("self.{n}['key'][0]", "self.{n} = {{'key': [{v}]}}"),
    ("self.{n}.value", "self.{n} = filled(Slotted(), {v})"),
    ("self.{n}.value", "self.{n} = filled(Guarded(), {v})"),
    ("self.{n}.value", "self.{n} = Box({v})"),
    ("global_{n}", "global_{n} = {v}"),
    ("cell_{n}", "cell_{n} = {v}"),
]

# For each kind of variable: its first values, what reads it, and what changes it. `@` is the variable. Braces hold a
# condition `c`, an int `i`, a vector `v`, some rows `r`, or another variable of the same kind `o`.
KINDS = {
    "count": (
        ["0", "2", "-1"],
        {"i": ["@"], "c": ["@ > 2", "@ % 2"]},
        ["@ += 1", "@ = {i}", "@ = (@ + {i}) % 5", "@ = max(@, {i})", "@ = {o}"],
    ),
    "flag": (["False", "True"], {"c": ["@", "not @"], "i": ["int(@)"]}, ["@ = True", "@ = not @", "@ = bool({c})"]),
    "level": (
        ["0", "1.0"],
        {"v": ["x[0] * 0 + @"], "c": ["@ > 3"]},
        ["@ = max(@, ({v}).max().item())", "@ = 0", "@ += 1"],
    ),
    "phase": (["'a'"], {"c": ["@ == 'a'"], "i": ["len(@)"]}, ["@ = 'bb'", "@ = 'a'", "@ = 'ccc' if {c} else @"]),
    "vector": (
        ["torch.zeros(2)", "torch.ones(2)"],
        {"v": ["@", "@", "@.flip(0)"], "c": ["@.sum() > 2"], "i": ["int(@[0])"]},
        [
            "@ += ({v}) % 3",
            "@ = ({v}) % 7",
            "@ = {o}",
            "@.copy_(({v}) % 5)",
            "@[0] = {i}",
            "@ = (@ + {v}) % 9",
            "@.zero_()",
            "@, {o} = {o}, @",
        ],
    ),
    "optional": (
        ["None"],
        {"v": ["(x[0] if @ is None else @)"], "c": ["@ is None"]},
        ["@ = None", "@ = ({v}) * 1", "@ = {o}", "if @ is not None: @ += 1", "if @ is None: @ = x.sum(0)"],
    ),
    "rows": (
        ["torch.zeros(0, 2)", "torch.ones(1, 2)"],
        {"r": ["@[-4:]"], "v": ["@.sum(0)"], "i": ["len(@)"]},
        ["@ = torch.cat([@, {r}])", "@ = torch.cat([@, {r}])[-3:]", "@ = ({r}) * 2", "@ = @[:0]", "@ = @[1:]"],
    ),
    "table": (
        ["torch.arange(2.0)", "torch.zeros(0)"],
        {"v": ["@[: len(x)].sum().expand(2)", "@[: len(x)].sum().expand(2)"], "i": ["len(@)"]},
        [
            "if len(@) < len(x): @ = torch.arange(len(x)).float()",
            "if len(@) < len(x): @ = torch.arange(len(x)) + 1.0 * len(x)",
        ],
    ),
    "list": (
        ["[]", "[torch.ones(2)]"],
        {"i": ["len(@)"], "v": ["sum(@, x[0])", "(@[-1] if @ else x[0])"], "r": ["torch.stack(@ + [x[0]])"]},
        ["@.append(({v}) % 5)", "@.append(({v}) % 5)", "@.clear()", "@ = []", "@ = @[-2:]", "if len(@) > 1: @.pop(0)"],
    ),
    "deque": (
        ["collections.deque(maxlen=2)"],
        {"i": ["len(@)", "sum(@)"]},
        ["@.append({i})", "@.appendleft(1)", "@.clear()"],
    ),
    "dict": (
        ["{}", "{'a': 1}"],
        {"i": ["@.get('a', 0)", "len(@)"], "c": ["'b' in @"]},
        ["@['a'] = {i}", "@.setdefault('b', 3)", "@.pop('a', None)", "@ = dict(@, b=1)"],
    ),
    "object": (
        ["None"],
        {"i": ["(@.value if @ else 0)"]},
        ["@ = Box({i})", "if @: @.value += 1", "@ = {o}", "@ = None"],
    ),
    "array": (["np.zeros(2)"], {"i": ["int(@[0])"]}, ["@[0] = 1", "@ += 1"]),
}
WEIGHTS = {"vector": 4, "count": 3, "array": 0.2}

STATELESS = {
    "c": ["len(x) > 2", "len(x) % 2", "len(x) == 1", "x.sum() > 0", "x[0, 0] > 1"],
    "i": ["len(x)", "1", "int(x[0, 0])", "len(x) % 3"],
    "v": ["x.sum(0)", "x[0] * 1", "x[-1] + 1", "out * 1"],
    "r": ["x * 1", "x[:1] + 1"],
}


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        kinds = self.random.choices(list(KINDS), [WEIGHTS.get(kind, 1) for kind in KINDS], k=self.random.randint(1, 3))
        kinds += self.random.sample(kinds, self.random.randint(0, 1))  # so that there is another to alias
        self.variables, self.setup = [], []
        for number, kind in enumerate(kinds):
            name, first = self.random.choice(PLACES)
            self.variables.append((name.format(n=f"v{number}"), kind))
            self.setup.append(first.format(n=f"v{number}", v=self.random.choice(KINDS[kind][0])))
        names = [name for name, _ in self.variables]
        self.declarations = [f"global {name}" for name in names if name.startswith("global_")]
        self.declarations += [f"nonlocal {name}" for name in names if name.startswith("cell_")]
        self.functions = 0

    def expression(self, sort):
        reads = [read.replace("@", name) for name, kind in self.variables for read in KINDS[kind][1].get(sort, ())]
        return self.random.choice(reads if reads and self.random.random() < 0.5 else STATELESS[sort])

    def change(self):
        name, kind = self.random.choice(self.variables)
        other = self.random.choice([other for other, its_kind in self.variables if its_kind == kind])
        parts = {sort: self.expression(sort) for sort in STATELESS}
        return self.random.choice(KINDS[kind][2]).replace("@", name).format(o=other, **parts)

    def observe(self, name, kind):
        sort = self.random.choice(list(KINDS[kind][1]))
        read = self.random.choice(KINDS[kind][1][sort]).replace("@", name)
        term = {"c": f"(1 if {read} else 0)", "r": f"({read}).cumsum(0).sum(0)"}.get(sort, f"({read})")
        return f"out = (2 * out + {term}) % 101"

    def block(self, depth, most=2):
        return "\n".join(self.statement(depth) for _ in range(self.random.randint(1, most)))

    def statement(self, depth):
        choice = self.random.random()
        if choice < 0.2:
            return self.observe(*self.random.choice(self.variables))
        if choice < 0.6 or depth == 2:
            return self.change()
        if choice < 0.85:
            arms = [f"if {self.expression('c')}:\n{_indented(self.block(depth + 1))}"]
            return "\n".join(arms + [f"else:\n{_indented(self.block(depth + 1))}"] * (self.random.random() < 0.4))
        if choice < 0.89:
            return f"for _ in {self.random.choice(['range(2)', 'x'])}:\n{_indented(self.block(2))}"
        if choice < 0.92:
            return f"match len(x):\n    case 1 | 4:\n{_indented(_indented(self.block(2)))}"
        return self.in_a_function()

    def in_a_function(self):
        self.functions += 1
        name, style = f"inner{self.functions}", self.random.choice(["plain", "generator", "manager"])
        body = "\n".join([*self.declarations, self.change(), "return" if style == "plain" else "yield"])
        decorator = "@contextlib.contextmanager\n" * (style == "manager")
        self.setup.append(f"{decorator}def {name}(self, x, out):\n{_indented(body)}")
        use = {"plain": "{}", "generator": "list({})", "manager": "with {}: pass"}[style]
        return use.format(f"{name}(self, x, out)")

    def source(self):
        before, after = self.block(0, 3), self.block(0) if self.random.random() < 0.5 else "pass"
        reads = [self.observe(*variable) for variable in self.variables if self.random.random() < 0.9]
        body = "\n".join([*self.declarations, "out = torch.zeros(2)", before, *reads, after, "return out"])
        model = f"class Model(torch.nn.Module):\n    def forward(self, x):\n{_indented(_indented(body))}"
        globals_ = [line for line in self.declarations if line.startswith("global")]
        lines = [*globals_, model, "self = Model()", "self.child = torch.nn.Module()", *self.setup, "return self"]
        return f"{PRELUDE}\ndef make():\n" + _indented("\n".join(lines)) + "\n"


def _indented(text):
    return textwrap.indent(text, "    ")


if __name__ == "__main__":
    print(Writer(int(sys.argv[1])).source())
