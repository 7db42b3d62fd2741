"""The main UNets, transformers and autoencoders of diffusers."""

import inspect
from typing import Any

import diffusers
import torch

from benchmarks.field.subject import BATCHES, LENGTHS, Spec, Subject, from_specs, sizes_in

SIZES = {
    "batch": BATCHES,
    "length": LENGTHS,
    "height": (8, 13, 18, 16, 24, 32),
    "width": (16, 19, 12, 24, 32, 48),
    "frames": (5, 9, 13),
    "samples": (64, 150, 96, 128),
}
# A class gets those of these options that it has.
SMALL = {
    **dict.fromkeys(["num_layers", "num_single_layers", "num_refiner_layers", "layers_per_block", "num_res_blocks"], 1),
    **dict.fromkeys(["in_channels", "out_channels", "latent_channels", "z_dim"], 4),
    **dict.fromkeys(["cross_attention_dim", "joint_attention_dim", "caption_channels", "caption_projection_dim"], 32),
    **dict.fromkeys(["pooled_projection_dim", "text_embed_dim", "time_embed_dim", "hidden_size", "cap_feat_dim"], 32),
    **dict.fromkeys(["axes_dims_rope", "axes_dim_rope", "rope_axes_dim"], (4, 6, 6)),
    "num_attention_heads": 2,
    "attention_head_dim": 16,
    "block_out_channels": (32, 32),
    "norm_num_groups": 8,
    "sample_size": 16,
}
# Flow models count time from 0 to 1, and the others in steps.
PICTURE, CLIP, TEXT = "batch 4 height width", "batch 4 frames height width", "batch length 32"
STEPS: dict[str, Spec] = {"timestep": lambda batch: torch.randint(1000, (batch,))}
TIME: dict[str, Spec] = {"timestep": lambda batch: torch.rand(batch)}
POOLED = {"pooled_projections": "batch 32"}
MASK = {"encoder_attention_mask": "batch length"}


def _blocks(down: str, up: str) -> dict[str, Any]:
    return {"down_block_types": tuple(down.split()), "up_block_types": tuple(up.split())}


def _unet(sample: str, **more: Spec) -> dict[str, Spec]:
    return {"sample": sample, "encoder_hidden_states": TEXT, **STEPS, **more}


def _transformer(states: str, **more: Spec) -> dict[str, Spec]:
    return {"hidden_states": states, "encoder_hidden_states": TEXT, **STEPS, **more}


def _flux(axes: int, **more: Spec) -> dict[str, Spec]:
    return _transformer("batch samples 4", img_ids=f"samples {axes}", txt_ids=f"length {axes}", **TIME, **more)


_CROSS = _blocks("CrossAttnDownBlock2D DownBlock2D", "UpBlock2D CrossAttnUpBlock2D") | {
    "num_attention_heads": None,
    "attention_head_dim": 2,
}
_CODER = _blocks("DownEncoderBlock2D DownEncoderBlock2D", "UpDecoderBlock2D UpDecoderBlock2D")
_WAN = {"base_dim": 8, "dim_mult": [1, 2, 2], "temperal_downsample": [True, True]}

