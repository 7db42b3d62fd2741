"""What `benchmarks.startup` runs in a new process, without torch: RUNTIME MODEL_FILE CALL_FILE ..."""

import ctypes
import json
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.runners import OPENERS
from benchmarks.timing import seconds


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def arrays(path: str) -> list[np.ndarray]:
    with np.load(path) as call:
        return list(call.values())


def main(runtime: str, model: str, first: str, *later: str) -> dict:
    run = OPENERS[runtime](Path(model))
    peak = megabytes("VmHWM")
    ctypes.CDLL(None).malloc_trim(0)  # or memory that loading freed would hide what the calls need
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    loaded = megabytes("VmRSS")
    run(*arrays(first))
    first_result_at = time.monotonic()

    ratios, quick_call = [], None
    for path in later:
        call = arrays(path)
        if quick_call:
            run(*quick_call)  # reading the file has emptied the CPU's caches, which a call of microseconds would feel
        unseen, repeated = seconds(run, *call), seconds(run, *call)
        ratios.append(unseen / repeated)
        quick_call = call if repeated < 1e-3 else None
        del call  # or two calls' inputs would be counted
    return {
        "first_result_at": first_result_at,
        "unseen_shape": statistics.median(ratios),
        "peak_megabytes": max(peak, megabytes("VmHWM")),
        "working_megabytes": megabytes("VmHWM") - loaded,
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
