"""`accelerate`: puts compiled code inside the objects of transformers and sentence-transformers."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

from anyshape._errors import CompileError

_Holder = TypeVar("_Holder")


def accelerate(holder: _Holder) -> _Holder:
    """Makes a pipeline or a model of transformers, a `SentenceTransformer` or a `CrossEncoder` run compiled code.

    It changes `holder` in place, and returns it. The first call compiles, for every size.
    """
    models = _outermost_models(holder) if "transformers" in sys.modules else []
    if not models:
        raise CompileError(
            f"a {type(holder).__name__} holds no model of transformers; for any other module, use anyshape.compile"
        )
    from anyshape._accelerating.forward import CompiledForward

    # `generate` runs the encoder by itself, and hands its results to the model.
    encoders = [model.get_encoder() for model in models if model.config.is_encoder_decoder and model.can_generate()]
    modules = [module for module in models + encoders if not isinstance(module.forward, CompiledForward)]
    for module in modules:
        if "forward" in vars(module):
            raise CompileError(f"the forward method of its {type(module).__name__} has been replaced already")
    for module in modules:
        module.forward = CompiledForward(module)
    return holder


def _outermost_models(holder: Any) -> list[Any]:
    if isinstance(holder, sys.modules["transformers"].PreTrainedModel):
        return [holder]
    if hasattr(holder, "named_children"):
        return [model for _, child in holder.named_children() for model in _outermost_models(child)]
    return _outermost_models(holder.model) if hasattr(holder, "model") else []
