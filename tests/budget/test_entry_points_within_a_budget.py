"""One tolerance over entry points of which the second reads the first's results."""

import numpy as np
import torch

from anyshape._comparing import relative_rms_error
from anyshape._compiler import api, budget, building
from anyshape._format.image import read_image
from anyshape._runtime.model import entry_point, from_image


def entry(function, example):
    program, verify = api.read_model(function, example, shapes=["n 256"] * len(example))
    return building.EntryPoint(program, verify=verify)


def build(second, samples):
    """`second` gets the first's result, and what that would be without rounding."""

    def budget_of(name, earlier):
        if name == "first":
            return budget.Budget(0.01, samples)
        return budget.Budget(0.01, [(result, x @ WEIGHTS) for (result,), x in zip(earlier["first"], samples)])

    entries = {"first": entry(lambda x: x @ WEIGHTS, samples[:1]), "second": entry(second, samples[:2])}
    return budget.build_entry_points(entries, budget_of)


WEIGHTS, *SAMPLES, UNSEEN = torch.randn(5, 256, 256, generator=torch.Generator().manual_seed(0))


def precisions(image):
    return [layer["precision"] for layer in read_image(image).manifest.notes["tolerance"]["layers"]]


def test_the_first_is_rounded_only_as_far_as_the_second_bears():
    assert precisions(build(lambda y, exact: y + exact, SAMPLES)) == ["int16"]
    image = build(lambda y, exact: 101 * y - 100 * exact, SAMPLES)
    assert precisions(image) == ["float32"]
    first, exact = from_image(image), (UNSEEN @ WEIGHTS).numpy()
    result = entry_point(first, "second")(first(UNSEEN.numpy()), exact)
    assert relative_rms_error(np.asarray(result), exact) < 0.01


def test_the_second_gets_what_the_first_leaves():
    """Half of the squared error would allow 0.7%."""
    image = build(lambda y, exact: y + 0.27 * (y @ WEIGHTS.T) / 16, SAMPLES)
    note = read_image(image, 1).manifest.notes["tolerance"]
    assert [layer["precision"] for layer in note["layers"]] == ["int8"]
    assert 0.0075 < note["with_margin"] <= 0.01
