"""Which narrower types a call may pass for an input, without changing what the model means.

The runtime widens such an argument before the model sees it, whereas eager would compute with it as it is. So each
tensor is followed with the type that it would have in such a call. With `x` a float32 input given as uint8, `x / 255`
is float32 either way, but `x - 128` would be uint8 and wrap around, so uint8 is refused for `x`.

A type that differs only in precision or in when it overflows, as float16 from float32 or int32 from int64, changes no
meaning unless the model looks at the bits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from anyshape._compiler.frontends.torch.internals import tree_leaves
from anyshape._compiler.frontends.torch.lowering.table import has_complex, is_pointwise, op_name, op_names
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, graph_dtype, result_type
from anyshape._format.manifest import GIVEN_DTYPES, WIDENS_TO

_TYPES: dict[str, torch.dtype] = {short: getattr(torch, long) for short, long in GIVEN_DTYPES.items()}
_SIGNED = (torch.int16, torch.int32, torch.int64)


CASTS = op_names("to type _to_copy convert_element_type float double half bfloat16 long int short char byte bool")
CASTS |= {"cfloat", "cdouble"}
# These move, pick or order the elements of their first argument, or make zeros and ones like it.
_MOVES = op_names(
    "getitem index _unsafe_index clone contiguous alias detach data cpu to as_tensor tensor asarray flip fliplr flipud "
    "roll rot90 repeat tile repeat_interleave gather index_select take take_along_dim masked_select tril triu diag "
    "diag_embed pixel_shuffle pixel_unshuffle max min amax amin aminmax argmax argmin sort argsort topk kthvalue "
    "median mode cummax cummin unique unique_consecutive bincount one_hot nonzero argwhere count_nonzero any all "
    "item tolist _local_scalar_dense equal numel sym_size zeros_like ones_like empty_like new_zeros new_ones "
    "new_empty max_pool1d max_pool2d max_pool3d reshape flatten ravel"
)
# These keep values that every type holds, or promote as element-wise ops do.
_SELECTS = op_names(
    "eq ne lt le gt ge less greater less_equal greater_equal not_equal logical_and logical_or logical_xor logical_not "
    "bitwise_and bitwise_or bitwise_xor maximum minimum clamp clip clamp_min clamp_max where masked_fill relu sign "
    "isnan isinf isfinite cat concat concatenate stack hstack vstack pad constant_pad_nd isin"
)
_ACCUMULATE = op_names("sum cumsum prod cumprod")  # integers, in int64
_TO_FLOAT = op_names("div true_divide divide sqrt rsqrt exp log log2 log10 log1p sin cos tanh sigmoid reciprocal erf")
# Eager takes no narrower type for these, so there is no other meaning than the widened one.
_ONE_TYPE = op_names(
    "mean var std var_mean std_mean norm linalg_norm linalg_vector_norm softmax _softmax log_softmax layer_norm "
    "rms_norm group_norm batch_norm instance_norm embedding embedding_bag gelu silu"
)
_WITH_WEIGHTS = op_names(
    "linear bilinear matmul mm bmm addmm einsum conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d "
    "conv_transpose3d lstm gru rnn_tanh rnn_relu lstm_cell gru_cell"
)
_TAKE_VALUES = op_names("copy index_put index_copy index_add scatter scatter_add masked_scatter fill")


class Narrowed(NamedTuple):
    """The type that a tensor would have if these inputs were narrower."""

    dtype: torch.dtype
    inputs: frozenset[str]


Narrowings: TypeAlias = Mapping[torch.dtype, Narrowed]
"""By the type that the call passes."""


def is_mild(narrow: torch.dtype, wide: torch.dtype) -> bool:
    """Whether two types differ only in precision, or in when they overflow."""
    return (narrow.is_floating_point and wide.is_floating_point) or (narrow in _SIGNED and wide in _SIGNED)


def narrowings_of(name: str, dtype: torch.dtype) -> Narrowings:
    """Those of an input. A half-precision one is computed as float32, so any half type is as good as its own."""
    wide = None if dtype.is_complex else graph_dtype(dtype).name
    narrower = [_TYPES[short] for short, wider in WIDENS_TO.items() if wide in wider]
    return {x: Narrowed(x, frozenset([name])) for x in narrower if x.itemsize < dtype.itemsize or not is_mild(x, dtype)}


def merged(many: Iterable[Narrowings]) -> Narrowings:
    """Those of a tensor that is any one of several."""
    found: dict[torch.dtype, Narrowed] = {}
    for narrowings in many:
        for given, new in narrowings.items():
            old = found.get(given, new)
            found[given] = Narrowed(min(old.dtype, new.dtype, key=lambda x: x.itemsize), old.inputs | new.inputs)
    return found


class Widening:
    """Collects the types to refuse, as a front end shows it one op after another."""

    def __init__(self) -> None:
        self._refused: dict[str, set[torch.dtype]] = defaultdict(set)

    def refused(self, name: str) -> tuple[str, ...]:
        return tuple(short for short, dtype in _TYPES.items() if dtype in self._refused[name])

    def refuse(self, narrowings: Narrowings) -> None:
        for given, narrowed in narrowings.items():
            for name in narrowed.inputs:
                self._refused[name].add(given)

    def allow(self, narrowings: Narrowings) -> None:
        for given, narrowed in narrowings.items():
            for name in narrowed.inputs:
                self._refused[name].discard(given)

    def open(self, narrowings: Narrowings) -> Narrowings:
        """Those that some call may still bring about."""
        return {given: x for given, x in narrowings.items() if any(given not in self._refused[n] for n in x.inputs)}

    def require_mild(self, narrowings: Narrowings, dtype: torch.dtype) -> None:
        """For a tensor that is written to, or that is kept where its type can no longer be followed."""
        self.refuse({given: x for given, x in narrowings.items() if not is_mild(x.dtype, dtype)})

    def through(
        self,
        target: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        of: Callable[[TorchValue], Narrowings],
        result: TorchValue | None,
        is_view: bool,
    ) -> Narrowings:
        """Those of one result of an op, or of none if it gives no tensor. `of` gives those of its operands."""
        call = _Call(op_name(target), args, kwargs, result, is_view)
        operands = {id(x): self.open(of(x)) for x in call.tensors}
        found = {}
        for given, narrowed in merged(operands.values()).items():
            dtype = call.type_with({key: x[given].dtype for key, x in operands.items() if given in x})
            if dtype is None:
                self.refuse({given: narrowed})
            elif result is not None and dtype != result.dtype:
                found[given] = narrowed._replace(dtype=dtype)
        return found


class _Call:
    def __init__(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: TorchValue | None, is_view: bool
    ) -> None:
        self._name, self._args, self._is_view = name, args, is_view
        self._given = [*args, *kwargs.values()]
        self._leaves = tree_leaves(self._given)
        self.tensors = [x for x in self._leaves if isinstance(x, TorchValue)]
        self._result = torch.bool if result is None else result.dtype

    def type_with(self, narrow: Mapping[int, torch.dtype]) -> torch.dtype | None:
        """The result's type if some operands, by id, had other types. None if its values might differ too."""
        name, first = self._name, self.tensors[0]
        is_mild_here = all(is_mild(narrow[id(x)], x.dtype) for x in self.tensors if id(x) in narrow)
        if self._result.is_complex or has_complex(self._leaves):
            return self._result if is_mild_here else None
        is_cast = any(isinstance(x, torch.dtype) for x in self._leaves) or name in CASTS - {"to", "_to_copy"}
        others = [x for x in self.tensors[1:] if id(x) in narrow]
        if (name == "view" and is_cast) or name == "bitwise_left_shift":
            return None
        if name in ("to", "type_as") and len(self.tensors) > 1:
            return narrow.get(id(self.tensors[1]), self._result) if is_mild_here or not others else None
        if is_cast and (name in CASTS | _MOVES | _ACCUMULATE | _ONE_TYPE or name.startswith("new_") or "_like" in name):
            return self._result
        if name in _SELECTS or is_pointwise(name):
            return self._promoted(narrow, is_mild_here)
        if self._has_mask(narrow):
            return None
        if name in _WITH_WEIGHTS and any(id(x) not in narrow for x in self.tensors):
            return self._result
        kept = narrow.get(id(first), self._result) if first.dtype == self._result else self._result
        if name in _ACCUMULATE:
            overflows = "prod" in name and first.dtype.is_floating_point
            return kept if kept.is_floating_point else None if overflows else torch.int64
        if is_mild_here or self._is_view or name in _MOVES:
            return kept
        stores = name in _TAKE_VALUES or name == "setitem"
        return self._result if name in _ONE_TYPE or (stores and id(first) not in narrow) else None

    def _has_mask(self, narrow: Mapping[int, torch.dtype]) -> bool:
        """Whether an index would select by truth."""
        is_indexing = self._name in ("getitem", "setitem", "index", "index_put")
        indices = tree_leaves(self._args[1:2]) if is_indexing else []
        return any(narrow.get(id(x)) in (torch.bool, torch.uint8) for x in indices)

    def _promoted(self, narrow: Mapping[int, torch.dtype], is_mild_here: bool) -> torch.dtype | None:
        name = self._name
        tensors = self.tensors[:1] if name == "masked_fill" else self.tensors
        if not any(id(x) in narrow for x in tensors):
            return self._result
        dtypes = {narrow.get(id(x), x.dtype) for x in tensors}
        if len(dtypes) > 1 and dtypes & {torch.uint16, torch.uint32}:
            return self._result  # eager fails, since it promotes these with nothing
        promotes = is_pointwise(name) and name != "masked_fill"
        numbers = [x for x in self._args if promotes and not isinstance(x, TorchValue | str | list | tuple | None)]
        wide = result_type(*tensors, *numbers)
        dtype = result_type(*(TorchValue(x.b, x.value, narrow.get(id(x), x.dtype)) for x in tensors), *numbers)
        rounds = any(x in ("floor", "trunc") for x in self._leaves if isinstance(x, str))
        if name in _TO_FLOAT and not rounds and not dtype.is_floating_point:
            dtype = wide = self._result
        is_exact = dtype == wide or is_mild_here or is_mild(dtype, wide) or dtype == torch.int64
        is_logical = dtype == torch.bool and name == "mul"
        if not (is_exact or ((name in _SELECTS or is_logical) and self._numbers_fit(dtype))):
            return None
        return dtype if self._result == wide else self._result

    def _numbers_fit(self, dtype: torch.dtype) -> bool:
        """Those that an op takes as values: not a dim, nor the widths of padding."""
        if self._name in ("cat", "concat", "concatenate", "stack"):
            return True
        if self._name == "masked_fill" and len(self.tensors) > 2:
            return False
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        return all(
            isinstance(x, int | float) and low <= x <= high and x == int(x)
            for x in self._given
            if not isinstance(x, TorchValue | str | list | tuple | None)
        )
