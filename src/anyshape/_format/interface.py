"""The part of the manifest that the C runtime needs, in a form that takes no parser to read."""

import struct
from collections.abc import Sequence

from anyshape._format.lists import columns, packing
from anyshape._format.manifest import DTYPES, Dim, Manifest
from anyshape._format.structure import Structure, leaves

_NONE = -1
_MUTATED, _NUMBER = 1, 2
_LARGEST = 2**63 - 1


def encode_interface(manifest: Manifest) -> bytes:
    memory = manifest.memory
    items: list[int | str] = [manifest.signature, len(manifest.variants), len(manifest.steps)]
    items += [memory.exact, memory.unbounded_size or "", _optional(memory.ceiling), memory.ceiling_per_thread]
    items.append(len(manifest.sizes))
    for size in manifest.sizes:
        items += [size.name, size.low, _optional(size.high)]
    items.append(len(manifest.inputs))
    for given in manifest.inputs:
        items += _tensor(given.name, given.dtype, given.dims, _MUTATED * given.mutated | _NUMBER * given.is_number)
    items.append(len(manifest.results))
    for result in manifest.results:
        items += _tensor(result.name, result.dtype, result.dims, ceiling=result.ceiling)
    items.append(len(manifest.states))
    for state in manifest.states:
        items += _tensor(state.name, state.dtype, state.dims)
        items += [_optional(state.growing_axis), _optional(state.initial_offset)]
    items += [len(manifest.hosts), *(host.engine for host in manifest.hosts)]
    for variant in manifest.variants:
        present = {leaf.index for leaf in leaves(variant)}
        items.append("".join("01"[index in present] for index in range(len(manifest.results))))
    if packing([*manifest.arguments, *manifest.variants]):
        items += _columns(manifest.arguments, len(manifest.inputs)) + _columns(manifest.variants, len(manifest.results))
    return b"".join(map(_encode, items))


def _columns(structures: Sequence[Structure], total: int) -> list[int]:
    found, items = columns(structures), [total - len(packing(structures))]
    for column in map(found.get, range(items[0])):
        if column is None:
            items.append(0)
        else:
            items += [len(column.lengths), *column.lengths, sum(1 << axis for axis in column.axes)]
            items += [index for index in (column.elements, column.extents) if index is not None]
    return items


def _tensor(name: str, dtype: str, dims: Sequence[Dim], flags: int = 0, ceiling: int | None = None) -> list[int | str]:
    items: list[int | str] = [name, list(DTYPES).index(dtype), flags, _optional(ceiling), len(dims)]
    for dim in dims:
        items += [dim if isinstance(dim, int) else _NONE, str(dim)]
    return items


def _optional(value: int | None) -> int:
    return _NONE if value is None or value > _LARGEST else value


def _encode(item: int | str) -> bytes:
    if isinstance(item, str):
        return item.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0"
    return struct.pack("<q", min(item, _LARGEST))
