"""Whole detectors, from pictures to lists of detections, against eager at other sizes and counts."""

import importlib
from pathlib import Path

import pytest
import torch

import anyshape
from models.catalog import assert_same

pytest.importorskip("torchvision")
detectors = importlib.import_module("field.detectors")


@pytest.mark.parametrize("name", [path.stem for path in sorted((Path(__file__).parent / "cases").glob("*.py"))])
def test_case(name):
    case = importlib.import_module(f"field.cases.{name}")
    torch.manual_seed(0)
    model, calls = case.Model().eval().requires_grad_(False), case.inputs()
    compiled = anyshape.compile(model, calls[0], shapes=case.SHAPES, bounds=case.BOUNDS)
    for call in calls:
        assert_same(compiled(*call), model(*call))


@pytest.mark.parametrize("name", detectors.DETECTORS)
def test_torchvision(name):
    model = detectors.build(name)
    sizes = [[(50, 70), (64, 40)], [(33, 47)], [(80, 30), (21, 90), (60, 60)]]
    calls = [[torch.rand(3, *size) for size in call] for call in sizes]
    compiled = anyshape.compile(model, (calls[0],), shapes=[["3 ? ?", ...]])
    for pictures in calls:
        got, wanted = compiled(pictures), model(pictures)
        assert [list(found) for found in got] == [list(found) for found in wanted]
        assert all(len(found["boxes"]) for found in wanted)
        assert_same(got, wanted)


def test_yolo():
    if importlib.util.find_spec("ultralytics") is None:
        pytest.skip("needs ultralytics")
    model = importlib.import_module("field.yolo").build("yolov8n.yaml", max_det=20)
    calls = [torch.rand(shape) for shape in [(2, 3, 64, 96), (1, 3, 32, 32), (3, 3, 128, 64)]]
    with pytest.warns(UserWarning, match="no time limit"):
        compiled = anyshape.compile(model, (calls[0],), shapes=["b 3 32*h 32*w"])
    for pictures in calls:
        got, wanted = compiled(pictures), model(pictures)
        assert len(got) == len(pictures) and any(map(len, wanted))
        assert_same(got, wanted)
