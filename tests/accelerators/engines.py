"""Running exported files in other people's engines."""

import os

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def onnx_runner(path):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda arguments: session.run(
        None, {x.name: a for x, a in zip(session.get_inputs(), arguments, strict=True)}
    )


def iree_runner(path):
    import iree.compiler
    import iree.runtime

    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    code = iree.compiler.compile_file(str(path), target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags)
    module = iree.runtime.load_vm_flatbuffer(code, driver="local-sync")

    def run(arguments):
        results = module.main(*arguments)
        return [np.array(x.to_host()) for x in (results if isinstance(results, tuple | list) else [results])]

    return run
