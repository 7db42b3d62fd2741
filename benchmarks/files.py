"""Builds each runtime's files for a workload, and keeps them in benchmarks/cache.

python -m benchmarks.files [NAME ...]      exports for the peers ahead of a run
"""

import functools
import hashlib
import json
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

import anyshape
from anyshape._cache import compiler_version
from benchmarks.results import CACHE
from benchmarks.suite import WORKLOADS
from benchmarks.workloads import Workload

SAME_MODEL_AS = {"embed_batch": "embed_query", "decode": "prefill"}
WITHOUT_ATTENTION = ("tiny", "resnet50", "pose", "mobilenet", "convnext", "detector", "lstm", "graph", "ranker")


@functools.lru_cache(maxsize=1)
def workload(name: str) -> Workload:
    return WORKLOADS[name]()


def anyshape_file(name: str, form: str = "float32", **options: object) -> Path:
    """`form` names this choice of `anyshape.compile`'s options. Compiled again when they or the compiler change."""

    def write(path: Path) -> None:
        work = workload(name)
        anyshape.compile(work.model, work.example, **{"shapes": work.shapes, "bounds": work.bounds, **options}).save(
            path
        )

    version = hashlib.sha256((compiler_version() + repr(options)).encode()).hexdigest()
    return cached(name, f"anyshape-{form}", ".ash", write, version)


def peer_files(name: str, peer: str) -> dict[str, Path]:
    """Every form of the model that the peer is tried with."""
    files = {"opset 20": onnx_file(name, 20)}
    if name not in WITHOUT_ATTENTION:
        if peer == "onnxruntime":
            files["opset 23"] = onnx_file(name, 23)
            files["transformer optimiser"] = _fused_file(name)
        else:
            files["converted from PyTorch"] = _openvino_file(name)
    return files


def onnx_file(name: str, opset: int) -> Path:
    """From opset 23 on, attention, RMS norm and rotary embedding are exported whole."""

    def write(path: Path) -> None:
        work = workload(name)
        if any(isinstance(module, torch.nn.RNNBase) for module in work.model.modules()):
            _export_by_tracing(work, path, opset)
            return
        dynamic = torch.export.ShapesCollection()
        for tensor, shape in zip(work.example, work.shapes):
            dims = enumerate(shape.split())
            dynamic[tensor] = {axis: torch.export.Dim.DYNAMIC for axis, dim in dims if not dim.isdigit()}
        exported = torch.export.export(work.model, work.example, dynamic_shapes=dynamic)
        torch.onnx.export(exported, f=path, opset_version=opset, external_data=False, verbose=False)

    return cached(name, f"opset{opset}", ".onnx", write)


def cached(name: str, form: str, suffix: str, write: Callable[[Path], None], version: str = "") -> Path:
    """One form of a workload's model, written again if `version` has changed."""
    folder = CACHE / SAME_MODEL_AS.get(name, name) / form
    path, record = folder / f"model{suffix}", folder / "built.json"
    if not record.exists() or json.loads(record.read_text())["version"] != version:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        workload(name)  # loading the model is not part of the time
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            write(path)
        record.write_text(json.dumps({"version": version, "seconds": time.perf_counter() - start}))
    return path


def build_seconds(path: Path) -> float:
    return json.loads((path.parent / "built.json").read_text())["seconds"]


def _export_by_tracing(work: Workload, path: Path, opset: int) -> None:
    """`torch.export` unrolls a recurrent layer at the example's length. The older exporter keeps it as one op."""
    axes = {f"x{place}": dict(enumerate(shape.split())) for place, shape in enumerate(work.shapes)}
    torch.onnx.export(
        work.model, work.example, path, opset_version=opset, dynamo=False, input_names=list(axes), dynamic_axes=axes
    )


def _fused_file(name: str) -> Path:
    def write(path: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        optimize_model(str(onnx_file(name, 20)), "bert", opt_level=0).save_model_to_file(str(path))

    return cached(name, "fused", ".onnx", write)


def _openvino_file(name: str) -> Path:
    """OpenVINO's own converter keeps attention whole."""

    def write(path: Path) -> None:
        import openvino

        work = workload(name)
        shapes = [[int(dim) if dim.isdigit() else -1 for dim in shape.split()] for shape in work.shapes]
        model = openvino.convert_model(work.model, example_input=work.example, input=shapes)
        openvino.save_model(model, path, compress_to_fp16=False)

    return cached(name, "openvino", ".xml", write)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or WORKLOADS:
        for runtime in ("onnxruntime", "openvino"):
            for label, file in peer_files(chosen, runtime).items():
                print(f"{chosen}, {runtime}, {label}: built in {build_seconds(file):.0f} s", flush=True)
