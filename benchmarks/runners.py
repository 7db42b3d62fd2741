"""Opens each runtime's file as a function of numpy arrays. Nothing here imports torch."""

from collections.abc import Callable
from pathlib import Path

from benchmarks import THREADS

PEERS = ("onnxruntime", "openvino")


def open_anyshape(path: Path) -> Callable:
    import anyshape

    return anyshape.load(path, threads=THREADS)


def open_onnxruntime(path: Path) -> Callable:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = THREADS, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = [given.name for given in session.get_inputs()]
    outputs = [result.name for result in session.get_outputs()]
    return lambda *arrays: session.run(outputs, dict(zip(inputs, arrays)))


def open_openvino(path: Path) -> Callable:
    import openvino

    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,  # or two virtual CPUs of one core get one thread
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
    }
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


OPENERS = {"anyshape": open_anyshape, "onnxruntime": open_onnxruntime, "openvino": open_openvino}
