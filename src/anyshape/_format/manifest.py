"""Everything that an `.ash` file says about its model, apart from code and weights."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias, get_args

from anyshape._format.structure import STRUCTURES, Change, Group, Leaf, LeafKind, Limits, Parameter, Static, Structure

# The element types, in the order of their codes in ash_abi.h, each with numpy's name for it.
DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "u8": "uint8",
    "u16": "uint16",
    "u32": "uint32",
    "u64": "uint64",
    "f32": "float32",
    "f64": "float64",
}
# Each type, and the others that hold every one of its values.
WIDENS_TO = {
    "bool": set(DTYPES) - {"bool"},
    "i8": {"i16", "i32", "i64", "f32", "f64"},
    "i16": {"i32", "i64", "f32", "f64"},
    "i32": {"i64", "f64"},
    "u8": {"u16", "u32", "u64", "i16", "i32", "i64", "f32", "f64"},
    "u16": {"u32", "u64", "i32", "i64", "f32", "f64"},
    "u32": {"u64", "i64", "f64"},
    "f16": {"f32", "f64"},
    "bf16": {"f32", "f64"},
    "f32": {"f64"},
}
# The names of those types in numpy and PyTorch, by which a call may give them.
GIVEN_DTYPES = DTYPES | {"f16": "float16", "bf16": "bfloat16"}

Dim: TypeAlias = int | str
"""A fixed extent, or a formula of the sizes as the signature prints it."""


@dataclass(frozen=True)
class Size:
    name: str
    low: int
    high: int | None = None


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    dims: tuple[Dim, ...]
    mutated: bool = False
    is_number: bool = False
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class Result:
    """`ceiling` is the most bytes that it takes within the bounds, if that is known."""

    name: str
    dtype: str
    dims: tuple[Dim, ...]
    ceiling: int | None = None


@dataclass(frozen=True)
class State:
    """A tensor kept between calls. It starts as the weights at `initial_offset`, or else as zeros.

    The dim of `growing_axis` starts with no entries. If calls only append to it, `appends` is how many each adds. Any
    other dim is an int, or the name of a size that the first call after a reset settles.
    """

    name: str
    dtype: str
    dims: tuple[Dim, ...]
    growing_axis: int | None = None
    initial_offset: int | None = None
    appends: Dim | None = None


@dataclass(frozen=True)
class ProfileStep:
    """What one row of a profile is charged to."""

    name: str
    source: str = ""


@dataclass(frozen=True)
class HostFunction:
    """Work that generated code hands to `engine`. `config` is any JSON object."""

    engine: str
    config: dict[str, Any] = field(default_factory=dict)
    payload: bytes = b""


@dataclass(frozen=True)
class Memory:
    """The working memory of a call: exact, an upper bound, or without one because of `unbounded_size`.

    Where every size is bounded, no call needs more than `ceiling + threads * ceiling_per_thread` bytes.
    """

    formula: str = "0"
    exact: bool = True
    unbounded_size: str | None = None
    ceiling: int | None = None
    ceiling_per_thread: int = 0


@dataclass(frozen=True)
class Manifest:
    """Generated code refers to sizes, inputs, results, variants, states, steps and hosts by their places here."""

    signature: str
    sizes: tuple[Size, ...]
    inputs: tuple[Input, ...]
    results: tuple[Result, ...]
    parameters: tuple[Parameter, ...]
    variants: tuple[Structure, ...]
    states: tuple[State, ...] = ()
    steps: tuple[ProfileStep, ...] = ()
    hosts: tuple[HostFunction, ...] = ()
    memory: Memory = Memory()
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def arguments(self) -> list[Structure]:
        return [parameter.structure for parameter in self.parameters]

    @property
    def format_version(self) -> int:
        """The lowest that can hold it, so that earlier runtimes go on reading what they can."""
        nodes = [node for root in (*self.arguments, *self.variants) for _, node in STRUCTURES.nodes(root)]
        return 2 if any(map(_is_from_format_2, nodes)) else 1


def _is_from_format_2(node: Structure) -> bool:
    if isinstance(node, Group):
        return node.kind in ("object", "repeated") or any(isinstance(key, tuple) for key in node.keys)
    return isinstance(node, Leaf) and node.kind not in ("tensor", "int", "float", "bool")


def to_json(manifest: Manifest) -> bytes:
    """Leaves out the hosts' payloads, which have sections of their own."""
    fields = asdict(replace(manifest, hosts=()))
    fields["hosts"] = [{"engine": host.engine, "config": host.config} for host in manifest.hosts]
    return json.dumps(fields, separators=(",", ":")).encode()


def from_json(text: bytes, payloads: list[bytes]) -> Manifest:
    fields = json.loads(text)
    return Manifest(
        signature=fields["signature"],
        sizes=tuple(_record(Size, item) for item in fields["sizes"]),
        inputs=tuple(
            _record(Input, item | {"limits": _record(Limits, item.get("limits", {}))}) for item in fields["inputs"]
        ),
        results=tuple(_record(Result, item) for item in fields["results"]),
        parameters=tuple(map(parameter_from_json, fields["parameters"])),
        variants=tuple(map(_structure, fields["variants"])),
        states=tuple(_record(State, item) for item in fields["states"]),
        steps=tuple(_record(ProfileStep, item) for item in fields["steps"]),
        hosts=tuple(
            HostFunction(item["engine"], item["config"], payload)
            for item, payload in zip(fields["hosts"], payloads, strict=True)
        ),
        memory=_record(Memory, fields["memory"]),
        notes=fields["notes"],
    )


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    """Skips fields that a later writer of the same format has added."""
    known = {name: value for name, value in fields.items() if name in kind.__dataclass_fields__}
    return kind(**{name: _with_tuples(value) for name, value in known.items()})


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def parameter_from_json(fields: dict[str, Any]) -> Parameter:
    changes = [_record(Change, item) for item in fields.get("changes", ())]
    return _record(Parameter, fields | {"structure": _structure(fields["structure"]), "changes": changes})


def _structure(fields: dict[str, Any]) -> Structure:
    if "items" in fields:
        return _record(Group, fields | {"items": [_structure(item) for item in fields["items"]]})
    if fields.get("kind", "tensor") not in get_args(LeafKind):
        raise ValueError(f"a leaf of kind {fields['kind']!r}")
    return _record(Leaf if "index" in fields else Static, fields)
