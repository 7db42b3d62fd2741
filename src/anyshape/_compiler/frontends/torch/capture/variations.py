"""Which calls that differ from the example in form, and not only in sizes and values, mean the same to the model.

A call may leave out a flag, order a dict otherwise, or pass 1 for True, an array for a tensor or float16 for float32.
Plain Python values cannot be watched, so the model is traced again with the example varied in that way. If it computes
the same results, or fails as it would in eager, such calls are accepted. Otherwise the program says to refuse them.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, signature_of
from anyshape._compiler.frontends.torch.capture.fingerprints import Fingerprints
from anyshape._compiler.frontends.torch.capture.symbolic.errors import fails_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.observed import Observed
from anyshape._compiler.frontends.torch.lowering.widening import merged
from anyshape._compiler.ir.graph import Input, Program
from anyshape._errors import CompileError
from anyshape._format.containers import rearranged
from anyshape._format.manifest import WIDENS_TO
from anyshape._format.structure import Group, Limits, Parameter, Static, Structure, leaves
from anyshape._format.trees import Path

# Above this many nodes, a rare form of call is not worth a trace of its own.
_MOST_NODES = 100
_USUAL_WIDENINGS = {
    (torch.float16, torch.float32),
    (torch.bfloat16, torch.float32),
    (torch.float32, torch.float64),
    (torch.int32, torch.int64),
    (torch.bool, torch.int64),
}


@dataclass(frozen=True)
class Variation:
    """One way to vary the example, which `apply` does. Variations of one `batch` are tried in a single trace.

    If the model computes the same, `accept` is called. Otherwise `refuse` rules out such calls, unless the outcome
    `is_harmless`. By default that means that eager fails too.
    """

    apply: Callable[[Arguments], Arguments]
    refuse: Callable[[], None]
    batch: Any = None
    is_rare: bool = False
    accept: Callable[[], None] = lambda: None
    is_harmless: Callable[[Program | CompileError], bool] | None = None


def arrays_as_tensors(arguments: Arguments, failure: CompileError, observed: Observed) -> Arguments | None:
    """The example to try next, if the model does not take its arrays as they are. They then stand for tensors."""
    arrays = {slot.name for slot in arguments.slots if slot.is_array}
    # A model that asks what it was given may have a branch for arrays, which must not be lost.
    replaced = arrays - observed.types_asked or (arrays if _fails_in_eager(failure) else None)
    return arguments.with_slots(replaced, is_array=False) if replaced else None


def limited(
    model: Any,
    program: Program,
    arguments: Arguments,
    observed: Observed,
    trace: Callable[[Arguments], Program],
    tied: Collection[Any],
) -> tuple[Program, Arguments]:
    """The program with the limits on its calls, and the arguments of a call that keeps to them.

    The `tied` arguments, by name or position, are to become state, so no call passes them.
    """
    limits = _Limits(model, program, arguments, observed, tied)
    fingerprints, is_small = Fingerprints(), sum(1 for _ in program.graph.walk()) <= _MOST_NODES
    batches: dict[Any, list[Variation]] = defaultdict(list)
    for variation in limits.variations(is_small):
        if variation.is_rare and not is_small:
            variation.refuse()
        else:
            batches[variation.batch].append(variation)
    wanted = fingerprints.of(program) if batches else None

    def sift(variations: Sequence[Variation]) -> None:
        outcome: Program | CompileError
        try:
            outcome = trace(reduce(lambda varied, variation: variation.apply(varied), variations, arguments))
        except CompileError as error:
            outcome = error
        if isinstance(outcome, Program) and fingerprints.of(outcome) == wanted:
            for variation in variations:
                variation.accept()
        elif len(variations) > 1:
            sift(variations[: len(variations) // 2])
            sift(variations[len(variations) // 2 :])
        elif not (variations[0].is_harmless or _fails_in_eager)(outcome):
            variations[0].refuse()

    for batch in batches.values():
        sift(batch)
    same = tuple(pair for pair, is_same in observed.identities.items() if is_same)
    return limits.applied(), replace(arguments, same=same, repeated=_repeated(program, arguments, observed))


def _repeated(program: Program, arguments: Arguments, observed: Observed) -> tuple[tuple[str, str], ...]:
    """The pairs of inputs that are one tensor in the example, and that a call may pass as one or as two."""
    written = {x.name for index, x in enumerate(program.inputs) if index in program.updates}
    names: dict[int, list[str]] = defaultdict(list)
    for slot in arguments.slots:
        if slot.is_tensor and slot.source is not None and slot.name not in written:
            names[id(slot.source)].append(slot.name)
    pairs = ((first, other) for first, *others in map(sorted, names.values()) for other in others)
    return tuple(pair for pair in pairs if pair not in observed.identities)


def _fails_in_eager(outcome: Program | CompileError) -> bool:
    cause = outcome.__cause__ if isinstance(outcome, CompileError) else None
    return cause is not None and fails_in_eager(cause)


class _Limits:
    """Lists the variations of a call, and records which of them the compiled model must refuse."""

    def __init__(
        self, model: Any, program: Program, arguments: Arguments, observed: Observed, tied: Collection[Any]
    ) -> None:
        self._program, self._arguments, self._observed = program, arguments, observed
        self._declared = signature_of(model).parameters
        self._is_wrapped = hasattr(getattr(model, "forward", model), "__wrapped__")  # maybe with defaults of its own
        kept = [x for place, x in enumerate(program.parameters) if place in tied or x.name in tied]
        self._tied = {program.inputs[leaf.index].name for x in kept for leaf in leaves(x.structure)}
        every = (leaf for x in program.parameters for leaf in leaves(x.structure))
        self._numbers = {program.inputs[leaf.index].name for leaf in every if leaf.kind in ("int", "float", "bool")}
        self._exact: set[Path] = set()
        self._required: set[Path] = set()
        self._refused_kinds: dict[Path, list[str]] = defaultdict(list)

    def variations(self, is_small: bool) -> Iterator[Variation]:
        yield from self._of_keywords()
        for parameter in self._program.parameters:
            yield from self._of_default(parameter)
            yield from self._of_structure((parameter.name,), parameter.structure, is_small)
        yield from self._of_dtypes()
        yield from self._of_tensors()

    def _edit(self, path: Path, change: Callable[[Any], Any], found: set[Path], batch: Any = None) -> Variation:
        return Variation(lambda x: x.edited(path, change), partial(found.add, path), batch)

    def _omit(self, path: Path) -> Variation:
        def without(mapping: Any) -> Any:
            return rearranged(mapping, [key for key in mapping if key != path[-1]])

        return Variation(lambda x: x.edited(path[:-1], without), partial(self._required.add, path))

    def _reorder(self, path: Path, keys: Sequence[Any]) -> Iterator[Variation]:
        """Reversing changes the order of every two keys. Rotating also moves the middle one."""

        def permuted(order: Sequence[Any], mapping: Any) -> Any:
            return rearranged(mapping, [*(x for x in mapping if x not in keys), *(x for x in order if x in mapping)])

        if len(keys) > 1:
            yield self._edit(path, partial(permuted, keys[::-1]), self._exact)
        if len(keys) > 1 and len(keys) % 2:
            yield self._edit(path, partial(permuted, [*keys[1:], keys[0]]), self._exact, batch="rotated")

    def _keywords(self) -> list[str]:
        """Those that the model takes as `**kwargs`."""
        return [x.name for x in self._program.parameters if not x.positional and x.name not in self._declared]

    def _of_keywords(self) -> Iterator[Variation]:
        return self._reorder((), self._keywords())

    def _of_default(self, parameter: Parameter) -> Iterator[Variation]:
        """A model that has no default for an argument gives no meaning to a call without it."""
        name, given = parameter.name, self._arguments.given
        default = self._declared[name].default if name in self._declared else inspect.Parameter.empty
        if leaves(parameter.structure) or (repr(default) == repr(given[name]) and not self._is_wrapped):
            return
        if list(given).index(name) >= self._arguments.by_position:
            if name not in self._declared or default is not inspect.Parameter.empty or self._is_wrapped:
                yield self._omit((name,))
        elif name not in self._declared:  # one of `*args`
            self._required.add((name,))
        elif default is not inspect.Parameter.empty:
            yield self._edit((name,), partial(_constant, default), self._required)

    def _of_structure(self, path: Path, structure: Structure, is_small: bool) -> Iterator[Variation]:
        if isinstance(structure, Static):
            for place, (kind, other) in enumerate(_equal_values(structure.value).items()):
                apply = partial(Arguments.edited, path=path, change=partial(_constant, other))
                yield Variation(apply, partial(self._refused_kinds[path].append, kind), batch=place, is_rare=True)
        if not isinstance(structure, Group) or structure.kind == "cache":
            return
        if structure.kind == "repeated" and self._observed.is_sequence_type_asked:
            self._exact.add(path)
        if structure.kind == "dict":
            yield from self._reorder(path, structure.keys)
            statics = (key for key, item in zip(structure.keys, structure.items) if isinstance(item, Static))
            yield from (self._omit((*path, key)) for key in statics)
        elif structure.kind in ("list", "tuple") and (
            is_small or self._observed.is_sequence_type_asked or not leaves(structure)
        ):
            yield self._edit(path, tuple if structure.kind == "list" else list, self._exact)
        for key, item in zip(structure.labels, structure.items):
            if structure.kind != "object" or isinstance(item, Group):
                yield from self._of_structure((*path, key), item, is_small)

    def _of_dtypes(self) -> Iterator[Variation]:
        widening, slots = self._observed.widening, {slot.name: slot for slot in self._arguments.slots}
        for given, narrowed in merged(self._observed.dtypes_asked).items():
            if not (names := narrowed.inputs - self._tied):
                continue
            is_usual = all((given, slots[name].example.dtype) in _USUAL_WIDENINGS for name in names)
            yield Variation(
                partial(_with_dtype, narrowed.inputs, given),
                partial(widening.refuse, {given: narrowed}),
                batch=None if given in (torch.float16, torch.int32) else given,
                is_rare=not is_usual,
                accept=partial(widening.allow, {given: narrowed}),  # the answer may have led to a cast
            )

    def _of_tensors(self) -> Iterator[Variation]:
        observed, tensors = (
            self._observed,
            [slot for slot in self._arguments.slots if slot.source is not None and slot.is_tensor],
        )
        refuse_kinds = observed.refused_kinds.update
        if arrays := {slot.name for slot in tensors if slot.is_array}:
            apply = partial(Arguments.with_slots, names=arrays, is_array=False)
            yield Variation(apply, partial(refuse_kinds, [(name, "tensor") for name in arrays]), batch="tensor")
        if asked := observed.types_asked - arrays:
            apply = partial(Arguments.with_slots, names=asked, is_array=True)
            refuse = partial(refuse_kinds, [(name, "array") for name in asked])
            yield Variation(apply, refuse, batch="array", is_harmless=partial(self._takes_no_arrays, asked))
        if observed.is_grad_asked:
            kinds = [(slot.name, "requires_grad") for slot in tensors]
            yield Variation(partial(replace, pretends_grad=True), partial(refuse_kinds, kinds))
        if observed.contiguity_asked or observed.unknown_layout_asked:
            yield Variation(partial(replace, pretends_strided=True), self._refuse_strided)

    def _takes_no_arrays(self, names: set[str], outcome: Program | CompileError) -> bool:
        """Arrays stand for tensors wherever PyTorch is not installed, so only a branch meant for them refuses them."""
        if isinstance(outcome, CompileError):
            return _fails_in_eager(outcome) or not self._observed.is_array_expected
        given = (value for x, value in zip(outcome.inputs, outcome.graph.parameters) if x.name in names)
        return not self._observed.is_array_expected and not any(value in outcome.graph.users for value in given)

    def _refuse_strided(self) -> None:
        if self._observed.unknown_layout_asked is not None:
            raise self._observed.unknown_layout_asked
        self._observed.contiguous |= self._observed.contiguity_asked

    def applied(self) -> Program:
        program, ordered = self._program, self._keywords() if () in self._exact else []
        parameters = tuple(
            replace(
                x,
                structure=self._structure((x.name,), x.structure),
                required=(x.name,) in self._required,
                ordered=x.name in ordered,
            )
            for x in program.parameters
        )
        return replace(program, inputs=tuple(map(self._input, program.inputs)), parameters=parameters)

    def _structure(self, path: Path, structure: Structure) -> Structure:
        if isinstance(structure, Static):
            return replace(structure, refused_kinds=tuple(self._refused_kinds[path]))
        if not isinstance(structure, Group):
            return structure
        keys = structure.labels
        return replace(
            structure,
            items=tuple(self._structure((*path, key), item) for key, item in zip(keys, structure.items)),
            exact=structure.exact or path in self._exact,
            required=tuple(key for key in keys if (*path, key) in self._required),
        )

    def _input(self, given: Input) -> Input:
        observed, name = self._observed, given.name
        others = {other: is_same for (other, second), is_same in observed.identities.items() if second == name}
        limits = Limits(
            refused_dtypes=observed.widening.refused(name),
            refused_kinds=tuple(sorted(kind for other, kind in observed.refused_kinds if other == name)),
            contiguous=name in observed.contiguous,
            same_as=tuple(other for other, is_same in others.items() if is_same),
            distinct_from=tuple(other for other, is_same in others.items() if not is_same),
        )
        slot = next(slot for slot in self._arguments.slots if slot.name == name)
        if slot.is_column:  # what the model asks of an item is not followed, so none is widened
            dtype = self._program.graph.parameters[self._program.inputs.index(given)].dtype.name
            is_tensor = name not in self._numbers
            narrower = tuple(x for x, wider in WIDENS_TO.items() if dtype in wider and is_tensor)
            limits = Limits(narrower, limits.refused_kinds)
        return replace(given, limits=Limits() if slot.is_packing else limits)


def _constant(value: Any, _: Any) -> Any:
    return value


def _with_dtype(names: frozenset[str], dtype: torch.dtype, arguments: Arguments) -> Arguments:
    return arguments.with_slots(names, example=torch.empty(0, dtype=dtype))


def _equal_values(value: Any) -> dict[str, Any]:
    """The other numbers that compare equal to it, by their kinds."""
    if not isinstance(value, int | float) or not abs(value) <= 2**53:
        return {}
    as_float = -value if type(value) is float and not value else float(value)  # the other zero
    as_numpy = np.float32(value) if type(value) is float else np.array(value)[()]
    others = {"int": int(value), "bool": bool(value), "float": as_float, "numpy": as_numpy}
    return {
        kind: x for kind, x in others.items() if float(x) == value and (type(x), repr(x)) != (type(value), repr(value))
    }