MODELS: dict[str, tuple[dict[str, Any], dict[str, Spec]]] = {
    "UNet1DModel": (
        _blocks("DownResnetBlock1D DownResnetBlock1D", "UpResnetBlock1D")
        | {"mid_block_type": "MidResTemporalBlock1D", "out_block_type": "OutConv1DBlock", "act_fn": "mish"}
        | {"time_embedding_type": "positional", "use_timestep_embedding": True},
        {"sample": "batch 4 samples", **STEPS},
    ),
    "UNet2DModel": (_blocks("DownBlock2D AttnDownBlock2D", "AttnUpBlock2D UpBlock2D"), {"sample": PICTURE, **STEPS}),
    "UNet2DConditionModel": (_CROSS, _unet(PICTURE, **MASK)),
    "ControlNetModel": (
        _CROSS | {"conditioning_embedding_out_channels": (16,)},
        _unet(PICTURE, controlnet_cond="batch 3 height width"),
    ),
    "UNet3DConditionModel": (
        _CROSS
        | _blocks("CrossAttnDownBlock3D DownBlock3D", "UpBlock3D CrossAttnUpBlock3D")
        | {"attention_head_dim": 16},
        _unet(CLIP),
    ),
    "UNetMotionModel": (
        _blocks("CrossAttnDownBlockMotion DownBlockMotion", "UpBlockMotion CrossAttnUpBlockMotion")
        | {"motion_num_attention_heads": 2},
        _unet(CLIP, encoder_hidden_states="batch*frames length 32"),
    ),
    "UNetSpatioTemporalConditionModel": (
        _blocks(
            "CrossAttnDownBlockSpatioTemporal DownBlockSpatioTemporal",
            "UpBlockSpatioTemporal CrossAttnUpBlockSpatioTemporal",
        )
        | {"addition_time_embed_dim": 8, "projection_class_embeddings_input_dim": 24},
        _unet("batch frames 4 height width", encoder_hidden_states="batch 1 32", added_time_ids="batch 3"),
    ),
    "Kandinsky3UNet": (
        {
            "time_embedding_dim": 32,
            "groups": 2,
            "encoder_hid_dim": 32,
            "block_out_channels": (32, 64),
            "layers_per_block": 2,
        },
        _unet(PICTURE, **MASK),
    ),
    "StableCascadeUNet": (
        {"conditioning_dim": 32, "num_attention_heads": (2, 2), "clip_text_pooled_in_channels": 32}
        | {"down_num_layers_per_block": (1, 1), "up_num_layers_per_block": (1, 1), "clip_text_in_channels": None},
        {"sample": PICTURE, "timestep_ratio": TIME["timestep"], "clip_text_pooled": "batch 1 32"},
    ),
    "DiTTransformer2DModel": ({}, {"hidden_states": "batch 4 width width", "class_labels": STEPS["timestep"], **STEPS}),
    "PixArtTransformer2DModel": ({}, _transformer(PICTURE, **MASK)),
    "SanaTransformer2DModel": (
        {"num_cross_attention_heads": 2, "cross_attention_head_dim": 16},
        _transformer(PICTURE, **MASK),
    ),
    "SD3Transformer2DModel": ({"num_layers": 2, "dual_attention_layers": (0,)}, _transformer(PICTURE, **POOLED)),
    "AuraFlowTransformer2DModel": ({"num_mmdit_layers": 1, "num_single_dit_layers": 1}, _transformer(PICTURE, **TIME)),
    "FluxTransformer2DModel": ({}, _flux(3, **POOLED)),
    "Flux2Transformer2DModel": ({"axes_dims_rope": (4, 4, 4, 4)}, _flux(4, guidance=TIME["timestep"])),
    "ChromaTransformer2DModel": ({"approximator_hidden_dim": 32, "approximator_layers": 1}, _flux(3)),
    "HunyuanDiT2DModel": (
        {
            "patch_size": 2,
            "cross_attention_dim_t5": 32,
            "text_len": 6,
            "text_len_t5": 7,
            "use_style_cond_and_image_meta_size": False,
        },
        _transformer(
            PICTURE,
            encoder_hidden_states="batch 6 32",
            text_embedding_mask="batch 6",
            encoder_hidden_states_t5="batch 7 32",
            text_embedding_mask_t5="batch 7",
            timestep=lambda batch: torch.randint(1000, (batch,)).float(),
        ),
    ),
    "Lumina2Transformer2DModel": ({"num_kv_heads": 1, "multiple_of": 16}, _transformer(PICTURE, **MASK, **TIME)),
    "QwenImageTransformer2DModel": (
        {"out_channels": 1},
        _transformer(
            "batch height*width 4",
            encoder_hidden_states_mask="batch length",
            img_shapes=lambda height, width: [(1, height, width)],
            **TIME,
        ),
    ),
    "ZImageTransformer2DModel": (
        {"dim": 32, "n_layers": 1, "n_refiner_layers": 1, "n_heads": 2, "n_kv_heads": 2, "axes_dims": [4, 6, 6]},
        {
            "x": lambda height, width: [torch.randn(4, 1, height, width)],
            "t": "1",
            "cap_feats": lambda length: [torch.randn(length, 32)],
        },
    ),
    "CogView4Transformer2DModel": (
        {"condition_dim": 8, "rope_axes_dim": (256, 256)},
        _transformer(PICTURE, original_size="batch 2", target_size="batch 2", crop_coords="batch 2"),
    ),
    "CogVideoXTransformer3DModel": (
        {"sample_width": 16, "sample_height": 16, "sample_frames": 17, "max_text_seq_length": 6},
        _transformer("batch frames 4 height width", encoder_hidden_states="batch 6 32"),
    ),
    "WanTransformer3DModel": ({"text_dim": 32, "ffn_dim": 32}, _transformer(CLIP)),
    "LTXVideoTransformer3DModel": (
        {},
        _transformer("batch frames*height*width 4", **MASK)
        | {"num_frames": lambda frames: frames, "height": lambda height: height, "width": lambda width: width},
    ),
    "HunyuanVideoTransformer3DModel": ({"guidance_embeds": False}, _transformer(CLIP, **MASK, **POOLED)),
    "MochiTransformer3DModel": ({"num_layers": 2}, _transformer(CLIP, **MASK)),
    "LatteTransformer3DModel": (
        {"patch_size": 2, "norm_type": "ada_norm_single", "num_embeds_ada_norm": 1000, "video_length": 5},
        _transformer(CLIP),
    ),
    "CosmosTransformer3DModel": ({"adaln_lora_dim": 8, "concat_padding_mask": False}, _transformer(CLIP)),
    "StableAudioDiTModel": (
        {"num_key_value_attention_heads": 1, "global_states_input_dim": 32, "cross_attention_input_dim": 32},
        _transformer("batch 4 samples", global_hidden_states="batch 1 32", **TIME),
    ),
    "PriorTransformer": (
        {"embedding_dim": 32, "num_embeddings": 6},
        _transformer(
            "batch 32", proj_embedding="batch 32", encoder_hidden_states="batch 6 32", attention_mask="batch 6"
        ),
    ),
    "AutoencoderKL": (_CODER, {"sample": PICTURE}),
    "AutoencoderKLFlux2": (_CODER, {"sample": PICTURE}),
    "VQModel": (_CODER, {"sample": PICTURE}),
    "AsymmetricAutoencoderKL": (
        _CODER | {"down_block_out_channels": (32, 32), "up_block_out_channels": (32, 32)},
        {"sample": PICTURE},
    ),
    "AutoencoderTiny": (
        {"encoder_block_out_channels": (16, 16), "decoder_block_out_channels": (16, 16)}
        | {"num_encoder_blocks": (1, 1), "num_decoder_blocks": (1, 1)},
        {"sample": PICTURE},
    ),
    "AutoencoderDC": (
        {
            f"{side}_{name}": value
            for side in ("encoder", "decoder")
            for name, value in {
                "block_types": ("ResBlock", "EfficientViTBlock"),
                "block_out_channels": (16, 32),
                "layers_per_block": (1, 1),
                "qkv_multiscales": ((), (5,)),
            }.items()
        },
        {"sample": PICTURE},
    ),
    "AutoencoderKLTemporalDecoder": (
        _CODER,
        {"sample": "batch*frames 4 height width", "num_frames": lambda frames: frames},
    ),
    "AutoencoderKLCogVideoX": (
        _blocks("CogVideoXDownBlock3D CogVideoXDownBlock3D", "CogVideoXUpBlock3D CogVideoXUpBlock3D")
        | {"sample_height": 16, "sample_width": 16},
        {"sample": CLIP},
    ),
    "AutoencoderKLWan": (_WAN, {"sample": CLIP}),
    "AutoencoderKLQwenImage": (_WAN, {"sample": "batch 3 1 height width"}),
    "AutoencoderKLLTXVideo": (
        {
            "block_out_channels": (8, 8),
            "decoder_block_out_channels": (8, 8),
            "down_block_types": ("LTXVideoDownBlock3D",) * 2,
        }
        | {"layers_per_block": (1, 1, 1), "decoder_layers_per_block": (1, 1, 1), "decoder_inject_noise": (False,) * 3}
        | {"spatio_temporal_scaling": (True, False), "decoder_spatio_temporal_scaling": (True, False)}
        | {"upsample_residual": (False, False), "upsample_factor": (1, 1)},
        {"sample": CLIP},
    ),
    "AutoencoderKLHunyuanVideo": (
        _blocks("HunyuanVideoDownBlock3D " * 3, "HunyuanVideoUpBlock3D " * 3) | {"block_out_channels": (8, 8, 8)},
        {"sample": CLIP},
    ),
    "AutoencoderKLMochi": (
        {
            "in_channels": 15,
            "out_channels": 3,
            "encoder_block_out_channels": (32, 32),
            "decoder_block_out_channels": (32, 32),
        }
        | {
            "layers_per_block": (1, 1, 1),
            "temporal_expansions": (2,),
            "spatial_expansions": (2,),
            "add_attention_block": (False, True, True),
        },
        {"sample": "batch 3 frames height width"},
    ),
    "AutoencoderOobleck": (
        {
            "encoder_hidden_size": 8,
            "downsampling_ratios": [2, 4],
            "channel_multiples": [1, 2],
            "decoder_channels": 8,
            "decoder_input_channels": 4,
        },
        {"sample": "batch 2 samples"},
    ),
}


def families() -> list[str]:
    return list(MODELS)


def build(family: str) -> Subject:
    kind, (options, specs) = getattr(diffusers, family), MODELS[family]
    accepted = inspect.signature(kind.__init__).parameters
    model = kind(**{name: value for name, value in (SMALL | options).items() if name in accepted})
    sizes = {name: values for name, values in SIZES.items() if name in sizes_in(specs)}
    return Subject(model, lambda **sizes: from_specs(specs, sizes), sizes)
