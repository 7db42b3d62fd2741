"""Runs what capture makes through the graph's numpy evaluator, which is much quicker than building native code."""

import copy
import os
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils import _pytree as pytree

import anyshape
from anyshape._compiler.frontends.torch.capture import capture
from anyshape._compiler.ir import graph
from anyshape._runtime.arguments import Arguments
from anyshape._runtime.results import assembler
from models.catalog import assert_same


class Evaluated:
    """Behaves as a compiled model does."""

    def __init__(self, program):
        self.program = program
        self.reset()

    def session(self):
        return Evaluated(self.program)

    def reset(self):
        values = self.program.graph.parameters[len(self.program.inputs) :]
        self._states = [
            np.zeros([dim.constant or 0 for dim in value.shape], value.dtype.numpy)
            if state.initial is None
            else state.initial
            for state, value in zip(self.program.states, values)
        ]

    def __call__(self, *args, **kwargs):
        program = self.program
        manifest = SimpleNamespace(parameters=program.parameters, inputs=program.inputs, signature="")
        return self.run(Arguments(manifest).flatten(args, kwargs))

    def run(self, given):
        program = self.program
        arrays = [np.array(_numbers(x), value.dtype.numpy) for x, value in zip(given, program.graph.parameters)]
        outputs = graph.evaluate_program(program, arrays + self._states)
        results = [torch.from_numpy(np.array(output)) for output in outputs]
        for index, new in zip(program.updates, results[len(program.results) :]):
            if index < len(given):
                torch.as_tensor(given[index]).copy_(new)
            else:
                self._states[index - len(given)] = new.numpy()
        return assembler(program.variants[int(results[0]) if len(program.variants) > 1 else 0])(results)


def _numbers(x):
    return (x.float() if x.dtype == torch.bfloat16 else x).detach().numpy() if torch.is_tensor(x) else x


def traced(model, example, shapes=None, bounds=None, kwargs=None):
    """The verified model. ANYSHAPE_TEST_NATIVE=1 has it built as native code."""
    captured = capture(model, example, kwargs, shapes, bounds)
    graph.verify(captured.program, "capture")
    if os.environ.get("ANYSHAPE_TEST_NATIVE"):
        compiled = anyshape.compile(model, example, shapes=shapes, bounds=bounds, kwargs=kwargs)
    else:
        compiled = Evaluated(captured.program)
    compiled.program, compiled.report = captured.program, captured.verify(compiled)
    return compiled


def check(model, calls, shapes=None, bounds=None):
    """Traces at the first call, and compares all of them with eager, in order."""
    calls = [call if isinstance(call, tuple) else (call,) for call in calls]
    compiled = traced(model, calls[0], shapes, bounds)
    for call in calls:
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        with torch.no_grad():
            got, wanted = compiled(*ours), model(*theirs)
        assert_same(got, wanted)
        assert_same(ours, theirs)
        kinds = ([type(leaf) for leaf in pytree.tree_leaves(tree)] for tree in (got, wanted))
        assert next(kinds) == next(kinds)
    return compiled


def count(compiled, kind):
    return sum(isinstance(node.op, kind) for node in compiled.program.graph.walk())


def rows(*lengths, width=3):
    """A matrix with each number of rows."""
    return [torch.randn(length, width) for length in lengths]
