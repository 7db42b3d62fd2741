"""Benchmarks. Run each from the repository's root, as in `python -m benchmarks.speed`."""

import os
import sys

THREADS = 2

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
sys.modules["openvino_telemetry"] = None  # OpenVINO and NNCF then fall back on stubs that send nothing
