"""torchvision's detectors, unedited, on tiny backbones and with weights that spread their scores."""

from collections import OrderedDict

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, fcos, keypoint_rcnn, mask_rcnn, retinanet, ssdlite
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

WIDTH, CLASSES = 8, 3
SIZES = {"min_size": 64, "max_size": 96}


class Pyramid(nn.Module):
    """Three levels, at strides of 8, 16 and 32."""

    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, WIDTH, 9, 8, 4), nn.Conv2d(WIDTH, WIDTH, 3, 2, 1)
        self.pyramid = FeaturePyramidNetwork([WIDTH, WIDTH], WIDTH, LastLevelMaxPool())

    def forward(self, x):
        fine = self.fine(x).tanh()
        return self.pyramid(OrderedDict([("0", fine), ("1", self.coarse(fine).tanh())]))


def anchors(ratios=(0.5, 1.0, 2.0)):
    return anchor_utils.AnchorGenerator(((12,), (24,), (48,)), (ratios,) * 3)


def pooler(size):
    return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24)


def two_stages():
    return SIZES | {
        "rpn_anchor_generator": anchors(),
        "rpn_pre_nms_top_n_test": 20,
        "rpn_post_nms_top_n_test": 12,
        "box_roi_pool": pooler(2),
        "box_head": faster_rcnn.TwoMLPHead(4 * WIDTH, 16),
        "box_predictor": faster_rcnn.FastRCNNPredictor(16, CLASSES),
        "box_score_thresh": 0.2,
        "box_detections_per_img": 6,
    }


def _mask_rcnn():
    heads = {
        "mask_roi_pool": pooler(3),
        "mask_head": mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH], 1),
        "mask_predictor": mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, CLASSES),
    }
    return detection.MaskRCNN(Pyramid(), **two_stages(), **heads)


def _keypoint_rcnn():
    heads = {
        "keypoint_roi_pool": pooler(2),
        "keypoint_head": keypoint_rcnn.KeypointRCNNHeads(WIDTH, [WIDTH]),
        "keypoint_predictor": keypoint_rcnn.KeypointRCNNPredictor(WIDTH, 2),
    }
    return detection.KeypointRCNN(Pyramid(), **two_stages(), **heads)


def _retinanet():
    head = retinanet.RetinaNetHead(WIDTH, 3, CLASSES)
    limits = {"topk_candidates": 10, "detections_per_img": 8}
    return detection.RetinaNet(Pyramid(), CLASSES, anchor_generator=anchors(), head=head, **SIZES, **limits)


def _fcos():
    head = fcos.FCOSHead(32, 1, CLASSES, num_convs=1)
    backbone = nn.Sequential(nn.Conv2d(3, 32, 9, 8, 4), nn.Tanh())
    backbone.out_channels = 32
    generator = anchor_utils.AnchorGenerator(((8,),), ((1.0,),))
    limits = {"topk_candidates": 20, "detections_per_img": 8}
    return detection.FCOS(backbone, CLASSES, anchor_generator=generator, head=head, **SIZES, **limits)


def _ssd(is_lite):
    boxes = anchor_utils.DefaultBoxGenerator([[2]] * 3)
    head = ssdlite.SSDLiteHead([WIDTH] * 3, boxes.num_anchors_per_location(), CLASSES, nn.BatchNorm2d)
    backbone = Pyramid()
    backbone.out_channels = [WIDTH] * 3
    limits = {"topk_candidates": 10, "detections_per_img": 8}
    return detection.ssd.SSD(backbone, boxes, (64, 64), CLASSES, head=head if is_lite else None, **limits)


DETECTORS = {
    "faster_rcnn": lambda: detection.FasterRCNN(Pyramid(), **two_stages()),
    "mask_rcnn": _mask_rcnn,
    "keypoint_rcnn": _keypoint_rcnn,
    "retinanet": _retinanet,
    "fcos": _fcos,
    "ssdlite": lambda: _ssd(is_lite=True),
    "ssd": lambda: _ssd(is_lite=False),
}


def spread(model):
    """Weights that keep each layer's spread. Those that a detector starts with give every box nearly one score."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.1)
    return model.eval().requires_grad_(False)


def build(name):
    torch.manual_seed(0)
    return spread(DETECTORS[name]())
