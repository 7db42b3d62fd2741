"""Runs a source model on its own runtime, as the truth that `check` compares with."""

from __future__ import annotations

import copy
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from anyshape._cli.calls import Array, named_leaves, nest
from anyshape._cli.sources import Source, as_torch
from anyshape._cli.terminal import Mistake
from anyshape._format.containers import parts_of
from anyshape._format.manifest import Manifest
from anyshape._format.structure import STRUCTURES, Group, Structure


class Reference(Protocol):
    name: str

    def reset(self) -> None:
        """Puts the state that the model itself keeps back to how it started."""

    def results(self, inputs: Sequence[Any]) -> list[Array]:
        """From flat inputs. What the model leaves in its inputs comes last."""

    def intermediates(self, inputs: Sequence[Any]) -> list[Array]:
        """The result of every op."""


def open_reference(source: Source, manifest: Manifest) -> Reference:
    is_onnx = isinstance(source.model, Path) and source.model.suffix.lower() == ".onnx"
    return _Onnx(source.model, manifest) if is_onnx else _Eager(source, manifest)


class _Onnx:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        import onnx

        self._has_runtime = importlib.util.find_spec("onnxruntime") is not None
        self.name = "ONNX Runtime" if self._has_runtime else "ONNX's reference evaluator"
        self._names = [given.name for given in manifest.inputs]
        try:
            self._model = onnx.load(path)
            self._session = self._open(self._model)
        except Exception as error:
            raise Mistake(f"{self.name} cannot load '{path}': {error}") from error

    def _open(self, model: Any) -> Any:
        if not self._has_runtime:
            from onnx.reference import ReferenceEvaluator

            return ReferenceEvaluator(model)
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def reset(self) -> None:
        """An ONNX model keeps nothing."""

    def results(self, inputs: Sequence[Any]) -> list[Array]:
        return list(named_leaves(self._session.run(None, self._feed(inputs))).values())

    def intermediates(self, inputs: Sequence[Any]) -> list[Array]:
        model = copy.deepcopy(self._model)
        listed = {"", *(result.name for result in model.graph.output)}
        for name in (name for node in model.graph.node for name in node.output if name not in listed):
            model.graph.output.add(name=name)
        return list(named_leaves(self._open(model).run(None, self._feed(inputs))).values())

    def _feed(self, inputs: Sequence[Any]) -> dict[str, Array]:
        return dict(zip(self._names, map(np.asarray, inputs)))


class _Eager:
    name = "PyTorch"

    def __init__(self, source: Source, manifest: Manifest) -> None:
        from anyshape._compiler.frontends.torch.fx import load_exported

        self._model = load_exported(source.model).module() if isinstance(source.model, Path) else source.model
        self._first, self._remake, self._manifest = self._model, source.remake, manifest
        names = [parameter.name for parameter in manifest.parameters]
        self._examples = dict(zip(names, source.example or ())) | dict(source.kwargs or {})
        for parameter in manifest.parameters:
            for _, node in STRUCTURES.nodes(parameter.structure):
                if isinstance(node, Group) and node.kind == "object":
                    raise Mistake(f"check cannot make up a {node.name} for '{parameter.name}'; compare it in Python")
        self._by_position = len(
            manifest.parameters if source.example is None and not source.kwargs else source.example or ()
        )

    def reset(self) -> None:
        import torch

        if self._manifest.states:  # a copy of a function would share its closure and its globals
            is_module = isinstance(self._first, torch.nn.Module)
            self._model = copy.deepcopy(self._first) if is_module or self._remake is None else self._remake()

    def results(self, inputs: Sequence[Any]) -> list[Array]:
        import torch

        from anyshape._compiler.frontends.torch.capture.objects import as_returned

        tensors = [as_torch(value) for value in inputs]
        args, kwargs = [], {}
        for index, parameter in enumerate(self._manifest.parameters):
            value = nest(parameter.structure, tensors)
            if isinstance(parameter.structure, Group) and parameter.structure.kind == "cache":
                value = importlib.import_module("transformers").DynamicCache(value)
            elif parameter.name in self._examples:
                value = _in_its_classes(parameter.structure, self._examples[parameter.name], value)
            if parameter.positional and index < self._by_position:
                args.append(value)
            else:
                kwargs[parameter.name] = value
        with torch.no_grad():
            result = self._model(*args, **kwargs)
        written = [tensor for tensor, given in zip(tensors, self._manifest.inputs) if given.mutated]
        return list(named_leaves([as_returned(result), written]).values())

    def intermediates(self, inputs: Sequence[Any]) -> list[Array]:
        import torch

        seen: list[Array] = []

        class Recorder(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                result = function(*args, **(kwargs or {}))
                for x in (*(result if isinstance(result, tuple | list) else [result]), *args[:1]):
                    if isinstance(x, torch.Tensor) and x.is_floating_point() and not isinstance(x, torch.nn.Parameter):
                        seen.append(x.detach().float().numpy().copy())
                return result

        self.reset()
        with Recorder():
            self.results(inputs)
        return seen


def _in_its_classes(structure: Structure, example: Any, value: Any) -> Any:
    """`nest` gives a dict for a dataclass or a named tuple, whose class only the source's example has."""
    parts = parts_of(example)
    if not isinstance(structure, Group) or parts is None or not parts.items:
        return value
    if structure.kind == "repeated":
        return type(value)(_in_its_classes(structure.items[0], parts.items[0], item) for item in value)
    if list(parts.labels) != list(structure.labels) or structure.kind == "cache":
        return value
    return parts.rebuild(list(map(_in_its_classes, structure.items, parts.items, (value[key] for key in parts.labels))))
