"""Decoding with the key-value cache kept in the model by `state=`, beside passing it in and out."""

import torch

from benchmarks import contest, files, results, timing
from benchmarks.runners import OPENERS, PEERS, open_anyshape


def measure(name: str, rounds: int) -> dict:
    work = files.workload(name)
    arrays = contest.as_arrays(work.calls)
    caches = work.calls[0][1:]
    stateful = open_anyshape(files.anyshape_file(name, "state", state={n: n for n in range(1, 1 + len(caches))}))
    prompt, tokens = torch.randint(100, 40000, (1, caches[0].shape[2])), [call[:1] for call in arrays]

    def start() -> None:
        stateful.reset()
        stateful(prompt.numpy())

    eager, expected = contest.eager(work.model, threads=1), []
    _, *past = eager(prompt, *(cache[:, :, :0] for cache in caches))
    for ids, *_ in work.calls:
        logits, *past = eager(ids, *past)
        expected.append(logits)
    start()
    error = contest.error(stateful, tokens, expected)

    runs = {"anyshape without state": open_anyshape(files.anyshape_file(name))}
    runs |= {peer: OPENERS[peer](contest.best_file(name, peer)) for peer in PEERS}
    passes = {contender: timing.stream(run, arrays) for contender, run in runs.items()}
    timing.alternate(passes, 1)
    times = timing.alternate({"anyshape": timing.stream(stateful, tokens), **passes}, rounds, {"anyshape": start})
    return contest.summary(times, len(arrays), PEERS) | {"error": {"anyshape": error}}


if __name__ == "__main__":
    results.main(__doc__, "state", ["decode"], measure, contest.show, rounds=3)
