"""Convolutions whose number of groups follows from a size."""

import pytest
import torch
from torch.nn import functional as F

from anyshape._compiler.ir.graph import For, If
from models.evaluated import check, count


def modulated(x, weight):
    b, _, h, w = x.shape
    return F.conv2d(x.reshape(1, -1, h, w), weight.flatten(0, 1), x.new_ones(b * 3), padding=1, groups=b)


def upsampled(x, weight):
    b, c, h, w = x.shape
    filters = weight.transpose(1, 2).reshape(b * c, 3, 3, 3)
    return F.conv_transpose2d(x.view(1, b * c, h, w), filters, stride=2, groups=b).view(b, 3, 2 * h + 1, -1)


def correlated(x, weight):
    b, c, h, w = x.shape
    return F.conv2d(x.view(1, b * c, h, w), weight[:, 0].reshape(b * c, 1, 3, 3), padding=2, groups=b * c)


def beside_a_batch(x, weight):
    rows = x.permute(2, 0, 1, 3).flatten(1, 2)
    return F.conv1d(rows, weight[..., 0].flatten(0, 1), padding="same", dilation=2, groups=len(x))


CALLS = [(torch.randn(b, 2, h, w), torch.randn(b, 3, 2, 3, 3)) for b, h, w in [(2, 4, 5), (1, 1, 1), (70, 3, 2)]]


@pytest.mark.parametrize("model", [modulated, upsampled, correlated, beside_a_batch])
def test_one_loop_serves_every_batch(model):
    compiled = check(model, CALLS, ["b 2 h w", "b 3 2 3 3"], {"b": (1, 70), "h": (1, 5), "w": (1, 5)})
    assert (count(compiled, For), count(compiled, If)) == (1, 0)


def test_a_batch_that_is_not_described_stays_dynamic():
    check(modulated, CALLS)


def test_channels_that_are_not_described_get_one_kernel():
    def blurred(x):
        return F.conv2d(x, torch.ones(3, 3).expand(x.size(1), 1, 3, 3), padding=1, groups=x.size(1))

    assert count(check(blurred, [torch.randn(2, 3, 4, 5), torch.randn(1, 3, 2, 2)]), For) == 0
