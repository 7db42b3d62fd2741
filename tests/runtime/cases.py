"""Compiles a model without running it here, runs it through a C program, and compares that with eager PyTorch."""

from functools import partial

import numpy as np

from anyshape._compiler import api, building
from anyshape._format.image import read_file, save_image
from anyshape._format.lists import columns, packing
from anyshape._format.structure import leaves
from anyshape._runtime.arguments import Arguments
from anyshape._runtime.results import assembler
from anyshape._runtime.tensors import Items, adapt
from models import catalog
from runtime import samples
from runtime.native import new_folder, run_calls

EVERY_KERNEL = "every_kernel"


def _load(name):
    return samples.every_kernel() if name == EVERY_KERNEL else catalog.load(name)


def build(name, target=None):
    case, path = _load(name), new_folder() / "case.ash"
    program, _ = api.read_model(case.model, case.inputs[0], None, case.shapes, case.bounds)
    save_image(building.build_image(program, building.Options(target=target)), path)
    return path


def calls_of(name, path):
    manifest = read_file(path).manifest
    return [_flat(manifest, call) for call in _load(name).inputs]


def check(name, path, flavour, **options):
    """Returns the target that ran."""
    return check_with(partial(run_calls, flavour, **options), name, path)


def check_with(run, name, path):
    """`run` takes the path and the calls, and gives what `run_calls` does."""
    case, manifest = _load(name), read_file(path).manifest
    target, outcomes = run(path, calls_of(name, path))
    for call, outcome in zip(case.inputs, outcomes, strict=True):
        assert outcome.message == ""
        catalog.assert_same(_assemble(manifest, outcome.results), case.model(*call))
        catalog.assert_same(outcome.inputs, _flat(manifest, call, list))
    return target


def _flat(manifest, call, make_list=Items):
    def adapted(index, value):
        if isinstance(value, Items):
            return make_list(adapted(index, item) for item in value)
        return np.asarray(adapt(manifest.inputs, index, value))

    return [adapted(index, value) for index, value in enumerate(Arguments(manifest).flatten(tuple(call), {}))]


def _assemble(manifest, results):
    given = {index for index, result in enumerate(results) if result is not None} | {*packing(manifest.variants)}
    variant = next(variant for variant in manifest.variants if {leaf.index for leaf in leaves(variant)} == given)
    return _nested(variant, results)


def _nested(structure, results):
    """C gets a list of run-time length as one list for each column. This gives its items, with leaves in order."""
    if not packing([structure]):
        return assembler(structure)(results)
    if structure.kind == "ragged":
        return _nested(structure.items[0], results)
    if structure.kind == "repeated":
        indices = list(columns([structure]))
        rows = zip(*(results[index] for index in indices), strict=True)
        return [_nested(structure.items[0], dict(zip(indices, row))) for row in rows]
    return [_nested(item, results) for item in structure.items]
