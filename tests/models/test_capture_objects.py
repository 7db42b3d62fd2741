"""Objects as arguments and results: dataclasses, registered classes, and any other that holds tensors."""

import copy
import enum
import pickle
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import anyshape
from anyshape import CompileError, InputError
from anyshape._format.image import read_file
from models.evaluated import check, rows, traced
from runtime.native import python


class Cloud:
    """Its children come in another order than its attributes, and its unit is context."""

    def __init__(self, points, weights, unit="m"):
        self.unit, self.weights, self._points = unit, weights, points

    def scaled(self):
        return self._points * (1000 if self.unit == "km" else 1)


pytree.register_pytree_node(Cloud, lambda x: ([x._points, x.weights], x.unit), lambda xs, unit: Cloud(*xs, unit))


def weighted(cloud):
    return Cloud(cloud.scaled() * cloud.weights[:, None], cloud.weights.cumsum(0))


def cloud(n, unit="km"):
    return Cloud(torch.randn(n, 3), torch.rand(n), unit)


@pytest.mark.parametrize("shapes", [None, [Cloud("n 3", "n")], [["n 3", "n"]], [{"_points": "n 3"}]])
def test_a_registered_class_goes_in_and_comes_out_as_its_children(shapes):
    check(weighted, [cloud(4), cloud(1), cloud(9)], shapes)


def test_what_is_fixed_in_an_object_is_checked():
    class Other(Cloud):
        def scaled(self):
            return -self._points

    compiled, extra = traced(weighted, (cloud(4),)), cloud(2)
    extra.colours = torch.ones(2)
    for given, message in [
        (cloud(2, "m"), "input 'cloud.unit': got 'm', but the model was compiled for 'km'"),
        (compiled(cloud(2)), "input 'cloud.unit': got 'm', but the model was compiled for 'km'"),
        (Other(*pytree.tree_leaves(cloud(2)), "km"), "input 'cloud': got a value of type Other, expected a Cloud"),
        (extra, "input 'cloud': it has a 'colours', which the example did not"),
        ({"weights": torch.ones(2)}, "input 'cloud': the key '_points' is missing"),
    ]:
        with pytest.raises(InputError, match=message):
            compiled(given)


def test_a_saved_file_takes_and_returns_objects_without_torch(tmp_path):
    model = anyshape.compile(weighted, (cloud(4, "m"),), shapes=[Cloud("n 3", "n")])
    assert model.signature.startswith("(cloud: Cloud(_points: f32[n, 3], weights: f32[n])) -> Cloud(")
    model.save(path := tmp_path / "cloud.ash")
    script = """if True:
        import pickle, sys, anyshape, numpy as np
        model = anyshape.load(sys.argv[1])
        once = model({"_points": np.ones((2, 3), "f4"), "weights": np.full(2, 2, "f4")})
        print(model(pickle.loads(pickle.dumps(once))).weights.tolist(), "torch" in sys.modules)"""
    assert python(script, path) == "[2.0, 6.0] False\n"
    assert read_file(path).format_version == 2


class Mode(enum.Enum):
    SUM, MAX = "sum", "max"


class Scene:
    __slots__ = ("_steps", "camera", "mode", "points")

    def __init__(self, n, steps=2, mode=Mode.SUM):
        self.points, self.mode, self._steps = torch.randn(n, 3), mode, steps
        self.camera = SimpleNamespace(matrix=torch.randn(3, 3), dtype=torch.float64)


def project(scene):
    moved = (scene.points @ scene.camera.matrix).to(scene.camera.dtype) * scene._steps
    return SimpleNamespace(value=moved.sum(0) if scene.mode is Mode.SUM else moved.amax(0), count=len(moved))


def test_an_object_of_any_class_is_taken_apart_by_its_attributes():
    compiled = traced(project, (Scene(4),), [{"points": "n 3"}])
    for scene in (Scene(1), Scene(7, steps=-5)):
        got, wanted = compiled(scene), project(scene)
        torch.testing.assert_close((got.value, got.count), (wanted.value, wanted.count), rtol=1e-5, atol=1e-5)
    with pytest.raises(InputError, match=r"'scene.mode': got '<Mode.MAX>', but .* compiled for '<Mode.SUM>'"):
        compiled(Scene(2, mode=Mode.MAX))


def test_an_object_that_the_model_changes_is_changed_for_the_caller():
    def advance(scene):
        scene.points, scene._steps = scene.points[1:] + 1, scene._steps + 1
        scene.camera.shift = scene.points.sum()
        return scene

    compiled, ours = anyshape.compile(advance, (Scene(4),)), Scene(6)
    theirs, camera = advance(copy.deepcopy(ours)), ours.camera
    compiled(ours)
    assert (ours._steps, ours.mode, ours.camera, camera.dtype) == (3, Mode.SUM, camera, torch.float64)
    torch.testing.assert_close((ours.points, camera.shift), (theirs.points, theirs.camera.shift))
    with pytest.raises(CompileError, match="the model changes the Scene in its argument 'scene'"):
        traced(lambda scene: advance(scene).points, (Scene(4),))


def test_an_object_that_refers_to_itself_is_refused():
    knot = SimpleNamespace(x=torch.ones(2))
    knot.other = SimpleNamespace(back=knot)
    with pytest.raises(CompileError, match="a SimpleNamespace cannot be an argument"):
        traced(lambda knot: knot.x + 1, (knot,))


@dataclass
class Span:
    start: torch.Tensor
    end: torch.Tensor
    dtype: torch.dtype = torch.float32

    @property
    def length(self):
        return (self.end - self.start).to(self.dtype)


def test_a_dataclass_with_methods_is_told_from_its_subclasses():
    class Closed(Span):
        length = 0

    compiled, (start, end) = (
        traced(lambda span: span.length, (Span(*rows(2, 2)),), [Span("n 3", "n 3", None)]),
        rows(5, 5),
    )
    for given in (Span(start, end), {"start": start, "end": end}):
        torch.testing.assert_close(compiled(given), end - start)
    with pytest.raises(InputError, match="got a value of type Closed, but the model was compiled for a Span"):
        compiled(Closed(start, end))
    with pytest.raises(InputError, match=r"got '<torch.int8>', but the model was compiled for '<torch.float32>'"):
        compiled(Span(start, end, torch.int8))


def test_named_tuples_go_by_their_names():
    class Pair(NamedTuple):
        left: torch.Tensor
        right: torch.Tensor

    class Swapped(NamedTuple):
        right: torch.Tensor
        left: torch.Tensor

    compiled, (a, b) = traced(lambda x: x.left - x.right, (Pair(*rows(2, 2)),), [Pair("n 3", "n 3")]), rows(4, 4)
    torch.testing.assert_close(compiled(Swapped(right=b, left=a)), a - b)


def test_a_dict_may_have_tuples_for_keys(tmp_path):
    key = ("user", "rates", "film")
    anyshape.compile(lambda x: {key: x[key] + 1}, ({key: torch.ones(2)},)).save(tmp_path / "edges.ash")
    result = anyshape.load(tmp_path / "edges.ash")({key: np.zeros(3, np.float32)})
    assert pickle.loads(pickle.dumps(result))[key].tolist() == [1, 1, 1]
