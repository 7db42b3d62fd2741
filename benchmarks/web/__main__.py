"""anyshape beside onnxruntime-web in headless Chromium, on streams of changing shapes, in float32."""

import base64
import functools
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks import THREADS, contest, files, results, timing
from benchmarks.web import browser

NAMES = ("embed_query", "mobilenet", "detector")
PEER = "onnxruntime"
PACKAGES = {
    "anyshape": Path(__file__).parents[2] / "runtime" / "js",
    PEER: Path(__file__).parent / "node_modules" / "onnxruntime-web" / "dist",
}
COLD_STARTS = 3
QUIET_SECONDS = 0.1
"""For the last contender's threads to stop spinning."""
LAUNCH_SECONDS = 0.7
"""For a new browser to finish starting."""


def measure(name: str, rounds: int) -> dict:
    work = files.workload(name)
    calls, expected = contest.as_arrays(work.calls), contest.expected(work)
    form, peer_file = _fastest_form(files.peer_files(name, PEER), calls)
    models = {"anyshape": files.anyshape_file(name, "wasm", target="wasm"), PEER: peer_file}
    streams = {str(threads): _streams(models, threads, calls, expected, rounds) for threads in (1, THREADS)}
    starts = {runtime: functools.partial(_cold_start, runtime, path, calls[0]) for runtime, path in models.items()}
    return {
        "browser": browser.version(),
        "peer": json.loads((PACKAGES[PEER].parent / "package.json").read_text())["version"],
        "form": form,
        "threads": streams,
        "first_result": contest.summary(_alternate(starts, COLD_STARTS), 1, [PEER]),
        "megabytes": {runtime: path.stat().st_size / 1e6 for runtime, path in models.items()},
    }


def show(name: str, row: dict) -> None:
    for threads, figures in row["threads"].items():
        contest.show(f"{name}, threads={threads}", figures | {"form": {PEER: row["form"]}})
    contest.show(f"{name}, first result", row["first_result"])


def _streams(models: Mapping[str, Path], threads: int, calls: contest.Calls, expected: Sequence, rounds: int) -> dict:
    with ExitStack() as stack:
        pages = {name: stack.enter_context(_started(name, path, threads, calls)) for name, path in models.items()}
        indices = [(index,) for index in range(len(calls))]
        errors = {name: contest.error(_results(page), indices, expected) for name, page in pages.items()}
        return contest.summary(_time_passes(pages, rounds), len(calls), [PEER]) | {"error": errors}


def _fastest_form(forms: Mapping[str, Path], calls: contest.Calls) -> tuple[str, Path]:
    if len(forms) == 1:
        return next(iter(forms.items()))
    with ExitStack() as stack:
        trial = calls[: max(1, len(calls) // 5)]
        pages = {form: stack.enter_context(_started(PEER, path, THREADS, trial)) for form, path in forms.items()}
        times = _time_passes(pages, 4)
    return min(forms.items(), key=lambda item: min(times[item[0]]))


def _time_passes(pages: Mapping[str, browser.Page], rounds: int) -> timing.Times:
    return _alternate({name: functools.partial(page.ask, "pass") for name, page in pages.items()}, rounds)


def _cold_start(runtime: str, model: Path, call: tuple) -> float:
    with _page(model, [call]) as page:
        time.sleep(LAUNCH_SECONDS)
        return page.ask("start", runtime, f"/model/{model.name}", THREADS)


def _alternate(contenders: Mapping[str, Callable[[], float]], rounds: int) -> timing.Times:
    """Each contender gives the seconds that it has measured in its page."""
    times: timing.Times = {name: [] for name in contenders}
    for name in timing.turns(list(contenders), rounds):
        time.sleep(QUIET_SECONDS)
        times[name].append(contenders[name]())
    return times


@contextmanager
def _page(model: Path, calls: contest.Calls) -> Iterator[browser.Page]:
    with browser.new_page(PACKAGES | {"model": model.parent}) as page:
        page.ask("keep", [[_encoded(array) for array in call] for call in calls])
        yield page


@contextmanager
def _started(runtime: str, model: Path, threads: int, calls: contest.Calls) -> Iterator[browser.Page]:
    with _page(model, calls) as page:
        page.ask("start", runtime, f"/model/{model.name}", threads)
        yield page


def _results(page: browser.Page) -> Callable[[int], list[np.ndarray]]:
    return lambda index: [_decoded(**tensor) for tensor in page.ask("results", index)]


def _encoded(array: np.ndarray) -> dict:
    return {"dtype": array.dtype.name, "dims": array.shape, "text": base64.b64encode(array.tobytes()).decode()}


def _decoded(dtype: str, dims: list[int], text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(dims)


def main() -> int:
    options = results.command_line(__doc__, NAMES, rounds=5).parse_args()
    if not (PACKAGES[PEER].exists() and (PACKAGES["anyshape"] / "src" / "anyshape.wasm").exists()):
        raise SystemExit("the JavaScript packages are missing: run `make bench-web`")
    wrong = []
    for name in options.names:
        row = measure(name, options.rounds)
        show(name, row)
        errors = [error for figures in row["threads"].values() for error in figures["error"].values()]
        if not np.max(errors) <= contest.tolerance(name):
            wrong.append(name)
            print(f"{name}: a result does not match eager", file=sys.stderr)
        elif options.save:
            results.store("web", name, row)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
