"""Makes one call of a traced model and of eager, through the runtime's own checks of arguments."""

import copy

import numpy as np
import torch
from torch.utils import _pytree as pytree

from anyshape._format.manifest import Input
from anyshape._runtime.arguments import Arguments
from anyshape._runtime.mutation import run_mutating
from models.evaluated import Evaluated, traced


class Checked(Evaluated):
    def __call__(self, *args, **kwargs):
        program = self.program
        self.parameters, self.signature = program.parameters, ""
        self.inputs = [
            Input(x.name, value.dtype.name, (), index in program.updates, x.is_number, x.limits)
            for index, (x, value) in enumerate(zip(program.inputs, program.graph.parameters))
        ]
        return run_mutating(self.inputs, Arguments(self).flatten(args, kwargs), self._run)

    def _run(self, flat):
        return self.run([torch.as_tensor(x) for x in flat])


def compiled_for(model, *example, shapes=None, bounds=None, **kwargs):
    return Checked(traced(model, example, shapes, bounds, kwargs).program)


def assert_follows_eager(compiled, model, *args, tolerance=1e-5, **kwargs):
    """In results, and in what the arguments hold afterwards. A widened argument gives wider results."""
    ours, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
    with torch.no_grad():
        got, wanted = (compiled(*ours[0], **ours[1]), ours), (model(*theirs[0], **theirs[1]), theirs)
    torch.testing.assert_close(_numbers(got), _numbers(wanted), rtol=tolerance, atol=tolerance, equal_nan=True)


def _numbers(tree):
    leaves = (x for x in pytree.tree_leaves(tree) if not isinstance(x, str | None))
    return [x.double() if torch.is_tensor(x) else torch.from_numpy(np.array(x, np.float64)) for x in leaves]
