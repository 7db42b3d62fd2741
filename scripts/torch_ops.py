"""Runs PyTorch's operator database through the compiler, and writes the table of docs/torch-ops.md.

Each entry runs in a fork of this process, so that a crash is reported and does not end the run. With `--log`, a run
goes on where the last one stopped, and entries that are named are run again.
"""

import argparse
import gc
import json
import multiprocessing
import resource
import signal
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import torch

import anyshape._compiler.api  # noqa: F401

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from lowering.op_samples import Outcome, check_entry, entries  # noqa: E402

PAGE = ROOT / "docs" / "torch-ops.md"
MARKER = "<!-- scripts/torch_ops.py writes the rest of this page -->"
FAMILIES = ("nn.functional", "linalg", "special", "fft", "masked", "signal.windows")
SECONDS_PER_ENTRY = 120


def in_own_process(name, *options):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_PER_ENTRY, 2 * SECONDS_PER_ENTRY))
        sender.send(check_entry(name, *options))

    worker = context.Process(target=work)
    worker.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        worker.join()
        if worker.exitcode == -signal.SIGXCPU:
            return Outcome("slow", f"not compiled in {SECONDS_PER_ENTRY} s")
        return Outcome("crashed", f"the process ended with status {worker.exitcode}")
    finally:
        worker.kill()
        worker.join()


def processor_seconds():
    """Those of the workers that have ended, and of their C compilers."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def table(statuses, most):
    counts = Counter(statuses.values())
    chosen = "all of its samples" if most is None else f"up to {most} of its samples, evenly spread,"
    version = torch.__version__.partition("+")[0]
    lines = [
        f"With torch {version}, **{counts['pass']} of the {len(statuses)} entries** that take float32 on a CPU pass.",
        f"Refused with an error: {counts['refused']}. Not compiled in {SECONDS_PER_ENTRY} s: {counts['slow']}.",
        f"Wrong: {counts['wrong']}. Crashed: {counts['crashed']}.",
        f"An entry passes if {chosen} match eager.",
        "",
        "| Module | Pass | Do not pass |",
        "|---|---|---|",
    ]
    for family in ("", *FAMILIES):
        members = {
            name.removeprefix(f"{family}."): status
            for name, status in sorted(statuses.items())
            if next((each for each in FAMILIES if name.startswith(f"{each}.")), "") == family
        }
        cells = (
            " ".join(f"`{name}`" for name in members if (members[name] == "pass") == side) for side in (True, False)
        )
        lines.append(f"| `{'.'.join(filter(None, ['torch', family]))}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries to run; by default all")
    parser.add_argument("--samples", type=int, help="the most samples of each entry to run")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--graph", action="store_true", help="evaluate the graph in numpy, and compile no C")
    parser.add_argument("--log", type=Path, help="append outcomes here, and skip entries that it already has")
    parser.add_argument("--write", action="store_true", help=f"write the table into {PAGE.name}")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    supported = [name for name, entry in entries().items() if dtype in entry.supported_dtypes("cpu")]
    supported = [name for name in supported if not name.startswith("jiterator")]  # listed, but they need a GPU
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    statuses = {record["name"]: record["status"] for record in map(json.loads, logged)}

    torch.set_num_threads(1)
    # The workers then start with the compiler loaded, and with what decompositions and failures need.
    for name in ("add", "linalg.ldl_factor"):
        check_entry(name, most=1, native=not options.graph)
    gc.freeze()
    for name in options.names or [name for name in supported if name not in statuses]:
        start = processor_seconds()
        outcome = in_own_process(name, dtype, options.samples, not options.graph)
        statuses[name] = outcome.status
        seconds = processor_seconds() - start
        print(f"{outcome.status:8} {name} ({seconds:.1f} s) {' '.join(outcome.detail.split())[:300]}", flush=True)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps({"name": name, **asdict(outcome)}), file=log)
    print(dict(Counter(statuses.values())), f"in {processor_seconds():.0f} s of processor time")
    if options.write:
        introduction = PAGE.read_text().partition(MARKER)[0]
        PAGE.write_text(f"{introduction}{MARKER}\n\n{table(statuses, options.samples)}\n")
    return int(not {"pass", "refused", "slow"} >= set(statuses.values()))


if __name__ == "__main__":
    sys.exit(main())
