"""What translated TorchScript calls. This file is interpreted, as a model's is."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional

# TorchScript holds each of these as its place here.
DTYPES = (
    torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64,
    torch.complex32, torch.complex64, torch.complex128, torch.bool, torch.qint8, torch.quint8, torch.qint32,
    torch.bfloat16,
)  # fmt: skip
LAYOUTS = (torch.strided, torch.sparse_coo, torch.sparse_csr)
MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)


def as_int(value: Any) -> int:
    return DTYPES.index(value) if isinstance(value, torch.dtype) else int(value)


def number_as_tensor(value: Any) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def enter_no_grad(manager: Any) -> None:
    manager.prev = torch.is_grad_enabled()
    torch.set_grad_enabled(False)


def exit_no_grad(manager: Any) -> None:
    torch.set_grad_enabled(manager.prev)


class Nested:
    """The nested tensor that `nn.TransformerEncoder` makes of a padded batch. It stays padded here."""

    is_nested = True

    def __init__(self, padded: torch.Tensor, is_kept: torch.Tensor, mask_check: bool = True) -> None:
        self.padded, self.is_kept = padded, is_kept
        self.device, self.dtype, self.requires_grad = padded.device, padded.dtype, padded.requires_grad

    def dim(self) -> int:
        return self.padded.dim()

    def to_padded_tensor(self, padding: float, output_size: list[int] | None = None) -> torch.Tensor:
        filled = torch.where(self.is_kept[..., None], self.padded, padding)
        return filled[:, : self.is_kept.sum(1).max()] if output_size is None else filled.view(output_size)


def is_left_aligned(batch: torch.Tensor, is_kept: torch.Tensor) -> bool:
    return not (is_kept[:, 1:] & ~is_kept[:, :-1]).any()


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    """The fused path of `nn.MultiheadAttention`. Whatever is not 0 in the mask hides; type 1 is a mask of padding."""
    q, k, v = [
        functional.linear(x, weight, bias).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    ]
    scores = q @ k.transpose(-1, -2) / math.sqrt(width // heads)
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask).bool(), -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, None if not need_weights else weights.mean(1) if average_attn_weights else weights


def encoder_layer(src: Any, width: int, heads: int, *options: Any) -> Any:
    """The fused path of `nn.TransformerEncoderLayer`."""
    projections, (use_gelu, norm_first, eps) = options[:4], options[4:7]
    norms, (inner, inner_bias, outer, outer_bias), masking = options[7:11], options[11:15], options[15:]
    mask, mask_type = (*masking, None, None)[:2]
    if isinstance(src, Nested):
        return Nested(encoder_layer(src.padded, width, heads, *options[:15], ~src.is_kept, 1), src.is_kept)

    def attend(x: Any) -> Any:
        return multi_head_attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Any) -> Any:
        hidden = functional.linear(x, inner, inner_bias)
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), outer, outer_bias)

    for sublayer, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            src = src + sublayer(functional.layer_norm(src, (width,), weight, bias, eps))
        else:
            src = functional.layer_norm(src + sublayer(src), (width,), weight, bias, eps)
    return src


FUSED: dict[str, Any] = {
    "aten::_native_multi_head_attention": multi_head_attention,
    "aten::_transformer_encoder_layer_fwd": encoder_layer,
    "aten::_nested_tensor_from_mask": Nested,
    "aten::_nested_tensor_from_mask_left_aligned": is_left_aligned,
}
