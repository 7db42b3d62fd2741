import itertools

import numpy as np
import pytest
import torch

from anyshape._compiler.backend.kernels import ConvolutionForm, Format, PackedFilter, pack_filter
from anyshape._compiler.backend.kernels.filters import choose_winograd
from anyshape._compiler.backend.kernels.winograd import algorithms, transform_filter
from kernel_library.harness import assert_close, assert_same_bits, convolution, noise


def reference(image, weight, stride=1, dilation=1, pads=(0, 0), groups=1):
    rank = weight.ndim - 2
    padded = torch.nn.functional.pad(torch.tensor(image).double().movedim(-1, 1), pads * rank)
    convolve = getattr(torch.nn.functional, f"conv{rank}d")
    return convolve(padded, torch.tensor(weight).double(), None, stride, 0, dilation, groups).movedim(1, -1)


def with_axes(down, across):
    def pack(weight, form):
        planar = weight.reshape(1, *weight.shape[:2], -1, weight.shape[-1])
        return PackedFilter(transform_filter(planar, down, across), Format.WINOGRAD, axes=(down, across))

    return pack


DIRECT = {
    "stem": ((2, 23, 30, 3), (20, 3, 7, 7), {"stride": 2, "pads": (3, 3)}),
    "patches": ((1, 29, 44, 3), (40, 3, 14, 14), {"stride": 14}),
    "audio": ((2, 999, 1), (33, 1, 10), {"stride": 5}),
    "pointwise": ((2, 9, 11, 70), (50, 70, 1, 1), {}),
    "pointwise_strided": ((2, 9, 11, 70), (50, 70, 1, 1), {"stride": 2}),
    "pointwise_padded": ((1, 4, 5, 8), (9, 8, 1, 1), {"pads": (0, 2)}),
    "pointwise_grouped": ((1, 4, 5, 12), (9, 4, 1, 1), {"groups": 3}),
    "dilated": ((1, 12, 13, 37), (17, 37, 3, 3), {"dilation": 3, "pads": (1, 4)}),
    "cropped": ((1, 12, 13, 5), (7, 5, 2, 3), {"pads": (-1, -2)}),
    "grouped": ((1, 70, 24), (36, 12, 32), {"groups": 2, "pads": (16, 15)}),
    "multiplier": ((1, 6, 7, 4), (8, 1, 3, 3), {"groups": 4, "pads": (1, 1)}),
    "volume": ((2, 5, 6, 7, 9), (18, 9, 3, 2, 3), {"pads": (1, 2), "stride": 2}),
    "one_pixel": ((1, 1, 1, 5), (3, 5, 5, 5), {"pads": (2, 2)}),
    "no_images": ((0, 5, 5, 4), (3, 4, 3, 3), {}),
    "depthwise": ((2, 9, 41, 147), (147, 1, 3, 3), {"groups": 147, "pads": (1, 1)}),
    "depthwise_strided": ((1, 17, 30, 24), (24, 1, 5, 5), {"groups": 24, "pads": (1, 2), "stride": 2}),
    "depthwise_wide": ((1, 5, 37, 144), (144, 1, 2, 7), {"groups": 144, "pads": (3, 4)}),
    "depthwise_dilated": ((2, 50, 3), (3, 1, 4), {"groups": 3, "pads": (14, 0), "dilation": 4}),
    "depthwise_volume": ((1, 4, 5, 9, 16), (16, 1, 3, 3, 3), {"groups": 16, "pads": (4, 4)}),
}


@pytest.mark.parametrize(("image_shape", "weight_shape", "options"), DIRECT.values(), ids=DIRECT)
def test_direct(library, image_shape, weight_shape, options):
    sliced, weight = noise(*image_shape[:-1], image_shape[-1] + 5)[..., 5:], noise(*weight_shape)
    for image in (noise(*image_shape), sliced):
        packed = convolution(image, weight, **options).run(library)
        assert_close(packed, reference(image, weight, **options))
        assert_same_bits(convolution(image, weight, pack=None, threads=3, **options).run(library), packed)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("taps", [1, 2, 3, 5, 7, 9, 13])
