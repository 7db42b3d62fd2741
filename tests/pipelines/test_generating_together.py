"""Prompts share steps and caches, and each still gets the tokens that it would alone."""

import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import anyshape
from anyshape._pipelines.decoding import scheduler
from anyshape._pipelines.generation import store
from pipelines.language_models import mistral, t5

PROMPTS = [f"{index} {'the cat ' * (index % 7)}" for index in range(40)]
SAMPLED = {"max_new_tokens": 12, "temperature": 1.5, "seed": 5, "eos_token_id": list(range(0, 160, 11))}
ENDLESS = {"max_new_tokens": 40, "eos_token_id": None, "suppress_tokens": [0, *range(95, 257)]}  # a piece a token


def fresh(make=mistral):
    """The same pipeline, with no caches."""
    return pickle.loads(pickle.dumps(make().pipe))


@pytest.fixture
def rounds(monkeypatch):
    """For each round, how many tokens each of its calls read."""
    seen, call_together = [], scheduler.call_together

    def record(sessions, calls):
        seen.append([arguments[0].size for arguments in calls])
        return call_together(sessions, calls)

    mistral(), t5()
    monkeypatch.setattr(scheduler, "call_together", record)
    return seen


def tokens_read(rounds):
    count = sum(map(sum, rounds))
    rounds.clear()
    return count


@pytest.mark.parametrize("make", [mistral, t5])
@pytest.mark.parametrize("options", [SAMPLED, {"max_new_tokens": 5, "num_beams": 3}], ids=["sampled", "beams"])
def test_a_list_shares_steps_within_a_bound(make, options, rounds):
    pipe = fresh(make)
    together = pipe.generate(PROMPTS, **options)
    assert scheduler.MOST_PLACES - 3 < max(map(len, rounds)) <= scheduler.MOST_PLACES
    assert together == [pipe.generate(prompt, **options) for prompt in PROMPTS]


def test_long_prompts_go_in_chunks_beside_the_others_steps(rounds):
    fresh().generate(["a", "x" * 300, "y" * 300, "z" * 300], max_new_tokens=3, eos_token_id=None)
    assert rounds[:3] == [[1, 256, 256], [1, 44, 44, 256], [1, 1, 1, 44]]


def test_threads_get_what_they_would_alone_and_only_their_own_errors():
    pipe = fresh()
    expected = pipe.generate(PROMPTS, **SAMPLED)

    def work(index):
        if index % 5 == 0:
            with pytest.raises(anyshape.InputError, match="no token can follow"):
                pipe.generate(PROMPTS[:3], top_k=3, suppress_tokens=range(264))
            next(pipe.stream("abandoned", **ENDLESS))
        call = pipe.generate if index % 2 else pipe.stream
        return "".join(call(PROMPTS[index], **SAMPLED))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(len(PROMPTS)))) == expected


def test_a_thread_joins_the_steps_of_another(rounds):
    pipe = fresh()
    stream = pipe.stream("first", **ENDLESS)
    first = next(stream)
    other = threading.Thread(target=pipe.generate, args=["second"], kwargs=ENDLESS | {"max_new_tokens": 3})
    other.start()
    other.join()
    assert rounds == [[5], [1, 6], [1, 1], [1, 1]]
    assert first + "".join(stream) == pipe.generate("first", **ENDLESS)


def test_an_abandoned_stream_frees_its_place(rounds):
    pipe = fresh()
    closed, dropped = pipe.stream("a", **ENDLESS), pipe.stream("b", **ENDLESS)
    next(closed), next(dropped)
    closed.close()
    del dropped
    rounds.clear()
    pipe.generate("c", max_new_tokens=2, eos_token_id=None)
    assert rounds == [[1], [1]]


def test_more_open_streams_than_places_all_finish():
    pipe, options = fresh(), ENDLESS | {"max_new_tokens": 4}
    streams = [pipe.stream(prompt, **options) for prompt in PROMPTS]
    begun = [next(stream) for stream in streams]
    assert [first + "".join(rest) for first, rest in zip(begun, streams)] == pipe.generate(PROMPTS, **options)


def test_an_interrupted_call_harms_no_other(monkeypatch):
    pipe, call_together = fresh(), scheduler.call_together
    options = ENDLESS | {"temperature": 2.0, "seed": 1}
    expected = fresh().generate("bystander", **options)
    stream = pipe.stream("bystander", **options)
    begun = next(stream) + next(stream)

    def interrupted(sessions, calls):
        call_together(sessions, calls)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scheduler, "call_together", interrupted)
        pipe.generate("victim")
    assert begun + "".join(stream) == expected
    assert pipe.generate("victim", **ENDLESS) == fresh().generate("victim", **ENDLESS)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.linux
