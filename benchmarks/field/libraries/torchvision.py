"""One small member of each module of `torchvision.models`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torchvision import models
from torchvision.models import detection, video
from torchvision.models.detection.backbone_utils import BackboneWithFPN

from benchmarks.field.subject import BATCHES, Subject, of_pictures, pictures, resolutions
from benchmarks.field.thinning import thin

SIDES = {"inception": 96, "quantization.inception": 96, "alexnet": 72}
FRAMES = {"video.s3d": (14, 17, 15)}
_FEW = {"num_classes": 4, "min_size": 64, "max_size": 96}
_FEW_REGIONS = _FEW | {"rpn_pre_nms_top_n_test": 30, "rpn_post_nms_top_n_test": 10, "box_detections_per_img": 5}
_FEW_BOXES = {"topk_candidates": 30, "detections_per_img": 5}


def _resnet_with_pyramid(layers: tuple[int, ...] = (1, 2, 3, 4), extra: nn.Module | None = None) -> nn.Module:
    body = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1])
    taps = {f"layer{layer}": str(place) for place, layer in enumerate(layers)}
    return BackboneWithFPN(body, taps, [32 << layer for layer in layers], 32, extra)


def _three_levels_and_two_more() -> nn.Module:
    return _resnet_with_pyramid((2, 3, 4), detection.retinanet.LastLevelP6P7(32, 32))


def _mvit() -> nn.Module:
    kernel = [3, 3, 3]
    blocks = [
        video.mvit.MSBlockConfig(1, 16, 16, kernel, kernel, [1, 1, 1], [1, 4, 4]),
        video.mvit.MSBlockConfig(2, 16, 32, kernel, kernel, [1, 2, 2], [1, 2, 2]),
    ]
    return video.MViT((64, 64), 4, blocks, True, False, True, True)


def _s3d() -> nn.Module:
    """It has no setting for the window of its last pool, which needs clips that take eager many seconds."""
    model = video.S3D()
    model.avgpool.kernel_size = (2, 2, 2)
    return model


def _member(name: str, **options: Any) -> Callable[[], nn.Module]:
    return functools.partial(models.get_model, name, **options)


# Any other family is represented by the first member that torchvision lists.
MEMBERS: dict[str, Callable[[], nn.Module]] = {
    "convnext": lambda: models.ConvNeXt([models.convnext.CNBlockConfig(*x) for x in [(16, 32, 1), (32, None, 1)]]),
    "densenet": lambda: models.DenseNet(8, (2, 2, 2, 2), 16),
    "googlenet": _member("googlenet", init_weights=False, aux_logits=False),
    "inception": _member("inception_v3", init_weights=False, aux_logits=False),
    "maxvit": lambda: models.MaxVit((64, 64), 16, 4, [16, 32], [1, 1], 16, 0.0),
    "mobilenetv3": _member("mobilenet_v3_small"),
    "regnet": _member("regnet_y_400mf"),
    "resnet": _member("resnet18"),
    "swin_transformer": lambda: models.SwinTransformer([4, 4], 16, [2, 1], [1, 2], [7, 7]),
    "vgg": lambda: models.VGG(
        models.vgg.make_layers([16, "M", 32, "M", 512, "M"], batch_norm=True), init_weights=False
    ),
    "vision_transformer": lambda: models.VisionTransformer(64, 16, 1, 2, 32, 32),
    "detection.faster_rcnn": lambda: detection.FasterRCNN(_resnet_with_pyramid(), **_FEW_REGIONS),
    "detection.mask_rcnn": lambda: detection.MaskRCNN(_resnet_with_pyramid(), **_FEW_REGIONS),
    "detection.keypoint_rcnn": lambda: detection.KeypointRCNN(
        _resnet_with_pyramid(),
        keypoint_head=detection.keypoint_rcnn.KeypointRCNNHeads(32, [32]),
        keypoint_predictor=detection.keypoint_rcnn.KeypointRCNNPredictor(32, 3),
        **_FEW_REGIONS,
    ),
    "detection.retinanet": lambda: detection.RetinaNet(_three_levels_and_two_more(), **_FEW, **_FEW_BOXES),
    "detection.fcos": lambda: detection.FCOS(_three_levels_and_two_more(), **_FEW, **_FEW_BOXES),
    "detection.ssd": _member("ssd300_vgg16", weights_backbone=None, num_classes=3, **_FEW_BOXES),
    "detection.ssdlite": _member("ssdlite320_mobilenet_v3_large", weights_backbone=None, num_classes=3, **_FEW_BOXES),
    "optical_flow.raft": _member("raft_small"),
    "segmentation.deeplabv3": _member("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "segmentation.fcn": _member("fcn_resnet50", weights_backbone=None),
    "segmentation.lraspp": _member("lraspp_mobilenet_v3_large", weights_backbone=None),
    "video.mvit": _mvit,
    "video.resnet": _member("r2plus1d_18"),
    "video.s3d": _s3d,
    "video.swin_transformer": lambda: video.SwinTransformer3d([2, 4, 4], 16, [2, 1], [1, 2], [2, 7, 7]),
    "quantization.googlenet": _member("quantized_googlenet", init_weights=False, aux_logits=False),
    "quantization.inception": _member("quantized_inception_v3", init_weights=False, aux_logits=False),
}


def families() -> list[str]:
    return sorted(set(map(_family, models.list_models())))


def build(family: str) -> Subject:
    first = next(name for name in models.list_models() if _family(name) == family)
    model = MEMBERS.get(family, _member(first))()
    if family != "densenet":  # whose transitions are alike, and all needed
        thin(model)
    match family.partition(".")[0]:
        case "detection":
            sizes = {"count": BATCHES, "resolution": resolutions(48, 60)}
            return Subject(model, _photographs, sizes, {"images": ["3 ? ?", ...]})
        case "optical_flow":
            return Subject(model, _pairs, {"batch": BATCHES, "resolution": resolutions(128, step=8)})
        case "video":
            sizes = {"batch": BATCHES, "resolution": resolutions(SIDES.get(family, 64))}
            return Subject(model, _clips, sizes | {"frames": FRAMES.get(family, (4, 7, 5))})
    return of_pictures(model, SIDES.get(family, 64))


def _family(name: str) -> str:
    return models.get_model_builder(name).__module__.removeprefix("torchvision.models.")


def _photographs(count: int, resolution: tuple[int, int]) -> dict[str, Any]:
    height, width = resolution
    return {"images": [torch.rand(3, height + 7 * place, width - 9 * place) for place in range(count)]}


def _pairs(batch: int, resolution: tuple[int, int]) -> dict[str, Any]:
    return {"image1": pictures(batch, 3, *resolution), "image2": pictures(batch, 3, *resolution), "num_flow_updates": 2}


def _clips(batch: int, resolution: tuple[int, int], frames: int) -> dict[str, Any]:
    return {"x": pictures(batch, 3, frames, *resolution)}
