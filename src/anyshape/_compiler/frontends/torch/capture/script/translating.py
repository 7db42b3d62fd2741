"""Writes a TorchScript graph as a Python function, with a statement for each node."""

from __future__ import annotations

import hashlib
import inspect
import keyword
import linecache
import math
import re
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._compiler.frontends.torch.capture.script import forms, spellings
from anyshape._compiler.frontends.torch.lowering import Unsupported

_ENDLESS = (1 << 63) - 1  # the count of a `while` loop
_PLACE = re.compile(r'File "(.+)", line (\d+)|^(.+)\((\d+)\): ', re.MULTILINE)  # of a script, or in a trace's stack
_ZEROS = {"BoolType": False, "IntType": 0, "FloatType": 0.0}
_ENUMS = {"ScalarTypeType": "DTYPES", "LayoutType": "LAYOUTS", "MemoryFormatType": "MEMORY_FORMATS"}
_CONTAINERS = {"ListType": "list", "TupleType": "tuple", "DictType": "dict", "StringType": "str"}
_CLASSES = {"TensorType": "torch.Tensor", "IntType": "int", "FloatType": "float", "BoolType": "bool", **_CONTAINERS}


def translated(script: Any) -> FunctionType:
    """Of a function or a method. It takes all its arguments by position, and a method takes its module first."""
    translator = _Translator()
    text = translator.function(internals.script_graph(script))
    file = f"<TorchScript {script.name} {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), translator.globals)
    function: FunctionType = translator.globals["script"]
    return function


def signature_of(script: Any) -> inspect.Signature:
    """Without a method's module."""

    def parameter(place: int, argument: Any) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY if argument.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        return inspect.Parameter(argument.name if _is_name(argument.name) else f"input_{place}", kind, default=default)

    arguments = script.schema.arguments[isinstance(script, torch.ScriptMethod) :]
    return inspect.Signature([parameter(place, argument) for place, argument in enumerate(arguments)])


def _unsupported(what: str) -> NoReturn:
    """Called by the translation, so that it matters only on a path that is taken."""
    raise Unsupported(f"TorchScript's {what} is not supported")


