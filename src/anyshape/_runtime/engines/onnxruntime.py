"""Runs a delegated subgraph in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping

from anyshape._errors import ArtifactError
from anyshape._format.manifest import HostFunction
from anyshape._runtime.forks import between_forks
from anyshape._runtime.hosts import Runner

_PACKAGES = {
    "CPUExecutionProvider": "onnxruntime",
    "CoreMLExecutionProvider": "onnxruntime",
    "CUDAExecutionProvider": "onnxruntime-gpu",
    "TensorrtExecutionProvider": "onnxruntime-gpu",
    "DmlExecutionProvider": "onnxruntime-directml",
    "OpenVINOExecutionProvider": "onnxruntime-openvino",
    "QNNExecutionProvider": "onnxruntime-qnn",
}


def create(function: HostFunction, threads: int) -> Runner:
    return open_session(function.payload, function.config["provider"], function.config["options"], threads)


@between_forks()
def open_session(model: bytes, provider: str, options: Mapping[str, str], threads: int) -> Runner:
    """Where ONNX Runtime would warn and use its CPU provider instead, this fails."""
    wanted = f"the model hands work to ONNX Runtime's {provider}"
    remedy = (
        f"pip install {_PACKAGES[provider]}" if provider in _PACKAGES else "install a build of onnxruntime that has it"
    )
    try:
        import onnxruntime
    except ImportError as error:
        raise ArtifactError(f"{wanted}, and onnxruntime is missing: {remedy}") from error
    if provider not in (available := onnxruntime.get_available_providers()):
        raise ArtifactError(f"{wanted}, but this onnxruntime has only {', '.join(available)}: {remedy}")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # our own threads run next
    try:
        session = onnxruntime.InferenceSession(model, settings, [provider], [dict(options)], enable_fallback=False)
    except Exception as error:  # its errors have no common base
        raise ArtifactError(f"{wanted}, which cannot load it: {error}") from error
    if provider not in session.get_providers():
        raise ArtifactError(f"{wanted}, which is installed but did not start; check its drivers and libraries")
    session.disable_fallback()
    names = [x.name for x in session.get_inputs()]
    return between_forks()(lambda arguments: session.run(None, dict(zip(names, arguments, strict=True))))
