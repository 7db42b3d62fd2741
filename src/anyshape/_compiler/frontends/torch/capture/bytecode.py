"""What the tracer reads from the bytecode of functions that run natively.

Each version of Python spells the same code in its own way. `instructions` gives one spelling, and no other file reads
bytecode, so this is the file to check against a new version.
"""

from __future__ import annotations

import builtins
import dis
import itertools
import sys
from collections.abc import Iterator, Mapping, Set
from functools import cache
from types import CodeType, TracebackType
from typing import Any, NamedTuple

_WITHOUT_EFFECT = frozenset(["EXTENDED_ARG", "NOP", "NOT_TAKEN"])
_RENAMED = {
    "LOAD_SMALL_INT": "LOAD_CONST", "LOAD_METHOD": "LOAD_ATTR", "LOAD_DEREF": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST", "LOAD_FAST_CHECK": "LOAD_FAST",
}  # fmt: skip
# Instructions that do the work of two.
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"), "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"), "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}  # fmt: skip


class Instruction(NamedTuple):
    """`prepares_call` is true of a load that also pushes the slot for `self`."""

    name: str
    value: Any
    offset: int
    prepares_call: bool = False


@cache
def instructions(code: CodeType) -> tuple[Instruction, ...]:
    found: list[Instruction] = []
    for x in dis.get_instructions(code):
        if x.opname in _PAIRS:
            found += (Instruction(name, value, x.offset) for name, value in zip(_PAIRS[x.opname], x.argval))
        elif x.opname == "RETURN_CONST":
            found += (Instruction("LOAD_CONST", x.argval, x.offset), Instruction("RETURN_VALUE", None, x.offset))
        elif x.opname == "PUSH_NULL" and sys.version_info >= (3, 13):  # before that, it comes ahead of the function
            found[-1] = found[-1]._replace(prepares_call=True)
        elif x.opname == "LOAD_COMMON_CONSTANT" and found[-1].name == "COPY":  # whether `any(...)` may be inlined
            found[-2] = found[-2]._replace(prepares_call=True)
        elif x.opname not in _WITHOUT_EFFECT:
            has_flag = x.opname == "LOAD_GLOBAL" or (x.opname == "LOAD_ATTR" and sys.version_info >= (3, 12))
            prepares_call = x.opname == "LOAD_METHOD" or (has_flag and bool((x.arg or 0) & 1))
            found.append(Instruction(_RENAMED.get(x.opname, x.opname), x.argval, x.offset, prepares_call))
    return tuple(found)


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of all functions and classes in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def arithmetic(code: CodeType) -> list[Any]:
    """Its operators, and the numbers and slices that it loads, in order."""
    return [
        x.value
        for x in instructions(code)
        if x.name in ("BINARY_OP", "COMPARE_OP") or (x.name == "LOAD_CONST" and type(x.value) in (int, float, slice))
    ]


@cache
def globals_set(code: CodeType) -> frozenset[str]:
    """Those that it assigns or deletes."""
    writes = ("STORE_GLOBAL", "DELETE_GLOBAL")
    # Disassembling is slow, and few functions set a global.
    writers = (inner for inner in nested(code) if any(dis.opmap[name] in inner.co_code[::2] for name in writes))
    return frozenset(x.value for inner in writers for x in instructions(inner) if x.name in writes)


@cache
def only_called(code: CodeType) -> Mapping[str, frozenset[str]]:
    """By global, the dotted names in it that the code calls and uses in no other way. "" is the global itself."""
    uses: dict[str, dict[str, bool]] = {}
    for steps in map(instructions, nested(code)):
        for place, first in enumerate(steps):
            if first.name == "LOAD_GLOBAL":
                chain = list(itertools.takewhile(lambda x: x.name == "LOAD_ATTR", steps[place + 1 :]))
                paths, path = uses.setdefault(first.value, {}), ".".join(x.value for x in chain)
                paths[path] = paths.get(path, True) and any(x.prepares_call for x in (first, *chain[-1:]))
                if chain:
                    paths[""] = False
    return {name: frozenset(path for path, is_called in paths.items() if is_called) for name, paths in uses.items()}


@cache
def caught_by(code: CodeType) -> tuple[type, ...]:
    """The types in its `except` clauses. `Exception` stands for any that is not a builtin."""
    steps = instructions(code)
    kinds: list[Any] = []
    for place, now in enumerate(steps):
        if now.name == "PUSH_EXC_INFO" and steps[place + 1].name == "POP_TOP":  # a bare `except`
            kinds.append(BaseException)
        elif now.name == "CHECK_EXC_MATCH":
            count, end = (steps[place - 1].value, place - 1) if steps[place - 1].name == "BUILD_TUPLE" else (1, place)
            names = (x.value if x.name == "LOAD_GLOBAL" else "" for x in steps[end - count : end])
            kinds += (getattr(builtins, name, Exception) for name in names)
            otherwise = steps[place + 1].value
            if next(x for x in steps if x.offset >= otherwise).name == "POP_TOP":  # a bare one comes next
                kinds.append(BaseException)
    return tuple(kinds)


def may_return_true(code: CodeType) -> bool:
    pairs = itertools.pairwise(instructions(code))
    return any(before.name != "LOAD_CONST" or before.value for before, now in pairs if now.name == "RETURN_VALUE")


@cache
def given_to_type(code: CodeType) -> list[Instruction]:
    """The loads of the variables whose `type` it takes."""
    pairs = itertools.pairwise(instructions(code))
    return [now for before, now in pairs if before[:2] == ("LOAD_GLOBAL", "type") and now.name == "LOAD_FAST"]


@cache
def sets_a_class(code: CodeType) -> bool:
    return any(x[:2] == ("STORE_ATTR", "__class__") for x in instructions(code))


@cache
def makes_a_message(code: CodeType, offset: int, reporters: Set[str]) -> bool:
    """Whether the statement at `offset` calls one of the `reporters`, or runs straight from there into a `raise`."""
    reports = False
    for x in instructions(code):
        ends_block = "JUMP" in x.name or x.name.startswith(("RETURN", "YIELD", "FOR_ITER"))
        if x.offset > offset and (ends_block or x.name in ("RAISE_VARARGS", "POP_TOP")):
            return x.name == "RAISE_VARARGS" or (x.name == "POP_TOP" and reports)
        if ends_block or x.name.startswith(("STORE", "POP_TOP")):
            reports = False
        elif x.name in ("LOAD_GLOBAL", "LOAD_ATTR"):
            reports |= x.value in reporters
    return False


def ends_at_raise(frames: TracebackType) -> bool:
    """Whether an error began at a `raise` statement."""
    while frames.tb_next is not None:
        frames = frames.tb_next
    return dis.opname[frames.tb_frame.f_code.co_code[frames.tb_lasti]] == "RAISE_VARARGS"
