"""`weights="int8"` beside ONNX Runtime's dynamic quantisation, with each one's error against float32 eager."""

from benchmarks import contest, files, results, timing
from benchmarks.runners import open_anyshape, open_onnxruntime


def measure(name: str, rounds: int) -> dict:
    work = files.workload(name)
    arrays = contest.as_arrays(work.calls)
    paths = {"anyshape": files.anyshape_file(name, weights="int8"), "onnxruntime": files.quantised_file(name)}
    runs = {"anyshape": open_anyshape(paths["anyshape"]), "onnxruntime": open_onnxruntime(paths["onnxruntime"])}
    expected = contest.expected(work)
    errors = {contender: contest.error(run, arrays, expected) for contender, run in runs.items()}
    times = timing.alternate({contender: timing.stream(run, arrays) for contender, run in runs.items()}, rounds)
    megabytes = {contender: path.stat().st_size / 1e6 for contender, path in paths.items()}
    return contest.summary(times, len(arrays), ["onnxruntime"]) | {"error": errors, "megabytes": megabytes}


if __name__ == "__main__":
    results.main(__doc__, "int8", ["embed_query", "prefill", "decode"], measure, contest.show, rounds=3)
