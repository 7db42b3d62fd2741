"""Finds the first op at which a compiled model leaves its source, for one failing call.

The graph's numpy evaluator is the third opinion. If it too differs from the source, the source was misread. If a fresh
compilation is right, the file was made from something else. Otherwise compiling broke it, and bisection shows where.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape._cli.calls import Array, as_arguments, named_leaves
from anyshape._cli.reference import Reference
from anyshape._cli.terminal import Report
from anyshape._comparing import AS_A_SHARE, numbered
from anyshape._compiler import building
from anyshape._compiler.ir.graph import Evaluator, Graph, Node, Program, Value, bind_sizes, ops, show_op
from anyshape._errors import InputError
from anyshape._format.image import read_image
from anyshape._format.manifest import Manifest
from anyshape._format.structure import Group, Leaf
from anyshape._runtime.model import from_image

_ROUNDED_OR_OTHER = (
    "a float32 compilation matches, so either the file is from another source, or its rounding costs this much on "
    "these inputs. If they are unlike real ones, give real ones with --example; if not, keep them with --save, and "
    "compile again with them as a --sample"
)


class Blame:
    def __init__(self, program: Program, manifest: Manifest, inputs: Sequence[Any], tolerance: float) -> None:
        self._program, self._manifest, self._inputs, self._tolerance = program, manifest, inputs, tolerance
        self._options = building.Options(weights=manifest.notes.get("weights", {}).get("type"))
        self._evaluator = Evaluator()

    def first_op(self, reference: Reference) -> Report:
        """`op` and `source` are missing where no one op is at fault."""
        reference.reset()
        program, wanted = self._program, reference.results(self._inputs)
        if any(isinstance(node.op, ops.Random) for node in program.graph.walk()):
            return {"cause": "the model draws random numbers, which differ from run to run"}
        try:
            image = building.build_image(program, self._options)
            if self._agree(self._run(image), wanted):
                return self._first_edit(read_image(memoryview(image)).manifest)
        except InputError:
            pass
        try:
            evaluated = self._evaluate()
        except InputError as error:
            return {"cause": f"the graph that was read from the source refuses this call: {error}"}
        if not all(any(self._agree([ours], [theirs]) for ours in evaluated) for theirs in wanted):
            return self._first_misread(reference.intermediates(self._inputs))
        nodes = program.graph.nodes
        count = bisect.bisect_left(range(1, len(nodes)), True, key=self._goes_wrong_within)
        cause = f"rounding the weights to {self._options.weights}" if self._options.weights else "the generated code"
        return _at(nodes[count], f"{cause} gives another result than the graph's own arithmetic")

    def _agree(self, got: Sequence[Array], wanted: Sequence[Array]) -> bool:
        return AS_A_SHARE.difference(numbered(got), numbered(wanted)).error <= self._tolerance

    def _run(self, image: Any) -> list[Array]:
        manifest = read_image(memoryview(image)).manifest
        inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in self._inputs]
        args, kwargs = as_arguments(manifest, inputs)
        result = from_image(image)(*args, **kwargs)
        return list(named_leaves([result, [x for x, given in zip(inputs, manifest.inputs) if given.mutated]]).values())

    def _evaluate(self) -> list[Array]:
        arguments = [*map(np.asarray, self._inputs), *(state.initial for state in self._program.states)]
        self._evaluator = Evaluator(bind_sizes(self._program, arguments))  # type: ignore[arg-type]
        return self._evaluator.run(self._program.graph, arguments)  # type: ignore[arg-type]

    def _first_edit(self, fresh: Manifest) -> Report:
        """The first of the file's ops that the source's graph lacks, on the same operands."""
        if "tolerance" in self._manifest.notes:
            return {"cause": _ROUNDED_OR_OTHER}
        cause = "the file was not compiled from this source, or not with these options: a fresh compilation matches"
        known = set(_fingerprints(fresh.notes["graph"]))
        graph = self._manifest.notes.get("graph", [])
        for node, fingerprint in zip(graph, _fingerprints(graph)):
            if fingerprint not in known and not node["op"].startswith("Constant"):
                return {"op": node["op"], "source": node["source"], "cause": cause}
        return {"cause": cause}

    def _first_misread(self, theirs: Sequence[Array]) -> Report:
        """The first value that one source line hands to another, and that the source itself never computes."""
        graph, values = self._program.graph, self._evaluator.values
        cause = "the graph that was read from the source computes something else"
        varying = set(graph.parameters)
        for node in graph.nodes:
            if varying.isdisjoint(node.inputs) and not node.op.regions:
                continue
            varying.update(node.outputs)
            for value in node.outputs:
                leaves_line = any(user is None or user.source != node.source for user in graph.users.get(value, ()))
                alike = (x.ravel() for x in theirs if x.size == values[value].size)
                if (
                    leaves_line
                    and value.dtype.is_float
                    and not any(self._agree([values[value].ravel()], [x]) for x in alike)
                ):
                    return _at(node, cause)
        return {"cause": cause}

    def _goes_wrong_within(self, count: int) -> bool:
        """Compiles the first nodes alone, with every value that the rest would read as a result."""
        graph = self._program.graph
        head = Graph(graph.parameters, graph.nodes[:count], ())
        inside = set(head.walk())
        live: list[Value] = [
            value
            for node in head.nodes
            if not isinstance(node.op, ops.Constant)
            for value in node.outputs
            if not inside.issuperset(graph.users.get(value, ()))
        ]
        variant = Group("tuple", tuple(map(Leaf, range(len(live)))))
        changes: dict[str, Any] = {"variants": (variant,), "updates": (), "result_names": ()}
        part = dataclasses.replace(self._program, graph=dataclasses.replace(head, outputs=tuple(live)), **changes)
        try:
            got = self._run(building.build_image(part, self._options))
        except InputError:
            return True
        return not self._agree(got, [self._evaluator.values[value] for value in live])


def _fingerprints(graph: Sequence[Report]) -> list[int]:
    """Of each op with all that feeds it. Attributes are left out, since bounds change how sizes are spelt."""
    of_value: dict[Any, int] = {}
    fingerprints = []
    for node in graph:
        operands = [of_value.get(key) for key in node["inputs"]]
        fingerprints.append(hash((node["op"].partition("(")[0], node.get("digest"), *operands)))
        of_value |= {key: fingerprints[-1] + index for index, (key, _) in enumerate(node["outputs"])}
    return fingerprints


def _at(node: Node, cause: str) -> Report:
    return {"op": show_op(node.op), "source": str(node.source or ""), "cause": cause}
