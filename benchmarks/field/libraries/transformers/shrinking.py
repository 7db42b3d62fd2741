"""Shrinks any configuration in place, by what its fields are called. Widths become equal, so that they still agree."""

import re
from collections.abc import Iterator
from typing import Any

from transformers import PreTrainedConfig

from benchmarks.field.libraries.transformers.layers import MAIN_DEPTHS, are_ints, keep_each_kind_of_layer
from benchmarks.field.subject import WORDS

WIDTH, HEADS, VOCABULARY = 32, 2, 160
HEAD = WIDTH // HEADS

_WIDTHS = (
    r"hidden_size|hidden_dim|intermediate|ffn_|_ffn|feed_?forward|^d_(model|ff|inner|latents|embed)$|^(n_embd|dim|dff)$"
    r"|emb(ed|edding)?_(dim|size)|_dims?$|^dim_(ff|model)|_channels?$|projection_size|proj_size|_units$|width$|lora_rank"
    r"|_feature_size|lowrank|output_size|bottleneck_size|upsample_groups|channel_list"
)
_NOT_WIDTHS = r"^(num|in)_channels|feat_per_channel|projection_input_dim|temperature|kernel_dim|^patch_dim|emb_width"
# The first rule whose pattern is in a field's name caps that field.
_CAPS = {
    r"vocab_offset|max_grid_": None,
    r"vocab": VOCABULARY,
    r"qk_(rope|nope)_head_dim|rotary_dim": HEAD // 2,
    r"head_?dim|head_size|^d_(kv|head)$|dim_head|_d_head|kv_channels|query_pre_attn": HEAD,
    r"mamba_(n|num)_heads|n_mamba_heads": 2 * HEADS,
    r"^index.*_(n|num)_heads": 16,  # an indexer ranks sums of ReLUs, which are ties at 0 too often with few heads
    r"heads?$": HEADS,
    r"per_tok|top_?k_experts|moe_(top_?)?k$": 2,
    r"shared_experts?$|topk_group|n_?groups?$|expert_group|^o_groups": 1,
    r"experts$|expert_num$": 4,
    r"d_state|state_size|time_step_rank|dt_rank": 8,
    r"sliding_window(_size)?$|^local_attention$|attention_chunk_size|attention_window(_size)?$|index_topk$": 8,
    r"^(mamba_)?chunk_size$": 8,
    r"num_queries|query_tokens|num_proposals|detection_tokens|n_latents|num_latents|latent_query_num": 6,
    r"codebook_size|^num_embeddings$": 16,
    r"^n(um)?_(codebooks|quantizers)$": 4,
    r"sinkhorn_iter": 3,
    r"max_text_length": 12,  # the steps of a decoder that feeds its choices back
    r"mm_tokens_per_image": 4,
    r"num_conv_pos_embedding_groups": 2,
    r"num_conv_pos_embeddings|num_filters": 8,
    r"max_.*position|^n_positions|^n_ctx$|max_seq_len": 512,
}
# Fields that every checkpoint sets, and that have no usable default.
_UNSET = {
    r"^vocab_size$": VOCABULARY,
    r"^(indexer_)?head_dim$|^moe_intermediate_size$": HEAD,
    r"^(num_key_value_heads|num_experts_per_tok|top_k_experts|indexer_compress_ratio)$": 2,
    r"^indexer_n_heads$": 16,
    r"^(num_experts|n_routed_experts|indexer_budget)$": 4,
    r"^(n_shared_experts|n_group|topk_group|indexer_kv_heads)$": 1,
    r"^(image|audio)_token_(id|index)$": VOCABULARY - 1,
    r"^video_token_(id|index)$": VOCABULARY - 2,
}
_DEPTHS = r"(^|_)(layers?|depth|n_blocks|num_blocks|layers_per_stack)$"
_NOT_DEPTHS = (
    r"feature_layer|dense|window_layers|every|shared|(min|max)_depth|nextn|mtp|sparse|conditional|first|last"
    r"|feat_extract|conv_layers"
)
_STAGES = ("depths", "depth", "hidden_sizes", "stage_in_channels", "blocks_per_stage")
_STAGE_DEPTHS = r"^(depths?|num_block_repeats|stage_num(b_of_layers|_blocks)|n_attn_blocks|block_sizes)$"
_SPECIAL_TOKENS = r"(token_(id|index|ids)|(_start|_end|newline|patch|bos|eos|pad|res|loc|mask)_id|(pad|mask)_index)$"


