"""`tolerance=0.01` beside our own float32, and beside the int8 of ONNX Runtime and of OpenVINO, on real inputs.

Each error is the worst relative RMS error of any result against our float32, on calls that were not among the samples.
"""

import statistics
import sys
from collections.abc import Mapping

import torch
from torch import nn

import anyshape
from benchmarks import contest, files, quantised_files, real_inputs, results, timing
from benchmarks.runners import PEERS, open_anyshape
from benchmarks.suite import MOSTLY_PRODUCTS, QUANTISED

TOLERANCE = 0.01


def warm_up_compiler() -> None:
    """Pays for the imports, and fills the cache of compiled kernels, so that no workload's compile time has those."""
    convolutions = [nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Conv2d(64, 256, 1)]
    model = nn.Sequential(*convolutions, nn.Flatten(2), nn.TransformerEncoderLayer(256, 4, 256, batch_first=True))
    for tolerance in (None, TOLERANCE):
        anyshape.compile(model.eval(), torch.randn(2, 64, 16, 16), shapes=["b 64 16 16"], tolerance=tolerance)


def measure(name: str, rounds: int) -> dict:
    work = files.workload(name)
    samples, calls = real_inputs.samples(name, work), contest.as_arrays(real_inputs.calls(name, work))
    paths = {
        "float32": files.anyshape_file(name),
        "anyshape": files.anyshape_file(name, f"tolerance-{name}", tolerance=TOLERANCE, samples=samples),
    }
    runs, forms = {contender: open_anyshape(path) for contender, path in paths.items()}, {}
    for peer in PEERS:
        forms[peer], runs[peer] = contest.fastest_form(peer, quantised_files.int8_files(name, peer), calls)
    expected = [runs["float32"](*call) for call in calls]
    errors = {contender: contest.rms_error(runs[contender], calls, expected) for contender in ("anyshape", *PEERS)}
    times = timing.alternate({contender: timing.stream(run, calls) for contender, run in runs.items()}, rounds)
    return contest.summary(times, len(calls), PEERS) | {
        "over_float32": timing.speed_up(times, "anyshape", ["float32"]),
        "error": errors,
        "form": forms,
        "compile_seconds": {contender: files.build_seconds(path) for contender, path in paths.items()},
    }


def show(name: str, row: dict) -> None:
    contest.show(name, row, error_format=".2%")
    seconds = row["compile_seconds"]
    print(
        f"  {row['over_float32']:.2f}x our float32; "
        f"compiled in {seconds['anyshape']:.1f} s, and without a tolerance in {seconds['float32']:.1f} s",
        flush=True,
    )


def show_means(rows: Mapping[str, dict]) -> None:
    if over_float32 := [row["over_float32"] for name, row in rows.items() if name in MOSTLY_PRODUCTS]:
        print(
            f"over our float32, where products dominate: geometric mean {statistics.geometric_mean(over_float32):.2f}x"
        )
    over_peers = statistics.geometric_mean(row["speed_up"] for row in rows.values())
    print(f"over the faster peer's int8: geometric mean {over_peers:.2f}x")


def main() -> int:
    options = results.command_line(__doc__, QUANTISED, rounds=5).parse_args()
    warm_up_compiler()
    rows = {}
    for name in options.names:
        row = rows[name] = measure(name, options.rounds)
        show(name, row)
        if options.save:
            results.store("tolerance", name, row)
    show_means(rows)
    wrong = [name for name, row in rows.items() if not row["error"]["anyshape"] <= TOLERANCE]
    for name in wrong:
        print(f"{name}: anyshape's error is over the tolerance", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
