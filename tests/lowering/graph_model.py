"""A traced function whose graph numpy evaluates, so that lowerings are tested apart from the back end."""

import numpy as np
import torch

from anyshape._comparing import as_array
from anyshape._compiler.frontends.torch.capture import capture
from anyshape._compiler.ir.graph import evaluate_program
from anyshape._format.structure import Group, Static
from anyshape._runtime.results import assembler


def graph_model(function, example, shapes=None, bounds=None):
    """The model takes tensors and numbers by position, and gives its results as one flat list."""
    program = capture(function, tuple(example), None, shapes, bounds).program

    def model(*arguments):
        results = evaluate_program(program, [*map(_array, arguments), *(state.initial for state in program.states)])
        return _leaves(program.variants[int(results[0]) if len(program.variants) > 1 else 0], results)

    return model


def _array(argument):
    if not isinstance(argument, torch.Tensor):
        return np.asarray(argument)
    return as_array(argument)


def is_half(tensor):
    return tensor.is_floating_point() and tensor.itemsize < 4


def _leaves(structure, results):
    if isinstance(structure, Group):
        return [leaf for item in structure.items for leaf in _leaves(item, results)]
    if isinstance(structure, Static):
        return [structure.value]
    result = torch.from_numpy(np.array(results[structure.index]))
    return [assembler(structure)({structure.index: result})]
