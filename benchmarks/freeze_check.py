"""What it costs a `torch.compile` call to make sure that no frozen tensor has changed.

The check is timed inside real calls, since each call pushes what the check reads out of the CPU's caches.
"""

import statistics
import time
from unittest import mock

import torch

from anyshape._dynamo.compiled import _Frozen
from benchmarks import THREADS, files, results, timing


def measure(name: str, rounds: int) -> str:
    work, checks, changed = files.workload(name), [], _Frozen.changed

    def timed(frozen: _Frozen, arguments: list) -> list[int]:
        start = time.perf_counter()
        found = changed(frozen, arguments)
        checks.append(time.perf_counter() - start)
        return found

    torch.compiler.reset()
    run = torch.compile(work.model, backend="anyshape", dynamic=True, options={"freeze": True})
    timing.stream(run, work.calls)()
    with mock.patch.object(_Frozen, "changed", timed):
        calls = [timing.seconds(run, *arguments) for _ in range(rounds) for arguments in work.calls]
    check, call = statistics.median(checks), statistics.median(calls)
    return f"{name}: the check takes {1e3 * check:.3f} ms of a call's {1e3 * call:.3f} ms, or {check / call:.1%}"


if __name__ == "__main__":
    options = results.command_line(__doc__, ["tiny", "embed_query", "resnet50"], rounds=3).parse_args()
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    for name in options.names:
        print(measure(name, options.rounds), flush=True)
