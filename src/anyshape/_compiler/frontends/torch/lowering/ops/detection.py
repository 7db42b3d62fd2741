"""The ops that torchvision registers with PyTorch. They are known by name, so it is never imported."""

from __future__ import annotations

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Int, reject, size_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.scalars import as_real
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import Scalar, TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.recipes import boxes, regions
from anyshape._compiler.ir.recipes.deformable import deformable_convolution


def _require_one_float_type(cx: Context, what: str, *tensors: TorchValue) -> None:
    if len({x.dtype for x in tensors}) > 1 or not tensors[0].dtype.is_floating_point:
        reject(cx, f"{what} needs floats of one type, not {' and '.join(str(x.dtype) for x in tensors)}")


def _rows(cx: Context, x: TorchValue, columns: int, what: str) -> TorchValue:
    return x.like(cx.b.conform(x.value, [x.shape[0] if x.rank else 1, columns], what))


@lowers("torchvision.nms")
def nms(cx: Context, dets: TorchValue, scores: TorchValue, iou_threshold: Scalar) -> TorchValue:
    b, dets = cx.b, _rows(cx, dets, 4, "the boxes of nms")
    _require_one_float_type(cx, "nms", dets, scores)
    count = dets.shape[0]
    order = recipes.sort_order(b, b.conform(scores.value, [count], "the scores of nms"), 0, descending=True)
    corners = [b.gather(dets.pick(1, column).value, 0, b.unsqueeze(order, 0)) for column in range(4)]
    kept = boxes.suppress(b, corners, b.full([1, count], True, DType.bool), b.scalar(iou_threshold, DType.f64))
    return cx.tensor(b.gather(order, 0, b.nonzero(kept)))


@lowers("torchvision.box_iou_rotated")
def box_iou_rotated(cx: Context, boxes1: TorchValue, boxes2: TorchValue) -> TorchValue:
    _require_one_float_type(cx, "box_iou", boxes1, boxes2)
    first, second = (_rows(cx, x, 5, "rotated boxes").value for x in (boxes1, boxes2))
    return cx.tensor(boxes.rotated_overlaps(cx.b, first, second)).to(torch.float32)


def _regions(
    cx: Context, x: TorchValue, rois: TorchValue, scale: Scalar, *bins: Int, by_position: bool = False
) -> regions.Regions:
    _require_one_float_type(cx, "pooling regions", x, rois)
    if x.rank != 4:
        reject(cx, f"cannot pool regions of a tensor of rank {x.rank}")
    rois = _rows(cx, rois, 5, "the regions")
    images, corners, sizes = rois.pick(1, 0).value, rois.slice(1, 1, 4).value, list(map(size_of, bins))
    return regions.Regions(cx.b, x.value, images, corners, as_real(scale), sizes, by_position=by_position)


def _with_channel_mapping(cx: Context, input: TorchValue, pooled: Value) -> tuple[TorchValue, TorchValue]:
    channels = cx.iota(input.shape[1]).to(torch.int32).reshape(*pooled.shape[1:])
    return input.like(pooled), channels.broadcast(pooled.shape)


@lowers("torchvision.roi_align")
def roi_align(
    cx: Context,
    input: TorchValue,
    rois: TorchValue,
    spatial_scale: Scalar,
    pooled_height: Int,
    pooled_width: Int,
    sampling_ratio: Int,
    aligned: bool,
) -> TorchValue:
    found = _regions(cx, input, rois, spatial_scale, pooled_height, pooled_width)
    return input.like(regions.align(found, cx.count(size_of(sampling_ratio)), aligned=cx.decide(aligned)))


@lowers("torchvision.ps_roi_align")
def ps_roi_align(
    cx: Context,
    input: TorchValue,
    rois: TorchValue,
    spatial_scale: Scalar,
    pooled_height: Int,
    pooled_width: Int,
    sampling_ratio: Int,
) -> tuple[TorchValue, TorchValue]:
    found = _regions(cx, input, rois, spatial_scale, pooled_height, pooled_width, by_position=True)
    return _with_channel_mapping(cx, input, regions.align(found, cx.count(size_of(sampling_ratio)), aligned=True))


@lowers("torchvision.roi_pool")
def roi_pool(
    cx: Context, input: TorchValue, rois: TorchValue, spatial_scale: Scalar, pooled_height: Int, pooled_width: Int
) -> tuple[TorchValue, TorchValue]:
    values, places = regions.max_pool(_regions(cx, input, rois, spatial_scale, pooled_height, pooled_width))
    return input.like(values), cx.tensor(places).to(torch.int32)


@lowers("torchvision.ps_roi_pool")
def ps_roi_pool(
    cx: Context, input: TorchValue, rois: TorchValue, spatial_scale: Scalar, pooled_height: Int, pooled_width: Int
) -> tuple[TorchValue, TorchValue]:
    found = _regions(cx, input, rois, spatial_scale, pooled_height, pooled_width, by_position=True)
    return _with_channel_mapping(cx, input, regions.average_pool(found))


@lowers("torchvision.deform_conv2d")
def deform_conv2d(
    cx: Context,
    input: TorchValue,
    weight: TorchValue,
    offset: TorchValue,
    mask: TorchValue,
    bias: TorchValue,
    stride_h: Int,
    stride_w: Int,
    pad_h: Int,
    pad_w: Int,
    dilation_h: Int,
    dilation_w: Int,
    groups: Int,
    offset_groups: Int,
    use_mask: bool,
) -> TorchValue:
    _require_one_float_type(cx, "deform_conv2d", input, weight, offset, mask, bias)
    counts = [cx.count(size_of(n)) for n in (stride_h, stride_w, dilation_h, dilation_w, groups, offset_groups)]
    if (input.rank, weight.rank) != (4, 4) or min(counts) < 1:
        reject(cx, "deform_conv2d needs tensors of rank 4, and positive strides, dilations and groups")
    pads = [size_of(pad_h), size_of(pad_w)]
    cx.b.require((pads[0] >= 0) & (pads[1] >= 0), "deform_conv2d cannot pad by a negative amount")
    tensors = input.value, weight.value, offset.value, mask.value if use_mask else None, bias.value
    return input.like(deformable_convolution(cx.b, *tensors, counts[:2], counts[2:4], pads, pads, *counts[4:]))
