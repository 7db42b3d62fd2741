"""Builds small graphs, compiles them without simplifying, and compares them with the numpy evaluator."""

import numpy as np

from anyshape import _native
from anyshape._compiler import building
from anyshape._compiler.ir.graph import Builder, DType, Input, Program, TensorType, as_shape, evaluate_program, prune
from anyshape._compiler.ir.sizes import Symbol, evaluate, size
from anyshape._format.structure import Group, Leaf, Parameter
from anyshape._runtime.model import from_image

B, N, M = (size(Symbol(name, 0, 4096)) for name in "bnm")


def tensor(*dims, dtype=DType.f32):
    return TensorType(dtype, as_shape(dims))


def program_of(build, *types):
    b = Builder()
    outputs = build(b, *(b.parameter(type) for type in types))
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    names = [f"x{index}" for index in range(len(types))]
    return Program(
        prune(b.finish(outputs)),
        tuple(map(Input, names)),
        tuple(Parameter(name, Leaf(index)) for index, name in enumerate(names)),
        (Group("tuple", tuple(map(Leaf, range(len(outputs))))),),
    )


def image_of(program, **options):
    return building.lower(program, building.Options(**options)).image()


def compiled(program, **options):
    """For the host's best target alone, which halves the time where there are two."""
    return from_image(image_of(program, target=_native.runnable_targets()[0]), **options)


def random_array(rng, dtype, shape):
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape), dtype.numpy)
    return np.asarray(rng.integers(0, 2, shape) if dtype == DType.bool else rng.integers(-9, 10, shape)).astype(
        dtype.numpy
    )


def arguments_for(program, sizes, seed=0):
    rng = np.random.default_rng(seed)
    values = {symbol: sizes[symbol.name] for symbol in program.sizes}
    return [
        random_array(rng, x.dtype, [evaluate(dim, values) for dim in x.shape])
        for x in program.graph.parameters[: len(program.inputs)]
    ]


def assert_close(got, want):
    assert len(got) == len(want)
    for ours, theirs in zip(got, want):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)


SIZES = [(2, 5, 3), (1, 1, 1), (3, 17, 33), (0, 4, 2), (2, 0, 2), (2, 3, 0), (4, 300, 70)]


def check(program, sizes=SIZES):
    """Also checks that bits do not depend on the threads, and that `memory` holds."""
    image = image_of(program)
    model, threaded = from_image(image, threads=1), from_image(image, threads=3)
    for entries in sizes:
        named = {name: entry for name, entry in zip("bnm", entries) if name in map(str, program.sizes)}
        arguments = arguments_for(program, named)
        got = model(*arguments)
        assert_close(got, evaluate_program(program, arguments))
        assert [x.tobytes() for x in threaded(*arguments)] == [x.tobytes() for x in got]
        memory, used = model._manifest.memory, model.profile(*arguments).working_bytes
        if memory.unbounded_size is None:
            assert used == model.memory(**named) if memory.exact else used <= model.memory(**named)
    return model


def steps_of(model):
    return [step.name.partition(" ->")[0] for step in model._manifest.steps]
