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
from anyshape._compiler.ir.sizes import evaluate
from anyshape._format.lists import columns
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
        inputs = [
            SimpleNamespace(**vars(x), dims=value.shape, mutated=index in program.updates)
            for index, (x, value) in enumerate(zip(program.inputs, program.graph.parameters))
        ]
        manifest = SimpleNamespace(parameters=program.parameters, inputs=inputs, signature="")
        return self.run(Arguments(manifest).flatten(args, kwargs))

    def run(self, given):
        program = self.program
        arrays = _packed(program, given, self._states)
        outputs = graph.evaluate_program(program, arrays + self._states)
        results = [torch.from_numpy(np.array(output)) for output in outputs]
        for index, new in zip(program.updates, results[len(program.results) :]):
            if index < len(arrays):
                torch.as_tensor(given[index]).copy_(new)
            else:
                self._states[index - len(arrays)] = new.numpy()
        return assembler(program.variants[int(results[0]) if len(program.variants) > 1 else 0])(results)


def _packed(program, given, states):
    """The graph's inputs, with each list packed as the runtime does it, but unchecked."""
    types = program.graph.parameters[: len(program.inputs)]
    lists, flat = columns(x.structure for x in program.parameters), dict(enumerate(given))
    for column in lists.values():
        items = [given[column.index]]
        for level, index in enumerate(column.lengths):
            flat[index] = [len(x) for x in items] if level else len(items[0])
            items = [item for inner in items for item in inner]
        items = flat[column.index] = [np.asarray(_numbers(x)) for x in items]
        shape = items[0].shape if items else [0] * (types[column.index].rank - 1)
        if column.axes or not items:
            flat[column.index] = np.zeros([len(items), *(0 if x in column.axes else n for x, n in enumerate(shape))])
        if column.axes:
            flat[column.elements] = np.concatenate([x.ravel() for x in items] or [[]])
            flat[column.extents] = np.reshape([np.take(x.shape, column.axes) for x in items], (-1, len(column.axes)))
    arrays = [np.array(_numbers(flat[index]), value.dtype.numpy) for index, value in enumerate(types)]
    sizes = graph.bind_sizes(program, arrays + states) if lists else {}
    for index in lists:
        arrays[index] = arrays[index].reshape([evaluate(dim, sizes) for dim in types[index].shape])
    return arrays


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