def test_a_forked_child_does_not_wait_for_its_parents_driver(monkeypatch):
    pipe, call_together = fresh(), scheduler.call_together
    expected = pipe.generate("child", max_new_tokens=4)
    parent, is_driving, may_go_on = os.getpid(), threading.Event(), threading.Event()

    def paused(sessions, calls):
        if os.getpid() == parent:
            is_driving.set()
            may_go_on.wait()
        return call_together(sessions, calls)

    monkeypatch.setattr(scheduler, "call_together", paused)
    driver = threading.Thread(target=pipe.generate, args=["parent"], kwargs={"max_new_tokens": 2})
    driver.start()
    is_driving.wait()
    if not (child := os.fork()):
        try:
            signal.alarm(120)
            os._exit(pipe.generate("child", max_new_tokens=4) != expected)
        finally:
            os._exit(2)
    may_go_on.set()
    driver.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_next_turn_reads_only_what_is_new(rounds):
    pipe, system = fresh(), {"role": "system", "content": "Answer every question. " * 3}
    options = ENDLESS | {"max_new_tokens": 6}
    chats = [[system, {"role": "user", "content": word}] for word in ("xx", "yy")]
    for chat in chats:
        chat += [{"role": "assistant", "content": pipe.generate(chat, **options)}, {"role": "user", "content": "zz"}]
    first, second = (sizes[0] for sizes in rounds if sizes[0] > 1)
    assert second < 16 and first > 80  # the second chat copies the first's system prompt
    rounds.clear()
    replies = pipe.generate(chats, **options)
    assert max(rounds[0]) < 30
    assert replies == [mistral().expected(chat, **options) for chat in chats]


def test_the_kept_caches_are_bounded(rounds, monkeypatch):
    pipe, prompts = fresh(), [letter * 20 for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]

    def cost(prompt):
        pipe.generate(prompt, max_new_tokens=1)
        return tokens_read(rounds)

    assert list(map(cost, prompts)) == [20] * 26
    assert [cost(prompts[-10]), cost(prompts[0])] == [1, 20]
    monkeypatch.setattr(store, "_MOST_BYTES", 0)
    assert [cost(prompts[1]), cost(prompts[1]), cost(prompts[0])] == [20, 1, 20]


def test_a_session_goes_on_is_cut_back_and_forks(rounds):
    pair, options = mistral(), ENDLESS | {"max_new_tokens": 5}
    session = pair.pipe.session()
    first = session.generate("One: ", **options)
    mark, fork = len(session.tokens), session.fork()
    rounds.clear()
    second = session.generate("2", **options)
    assert tokens_read(rounds) == 2 + 4
    assert first + second == pair.expected("One: ", **options) + pair.expected(f"One: {first}2", **options)
    assert pair.tokenizer.decode(session.tokens) == f"One: {first}2{second}"

    assert "".join(fork.stream("2", **options)) == second and fork.tokens == session.tokens
    assert tokens_read(rounds) == 2 + 4
    session.truncate(mark)
    assert session.generate("3", **options) == pair.expected(f"One: {first}3", **options)
    assert tokens_read(rounds) == 1 + 4
    with pytest.raises(anyshape.InputError, match="length: got 99, expected an integer from 0 to 16"):
        session.truncate(99)


def test_a_session_ends_with_what_was_read_of_a_stream():
    session = mistral().pipe.session()
    stream = session.stream("One: ", **ENDLESS)
    begun = next(stream) + next(stream)
    mistral().pipe.generate("drives the stream on", max_new_tokens=8)
    stream.close()
    rest = session.generate(**ENDLESS | {"max_new_tokens": 38})
    assert begun + rest == mistral().expected("One: ", **ENDLESS)


def test_a_session_is_saved_without_the_weights(rounds, tmp_path):
    path, options = tmp_path / "talk.state", ENDLESS | {"max_new_tokens": 5}
    session, loaded = mistral().pipe.session(), fresh().session()
    session.save_state(path)
    loaded.load_state(path)
    assert loaded.tokens == []

    session.generate("One, two, ", **options)
    session.truncate(12)
    session.save_state(path)
    assert path.stat().st_size < 4096
    loaded.load_state(path)
    rounds.clear()
    assert loaded.generate("3", **options) == session.generate("3", **options)
    assert tokens_read(rounds) == 2 * (1 + 4)

    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(anyshape.ArtifactError):
        loaded.load_state(path)
    mistral().pipe._bundle.model.session().save_state(path)
    with pytest.raises(anyshape.ArtifactError, match="has no tokens"):
        loaded.load_state(path)
    assert loaded.tokens == session.tokens
