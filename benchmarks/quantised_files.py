"""Quantises a workload's model with each peer's own tools, set as their manuals advise for the CPU.

python -m benchmarks.quantised_files [NAME ...]      builds the files ahead of a run
"""

import logging
import re
import sys
from pathlib import Path

import nncf
import onnx
import openvino
from onnxruntime import quantization

from benchmarks import contest, files, real_inputs
from benchmarks.runners import PEERS

CONVOLUTIONAL = ("resnet50", "mobilenet", "convnext")
WITHOUT_LINEAR_BLOCKS = ("resnet50", "mobilenet")

nncf.set_log_level(logging.ERROR)


def int8_files(name: str, peer: str) -> dict[str, Path]:
    """Every int8 form of the model that the peer is tried with."""
    if peer == "openvino":
        forms = {"static": _nncf_static_file(name)}
        if name not in WITHOUT_LINEAR_BLOCKS:
            forms["int8 weights"] = _nncf_weights_file(name)
        return forms
    forms = {"static QDQ": static_file(name, quantization.QuantFormat.QDQ)} if name in CONVOLUTIONAL else {}
    if name not in WITHOUT_LINEAR_BLOCKS:
        for form, source in files.peer_files(name, peer).items():
            forms[f"dynamic, {form}"] = _dynamic_file(name, source)
    return forms


def static_file(name: str, form: quantization.QuantFormat) -> Path:
    """Unsigned activations and signed weights, which is what ONNX Runtime's fastest x86 kernels take."""

    class Samples(quantization.CalibrationDataReader):
        def __init__(self, inputs: list[str]) -> None:
            self._feeds = (dict(zip(inputs, call)) for call in _samples(name))

        def get_next(self) -> dict | None:
            return next(self._feeds, None)

    def write(path: Path) -> None:
        quantization.quant_pre_process(files.onnx_file(name, 20), path, skip_symbolic_shape=True)
        model = onnx.load(path)
        quantization.quantize_static(
            model, path, Samples([given.name for given in model.graph.input]), form,
            per_channel=True, reduce_range=_products_saturate(), activation_type=quantization.QuantType.QUInt8,
        )  # fmt: skip

    return files.cached(name, f"int8-{form.name}", ".onnx", write)


def four_bit_file(name: str, source: Path) -> Path:
    """MatMulNBits in blocks of 32. Accuracy level 4, the fastest, lets a runtime round the activations to int8."""

    def write(path: Path) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.WARNING)
        quantiser = MatMulNBitsQuantizer(onnx.load(source), bits=4, block_size=32, is_symmetric=True, accuracy_level=4)
        quantiser.process()
        quantiser.model.save_model_to_file(str(path))

    return files.cached(name, "int4-MatMulNBits", ".onnx", write)


def _dynamic_file(name: str, source: Path) -> Path:
    """Convolutions stay in float32, since ConvInteger is slower than that."""

    def write(path: Path) -> None:
        model = onnx.load(source)
        del model.graph.value_info[:]  # the quantiser infers them again, and trips on those of transposed weights
        is_fused = any(node.op_type == "Attention" and node.domain == "com.microsoft" for node in model.graph.node)
        quantization.quantize_dynamic(
            model, path, ["MatMul", "Attention"] if is_fused else ["MatMul"], per_channel=True,
            reduce_range=_products_saturate(), extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )  # fmt: skip

    return files.cached(name, f"int8-dynamic-{source.parent.name}", ".onnx", write)


def _nncf_static_file(name: str) -> Path:
    """NNCF's setting for transformers includes SmoothQuant."""

    def write(path: Path) -> None:
        samples = _samples(name)
        kind = None if name in WITHOUT_LINEAR_BLOCKS else nncf.ModelType.TRANSFORMER
        dataset = nncf.Dataset(samples, lambda call: dict(enumerate(call)))
        model = nncf.quantize(_openvino_model(name), dataset, model_type=kind, subset_size=len(samples))
        openvino.save_model(model, path, compress_to_fp16=False)

    return files.cached(name, f"int8-nncf-{name}", ".xml", write)  # workloads of one model differ in their samples


def _nncf_weights_file(name: str) -> Path:
    """OpenVINO rounds the activations at run time, if it has kernels for that on the CPU."""

    def write(path: Path) -> None:
        openvino.save_model(nncf.compress_weights(_openvino_model(name)), path, compress_to_fp16=False)

    return files.cached(name, "int8-nncf-weights", ".xml", write)


def _openvino_model(name: str) -> openvino.Model:
    """The float form that OpenVINO runs fastest."""
    return openvino.Core().read_model(contest.best_file(name, "openvino"))


def _samples(name: str) -> contest.Calls:
    return contest.as_arrays(real_inputs.samples(name, files.workload(name)))


def _products_saturate() -> bool:
    """On x86 without VNNI, a pair of 8-bit products can overflow int16. Weights of 7 bits avoid that, at no cost."""
    flags = Path("/proc/cpuinfo").read_text()
    return "avx2" in flags and not re.search(r"avx(512)?_vnni", flags)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or real_inputs.SOURCES:
        for runtime in PEERS:
            for label, file in int8_files(chosen, runtime).items():
                print(f"{chosen}, {runtime}, {label}: built in {files.build_seconds(file):.0f} s", flush=True)
