"""anyshape beside eager PyTorch, ONNX Runtime and OpenVINO, on streams of changing shapes, in float32."""

import statistics
import sys
from collections.abc import Sequence

from anyshape._cli.bench import kernel_costs
from anyshape._cli.summary import short_source
from benchmarks import contest, files, results, timing
from benchmarks.runners import PEERS, open_anyshape
from benchmarks.suite import WORKLOADS

CONTENDERS = ("anyshape", "eager", *PEERS)


def measure(name: str, contenders: Sequence[str], rounds: int) -> dict:
    work = files.workload(name)
    arrays = contest.as_arrays(work.calls)
    runs, forms = {}, {}
    if "anyshape" in contenders:
        runs["anyshape"] = open_anyshape(files.anyshape_file(name))
    for peer in PEERS:
        if peer in contenders:
            forms[peer], runs[peer] = contest.fastest_form(peer, files.peer_files(name, peer), arrays)
    expected = contest.expected(work)
    errors = {contender: contest.error(run, arrays, expected) for contender, run in runs.items()}

    if errors.get("anyshape", 0) > contest.tolerance(name):  # eager's own rounding may be what is too large
        errors["anyshape from float64"] = contest.error(runs["anyshape"], arrays, contest.expected_in_float64(work))

    passes = {contender: timing.stream(run, arrays) for contender, run in runs.items()}
    if "eager" in contenders:
        passes["eager"] = timing.stream(contest.eager(work.model), work.calls)
    return contest.summary(timing.alternate(passes, rounds), len(arrays), PEERS) | {"error": errors, "form": forms}


def profile(name: str, most: int = 25) -> list[dict]:
    """The cost of each kind of kernel per call, over the whole stream."""
    model, calls = open_anyshape(files.anyshape_file(name)), contest.as_arrays(files.workload(name).calls)
    timing.stream(model, calls)()
    rows = kernel_costs([model.profile(*call) for call in calls])[:most]
    return [row | {"source": short_source(row["source"])} for row in rows]


def _error(row: dict) -> float:
    return row["error"].get("anyshape from float64", row["error"].get("anyshape", 0))


def main() -> int:
    parser = results.command_line(__doc__, WORKLOADS, rounds=5)
    parser.add_argument("--only", type=lambda text: text.split(","), default=CONTENDERS, help=",".join(CONTENDERS))
    parser.add_argument("--profile", action="store_true", help="also show where anyshape's time goes")
    options = parser.parse_args()
    if not set(options.only) <= set(CONTENDERS):
        parser.error(f"--only takes any of {','.join(CONTENDERS)}")

    rows = {}
    for name in options.names:
        row = rows[name] = measure(name, options.only, options.rounds)
        contest.show(name, row)
        if options.profile:
            row["profile"] = profile(name)
            print(f"{'ms':>9} {'share':>6} {'count':>5} {'GFLOP/s':>8} {'GB/s':>6}")
            for line in row["profile"]:
                layout = "{ms:9.3f} {share:6.1%} {count:5.0f} {gflops:8.1f} {gigabytes_per_second:6.1f}"
                print(layout.format(**line), line["kernel"], line["source"][:60], sep="  ")
            del row["profile"][5:]
        if options.save:
            results.store("speed", name, row)

    if ratios := [row["speed_up"] for row in rows.values() if "speed_up" in row]:
        print(
            f"over the faster peer: geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x"
        )
    wrong = [name for name, row in rows.items() if not _error(row) <= contest.tolerance(name)]
    for name in wrong:
        print(f"{name}: anyshape does not match eager", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