class _Translator:
    """A method `_If` writes a `prim::If`, and so on. It gives an expression for the outputs, or writes statements."""

    def __init__(self) -> None:
        self.globals: dict[str, Any] = {"torch": torch, "math": math, "forms": forms, "Error": torch.jit.Error}
        self._lines: list[str] = []
        self._depth = 0
        self._constants: dict[int, Any] = {}  # by value of the graph
        self._fillers: dict[str, str] = {}  # by variable: see `_fill`

    def function(self, graph: Any) -> str:
        self._write(f"def script({self._joined(graph.inputs())}):")
        self._depth += 1
        for value in graph.inputs():
            if (converted := _converted(name := self._name(value), value.type())) != name:
                self._write(f"{name} = {converted}")
        self._block(graph.block(), None)
        self._write(f"return {self._joined(graph.outputs())}")
        return "".join(self._lines)

    def _write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line + "\n")

    def _name(self, value: Any) -> str:
        if value.unique() not in self._constants:
            return f"v{value.unique()}"
        known = self._constants[value.unique()]
        is_literal = known is None or type(known) in (bool, int, str) or (type(known) is float and math.isfinite(known))
        if not is_literal:
            return self._global(f"constant{value.unique()}", known)
        return f"({text})" if (text := ascii(known)).startswith("-") else text

    def _joined(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self._name, values))

    def _global(self, name: str, value: Any) -> str:
        self.globals[name := re.sub(r"\W+", "_", name)] = value
        return name

    def _refusal(self, what: str) -> str:
        return f"{self._global('unsupported', _unsupported)}({what!a})"

    def _block(self, block: Any, targets: Sequence[str] | None) -> None:
        """Its outputs go to the `targets`. A variable is deleted after its last use, so no join or loop sees it."""
        nodes = list(block.nodes())
        last_uses = {used: place for place, node in enumerate([*nodes, block.returnNode()]) for used in _uses(node)}
        dying: dict[int, list[str]] = {}
        for place, node in enumerate(nodes):
            if node.kind() == "prim::Constant":
                self._constants[node.output().unique()] = internals.script_constant(node)
                continue
            if node.kind() == "prim::Uninitialized":  # a value that is never read, after a jump
                self._constants[node.output().unique()] = _ZEROS.get(node.output().type().kind())
                continue
            self._node(node)
            for value in node.outputs():
                if value.uses():
                    dying.setdefault(last_uses[value.unique()], []).append(self._name(value))
            if place in dying:
                self._write(f"del {', '.join(dying.pop(place))}")
        if targets is not None:
            values = (
                self._fillers.get(target, self._name(value)) if _is_unset(value) else self._name(value)
                for target, value in zip(targets, block.outputs(), strict=True)
            )
            self._write(f"{', '.join(targets)} = {', '.join(values)}" if targets else "pass")
            for names in dying.values():
                self._write(f"del {', '.join(names)}")

    def _indented(self, header: str, write: Callable[[], None]) -> None:
        self._write(header)
        self._depth += 1
        write()
        self._depth -= 1

    def _node(self, node: Any) -> None:
        namespace, _, name = node.kind().partition("::")
        own = getattr(self, f"_prim_{name}", None) if namespace == "prim" else None
        if (code := own(node) if own else self._call(node, namespace, name)) is None:
            return
        outputs = list(node.outputs())
        if name in spellings.IN_PLACE and _is_plain(node):
            self._write(code + _origin(node))
            code = self._name(node.inputsAt(0))
        if any(value.uses() for value in outputs):
            targets = ", ".join(self._name(value) if value.uses() else "_" for value in outputs)
            code = f"{targets}{',' if name.endswith('Unpack') else ''} = {code}"
        if not code.isidentifier():
            self._write(code + _origin(node))

    def _call(self, node: Any, namespace: str, name: str) -> str:
        inputs, is_own = list(map(self._name, node.inputs())), namespace in ("aten", "prim")
        result = node.outputsAt(0).type().kind() if node.outputsSize() == 1 else None
        if is_own and name in spellings.PLAIN and _is_plain(node):
            template = "math.floor({0} / {1})" if (name, result) == ("floordiv", "FloatType") else spellings.PLAIN[name]
            if name not in spellings.IN_PLACE and result in ("FloatType", "ListType"):
                is_item = name in ("__getitem__", "select", "pop", "get", "setdefault")
                template = template if is_item else f"{_CLASSES[result]}({template})"
        elif is_own and name in spellings.ANY_TYPE:
            template = spellings.ANY_TYPE[name]
        else:
            return self._op(node, namespace, name, result == "ListType")
        return template.format(*inputs, all=", ".join(inputs), rest=", ".join(inputs[1:]))

    def _op(self, node: Any, namespace: str, name: str, gives_list: bool) -> str:
        if (schema := internals.script_schema(node)) is None or len(schema.arguments) != node.inputsSize():
            return self._refusal(node.kind())
        given = list(zip(schema.arguments, node.inputs(), strict=True))
        kept = [place for place, (argument, value) in enumerate(given) if not self._is_default(argument, value)]
        arguments = []
        for place, (argument, value) in enumerate(given):
            if not (argument.kwarg_only or (name == "to" and argument.has_default_value())):
                arguments += [self._argument(argument, value)] if place <= max(kept, default=-1) else []
            elif place in kept:
                arguments.append(f"{argument.name}={self._argument(argument, value)}")
        if name in ("add", "sub", "mul", "div") and _is_number(self._constants.get(given[1][1].unique())):
            arguments[1] += ".item()"  # as TorchScript's executor has it, which decides the type of the result
        if node.kind() in forms.FUSED:
            function = self._global(node.kind(), forms.FUSED[node.kind()])
        elif namespace == "aten" and name in spellings.METHODS:
            function = f"{arguments.pop(0)}.{name}"
        elif namespace == "aten" and name in spellings.FUNCTIONS:
            function = f"torch.{name}"
        else:
            op = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
            function = self._global(str(op), op)
        call = f"{function}({', '.join(arguments)})"
        readers = ("prim::ListUnpack", "aten::len", "aten::__getitem__")  # for which torch's tuple will do
        must_be_list = gives_list and any(use.user.kind() not in readers for use in node.output().uses())
        return f"list({call})" if must_be_list else call

    def _is_default(self, argument: Any, value: Any) -> bool:
        known, default = self._constants.get(value.unique(), self), argument.default_value
        return bool(argument.has_default_value() and type(known) is type(default) and known == default)

    def _argument(self, argument: Any, value: Any) -> str:
        name, kinds = self._name(value), [argument.real_type, *argument.real_type.containedTypes()]
        table = next((_ENUMS[kind.kind()] for kind in kinds if kind.kind() in _ENUMS), None)
        if table is None or name == "None":
            return name
        return f"forms.{table}[{name}]" + (f" if {name} is not None else None" if value.type().containedTypes() else "")

    def _prim_If(self, node: Any) -> None:
        targets = list(map(self._name, node.outputs()))
        for header, block in zip((f"if {self._name(node.input())}:{_origin(node)}", "else:"), node.blocks()):
            self._indented(header, lambda block=block: self._block(block, targets))  # type: ignore[misc]

    def _prim_Loop(self, node: Any) -> None:
        (count, *firsts), (body,) = node.inputs(), node.blocks()
        index, *parameters = body.inputs()
        flag, counter = f"goes_on{index.unique()}", self._name(index)
        carried = [flag, *map(self._name, parameters)]
        self._write(f"{', '.join(carried)} = {self._joined(firsts)}")
        for name, value in zip(carried, body.outputs(), strict=True):
            self._fill(value, name)
        is_endless = self._constants.get(count.unique()) == _ENDLESS
        may_stop = any(self._constants.get(x.unique()) is not True for x in (firsts[0], next(body.outputs())))

        def iteration() -> None:
            if may_stop and not is_endless:
                self._write(f"if not {flag}: break")
            self._block(body, carried)
            if is_endless and index.uses():
                self._write(f"{counter} += 1")

        self._write(f"{counter} = 0")
        header = f"while {flag}:" if is_endless else f"for {counter} in range({self._name(count)}):"
        self._indented(header + _origin(node), iteration)
        for output, name in zip(node.outputs(), carried[1:], strict=True):
            if output.uses():
                self._write(f"{self._name(output)} = {name}")
        self._write(f"del {', '.join([counter, *carried])}")

    def _fill(self, value: Any, carried: str) -> None:
        """Where a branch leaves unset a value that the loop carries, the old one stands in, so that the arms join."""
        if (node := value.node()).kind() == "prim::If" and self._name(value) not in self._fillers:
            self._fillers[self._name(value)] = carried
            for block in node.blocks():
                self._fill(list(block.outputs())[value.offset()], carried)

    def _prim_GetAttr(self, node: Any) -> str:
        return f"getattr({self._name(node.input())}, {node.s('name')!a})"

    def _prim_SetAttr(self, node: Any) -> str:
        owner, value = map(self._name, node.inputs())
        return f"setattr({owner}, {node.s('name')!a}, {value})"

    def _prim_CreateObject(self, node: Any) -> str:
        return f"{self._global('Object', SimpleNamespace)}()"

    def _prim_CallMethod(self, node: Any) -> str:
        """What inlining leaves is a call through an interface."""
        owner, *inputs = node.inputs()
        return f"getattr({self._name(owner)}, {node.s('name')!a})({self._joined(inputs)})"

    def _prim_Enter(self, node: Any) -> str:
        kind = str(node.input().type())
        if not kind.endswith(".no_grad"):
            return self._refusal(f"`with {kind.rpartition('.')[2]}`")
        return f"forms.{'enter' if node.kind() == 'prim::Enter' else 'exit'}_no_grad({self._name(node.input())})"

    _prim_Exit = _prim_Enter

    def _prim_PythonOp(self, node: Any) -> str:
        """A function under `torch.jit.ignore`, or an `autograd.Function` in a trace."""
        fixed, inputs = iter(node.scalar_args()), node.inputs()
        name = f"python{node.outputsAt(0).unique()}"
        arguments = [
            self._name(next(inputs)) if source == "d" else self._global(f"{name}_{place}", next(fixed))
            for place, source in enumerate(node.cconv())
        ]
        return f"{self._global(name, getattr(node.pyobj(), 'original_fn', node.pyobj()))}({', '.join(arguments)})"

    def _prim_TupleConstruct(self, node: Any) -> str:
        items, kind = "".join(f"{self._name(value)}, " for value in node.inputs()), node.output().type()
        if (fields := _fields_of(kind)) is None:
            return f"({items})"
        made = namedtuple(kind.annotation_str.rpartition(".")[2], fields)  # type: ignore[misc]
        name = self._global(f"record_{kind.annotation_str}", self.globals.get(f"record_{kind.annotation_str}", made))
        return f"{name}({items})"

    def _prim_TupleSlice(self, node: Any) -> str:
        return f"{self._name(node.input())}[{node.i('beg')}:{node.i('end')}]"

    def _prim_DictConstruct(self, node: Any) -> str:
        names = list(map(self._name, node.inputs()))
        return "{" + ", ".join(f"{key}: {value}" for key, value in zip(names[::2], names[1::2], strict=True)) + "}"

    def _prim_isinstance(self, node: Any) -> str:
        """Python's class answers, unless the value may be one of several containers of a kind."""
        name, static = self._name(node.input()), node.input().type()
        possible, tests = [kind.kind() for kind in static.containedTypes()], []
        for kind in (asked.kind() for asked in node.tys("types")):
            if kind == "NoneType":
                tests.append(f"{name} is None")
            elif kind not in _CLASSES or (kind in _CONTAINERS and kind != "StringType" and possible.count(kind) != 1):
                return self._refusal(f"isinstance of a {static}")
            else:
                tests.append(f"type({name}) is int" if kind == "IntType" else f"isinstance({name}, {_CLASSES[kind]})")
        return " or ".join(tests) or "False"


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _is_number(constant: Any) -> bool:
    return isinstance(constant, torch.Tensor) and not constant.ndim


