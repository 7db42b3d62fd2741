"""Losses. `reduction` is ATen's: 0 for none, 1 for the mean and 2 for the sum."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import flat, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.activations import log_sigmoid, log_softmax, soft_plus
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import power, x_log_y
from anyshape._compiler.frontends.torch.lowering.ops.distances import pairwise_distance
from anyshape._compiler.frontends.torch.lowering.ops.gathering import checked
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir.graph import as_shape

_NONE, _MEAN = 0, 1


def _reduced(losses: TorchValue, reduction: int) -> TorchValue:
    axes = range(losses.rank)
    return losses if reduction == _NONE else losses.mean(*axes) if reduction == _MEAN else losses.sum(*axes)


def _weighted(losses: TorchValue, weight: TorchValue | None) -> TorchValue:
    return losses if weight is None else losses * weight


def _by_entry(name: str, formula: Callable[..., TorchValue]) -> None:
    """For a loss whose options follow its reduction."""
    lowers(name)(
        lambda cx, input, target, reduction=_MEAN, *rest, **named: _reduced(
            formula(input, target, *rest, **named), reduction
        )
    )


def _huber(x: TorchValue, target: TorchValue, delta: float = 1.0) -> TorchValue:
    gap = abs(x - target)
    return (gap < delta).choose(gap * gap * 0.5, (gap - 0.5 * delta) * delta)


_by_entry("mse_loss", lambda x, target: (x - target).square())
_by_entry("l1_loss", lambda x, target: abs(x - target))
_by_entry("huber_loss", _huber)
_by_entry("smooth_l1_loss", lambda x, target, beta=1.0: _huber(x, target, beta) / beta if beta else abs(x - target))
_by_entry("soft_margin_loss", lambda x, target: soft_plus(-x * target))
_by_entry("kl_div", lambda x, y, log_target=False: y.exp() * (y - x) if log_target else x_log_y(y, y) - y * x)


@lowers("binary_cross_entropy")
def binary_cross_entropy(
    cx: Context, input: TorchValue, target: TorchValue, weight: TorchValue | None = None, reduction: int = _MEAN
) -> TorchValue:
    outside = flat(~((input >= 0) & (input <= 1))).reduce("max", 0)
    cx.b.require(~cx.b.item(outside.value), "binary_cross_entropy needs probabilities from 0 to 1")  # type: ignore[operator]
    losses = (target - 1) * (-input).map("log1p").clamp(-100) - target * input.log().clamp(-100)
    return _reduced(_weighted(losses, weight), reduction)


@lowers("F.binary_cross_entropy")
def functional_binary_cross_entropy(
    cx: Context,
    input: TorchValue,
    target: TorchValue,
    weight: TorchValue | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> TorchValue:
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    target = target.like(cx.b.conform(target.value, input.shape, "the target"))
    return binary_cross_entropy(cx, input, target, weight, ("none", "mean", "sum").index(reduction))


@lowers("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    cx: Context,
    input: TorchValue,
    target: TorchValue,
    weight: TorchValue | None = None,
    pos_weight: TorchValue | None = None,
    reduction: int = _MEAN,
) -> TorchValue:
    likelihood = _weighted(log_sigmoid(input), None if pos_weight is None else (pos_weight - 1) * target + 1)
    return _reduced(_weighted((1 - target) * input - likelihood, weight), reduction)


@lowers("poisson_nll_loss")
def poisson_loss(
    cx: Context, input: TorchValue, target: TorchValue, log_input: bool, full: bool, eps: float, reduction: int
) -> TorchValue:
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + (target * math.tau).log() * 0.5
        losses = losses + (target <= 1).choose(0, stirling)
    return _reduced(losses, reduction)


@lowers("margin_ranking_loss")
def margin_ranking_loss(
    cx: Context, input1: TorchValue, input2: TorchValue, target: TorchValue, margin: float = 0.0, reduction: int = _MEAN
) -> TorchValue:
    return _reduced((-target * (input1 - input2) + margin).clamp(0), reduction)


@lowers("hinge_embedding_loss")
def hinge_embedding_loss(
    cx: Context, input: TorchValue, target: TorchValue, margin: float = 1.0, reduction: int = _MEAN
) -> TorchValue:
    return _reduced(target.ne(1).choose((margin - input).clamp(0), 0) + target.ne(-1).choose(input, 0), reduction)


@lowers("cosine_embedding_loss")
def cosine_embedding_loss(
    cx: Context, input1: TorchValue, input2: TorchValue, target: TorchValue, margin: float = 0.0, reduction: int = _MEAN
) -> TorchValue:
    cosine = (input1 * input2).sum(-1) / ((input1.square().sum(-1) + 1e-12) * (input2.square().sum(-1) + 1e-12)).sqrt()
    return _reduced(target.eq(1).choose(1 - cosine, target.eq(-1).choose((cosine - margin).clamp(0), 0)), reduction)


@lowers("triplet_margin_loss")
def triplet_margin_loss(
    cx: Context,
    anchor: TorchValue,
    positive: TorchValue,
    negative: TorchValue,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = _MEAN,
) -> TorchValue:
    far = pairwise_distance(cx, anchor, negative, p, eps)
    if swap:
        far = far.clamp(high=pairwise_distance(cx, positive, negative, p, eps))
    return _reduced((pairwise_distance(cx, anchor, positive, p, eps) + margin - far).clamp(0), reduction)


@lowers("multi_margin_loss")
def multi_margin_loss(
    cx: Context,
    input: TorchValue,
    target: TorchValue,
    p: int = 1,
    margin: float = 1.0,
    weight: TorchValue | None = None,
    reduction: int = _MEAN,
) -> TorchValue:
    scores = input.reshape(*[1] * (2 - input.rank), *input.shape)
    labels = checked(target.reshape(scores.shape[0], 1), scores.shape[1], what="class")
    shortfall = power(cx, (scores - scores.gather_along(1, labels) + margin).clamp(0), p)
    losses = (
        cx.iota(scores.shape[1])
        .ne(labels)
        .choose(_weighted(shortfall, None if weight is None else weight.gather(0, labels)), 0)
    )
    return _reduced(losses.mean(1).reshape(*target.shape), reduction)


@lowers("multilabel_margin_loss")
def multilabel_margin_loss(cx: Context, input: TorchValue, target: TorchValue, reduction: int = _MEAN) -> TorchValue:
    """A row's labels end at its first -1."""
    target = target.like(cx.b.conform(target.value, input.shape, "the target"))
    rows, classes = as_shape([1, 1, *input.shape])[-2:]
    scores, shifted = input.reshape(rows, 1, classes), checked(target + 1, classes + 1, what="class + 1")
    listed = shifted.reshape(rows, classes, 1).eq(0).to(torch.int64).scan("add", 1).eq(0)
    labels = listed.choose(shifted.reshape(rows, classes, 1) - 1, 0)
    is_label = (listed & labels.eq(cx.iota(classes))).to(torch.int64).sum(1).reshape(rows, 1, classes) > 0
    shortfall = (1 - scores.reshape(rows, classes, 1).gather_along(1, labels) + scores).clamp(0)
    losses = (listed & ~is_label).choose(shortfall, 0).sum(1, 2) / classes
    return _reduced(losses.reshape(*input.shape[:-1]), reduction)


