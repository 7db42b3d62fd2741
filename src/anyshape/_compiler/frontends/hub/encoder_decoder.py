"""An encoder-decoder as two entry points: one that reads the input once, and one step of the decoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from anyshape._compiler.frontends.hub.blueprint import Part
from anyshape._compiler.frontends.hub.decoder import cache_keyword, cache_of, cache_tensors
from anyshape._compiler.frontends.torch.capture import interpreted


class Encoder(torch.nn.Module):
    """Gives the encoder's states, and then the keys and values that each layer of the decoder makes of them."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @interpreted
    def forward(self, source: torch.Tensor) -> tuple[torch.Tensor, ...]:
        mask = {} if source.is_floating_point() else {"attention_mask": torch.ones_like(source)}
        states = self.model.get_encoder()(source, **mask)[0]
        # The decoder fills its cross-attention cache on its first step. The rest of that step is dead code.
        _, cache = _decode(self.model, torch.zeros(1, 1, dtype=torch.long), states, (), ())
        return (states, *cache_tensors(cache.cross_attention_cache))


class Step(torch.nn.Module):
    """Takes the new tokens, the encoder's results and the cache. Gives the last token's logits and the longer cache."""

    def __init__(self, model: Any, cross_count: int) -> None:
        super().__init__()
        self.model = model
        self.cross_count = cross_count

    @interpreted
    def forward(self, input_ids: torch.Tensor, states: torch.Tensor, *cached: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cross, past = cached[: self.cross_count], cached[self.cross_count :]
        logits, cache = _decode(self.model, input_ids, states, cross, past)
        return (logits[:, -1:], *cache_tensors(cache.self_attention_cache))


def encoder_decoder_parts(
    model: Any, example: torch.Tensor, dims: str, bounds: Mapping[str, Any], context: int | None
) -> dict[str, Part]:
    """`example`, `dims` and `bounds` describe the encoder's input. The decoder reads at most `context` tokens."""
    encoder = Encoder(model).eval()
    states, *cross = encoder(example)
    ids = torch.arange(3, 8)[None]
    past = cache_tensors(_decode(model, ids[:, :3], states, cross, ())[1].self_attention_cache)
    length = states.shape[1] if all(map(str.isdigit, dims.split())) else "n"
    shapes = [
        "1 s",
        f"1 {length} {states.shape[2]}",
        *(f"1 {x.shape[1]} {length} {x.shape[3]}" for x in cross),
        *(f"1 {x.shape[1]} p {x.shape[3]}" for x in past),
    ]
    state = {2 + len(cross) + index: 1 + index for index in range(len(past))}
    step_example = (ids[:, 3:], states, *(x.contiguous() for x in cross), *past)
    step_bounds = {"s": (1, context), "p": (0, context)}
    return {
        "encoder": Part(encoder, (example,), None, [dims], bounds),
        "step": Part(Step(model, len(cross)).eval(), step_example, None, shapes, step_bounds, state),
    }


@interpreted
def _decode(
    model: Any, ids: torch.Tensor, states: torch.Tensor, cross: Sequence[torch.Tensor], past: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, Any]:
    cache = transformers.EncoderDecoderCache(cache_of(past), cache_of(cross))
    encoded = BaseModelOutput(last_hidden_state=states)
    outputs = model(encoder_outputs=encoded, decoder_input_ids=ids, use_cache=True, **{cache_keyword(model): cache})
    return outputs.logits, cache
