"""Logs or bisects the rewrites that a Python program's compilations make. See docs/debugging.md.

python scripts/rewrites.py log [--stop-after N] PROGRAM [ARGUMENT ...]
python scripts/rewrites.py bisect PROGRAM [ARGUMENT ...]

To be bisected, the program must fail if the model is wrong, as by an assertion, and compile the same way in each run.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from bisect import bisect_left
from pathlib import Path

from anyshape._cache import cache_folder
from anyshape._compiler.ir.graph.rewrite_log import Rewrite, RewriteLog


def log(command: list[str], stop_after: int | None, record: Path | None) -> None:
    """Runs the program in this process. `record` gets a line of JSON for each rewrite at once, in case of a crash."""

    def report(rewrite: Rewrite) -> None:
        if record is None:
            print(rewrite, flush=True)
        elif rewrite.number is not None:
            with record.open("a") as file:
                print(json.dumps([rewrite.number, str(rewrite)]), file=file)

    sys.argv, sys.path[0] = command, str(Path(command[0]).resolve().parent)
    with RewriteLog(report, stop_after).activated(), tempfile.TemporaryDirectory() as cache:
        # torch.compile's cache would hide rewrites, and keep stopped builds. Only compiled kernels are shared.
        cache_folder("objects").mkdir(parents=True, exist_ok=True)
        Path(cache, "objects").symlink_to(cache_folder("objects").resolve())
        os.environ["ANYSHAPE_CACHE"] = cache
        runpy.run_path(command[0], run_name="__main__")


def attempt(command: list[str], stop_after: int | None) -> tuple[bool, dict[int, str]]:
    """Whether the program fails in a process of its own, and its numbered rewrites."""
    with tempfile.NamedTemporaryFile("r") as record:
        limit = [] if stop_after is None else ["--stop-after", str(stop_after)]
        arguments = [sys.executable, __file__, "log", "--record", record.name, *limit, *command]
        fails = subprocess.run(arguments, capture_output=True, check=False).returncode != 0
        rewrites = dict(map(json.loads, record))
    print(f"{'fails' if fails else 'passes'} with {len(rewrites)} rewrites", flush=True)
    return fails, rewrites


def bisect(command: list[str]) -> int:
    fails, rewrites = attempt(command, None)
    if not fails:
        print("The program passes, so there is nothing to find.")
        return 1
    if not rewrites or attempt(command, 0)[0]:
        print("It fails with no optional rewrite. The fault is in the program, a front end or the back end.")
        return 1
    numbers = sorted(rewrites)
    first = bisect_left(numbers, True, hi=len(numbers) - 1, key=lambda number: attempt(command, number)[0])
    print(f"\nThe first rewrite with which it fails:\n\n{rewrites[numbers[first]]}")
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    actions = parser.add_subparsers(dest="action", required=True)
    logging = actions.add_parser("log", help="print each rewrite")
    logging.add_argument("--stop-after", type=int, metavar="N", help="make no optional rewrite after the first N")
    logging.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    for action in (logging, actions.add_parser("bisect", help="find the first rewrite that makes the program fail")):
        action.add_argument("program", type=Path)
        action.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.program.is_file():
        parser.error(f"there is no file '{options.program}'")
    command = [str(options.program), *options.arguments]
    if options.action == "bisect":
        sys.exit(bisect(command))
    log(command, options.stop_after, options.record)


if __name__ == "__main__":
    main()
