"""Random weights under which a model's results say something about every layer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

_PRODUCTS = (nn.Linear, nn.modules.conv._ConvNd)


def spread(model: nn.Module) -> None:
    """Libraries start many weights at or near 0 or 1, which hides layers and makes ties in a top-k."""
    for parameter in model.parameters():
        if not parameter.is_floating_point():
            continue
        if parameter.squeeze().ndim > 1:
            parameter.normal_(std=parameter.shape[-1] ** -0.5)
        else:
            parameter.nan_to_num_(0, 1, -1).clamp_(-8, 8).add_(0.1 * torch.randn_like(parameter))
    for module in model.modules():
        if isinstance(module, _PRODUCTS) and _owns_weight(module):
            module.weight.normal_(std=module.weight[0].numel() ** -0.5)
        if isinstance(getattr(module, "running_var", None), torch.Tensor):
            module.running_var.uniform_(0.5, 1.5)
            if module.weight is not None:
                module.weight.uniform_(0.5, 1.5)
            module.running_mean.normal_(std=0.1)
    for buffer in model.buffers():
        if buffer.is_floating_point() and buffer.ndim == 2 and not buffer.any():  # a codebook
            buffer.normal_(std=0.3)


def level(model: nn.Module, call: Callable[[], object], magnitude: float) -> None:
    """Scales each product so that its result in this call has that RMS, and signals neither die nor grow."""
    seen = set()

    def scale(module: nn.Module, _: object, result: object) -> torch.Tensor | None:
        if module in seen or not isinstance(result, torch.Tensor):
            return None
        seen.add(module)
        factor = result.square().mean().rsqrt() * magnitude
        if not factor.isfinite():
            return None
        for parameter in module.parameters():  # with a weight norm, scaling the direction too does no harm
            parameter.mul_(factor)
        return result * factor

    hooks = [module.register_forward_hook(scale) for module in model.modules() if isinstance(module, _PRODUCTS)]
    call()
    for hook in hooks:
        hook.remove()


@contextmanager
def nudged(model: nn.Module, share: float) -> Iterator[None]:
    """Moves each weight by about that share of itself for a while. A negative share moves each the opposite way."""
    random = torch.Generator().manual_seed(0)
    saved = [(parameter, parameter.data) for parameter in model.parameters() if parameter.is_floating_point()]
    try:
        for parameter, data in saved:
            parameter.data = data + data * share * torch.randn(data.shape, generator=random, dtype=data.dtype)
        yield
    finally:
        for parameter, data in saved:
            parameter.data = data


def _owns_weight(module: nn.Module) -> bool:
    return "weight" in dict(module.named_parameters(recurse=False)) and module.weight.numel() > 0
