"""The methods that a model's own mapping inherits from the standard library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.python.plain_forms import get_from_mapping
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_model_function

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


@replaces(Mapping.get)
def _get(py: Interpreter, function: Any, mapping: Any, *args: Any, **kwargs: Any) -> Any:
    """Run natively on a registry of functions, `get` would have to watch all that any of them can reach."""
    if not is_model_function(type(mapping).__getitem__):
        return DECLINED
    return py.call(get_from_mapping, (mapping, *args), kwargs)