def shrink(config: PreTrainedConfig) -> None:
    ids: dict[int, int] = {}
    for part in parts(config):
        fields = vars(part)
        is_staged = any(isinstance(fields.get(name), list | tuple) for name in _STAGES)
        is_cut = not is_staged and keep_each_kind_of_layer(fields)
        if layers := fields.get("_heterogeneity_spec"):
            for own in layers.per_layer_overrides.values():
                own |= {name: _shrunk(name, value, is_staged) for name, value in own.items()}
        before = dict(fields)
        for name, value in before.items():
            if value is None:
                fields[name] = next((x for pattern, x in _UNSET.items() if re.search(pattern, name)), None)
            elif re.search(_SPECIAL_TOKENS, name):
                fields[name] = _renumbered(value, ids)
            elif not (is_cut and name in MAIN_DEPTHS):
                fields[name] = _shrunk(name, value, is_staged)
        _mend(fields, before, is_staged)


def parts(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    yield config
    for value in vars(config).values():
        if isinstance(value, PreTrainedConfig):
            yield from parts(value)


def _shrunk(name: str, value: Any, is_staged: bool) -> Any:
    """Where widths grow from stage to stage, they are all divided alike."""
    is_list = isinstance(value, list | tuple)
    if not (are_ints(value) if is_list else type(value) is int):
        return value
    is_width = re.search(_WIDTHS, name) and not re.search(_NOT_WIDTHS, name)
    if is_list:
        if re.search(_STAGE_DEPTHS, name):
            return type(value)(min(x, 1) for x in value)
        return type(value)(x // 8 if x >= 32 else x for x in value) if is_width or name == "conv_dim" else value
    for pattern, cap in _CAPS.items():
        if re.search(pattern, name):
            return min(value, cap or value)
    if re.search(_DEPTHS, name) and not re.search(_NOT_DEPTHS, name):
        return value if is_staged and name == "num_layers" else min(value, 1)
    if is_width and value >= WIDTH:
        return value // 8 if is_staged else WIDTH
    return value


def _mend(fields: dict[str, Any], before: dict[str, Any], is_staged: bool) -> None:
    """Fields that follow from others."""
    shared_heads = before.get("num_key_value_heads")
    if type(shared_heads) is int and shared_heads != before.get("num_attention_heads"):
        fields["num_key_value_heads"] = 1
    if fields.get("kv_lora_rank") and fields.get("qk_rope_head_dim"):
        fields["num_key_value_heads"] = fields["num_attention_heads"]
        if before.get("head_dim") == before["qk_rope_head_dim"]:
            fields["head_dim"] = fields["qk_rope_head_dim"]
    if type(fields.get("vision_feature_layer")) is int:
        fields["vision_feature_layer"] = -1
    if "num_queries" in fields and "decoder_layers" in fields:
        fields["decoder_layers"] = 2  # the second refines the first one's boxes
    for name in ("backbone", "architecture"):
        if fields.get(name) == "resnet50":
            fields[name] = "resnet10t"
    patch = fields.get("patch_size")
    if type(fields.get("image_size")) is int:
        fields["image_size"] = 4 * patch if type(patch) is int and not is_staged else 64
    if "depths" in fields and type(fields.get("window_size")) is int:
        fields["window_size"] = 2
        fields["depths"] = [2, *fields["depths"][1:]]  # every second block shifts its windows


def share_rotary_frequencies(config: PreTrainedConfig) -> None:
    """Among time, height and width. The default shares are in the models' code, and add up to a full-size head."""
    rope = getattr(config, "rope_parameters", None) or {}
    count = int(HEAD * rope.get("partial_rotary_factor", 1)) // 2
    if "rope_type" in rope:
        rope["mrope_section"] = [count - 2 * (count // 3), count // 3, count // 3]


def _renumbered(value: Any, ids: dict[int, int]) -> Any:
    if isinstance(value, list | tuple):
        return [_renumbered(x, ids) for x in value]
    return ids.setdefault(value, WORDS.stop + len(ids)) if type(value) is int and value >= WORDS.start else value
