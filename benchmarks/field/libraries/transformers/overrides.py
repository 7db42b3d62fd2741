"""What the general rules for shrinking and for inputs do not get right. A key may name several families."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from transformers import PreTrainedConfig, TimmWrapperConfig

from benchmarks.field.libraries.transformers.inputs import (
    Arguments,
    Kind,
    amended,
    boxes,
    images,
    inserted,
    padded_patches,
    patches,
    shaped,
    sized_images,
    spectrograms,
    targets,
    text,
    tiles,
    waves,
)
from benchmarks.field.subject import padding_mask

T = TypeVar("T")


def _by_family(table: dict[str, T]) -> dict[str, T]:
    return {family: value for families, value in table.items() for family in families.split()}


def _under(owner: str, **fields: Any) -> dict[str, Any]:
    return {f"{owner}.{name}": value for name, value in fields.items()}


# Where no auto class names a model, or it names one that has only `generate` or needs a session.
HEADS = {
    "bark": "BarkSemanticModel",
    "esmfold2": "EsmFold2Model",
    "qwen2_5_omni": "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen3_omni_moe": "Qwen3OmniMoeThinkerForConditionalGeneration",
    "rag": "RagModel",
    "sapiens2": "Sapiens2Model",
    "vilt": "ViltForQuestionAnswering",
}

_BERT, _BART = {"model_type": "bert"}, {"model_type": "bart"}
_DECODER = _BERT | {"is_decoder": True, "add_cross_attention": True}
_PICTURE_CODES = {f"IMGIMG{''.join(chr(65 + int(x)) for x in str(code))}Z": 100 + code for code in range(16)}
_VISUAL_TOKENS = {f"<|visual token {code:06}|>": 100 + code for code in range(16)}
_SMALL_VIT = {"img_size": 56, "embed_dim": 32, "depth": 1, "num_heads": 2}
_INTRACLASS = {"reduce_channel": [1, 1, 0], "return_channel": [1, 1, 0]} | {
    f"{name}_{ratio}ratio": [kernel, [1, 1], [x // 2 for x in kernel]]
    for ratio, side in {"long": 7, "mid": 5, "short": 3}.items()
    for name, kernel in {
        "vertical_long_to_small_conv": [side, 1],
        "horizontal_small_to_long_conv": [1, side],
        "symmetric_conv_long": [side, side],
    }.items()
}
_SQUARE_STRIDES = {
    "model_type": "pp_lcnet_v4",
    "out_indices": [1, 2, 3, 4],
    "block_configs": [[[3, 96, 96, 1, True]], *[[[3, 96, 96, 2, False]]] * 3],
}
_ASSISTANT = {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "num_hidden_layers": 2}
_ASSISTANT |= {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}

# For the configuration's constructor.
GIVEN: dict[str, dict[str, Any]] = _by_family(
    {
        "autoformer informer time_series_transformer": {
            "prediction_length": 4,
            "context_length": 8,
            "num_time_features": 2,
            "lags_sequence": [1, 2],
            "moving_average": 3,
            "label_length": 2,
        },
        "bamba": {"attn_layer_indices": [1]},
        "beit": {"out_indices": [3, 5, 7, 11]},
        "chameleon": {"vocabulary_map": {"<image>": 99} | _PICTURE_CODES},
        "cohere_compass": {
            "text_config": {
                "rope_parameters": {
                    "full_attention": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [3, 3, 2]}
                }
            }
        },
        "dbrx": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0}},
        "deepseek_ocr2": {"text_config": {"mlp_layer_types": ["dense"] + ["sparse"] * 31}},
        "edgetam": {
            "vision_config": {
                "backbone_config": TimmWrapperConfig(
                    architecture="repvit_m0_9",
                    model_args={"features_only": True, "out_indices": [0, 1, 2, 3], "depth": (1, 1, 1, 1)},
                )
            }
        },
        "embedding_gemma2 gemma4 gemma4_unified": {"vision_config": {}},
        "emu3": {"vocabulary_map": {"<image>": 99, "<|extra_200|>": 98} | _VISUAL_TOKENS},
        "encoder_decoder": {"encoder": _BERT, "decoder": _DECODER},
        "esm": {"pad_token_id": 1, "mask_token_id": 2, "position_embedding_type": "rotary"},
        "gemma4_assistant gemma4_unified_assistant": {"text_config": _ASSISTANT},
        "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "2/4"},
        "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 16},
        "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 16},
        "lw_detr": {"projector_scale_factors": [1.0]},
        "pp_doclayout_v2": {"class_thresholds": [0.5, 0.5], "class_order": [1, 0]},
        "pp_ocrv5_server_det": {
            "intraclass_block_config": _INTRACLASS,
            "scale_factor_list": [1, 2, 4, 8],
            "kernel_list": [3, 2, 2],
        },
        "pp_ocrv6_medium_det": {
            "backbone_config": _SQUARE_STRIDES,
            "intraclass_block_config": _INTRACLASS,
            "scale_factor_list": [1, 2, 4, 8],
            "kernel_list": [3, 2, 2],
        },
        "pp_ocrv6_small_det": {"backbone_config": _SQUARE_STRIDES},
        "qwen2_5_omni qwen3_omni_moe": {"vision_start_token_id": 97},
        "rag": {"question_encoder": {"model_type": "dpr"}, "generator": _BART, "n_docs": 2},
        "speech_encoder_decoder": {"encoder": {"model_type": "wav2vec2"}, "decoder": _DECODER},
        "timm_backbone": {"backbone": "resnet10t"},
        "vision_encoder_decoder": {"encoder": {"model_type": "vit"}, "decoder": _DECODER},
        "vision_text_dual_encoder": {"vision_config": {"model_type": "vit"}, "text_config": _BERT},
        "vits": {"noise_scale": 0.0, "noise_scale_duration": 0.0},
        "xmod": {"default_language": "en_XX"},
    }
)

_EFFICIENTNET = {"out_channels": ..., "width_coefficient": 0.25, "depth_coefficient": 1.0, "hidden_dim": 320}
_PROMPTS = _under("prompt_encoder_config", image_embedding_size=4)
_SAM2 = _under("vision_config", backbone_feature_sizes=[[16, 16], [8, 8], [4, 4]])
_LCNET = {"stem_channels": ...}
_POINTS = {"encoder_hidden_sizes": [8, 8, 16, 16], "keypoint_decoder_dim": 65, "max_keypoints": 8}

# Set after shrinking. `...` puts the default back.
FIELDS: dict[str, dict[str, Any]] = _by_family(
    {
        "align": _under("vision_config", **_EFFICIENTNET) | {"projection_dim": 80},
        "apertus1p5": {"image_token_offset": 100, "audio_token_offset": 120}
        | _under("vision_config", channel_multiplier=[1, 1, 1, 1, 1], num_res_blocks=1),
        "aria": {"projector_patch_to_query_dict": {16: 4, 36: 6}, "max_value_projector_patch_to_query_dict": 6},
        "audio_spectrogram_transformer": {"max_length": 48, "num_mel_bins": 32},
        "bit": {"num_groups": 2},
        "blt": {
            "encoder_hash_byte_group_vocab": 50,
            "encoder_hash_byte_group_size": [3],
            "use_cache": False,
            "encoder_config.hidden_size_global": 64,
            "decoder_config.hidden_size_global": 64,
        }
        | _under("global_config", hidden_size=64, head_dim=32),
        "bridgetower": {
            "hidden_size": 64,
            "text_config.hidden_size": 64,
            "vision_config.hidden_size": 64,
            "vision_config.num_hidden_layers": 2,
            "text_config.num_hidden_layers": 2,
            "num_hidden_layers": 2,
        },
        "bros": {
            "hidden_size": 64,
            "dim_bbox_projection": 32,
            "dim_bbox_sinusoid_emb_2d": 16,
            "dim_bbox_sinusoid_emb_1d": 2,
        },
        "chameleon": {"image_token_id": 99}
        | _under("vq_config", resolution=32, base_channels=32, channel_multiplier=[1, 1, 2], num_res_blocks=1),
        "clap": _under(
            "audio_config",
            spec_size=128,
            num_mel_bins=32,
            patch_embeds_hidden_size=8,
            hidden_size=64,
            num_attention_heads=[1, 2, 2, 2],
            projection_dim=32,
        ),
        "clvp": _under("text_config", num_attention_heads=1)
        | _under("speech_config", num_attention_heads=1)
        | {"decoder_config.decoder_fixing_codes": [8, 4, 4, 9]},
        "cvt": {"depth": [1, 2, 3]},
        "deepseek_ocr2": {"vision_config.sam_config.downsample_channels": [16, 32]},
        "depth_pro": {
            "patch_size": 32,
            "intermediate_hook_ids": [0],
            "intermediate_feature_dims": [16],
            "scaled_images_ratios": [0.5, 1],
            "scaled_images_overlap_ratios": [0.0, 0.25],
            "scaled_images_feature_dims": [16, 16],
            "merge_padding_value": 1,
        }
        | _under("image_model_config", image_size=32, patch_size=4)
        | _under("patch_model_config", image_size=32, patch_size=4),
        "dory": {"num_hidden_layers": 3, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
        "dots3_note": {"text_config.per_layer_config": None, "text_config.head_dim": 32},
        "edgetam": _SAM2 | {"vision_config.backbone_channel_list": ...},
        "efficientloftr": {
            "out_features": ...,
            "hidden_size": 256,
            "intermediate_size": 512,
            "num_attention_heads": 8,
            "num_key_value_heads": 8,
            "head_dim": 32,
        },
        "efficientnet": _EFFICIENTNET,
        "emu3": {"image_token_id": 99}
        | _under("vq_config", channel_multiplier=[1, 1, 1, 1], attn_resolutions=[3], num_res_blocks=1),
        "ernie4_5_vl_moe": {
            "text_config.rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [3, 3, 2]}
        },
        "falcon_h1": {"mamba_d_ssm": 32},
        "fast_vlm": _under(
            "vision_config",
            hidden_size=128,
            architecture="fastvit_t8",
            model_args={"layers": (1, 1, 1, 1), "embed_dims": (16, 16, 32, 64), "inference_mode": True},
        ),
        "gemma3n": {
            "text_config.num_kv_shared_layers": 0,
            "text_config.intermediate_size": [512] * 4,  # only a twentieth of its units fire, and a norm follows
            "image_token_id": 129,
            "audio_token_id": 145,
            "audio_config.vocab_offset": 144,
            "audio_config.vocab_size": 16,
            "vision_config.vocab_offset": 128,
            "vision_config.vocab_size": 16,
            "vision_config.hidden_size": 2048,
            "vision_config.model_args": {"channel_multiplier": 0.125},
        },
        "granite4_vision": {"spatial_target_layers": [0, 0, 0, 0], "qformer_config.hidden_size": 32},
        "granite_speech granite_speech_plus": {"encoder_config.context_size": 20},
        "hrm_text": {"num_hidden_layers": 4, "H_cycles": 2, "L_cycles": 1},
        "inkling": {"vision_config.n_layers": 2, "vision_config.patch_size": 4},
        "inkling2 inkling2_loop": {"text_config.unpadded_vocab_size": 150},
        "jamba": {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
        "kolibri1_1": {
            "num_hidden_layers": 3,
            "layer_types": ["sliding_attention", "indexed_attention", "indexed_attention"],
            "index_layers": [1],
            "kv_source_layers": [0, 1, 1],
            "mlp_only_layers": [0],
        },
        "layoutlmv3": {"coordinate_size": 6, "shape_size": 4, "input_size": 64, "image_size": 64},
        "lightglue": _under("keypoint_detector_config", **_POINTS) | {"intermediate_size": 64, "num_hidden_layers": 2},
        "lilt": {"hidden_size": 96},
        "llama4": {"vision_config.intermediate_size": 128},
        "mamba2": {"num_heads": 4},
        "minimax_m3_vl": {"merged_hidden_size": 128},
        "mllama": {"vision_config.vision_output_dim": 64},
        "mobilevit mobilevitv2": {"image_size": 128, "output_stride": 16},
        "molmo2": {
            "vision_config.num_position_embeddings": 16,
            "vision_config.image_size": [56, 56],
            "adapter_config.vision_feature_layer": [0, -1],
        },
        "molmo3": {
            "vision_config.num_position_embeddings": 16,
            "vision_config.image_size": [56, 56],
            "adapter_config.vision_feature_layer": [0, -1],
        },
        "moonshine_streaming": {"num_key_value_heads": 2},
        "muse_glimmer muse_spark": {"out_hidden_size": 128},
        "musicflamingo qwen2_audio voxtral audioflamingo3 moss_transcribe_diarize": {
            "audio_config.max_source_positions": 32
        },
        "neucodec xcodec2": {"quantization_dim": 64, "encoder_hidden_size": 2},
        "omdet_turbo": {
            "task_encoder_hidden_dim": 32,
            "text_config.hidden_size": 48,
            "text_projection_in_dim": 48,
            "timm_kwargs": {"img_size": 64, "always_partition": True, "embed_dim": 12, "depths": (1, 1, 1, 1)},
        },
        "pe_audio_video": _under("audio_video_config.video_config.vision_config", model_args=_SMALL_VIT, image_size=56),
        "pe_video": _under("video_config.vision_config", model_args=_SMALL_VIT, image_size=56),
        "perception_lm": _under(
            "vision_config",
            architecture="vit_pe_core_large_patch14_336",
            model_args=_SMALL_VIT,
            image_size=56,
            do_pooling=False,
        ),
        "pp_doclayout_v2": {"reading_order_config.max_2d_position_embeddings": ...},
        "pp_doclayout_v3": {"x4_feat_dim": 16},
        "pp_lcnet_v4": _LCNET,
        "pp_ocrv6_small_det pp_ocrv6_medium_det": {
            "layer_list_out_channels": [96] * 4,
            "backbone_config.stem_channels": ...,
            "backbone_config.stage_out_channels": ...,
        },
        "pp_ocrv6_small_rec pp_ocrv6_tiny_rec": _under("backbone_config", **_LCNET),
        "recurrent_gemma": {"num_hidden_layers": 2, "block_types": ["recurrent", "attention"]},
        "rwkv": {"num_hidden_layers": 2},
        "sam sam_hq": _PROMPTS | {"vision_config.num_pos_feats": 16, "vision_config.window_size": 3},
        "sam2": _SAM2
        | _under(
            "vision_config.backbone_config",
            image_size=[64, 64],
            blocks_per_stage=[1, 1, 2, 1],
            global_attention_blocks=[3],
        ),
        "sam3_tracker": _SAM2,
        "sapiens2": {"num_key_value_heads_per_layer": [2, 1]},
        "seggpt": {
            "image_size": [64, 32],
            "pretrain_image_size": 32,
            "num_hidden_layers": 2,
            "merge_index": 0,
            "intermediate_hidden_state_indices": [0, 1],
        },
        "sew sew_d": {"conv_dim": [8] * 13},
        "speech_to_text": {"num_conv_layers": 2},
        "step3p7": {"text_config.sliding_window": 8},
        "superglue": _under("keypoint_detector_config", **_POINTS),
        "superpoint": _POINTS,
        "swin2sr": {"embed_dim": 12, "depths": [2], "num_heads": [2], "num_layers": 1},
        "tvp": {"max_img_size": 64, "visual_prompt_size": 8, "num_frames": 2},
        "unlimited_ocr": {"vision_config.sam_config.downsample_channels": [16, 32]},
        "uvdoc": {"backbone_config.out_features": [f"stage{place}" for place in range(1, 7)], "bridge_connector": ...},
        "vipllava": {"vision_feature_layers": [-1, -2]},
        "vitmatte": {"convstream_hidden_sizes": [8, 8, 16], "fusion_hidden_sizes": [16, 16, 8, 8]},
        "xcodec": {"semantic_model_config.conv_dim": [8] * 7, "codebook_dim": 64},
        "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_blocks": 1},
        "zamba": {
            "num_hidden_layers": 3,
            "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
            "attention_hidden_size": 64,
            "attention_head_dim": 32,
        },
        "zamba2": {"attention_hidden_size": 64, "attention_head_dim": 32},
        "zoedepth": {"bottleneck_features": 32},
    }
)


def _position_mask(config: PreTrainedConfig, made: Arguments) -> Arguments:
    made = inserted(made, [0] * config.latent_query_num)
    return made | {"image_embeds_position_mask": made["mm_token_type_ids"]}


def _query_tokens(config: PreTrainedConfig, made: Arguments) -> Arguments:
    if made["pixel_values"].ndim == 5:
        return inserted(made, [config.video_token_id] * config.num_query_tokens * 4)
    return inserted(made, [config.image_token_id] * config.num_query_tokens)


def _flat_patches(count: int, batch: int) -> torch.Tensor:
    """Each patch starts with its row and its column."""
    places = torch.cartesian_prod(torch.arange(2.0), torch.arange(float(count))) + 1
    return torch.cat([places.repeat(batch, 1, 1), torch.randn(batch, 2 * count, 32)], -1)


def _crops(config: PreTrainedConfig, made: Arguments) -> Arguments:
    """Two crops of 4 by 4 patches for each picture, pooled by fours."""
    batch = len(made["input_ids"])
    return {
        "pixel_values": torch.randn(2 * batch, 16, 588),
        "image_token_pooling": torch.arange(32).view(8, 4).repeat(batch, 1),
        "image_grids": torch.full((batch, 4), 2),
        "image_num_crops": torch.full((batch,), 2),
        "image_position_ids": torch.cartesian_prod(*map(torch.arange, (1, 4, 4))).repeat(2 * batch, 1, 1),
    }


def _between_marks(config: PreTrainedConfig, made: Arguments) -> Arguments:
    count = int(made["image_grid_thw"][0].prod()) // 4
    return inserted(made, [config.image_start_token_id, *[config.image_token_id] * count, config.image_end_token_id])


def _source_and_target(config: PreTrainedConfig, made: Arguments) -> Arguments:
    """Each text has a picture to edit, and then the start of one to make."""
    grids = made["image_grid_thw"]
    marked = [config.image_start_token_id, *[config.image_token_id] * int(grids[0].prod()), config.image_end_token_id]
    both = {"image_grid_thw": grids.repeat_interleave(2, 0), "images_per_sample": torch.full((len(grids),), 2)}
    return inserted(made, [*marked, config.image_start_token_id]) | both


def _tokens(name: str, count: int) -> Callable[..., Kind]:
    """Where the model has no method that tells how many features it makes."""
    return amended(lambda config, made: inserted(made, [getattr(config, name)] * count))


def _picture_and_prefix(config: PreTrainedConfig, made: Arguments) -> Arguments:
    """PaliGemma's processor marks where the prefix ends, since attention within that goes both ways."""
    made = inserted(made, [config.image_token_id] * 16)
    places = torch.arange(made["input_ids"].shape[1]).repeat(len(made["input_ids"]), 1)
    return made | {"token_type_ids": (places >= 20).long()}


