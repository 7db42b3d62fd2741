"""anyshape on padded batches as they come, beside peers that get the same passages sorted by length."""

import numpy as np

from benchmarks import contest, files, results, timing
from benchmarks.runners import OPENERS, PEERS, open_anyshape

BATCH = 8


def sorted_by_length(calls: contest.Calls) -> list[tuple[np.ndarray, np.ndarray]]:
    passages = sorted((row[: real.sum()] for ids, mask in calls for row, real in zip(ids, mask)), key=len)
    batches = []
    for start in range(0, len(passages), BATCH):
        group = passages[start : start + BATCH]
        mask = np.arange(len(group[-1])) < np.array([len(passage) for passage in group])[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(group)
        batches.append((ids, mask.astype(np.int64)))
    return batches


def measure(name: str, rounds: int) -> dict:
    given = contest.as_arrays(files.workload(name).calls)
    batches = sorted_by_length(given)
    passes = {"anyshape": timing.stream(open_anyshape(files.anyshape_file(name)), given)}
    passes |= {peer: timing.stream(OPENERS[peer](contest.best_file(name, peer)), batches) for peer in PEERS}
    timing.alternate(passes, 1)
    padding = {"given": _padding(given), "sorted": _padding(batches)}
    return contest.summary(timing.alternate(passes, rounds), len(given), PEERS) | {"padding": padding, "batch": BATCH}


def _padding(calls: contest.Calls) -> float:
    return 1 - float(np.concatenate([mask.ravel() for _, mask in calls]).mean())


if __name__ == "__main__":
    results.main(__doc__, "sorted_batches", ["embed_batch"], measure, contest.show, rounds=3)
