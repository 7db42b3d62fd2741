"""Collects what generated code refers to by name or number: functions, weights, profile steps and host functions."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from anyshape._compiler.backend.codegen.chains import write_chain
from anyshape._compiler.backend.codegen.launchers import NAME, write_kernel
from anyshape._compiler.backend.codegen.parameters import Parameters
from anyshape._compiler.backend.codegen.weights import WeightSection
from anyshape._compiler.backend.fuse.steps import Chain, Kernel
from anyshape._compiler.backend.indexing import VIEWS
from anyshape._compiler.backend.kernels import record_of
from anyshape._compiler.backend.layout.ops import Dense
from anyshape._compiler.ir.graph import Node, TensorType, ops
from anyshape._format import manifest

_MOST_NAMED = 6


@dataclass(frozen=True)
class ProfiledStep:
    label: str
    result: TensorType | None
    source: str

    @property
    def name(self) -> str:
        return self.label if self.result is None else f"{self.label} -> {self.result}"


class Catalog:
    def __init__(self, weights: WeightSection) -> None:
        self.prototypes: list[str] = []
        self.functions: list[str] = []
        self.weights = weights
        self.steps: list[ProfiledStep] = []
        self.step_of: dict[Node, int] = {}
        self.hosts: list[manifest.HostFunction] = []
        self._names: dict[str, str] = {}

    def kernel(self, kernel: Kernel) -> tuple[str, int, Parameters]:
        """The function to call, the kernel's number in a profile, and what to pass."""
        function = write_chain(kernel) if isinstance(kernel, Chain) else write_kernel(kernel)
        nodes = [node for node in kernel.fused if not isinstance(node.op, (*VIEWS, Dense))]
        nodes.sort(key=lambda node: node is not kernel.node and not record_of(node.op))
        words = list(dict.fromkeys(map(_describe, nodes))) or ["copy"]
        if function.text not in self._names:
            stem = "_".join(re.sub("[^a-z_].*", "", word) for word in words[:3])
            name = self._names[function.text] = f"{stem}_{len(self._names)}"
            self.prototypes.append(function.head.replace(NAME, name) + ";\n")
            self.functions.append(function.text.replace(NAME, name))
        label = ", ".join(words[:_MOST_NAMED] + ["..."] * (len(words) > _MOST_NAMED))
        step = self._step(label, kernel.fused[-1].output.type, [*nodes, *kernel.fused])
        return self._names[function.text], step, function.parameters

    def host(self, node: Node, op: ops.HostCall) -> tuple[int, int]:
        """Its number among the host functions, and in a profile."""
        self.hosts.append(manifest.HostFunction(op.engine, json.loads(op.config), op.payload))
        return len(self.hosts) - 1, self._step(op.engine, None, [node])

    def _step(self, label: str, result: TensorType | None, nodes: list[Node]) -> int:
        self.step_of.update(dict.fromkeys(nodes, len(self.steps)))
        self.steps.append(ProfiledStep(label, result, next((node.source.place for node in nodes if node.source), "")))
        return len(self.steps) - 1


def _describe(node: Node) -> str:
    match op := node.op:
        case ops.Map(function):
            return function
        case ops.Reduce(combiner):
            return f"reduce_{combiner}"
    record = record_of(op)
    return record.describe(node) if record else type(op).__name__.lower()