def _labels(
    cx: Context, scores: TorchValue, target: TorchValue, weight: TorchValue | None, ignore_index: int
) -> tuple[int, TorchValue, TorchValue, TorchValue]:
    """The axis of the classes; and, with that axis at 1, which targets count, their classes and their weights."""
    axis = int(scores.rank > 1)
    if target.dtype.is_floating_point:
        reject(cx, "class labels must be integers")
    shape = scores.shape[:axis] + scores.shape[axis + 1 :]
    given = target.like(cx.b.conform(target.value if shape else target.reshape().value, shape, "the target")).unsqueeze(
        axis
    )
    counts = given.to(torch.int64).ne(ignore_index)
    labels = checked(counts.choose(given, 0), scores.shape[axis], what="class")
    if weight is None:
        return axis, counts, labels, counts.to(scores.dtype)
    weights = weight.like(cx.b.conform(weight.value, [scores.shape[axis]], "the class weights"))
    return axis, counts, labels, counts.choose(weights.gather(0, labels), 0)


@lowers("nll_loss_forward nll_loss2d_forward")
def likelihood_loss_and_weight(
    cx: Context, input: TorchValue, target: TorchValue, weight: TorchValue | None, reduction: int, ignore_index: int
) -> tuple[TorchValue, TorchValue]:
    axis, counts, labels, weights = _labels(cx, input, target, weight, ignore_index)
    losses, total = counts.choose(-input.gather_along(axis, labels) * weights, 0).squeeze(axis), flat(weights).sum(0)
    if reduction == _NONE:
        return losses, total.full(0) if losses.rank else total
    return flat(losses).sum(0) / total if reduction == _MEAN else flat(losses).sum(0), total


@lowers("nll_loss nll_loss2d nll_loss_nd")
def likelihood_loss(
    cx: Context,
    input: TorchValue,
    target: TorchValue,
    weight: TorchValue | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
) -> TorchValue:
    return likelihood_loss_and_weight(cx, input, target, weight, reduction, ignore_index)[0]


@lowers("nll_loss_backward nll_loss2d_backward")
def likelihood_loss_backward(
    cx: Context,
    grad_output: TorchValue,
    input: TorchValue,
    target: TorchValue,
    weight: TorchValue | None,
    reduction: int,
    ignore_index: int,
    total_weight: TorchValue,
) -> TorchValue:
    axis, counts, labels, weights = _labels(cx, input, target, weight, ignore_index)
    grad = (
        grad_output.unsqueeze(axis)
        if reduction == _NONE
        else grad_output / total_weight
        if reduction == _MEAN
        else grad_output
    )
    return (counts & cx.iota(input.shape[axis], axis, input.rank).eq(labels)).choose(-grad * weights, 0)


@lowers("cross_entropy_loss")
def cross_entropy(
    cx: Context,
    input: TorchValue,
    target: TorchValue,
    weight: TorchValue | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> TorchValue:
    axis = int(input.rank > 1)
    scores, classes = log_softmax(cx, input, axis), input.shape[axis]
    weighted = _weighted(scores, None if weight is None else weight.along(axis, input.rank))
    if target.dtype.is_floating_point:
        shares = target * (1 - label_smoothing) + target.full(label_smoothing) / classes if label_smoothing else target
        return _reduced(-(weighted * shares).sum(axis), reduction)
    loss, total = likelihood_loss_and_weight(cx, scores, target, weight, reduction, ignore_index)
    if not label_smoothing:
        return loss
    even = (
        target.ne(ignore_index).choose(-weighted.mean(axis), 0).reshape(*input.shape[:axis], *input.shape[axis + 1 :])
    )
    even = flat(even).sum(0) / total if reduction == _MEAN else _reduced(even, reduction)
    return loss * (1 - label_smoothing) + even * label_smoothing
