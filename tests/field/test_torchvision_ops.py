"""torchvision's ops against their own kernels."""

import math

import pytest
import torch

import anyshape
from models.catalog import assert_same
from models.evaluated import check

ops = pytest.importorskip("torchvision.ops")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def boxes(count, extent=20.0, dtype=torch.float32):
    low = torch.rand(count, 2, dtype=dtype) * extent
    return torch.cat([low, low + torch.rand(count, 2, dtype=dtype) * extent], 1)


def regions(batch, channels, height, width, count):
    """Some lie partly or wholly outside, some are flat or turned over, and some have corners that are ties to round."""
    corners = boxes(count, 1.5 * max(height, width)) - 4
    corners[1::5] = corners[1::5].round()
    corners[2::7] = corners[2::7].roll(2, 1)
    corners[3::11, 2:] = corners[3::11, :2]
    return torch.randn(batch, channels, height, width), torch.cat([torch.randint(batch, (count, 1)), corners], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nms(dtype):
    calls = [(boxes(n, dtype=dtype), torch.rand(n, dtype=dtype)) for n in (9, 0, 1, 2, 150)]
    check(lambda x, s: ops.nms(x, s, 0.3), calls, ["n 4", "n"], {"n": (0, None)})


def test_nms_with_ties_and_special_values():
    x, scores = boxes(60, 6).round(), torch.randint(5, (60,)).float()
    scores[::7], scores[1::9], scores[2::13] = math.nan, -math.inf, math.inf
    x[::11, 0], x[1::13, 2], x[2::17] = math.nan, math.inf, x[2::17].roll(2, 1)
    calls = [(x, scores, threshold) for threshold in (0.5, 0.0, 0.2, 0.6, 1.0)]
    check(ops.nms, calls, ["n 4", "n", float])


def test_nms_compares_a_float_overlap_with_a_double_threshold():
    x = torch.tensor([[0.0, 0, 5, 1], [0, 0, 3, 1]])
    compiled = check(lambda x, s: ops.nms(x, s, 0.6), [(x, torch.tensor([2.0, 1]))], ["n 4", "n"])
    assert compiled(x, torch.tensor([2.0, 1])).tolist() == [0]


def test_batched_nms_on_both_of_its_paths():
    calls = [(boxes(n, 5), torch.randperm(n).float(), torch.randint(4, (n,))) for n in (9, 0, 1, 1100)]
    check(lambda x, s, c: ops.batched_nms(x, s, c, 0.3), calls, ["n 4", "n", "n"], {"n": (0, None)})


POOLS = {
    "align": lambda x, r: ops.roi_align(x, r, (2, 3), 0.5, 2),
    "align_aligned": lambda x, r: ops.roi_align(x, r, 3, 0.7, 1, aligned=True),
    "align_adaptive": lambda x, r: ops.roi_align(x, r, (3, 2)),
    "align_adaptive_aligned": lambda x, r: ops.roi_align(x, r, 2, 0.5, aligned=True),
    "align_to_a_size": lambda x, r: ops.roi_align(x, r, x.shape[2:], 4 / x.shape[2], 2),
    "align_lists": lambda x, r: ops.roi_align(x, [r[:, 1:]], 2, sampling_ratio=2),
    "pool": lambda x, r: torch.ops.torchvision.roi_pool(x, r, 0.5, 2, 3),
    "pool_special": lambda x, r: ops.roi_pool(x.log().where(x > -1, -math.inf), r, 3),
    "ps_align": lambda x, r: torch.ops.torchvision.ps_roi_align(x, r, 0.5, 2, 3, 2),
    "ps_align_adaptive": lambda x, r: ops.ps_roi_align(x, r, (3, 2)),
    "ps_pool": lambda x, r: torch.ops.torchvision.ps_roi_pool(x, r, 0.5, 3, 2),
}


@pytest.mark.parametrize("name", POOLS)
def test_pooling_regions(name):
    sizes = [(2, 12, 9, 7, 4), (1, 12, 1, 1, 3), (1, 12, 4, 5, 0), (3, 12, 13, 18, 40)]
    check(POOLS[name], [regions(*call) for call in sizes], ["b 12 h w", "n 5"], {"n": (0, None)})


def test_a_region_in_no_image_is_an_error():
    x, rois = regions(2, 3, 5, 5, 4)
    compiled = check(POOLS["align"], [(x, rois)], ["b 3 h w", "n 5"])
    rois[1, 0] = 2
    with pytest.raises(anyshape.InputError, match="a region's image 2 is out of range"):
        compiled(x, rois)


@pytest.mark.parametrize(
    ("groups", "offset_groups", "has_mask", "options"),
    [
        (1, 1, True, {"padding": 1}),
        (2, 3, False, {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2)}),
        (6, 2, True, {"stride": 2, "padding": 1}),
    ],
)
def test_deformable_convolution(groups, offset_groups, has_mask, options):
    layer = ops.DeformConv2d(6, 12, (3, 2), groups=groups, **options).eval()
    steer = torch.nn.Conv2d(6, 18 * offset_groups, (3, 2), **options).eval()

    def model(x):
        offsets, mask = steer(x).split([12 * offset_groups, 6 * offset_groups], 1)
        return layer(x, 4 * offsets, mask if has_mask else None)

    check(model, [torch.randn(*shape) for shape in [(2, 6, 7, 6), (1, 6, 3, 2), (3, 6, 12, 9)]], ["b 6 h w"])


