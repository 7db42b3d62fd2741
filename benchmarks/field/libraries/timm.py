"""One small member of each module of `timm.models`."""

from typing import Any

import timm
from torch import nn

from benchmarks.field.subject import Subject, of_pictures
from benchmarks.field.thinning import thin

SIDE = 64
_NARROW = {"embed_dim": 32, "num_heads": 2, "depth": 1}
_ANY_SIZE = _NARROW | {"dynamic_img_size": True, "dynamic_img_pad": True}

# Any other family is represented by the first member that timm lists.
MEMBERS: dict[str, tuple[str, dict[str, Any]]] = {
    "beit": ("beit_base_patch16_224", _NARROW),
    "byoanet": ("halo2botnet50ts_256", {"img_size": 256}),
    "byobnet": ("gcresnext26ts", {}),
    "cait": ("cait_xxs24_224", _NARROW | {"depth_token_only": 1}),
    "coat": ("coat_tiny", {"serial_depths": (1, 1, 1, 1), "parallel_depth": 1}),
    "convit": ("convit_tiny", {"depth": 2, "local_up_to_layer": 1}),
    "convmixer": ("convmixer_768_32", {}),
    "cpubone": ("cpubone_nano", {}),
    "crossvit": ("crossvit_tiny_240", {"depth": [[1, 1, 0]], "img_size": 240}),
    "cspnet": ("cs3darknet_focus_s", {}),
    "cspnext": ("cspnext_tiny", {}),
    "davit": ("davit_tiny", {"depths": (1, 1, 1, 1), "embed_dims": (16, 16, 32, 32), "num_heads": (1, 1, 2, 2)}),
    "deepseek_vit": ("deepseek_vit_412m", _NARROW | {"img_size": 56}),
    "deit": ("deit_tiny_distilled_patch16_224", _ANY_SIZE),
    "densenet": ("densenet121", {"block_config": (2, 2, 2, 2), "growth_rate": 8}),
    "dla": ("dla46_c", {}),
    "dpn": ("dpn48b", {"k_sec": (1, 2, 1, 1)}),
    "edgenext": ("edgenext_xx_small", {}),
    "efficientformer": ("efficientformer_l1", {"img_size": 224}),
    "efficientformer_v2": ("efficientformerv2_s0", {}),
    "efficientnet": ("tf_efficientnet_b0", {}),
    "emo": ("emo_1m", {}),
    "eva": ("eva02_tiny_patch14_224", _ANY_SIZE | {"img_size": 56}),
    "fasternet": ("fasternet_t0", {}),
    "fastvit": ("fastvit_sa12", {"layers": (1, 1, 1, 1), "embed_dims": (16, 32, 32, 64)}),
    "focalnet": ("focalnet_tiny_srf", {}),
    "gcvit": ("gcvit_xxtiny", {"embed_dim": 16, "img_size": 128}),
    "gemma4_vit": ("gemma4_vit_167m", _NARROW),
    "hgnet": ("hgnetv2_b0", {}),
    "hiera": ("hiera_tiny_224", {"embed_dim": 16, "stages": (1, 1, 2, 1), "img_size": (64, 64)}),
    "hieradet_sam2": ("sam2_hiera_tiny", {"embed_dim": 16, "stages": (1, 1, 2, 1), "global_att_blocks": (3,)}),
    "hrnet": ("hrnet_w18_small", {}),
    "iformer": ("iformer_t", {}),
    "inception_resnet_v2": ("inception_resnet_v2", {"img_size": 96}),
    "inception_v3": ("inception_v3", {"img_size": 96}),
    "inception_v4": ("inception_v4", {"img_size": 96}),
    "lcnetv2": ("lcnetv2_small", {}),
    "levit": ("levit_128s", {"depth": (1, 1, 1)}),
    "mambaout": ("mambaout_femto", {"depths": (1, 1, 1, 1)}),
    "maxxvit": ("maxvit_rmlp_pico_rw_256", {}),
    "metaformer": ("caformer_s18", {}),
    "mlp_mixer": ("gmlp_ti16_224", {}),
    "mobilenetv3": ("mobilenetv3_small_050", {}),
    "mobilenetv5": ("mobilenetv5_base", {"channel_multiplier": 0.125}),
    "mobilevit": ("mobilevit_xxs", {}),
    "mvitv2": ("mvitv2_tiny", {"img_size": (64, 64)}),
    "naflexvit": ("naflexvit_base_patch16_gap", _NARROW),
    "nest": ("nest_tiny", {}),
    "nextvit": ("nextvit_small", {"depths": (1, 2, 5, 1)}),
    "nfnet": ("nf_regnet_b0", {}),
    "pit": ("pit_ti_224", {"depth": (1, 1, 1)}),
    "qwen3_vit": ("qwen3_vit_306m", _NARROW),
    "rdnet": ("rdnet_tiny", {"num_blocks_list": [1] * 7}),
    "regnet": ("regnety_002", {}),
    "res2net": ("res2net50_26w_4s", {"layers": (1, 2, 1, 1), "channels": (32, 32, 64, 64)}),
    "resnet": ("ecaresnet26t", {"layers": (1, 2, 1, 1), "channels": (16, 16, 32, 32)}),
    "resnetv2": ("resnetv2_50d_gn", {"layers": (1, 2, 1, 1), "channels": (128, 128, 256, 256)}),
    "senet": ("legacy_seresnet18", {}),
    "sequencer": ("sequencer2d_s", {"layers": (1, 1, 1, 1)}),
    "starnet": ("starnet_s050", {}),
    "swiftformer": ("swiftformer_xs", {}),
    "swin_transformer": (
        "swin_tiny_patch4_window7_224",
        {"embed_dim": 12, "depths": (2, 1), "num_heads": (1, 2), "strict_img_size": False, "always_partition": True},
    ),
    "swin_transformer_v2": ("swinv2_tiny_window8_256", {"embed_dim": 12, "depths": (2, 1), "num_heads": (1, 2)}),
    "swin_transformer_v2_cr": ("swinv2_cr_tiny_224", {"embed_dim": 12, "depths": (2, 1), "num_heads": (1, 2)}),
    "tiny_vit": ("tiny_vit_5m_224", {"depths": (1, 1, 1, 1)}),
    "tinynext": ("tinynext_t", {}),
    "tnt": ("tnt_s_patch16_224", {"depth": 1}),
    "tresnet": ("tresnet_m", {"layers": (1, 1, 1, 1), "width_factor": 0.25}),
    "twins": ("twins_svt_small", {"depths": (2, 1, 1, 1)}),
    "vgg": ("vgg11_bn", {"mlp_ratio": 1 / 64}),
    "visformer": ("visformer_tiny", {"depth": (1, 1, 1)}),
    "vision_transformer": ("vit_tiny_patch16_224", _ANY_SIZE),
    "vision_transformer_hybrid": ("vit_tiny_r_s16_p8_224", _ANY_SIZE),
    "vision_transformer_relpos": ("vit_relpos_small_patch16_224", _NARROW),
    "vision_transformer_sam": (
        "samvit_base_patch16_224",
        _NARROW | {"depth": 2, "global_attn_indexes": [1], "window_size": 3},
    ),
    "vitamin": ("vitamin_small_224", {"depth": 1}),
    "volo": ("volo_d1_224", {}),
    "vovnet": ("ese_vovnet19b_slim_dw", {}),
    "xcit": ("xcit_nano_12_p16_224", {"depth": 1, "cls_attn_layers": 1}),
}
# Where alike blocks are not interchangeable, and where they stand in a `ModuleList`.
_UNTHINNED = ("densenet", "hrnet", "vovnet")
_IN_LISTS = ("focalnet", "gcvit")


def families() -> list[str]:
    return sorted(timm.list_modules())


def build(family: str) -> Subject:
    name, options = MEMBERS.get(family) or (timm.list_models(module=family)[0], {})
    options = {"img_size": SIDE, "num_classes": 10} | options
    side = options["img_size"] if isinstance(options["img_size"], int) else options["img_size"][0]
    try:
        model = timm.create_model(name, **options)
    except TypeError:  # most convolutional networks take any size, and are not told one
        del options["img_size"]
        model = timm.create_model(name, **options)
    if family not in _UNTHINNED:
        thin(model, (nn.Sequential, nn.ModuleList) if family in _IN_LISTS else (nn.Sequential,))
    return of_pictures(model, side)