def test_every_depthwise_sweep(library, taps, stride):
    image, weight = noise(2, 6, 43, 32), noise(32, 1, taps, taps)
    options = {"groups": 32, "stride": stride, "pads": (taps // 2, taps)}
    packed = convolution(image, weight, **options).run(library)
    assert_close(packed, reference(image, weight, **options))
    assert_same_bits(convolution(image, weight, pack=None, threads=3, **options).run(library), packed)


@pytest.mark.parametrize(("taps", "stride"), [(2, 1), (3, 1), (5, 1), (7, 1), (3, 2), (4, 2), (5, 3)])
def test_every_winograd_algorithm(library, taps, stride):
    (single,) = algorithms(1, 1)
    for across, down in zip(algorithms(taps, stride), itertools.cycle(algorithms(taps, stride)[::-1])):
        for axis, image, weight in [
            (down, noise(2, 13, 37, 19), noise(35, 19, taps, taps)),
            (single, noise(2, 75, 19), noise(35, 19, taps)),
        ]:
            options = {"stride": stride, "pads": (2, 1)}
            got = convolution(image, weight, pack=with_axes(axis, across), threads=2, **options).run(library)
            assert_close(got, reference(image, weight, **options), 5e-7 * axis.error_growth * across.error_growth)


@pytest.mark.parametrize(
    ("channels", "columns", "taps", "size"),
    [(32, 32, 3, (1, 1)), (64, 64, 3, (30, 41)), (100, 70, 3, (9, 5)), (200, 270, 3, (22, 29)), (185, 128, 7, (7, 9))],
)
def test_chosen_winograd_is_accurate_and_keeps_its_bits(library, channels, columns, taps, size):
    image, weight = noise(2, *size, channels + 1)[..., 1:], noise(columns, channels, taps, taps)
    pads = (taps // 2, taps // 2)
    launch = convolution(image, weight, pads=pads)
    assert launch.args.filter.format == Format.WINOGRAD
    whole = launch.run(library)
    down, across = choose_winograd(ConvolutionForm(channels, columns, 1, (taps, taps), (1, 1), (1, 1)))
    assert_close(whole, reference(image, weight, pads=pads), 5e-7 * down.error_growth * across.error_growth)
    for threads in (2, 13):
        assert_same_bits(convolution(image[1:], weight, pads=pads, threads=threads).run(library), whole[1:])


@pytest.mark.parametrize(
    ("groups", "channels", "columns", "size"), [(3, 64, 64, (14, 9)), (2, 37, 50, (40, 33)), (2, 200, 270, (22, 29))]
)
def test_grouped_winograd(library, groups, channels, columns, size):
    image, weight = noise(2, *size, groups * channels), noise(groups * columns, channels, 3, 3)
    options = {"pads": (1, 1), "groups": groups}
    launch = convolution(image, weight, **options)
    assert launch.args.filter.format == Format.WINOGRAD
    whole = launch.run(library)
    assert_close(whole, reference(image, weight, **options), 3e-5)
    assert_same_bits(convolution(image[1:], weight, threads=5, **options).run(library), whole[1:])


WINOGRAD = {
    "3x3": ((2, 23, 45, 70), (50, 70, 3, 3), {"pads": (1, 1)}),
    "7x7": ((2, 17, 20, 32), (32, 32, 7, 7), {"pads": (3, 3)}),
    "shared_tiles": ((2, 20, 27, 200), (270, 200, 3, 3), {"pads": (0, 2)}),
    "grouped": ((2, 14, 30, 128), (128, 64, 3, 3), {"pads": (1, 1), "groups": 2}),
    "strided": ((2, 301, 128), (128, 128, 3), {"stride": 2}),
    "dilated": ((2, 400, 40), (40, 40, 7), {"pads": (9, 9), "dilation": 3}),
}


@pytest.mark.parametrize(("image_shape", "weight_shape", "options"), WINOGRAD.values(), ids=WINOGRAD)
@pytest.mark.parametrize("outlier", [np.nan, -np.inf, -9999, 1e30])
def test_winograd_keeps_an_outlier_to_its_windows(library, image_shape, weight_shape, options, outlier):
    image, weight = noise(*image_shape), noise(*weight_shape)
    clean = reference(image, weight, **options).numpy()
    image.flat[[0, image.size // 3, image.size * 4 // 5, -1]] = outlier
    launch = convolution(image, weight, **options)
    assert launch.args.filter.format == Format.WINOGRAD
    got, want = launch.run(library), reference(image, weight, **options).numpy()
    apart = want == clean
    assert 0.5 < apart.mean() < 1
    assert_close(got[apart], want[apart], 3e-5)
    np.testing.assert_allclose(got[~apart], want[~apart], rtol=0, atol=1e-4 * abs(np.nan_to_num(outlier, neginf=0)))
    assert_same_bits(convolution(image[1:], weight, threads=5, **options).run(library), got[1:])


@pytest.mark.parametrize(("image_shape", "weight_shape", "options"), WINOGRAD.values(), ids=WINOGRAD)
@pytest.mark.parametrize("scale", [1, 1e-25])
def test_winograd_gives_zero_for_just_the_windows_of_zeros(library, image_shape, weight_shape, options, scale):
    image, weight = noise(*image_shape), noise(*weight_shape)
    image *= scale
    image[..., image_shape[-2] // 4 : image_shape[-2] * 3 // 4 + 1, :] = image[1, :9] = 0
    got, want = convolution(image, weight, threads=2, **options).run(library), reference(image, weight, **options)
    np.testing.assert_array_equal(~got.any(-1), (want == 0).all(-1))
    assert_close(got, want, 3e-5)


def test_masked_and_counting_filters_are_summed_directly():
    masked, form = noise(64, 64, 3, 3), ConvolutionForm(64, 64, 1, (3, 3), (1, 1), (1, 1))
    assert pack_filter(masked, form).format is Format.WINOGRAD
    assert pack_filter(np.sign(masked), form).format is not Format.WINOGRAD
    masked[:, :, 2] = 0
    assert pack_filter(masked, form).format is not Format.WINOGRAD


def test_infinite_weights_are_not_transformed():
    weight = noise(64, 64, 3, 3)
    weight[0, 0, 0, 0] = np.inf
    assert pack_filter(weight, ConvolutionForm(64, 64, 1, (3, 3), (1, 1), (1, 1))).format is Format.NONFINITE_F32


@pytest.mark.parametrize(("taps", "dilation"), [(3, 2), (5, 6), (7, 3), (7, 12)])
def test_dilated_winograd(library, taps, dilation):
    for channels, length in [(40, 1), (40, 700), (400, 150)]:
        image, weight = noise(2, length, channels), noise(channels, channels, taps)
        options = {"dilation": dilation, "pads": (taps // 2 * dilation,) * 2}
        launch = convolution(image, weight, threads=2, **options)
        assert launch.args.filter.format == Format.WINOGRAD
        assert_close(launch.run(library), reference(image, weight, **options), 2e-5)