_time_last = partial(spectrograms, time_last=True)
_qformer = shaped(qformer_input_ids="batch target", qformer_attention_mask="batch target")
_no_noise = shaped(sample=lambda: False)
_pairs = partial(images, lead=(2,))
_points = shaped(input_points=lambda batch, count: 60 * torch.rand(batch, 1, count, 2))
_local = shaped(pixel_values_local="batch*2 3 64 64", num_local_patches=lambda batch: torch.full((batch,), 2))
_series = {"past_values": "batch 10", "past_time_features": "batch 10 2", "past_observed_mask": "batch 10"}
_actions = shaped(
    state="batch 32",
    noise="batch 8 32",
    timestep="batch",
    pixel_attention_mask=lambda batch: torch.ones(batch, 2, dtype=torch.bool),
)
_caches = shaped(
    inputs_embeds="batch 1 64",
    position_ids=lambda batch, length: torch.full((batch, 1), length),
    shared_kv_states=lambda batch, length: {
        kind: tuple(torch.randn(2, batch, 1, length, 16)) for kind in ("sliding_attention", "full_attention")
    },
)

# All the kinds of input, in order.
INPUTS = _by_family(
    {
        "apertus1p5 emu3": [sized_images, text],
        "audio_spectrogram_transformer": [shaped(input_values="batch 48 32")],
        "autoformer informer time_series_transformer": [
            shaped(**_series, future_values="batch 4", future_time_features="batch 4 2")
        ],
        "blip_2": [images, text, amended(_query_tokens)],
        "chameleon": [shaped(pixel_values="batch 3 32 32"), text],
        "clap": [shaped(input_features="batch 1 frames 32"), text],
        "clvp": [_time_last, text],
        "colqwen2": [
            patches,
            text,
            amended(
                lambda _, made: (
                    inserted(made, [_.vlm_config.image_token_id] * (int(made["image_grid_thw"][0].prod()) // 4))
                    | {"pixel_values": made["pixel_values"].unflatten(0, (len(made["input_ids"]), -1))}
                )
            ),
        ],
        "csm": [shaped(input_ids=lambda batch, length: torch.randint(16, (batch, length, 4)))],
        "decision_transformer": [
            shaped(
                states="batch length 17",
                actions="batch length 4",
                returns_to_go="batch length 1",
                attention_mask=lambda batch, length: padding_mask(batch, length),
                timesteps=lambda batch, length: torch.arange(length).repeat(batch, 1),
            )
        ],
        "deepseek_ocr2 step3p7": [images, text, _local],
        "deepseek_vl_hybrid": [images, text, shaped(high_res_pixel_values="batch 3 64 64")],
        "depth_pro": [shaped(pixel_values="batch 3 128 128")],
        "dia": [text, shaped(decoder_input_ids="batch target 9")],
        "diffusion_gemma": [padded_patches, text, targets],
        "edgetam sam sam2 sam3_tracker sam_hq": [
            shaped(pixel_values=lambda batch: torch.randn(batch, 3, 64, 64)),
            _points,
        ],
        "efficientloftr lightglue superglue": [_pairs],
        "evolla": [text, shaped(protein_input_ids="batch target", protein_attention_mask="batch target")],
        "fun_asr_nano": [
            shaped(
                input_features="batch frames 560",
                input_features_mask=lambda batch, frames: torch.ones(batch, frames).long(),
            ),
            text,
        ],
        "fuyu": [shaped(pixel_values="batch count 2700"), text],
        "gemma4_assistant gemma4_unified_assistant": [_caches],
        "glm_image": [patches, text, amended(_source_and_target)],
        "granite_docling": [
            tiles,
            text,
            shaped(pixel_attention_mask=lambda batch: torch.ones(batch, 2, dtype=torch.bool)),
        ],
        "granite_speech granite_speech_plus": [shaped(input_features="batch frames 32"), text],
        "granite_speech5": [shaped(input_features="batch frames 320", attention_mask="batch frames")],
        "idefics": [tiles, text, shaped(image_attention_mask="batch length 2")],
        "inkling": [shaped(pixel_values="batch*count 2 4 4 3"), text],
        "inkling2 inkling2_loop": [
            shaped(
                pixel_values="batch*count*2 40 40 3",
                image_grid_thw=lambda batch, count: torch.tensor([[1, 2, count]] * batch),
            ),
            text,
        ],
        "instructblip": [images, text, _qformer, amended(_query_tokens)],
        "instructblipvideo": [partial(images, lead=(4,)), text, _qformer, amended(_query_tokens)],
        "jev": [
            shaped(
                input_ids="1 length",
                marks=lambda count: torch.randint(1, 5, (1, count)),
                num_options=lambda count: torch.full((1, count), 2),
                question_type_ids=lambda count: torch.arange(count)[None] % 2,
            )
        ],
        "kosmos2": [images, text, amended(_position_mask)],
        "kosmos2_5": [shaped(flattened_patches=_flat_patches), text, amended(_position_mask)],
        "kyutai_speech_to_text": [shaped(input_ids=lambda batch, length: torch.randint(16, (batch, length, 5)))],
        "layoutlmv3": [images, text, boxes],
        "liquid_codec": [shaped(input_features="batch 1923 frames")],
        "lxmert": [text, shaped(visual_feats="batch count 32", visual_pos="batch count 4")],
        "mimi": [partial(waves, lead=(1,))],
        "minicpm_ocr minicpmv4_6 minicpmv4_7": [
            shaped(
                pixel_values="1 3 16 batch*count*4*4*16",
                target_sizes=lambda batch, count: torch.tensor([[4, 4 * count]] * batch),
            ),
            text,
        ],
        "mllama": [
            partial(images, lead=(1, 4)),
            text,
            shaped(
                aspect_ratio_ids=lambda batch: torch.full((batch, 1), 6),
                aspect_ratio_mask=lambda batch: torch.ones(batch, 1, 4).long(),
                cross_attention_mask=lambda batch, length: torch.ones(batch, length, 1, 4).long(),
            ),
        ],
        "molmo2": [text, amended(_crops)],
        "molmo3": [text, amended(_crops)],
        "moss_transcribe_diarize": [
            shaped(input_features="batch 80 64", input_features_mask="batch 64", padding_mask="batch 64"),
            text,
        ],
        "muse_glimmer_assistant": [shaped(noise_embeds="batch target 32", context_hidden_states="batch length 32")],
        "musicflamingo": [_time_last, text, _tokens("audio_token_id", 16)],
        "musicgen musicgen_melody": [shaped(input_ids="batch*4 length")],
        "neomme": [shaped(pixel_values="batch*count 3072"), text],
        "neucodec xcodec2": [shaped(input_values="batch 1 length*320", input_features="batch length 160")],
        "omdet_turbo": [
            images,
            shaped(
                classes_input_ids="batch*2 target",
                classes_attention_mask=lambda batch, target: torch.ones(2 * batch, target).long(),
                tasks_input_ids="batch length",
                tasks_attention_mask="batch length",
                classes_structure=lambda batch: torch.full((batch,), 2),
            ),
        ],
        "oneformer": [images, shaped(task_inputs="batch 77")],
        "ovis2_5": [patches, text, amended(_between_marks)],
        "paligemma": [images, text, amended(_picture_and_prefix)],
        "patchtsmixer patchtst": [shaped(past_values="batch 32 1")],
        "pe_audio": [shaped(input_values="batch 1 count*1920"), text],
        "pe_audio_video": [shaped(pixel_values_videos="batch count 3 56 56", input_values="batch 1 count*1920"), text],
        "pe_video": [shaped(pixel_values_videos="batch count 3 56 56"), text],
        "phi4_multimodal": [
            shaped(
                audio_input_features="batch count*8 80",
                audio_embed_sizes=lambda batch, count: torch.full((batch,), count),
            ),
            text,
            amended(
                lambda config, made: inserted(
                    made, [config.audio_config.audio_token_id] * int(made["audio_embed_sizes"][0])
                )
            ),
        ],
        "pi0 pi05": [tiles, text, _actions],
        "pix2struct": [shaped(flattened_patches=_flat_patches), targets],
        "pop2piano": [shaped(input_features="batch frames 32"), targets],
        "pp_ocrv5_mobile_rec": [shaped(pixel_values="batch 3 96 frames")],
        "pp_ocrv6_small_rec pp_ocrv6_tiny_rec": [shaped(pixel_values="batch 3 48 frames")],
        "qwen2_audio": [
            _time_last,
            text,
            _tokens("audio_token_id", 16),
            shaped(feature_attention_mask=lambda batch: torch.ones(batch, 64).long()),
        ],
        "qwen3_asr": [
            shaped(
                input_features="batch 128 count*100",
                input_features_mask=lambda batch, count: torch.ones(batch, 100 * count).long(),
            ),
            text,
        ],
        "rag": [
            shaped(
                context_input_ids="batch*2 length",
                context_attention_mask=lambda batch, length: torch.ones(2 * batch, length).long(),
                doc_scores="batch 2",
            ),
            targets,
        ],
        "seggpt": [shaped(**dict.fromkeys(["pixel_values", "prompt_pixel_values", "prompt_masks"], "batch 3 32 32"))],
        "timesfm": [
            shaped(
                past_values="batch count*32",
                past_values_padding=lambda batch, count: torch.zeros(batch, 32 * count),
                freq=lambda batch: torch.zeros(batch, 1).long(),
            )
        ],
        "timesfm2_5": [shaped(past_values="batch count*32")],
        "tvp": [
            shaped(
                pixel_values="1 2 3 64 64",
                input_ids="1 length",
                attention_mask=lambda length: torch.ones(1, length).long(),
            )
        ],
        "univnet": [shaped(input_features="batch length 100", noise_sequence="batch length 32")],
        "vibevoice vibevoice_asr": [partial(waves, lead=(1,)), text, _no_noise],
        "vibevoice_acoustic_tokenizer": [partial(waves, lead=(1,)), _no_noise],
        "visual_bert": [
            text,
            shaped(
                visual_embeds="batch count 32", visual_attention_mask=lambda batch, count: padding_mask(batch, count)
            ),
        ],
        "vit_mae": [shaped(pixel_values="batch 3 64 64", noise="batch 16")],
        "voxtral_realtime": [shaped(input_features="batch 128 length*8"), text],
        "xcodec": [shaped(input_values="batch 1 count*320")],
    }
)