def _is_unset(value: Any) -> bool:
    return bool(value.node().kind() == "prim::Uninitialized")


def _is_plain(node: Any) -> bool:
    """Whether it works on a container, or else on no tensor."""
    kinds = [value.type().kind() for value in (*node.inputs(), *node.outputs())]
    return kinds[0] in _CONTAINERS or "TensorType" not in kinds


def _uses(node: Any) -> Iterator[int]:
    """The values that it reads, in its blocks too."""
    yield from (value.unique() for value in node.inputs())
    for block in node.blocks():
        for inner in (*block.nodes(), block.returnNode()):
            yield from _uses(inner)


def _converted(code: str, kind: Any) -> str:
    """An argument as TorchScript takes it: numbers get the declared type, and containers are copied."""
    inner = kind.containedTypes()
    match kind.kind():
        case "IntType":
            return f"forms.as_int({code})"
        case "FloatType" | "BoolType":
            return f"{_CLASSES[kind.kind()]}({code})"
        case "OptionalType" if (present := _converted(code, inner[0])) != code:
            return f"(None if {code} is None else {present})"
        case "ListType":
            item = _converted("item", inner[0])
            return f"list({code})" if item == "item" else f"[{item} for item in {code}]"
        case "DictType":
            return f"{{key: {_converted('item', inner[1])} for key, item in {code}.items()}}"
        case "TupleType" if _fields_of(kind) is None:
            return "(" + "".join(f"{_converted(f'{code}[{n}]', item)}, " for n, item in enumerate(inner)) + ")"
    return code


def _fields_of(kind: Any) -> list[str] | None:
    """Of a named tuple, which prints as `NamedTuple(a : Tensor, b : (int, int))`."""
    if not (text := kind.str()).startswith("NamedTuple("):
        return None
    text = text.removeprefix("NamedTuple(")
    while (outer := re.sub(r"\([^()]*\)", "", text)) != text:
        text = outer
    return re.findall(r"(\w+) : ", text)


def _origin(node: Any) -> str:
    """A comment with the model's line that the node came from, which a message then shows."""
    for found in _PLACE.finditer(node.sourceRange()):
        file, line = found[1] or found[3], int(found[2] or found[4])
        if is_model_code(file):
            return "  # " + ascii(f"{file}:{line}: {linecache.getline(file, line).strip()}")[1:-1]
    return ""