def test_box_utilities():
    def model(a, b, masks):
        overlaps = [f(a, b) for f in (ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou)]
        converted = [ops.box_convert(a, *pair) for pair in (("xyxy", "cxcywh"), ("xywh", "xyxy"), ("cxcywh", "xywh"))]
        kept = ops.remove_small_boxes(ops.clip_boxes_to_image(a, masks.shape[1:]), 2.0)
        return overlaps, converted, kept, ops.box_area(a), ops.masks_to_boxes(masks)

    calls = [
        (boxes(n), boxes(m), torch.rand(n, h, 9) > 0.9) for n, m, h in [(4, 3, 12), (0, 2, 3), (1, 0, 1), (9, 9, 30)]
    ]
    check(model, calls, ["n 4", "m 4", "n h w"], {"n": (0, None), "m": (0, None)})


def test_rotated_overlaps():
    def rotated(count):
        rows = torch.rand(count, 5) * torch.tensor([6, 6, 8, 8, 720]) - torch.tensor([0, 0, 0, 0, 360])
        rows[::3] = (rows[::3] / torch.tensor([1, 1, 1, 1, 90])).round() * torch.tensor([1, 1, 1, 1, 90])
        return rows

    same = rotated(30)
    calls = [(rotated(4), rotated(3)), (same, same.clone()), (rotated(1), rotated(50))]
    check(lambda a, b: ops.box_iou(a, b, fmt="cxcywhr"), calls, ["n 5", "m 5"])


class Crops(torch.nn.Module):
    def forward(self, x, rois):
        return ops.roi_align(x, rois[ops.nms(rois[:, 1:], rois.sum(1), 0.3)], 2), ops.roi_pool(x, rois, 2)


def test_from_an_exported_program_and_to_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnxruntime.disable_telemetry_events()
    example, other, free = regions(2, 3, 9, 7, 4), regions(3, 3, 12, 15, 20), torch.export.Dim.AUTO
    program = torch.export.export(Crops(), example, dynamic_shapes=[{0: free, 2: free, 3: free}, {0: free}])
    assert_same(anyshape.compile(program)(*other), Crops()(*other))
    anyshape.export(Crops().eval(), example, path=tmp_path / "crops.onnx", shapes=["b 3 h w", "n 5"])
    session = onnxruntime.InferenceSession(tmp_path / "crops.onnx")
    assert_same(session.run(None, {"x": other[0].numpy(), "rois": other[1].numpy()}), Crops()(*other))


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX2", reason="other kernels may round otherwise")
@pytest.mark.parametrize("module", ["torchvision.transforms", "torchvision.transforms.v2"])
def test_transforms_resize_bytes_as_eager_does(module):
    transforms = pytest.importorskip(module)
    model = transforms.Compose([transforms.Resize(16), transforms.CenterCrop(12)])
    calls = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in [(24, 30), (48, 24), (16, 21), (9, 7)]]
    check(lambda x: model(x), calls, ["3 h w"])
