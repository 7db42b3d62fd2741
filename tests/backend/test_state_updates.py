"""Every way in which a program may give its states new values, against the numpy evaluator."""

import copy
import dataclasses
import pickle
import random

import numpy as np
import pytest

import anyshape
from anyshape._compiler import building
from anyshape._compiler.ir.graph import DType, State, evaluate_program, verify
from anyshape._compiler.ir.sizes import Symbol, maximum, minimum, size
from anyshape._compiler.passes.state import widen_states
from anyshape._format.structure import Group, Leaf
from backend.native import N, assert_close, compiled, program_of, tensor

P, Q = size(Symbol("p")), size(Symbol("q"))
ROWS, CODE = tensor(N, 2), tensor(dtype=DType.i64)


def stateful(build, *states):
    """`build(b, rows, code, *states)` gives the results, and then a new value for each state."""
    plain = program_of(build, ROWS, CODE, *states)
    described = []
    for number, type in enumerate(states):
        growing = next((axis for axis, dim in enumerate(type.shape) if dim.symbols), None)
        initial = np.full(tuple(map(int, type.shape)), number, type.dtype.numpy) if growing is None else None
        described.append(State(f"state{number}", initial, growing))
    return dataclasses.replace(
        plain,
        inputs=plain.inputs[:2],
        parameters=plain.parameters[:2],
        variants=(Group("tuple", tuple(map(Leaf, range(len(plain.graph.outputs) - len(states))))),),
        states=tuple(described),
        updates=tuple(range(2, 2 + len(states))),
    )


def states_of(model, program):
    arrays = []
    for (length, data), value in zip(model._session.read_states()[1], program.graph.parameters[2:], strict=True):
        shape = [length if dim.symbols else int(dim) for dim in value.shape]
        arrays.append(np.frombuffer(data, value.dtype.numpy).reshape(shape))
    return arrays


def check_calls(program, simplified, count=40):
    verify(program, "building")
    model = compiled(building.prepare(program) if simplified else program)
    model.reset()
    rng, states = np.random.default_rng(0), states_of(model, program)
    for call in range(count):
        arguments = [rng.integers(-3, 4, (rng.integers(0, 4), 2)).astype(np.float32), np.array(rng.integers(0, 8))]
        outputs = evaluate_program(program, [*arguments, *states])
        results, states = outputs[: len(program.results)], outputs[len(program.results) :]
        assert_close(model(*arguments), results)
        assert_close(states_of(model, program), states)
        if call == count // 2:
            model = pickle.loads(pickle.dumps(model))


def bit(b, code, number):
    return b.item(b.map("ne", b.map("and", code, 1 << number), 0))


def last(b, x, count, axis=0):
    count = minimum(maximum(count, 0), x.shape[axis])
    return b.slice(x, axis, x.shape[axis] - count, count)


def positive_rows(b, x):
    return b.gather(x, 0, b.nonzero(b.map("lt", b.scalar(0, x.dtype), b.reduce("add", x, [1]))))


def shorter(b, x, code, past):
    return past, last(b, b.concat([past, x], 0), past.shape[0] // 2 + N)


def emptied(b, x, code, past, other):
    return other, b.slice(past, 0, 0, 0), b.concat([past, x], 0)


def length_from_a_number(b, x, code, past):
    return past, last(b, b.concat([past, x], 0), b.item(code))


def length_from_a_mask(b, x, code, past, other):
    return past, b.concat([past, positive_rows(b, x)], 0), positive_rows(b, b.concat([x, other], 0))


def along_an_inner_axis(b, x, code, past):
    grown = b.concat([past, b.transpose(x, [1, 0])], 1)
    return past, *b.conditional(bit(b, code, 0), lambda: [grown], lambda: [last(b, grown, 3, axis=1)])


def out_of_nested_branches(b, x, code, past, count):
    def inner():
        return b.conditional(
            bit(b, code, 1), lambda: [past, b.map("add", count, 1)], lambda: [positive_rows(b, past), count]
        )

    return count, *b.conditional(bit(b, code, 0), lambda: [b.concat([past, x], 0), count], inner)


def out_of_a_loop(b, x, code, past):
    def turn(carried):
        longer = b.concat([carried[0], b.full([1, 2], 1.0, DType.f32)], 0)
        return b.scalar(longer.shape[0] < b.item(code), DType.bool), longer

    return past, *b.while_loop(b.scalar(bit(b, code, 0), DType.bool), [b.concat([last(b, past, 2), x], 0)], turn)


def swapped(b, x, code, first, second, left, right):
    return first, b.concat([second, x], 0), first, right, left


def swapped_by_a_branch(b, x, code, first, second, left, right):
    grown = b.concat([first, x], 0)
    return left, *b.conditional(
        bit(b, code, 0), lambda: [second, grown, right, left], lambda: [grown, second, left, right]
    )


def one_value_for_all(b, x, code, first, second, left, right):
    grown, total = b.concat([first, x], 0), b.map("add", b.reduce("add", second, [0]), left)
    return grown, total, right, grown, grown, total, total


def sharing_a_length(b, x, code, keys, values, marks):
    marked = b.map("lt", b.reduce("add", x, [1]), 0)
    new = [b.concat([keys, x], 0), b.concat([x, values], 0), b.concat([marks, marked], 0)]
    return b.map("add", keys, values), *new


def sharing_a_length_from_data(b, x, code, keys, values):
    grown = [b.concat([keys, x], 0), b.concat([values, b.map("neg", x)], 0)]
    kept = b.conditional(bit(b, code, 0), lambda: grown, lambda: [last(b, y, b.item(code)) for y in grown])
    return b.map("sub", keys, values), *kept


def numbers(b, x, code, flag, count, total):
    def counted():
        return [b.scalar(b.item(count) + N, DType.i64), b.map("add", total, b.cast(code, DType.f64))]

    return flag, b.map("xor", flag, bit(b, code, 0)), *b.conditional(b.item(flag), counted, lambda: [count, total])


def unchanged(b, x, code, past, fixed):
    return fixed, past, fixed


def from_inputs_and_constants(b, x, code, past, count, fixed):
    return past, count, fixed, x, code, b.constant([5, 6], DType.f32)


CASES = {
    shorter: [tensor(P, 2)],
    emptied: [tensor(P, 2), tensor(Q, 2)],
    length_from_a_number: [tensor(P, 2)],
    length_from_a_mask: [tensor(P, 2), tensor(Q, 2)],
    along_an_inner_axis: [tensor(2, P)],
    out_of_nested_branches: [tensor(P, 2), CODE],
    out_of_a_loop: [tensor(P, 2)],
    swapped: [tensor(P, 2), tensor(Q, 2), tensor(2), tensor(2)],
    swapped_by_a_branch: [tensor(P, 2), tensor(Q, 2), tensor(2), tensor(2)],
    one_value_for_all: [tensor(P, 2), tensor(Q, 2), tensor(2), tensor(2)],
    sharing_a_length: [tensor(P, 2), tensor(P, 2), tensor(P, dtype=DType.bool)],
    sharing_a_length_from_data: [tensor(P, 2), tensor(P, 2)],
    numbers: [tensor(dtype=DType.bool), CODE, tensor(dtype=DType.f64)],
    unchanged: [tensor(P, 2), tensor(2)],
    from_inputs_and_constants: [tensor(P, 2), CODE, tensor(2)],
}


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
@pytest.mark.parametrize("simplified", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_states_follow_the_evaluator(build, simplified):
    check_calls(stateful(build, *CASES[build]), simplified)


class RandomUpdates:
    """Makes new values for some tables of rows, pairs and counts, from any of the values of that kind so far."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def __call__(self, b, x, code, *states):
        self.b, self.code = b, code
        pools = {2: [x, *states[:2]], 1: list(states[2:4]), 0: [code, states[4]]}
        self.extend(pools, depth=0)
        ranks = [self.random.randrange(3), self.random.randrange(3), *(state.rank for state in states)]
        outputs = [self.pick(pools[rank]) for rank in ranks]
        if self.random.random() < 0.5:
            outputs[2] = b.concat([states[0], self.pick(pools[2])], 0)
        return outputs

    def pick(self, pool):
        return self.random.choice(pool + pool[-2:] * 2)

    def extend(self, pools, depth):
        for _ in range(self.random.randrange(6 - 2 * depth)):
            for value in self.step(pools, depth):
                pools[value.rank].append(value)

    def step(self, pools, depth):
        b = self.b
        rows, more, pair, count = (self.pick(pools[rank]) for rank in (2, 2, 1, 0))
        match self.random.randrange(10 if depth < 2 else 7):
            case 0:
                return [b.concat([rows, last(b, more, 3)], 0)]
            case 1:
                return [last(b, rows, self.random.choice([0, 2, rows.shape[0] // 2, b.item(count)]))]
            case 2:
                return [positive_rows(b, rows)]
            case 3:
                return [b.map("neg", rows), b.map("neg", pair)]
            case 4:
                return [b.map("min", b.map("abs", b.map("add", pair, b.reduce("add", rows, [0]))), 9.0)]
            case 5:
                return [b.scalar((b.item(count) + rows.shape[0]) % 7, DType.i64)]
            case 6:
                return [b.concat([rows, b.unsqueeze(pair, 0)], 0)]
        ranks = [self.random.randrange(3) for _ in range(self.random.randint(1, 4))]

        def arm():
            inner = {rank: list(pool) for rank, pool in pools.items()}
            self.extend(inner, depth + 1)
            return [self.pick(inner[rank]) for rank in ranks]

        conds = [bit(b, self.code, self.random.randrange(3)), rows.shape[0] > 2, b.item(count) > 3]
        return b.conditional(self.random.choice(conds), arm, arm)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 300))])
def test_random_updates_follow_the_evaluator(seed):
    program = stateful(RandomUpdates(seed), tensor(P, 2), tensor(Q, 2), tensor(2), tensor(2), CODE)
    check_calls(program, simplified=seed % 2, count=12)


def appended(b, x, code, past, count):
    return count, b.concat([past, x], 0), b.map("add", count, 1)


def appended_if_positive(b, x, code, past, count):
    return count, b.concat([past, positive_rows(b, x)], 0), b.map("add", count, 1)


def call(model, rows):
    return model(np.ones((rows, 2), np.float32), np.array(0))


@pytest.mark.parametrize("build", [appended, appended_if_positive])
def test_a_call_that_would_outgrow_the_bounds_is_refused_and_changes_nothing(build):
    model = compiled(stateful(build, tensor(Symbol("p", 0, 8192), 2), CODE))
    call(model, 4000), call(model, 4000)
    before = model._session.read_states()[1]
    for each in (model, copy.copy(model), pickle.loads(pickle.dumps(model))):
        with pytest.raises(
            anyshape.InputError, match="dim 0: the call would leave 9000, but 'p' must be from 0 to 8192"
        ):
            call(each, 1000)
        assert each._session.read_states()[1] == before
        assert call(each.__copy__(), 192) == (3,)


def test_states_that_share_a_length_keep_sharing_it():
    def build(b, x, code, keys, values):
        return code, b.concat([keys, x], 0), b.concat([values, positive_rows(b, x)], 0)

    model = compiled(stateful(build, tensor(P, 2), tensor(P, 2)))
    call(model, 2)
    with pytest.raises(anyshape.InputError, match=r"would leave 2, but 'p' would be 5 \(from state 'state0'\)"):
        model(np.zeros((3, 2), np.float32), np.array(0))
    assert [length for length, _ in model._session.read_states()[1]] == [2, 2]


@pytest.mark.parametrize(("bounds", "most"), [(None, 16), ({"p": (0, 99)}, 16), ({"p": (0, 15)}, 15)])
def test_a_state_may_fill_the_last_position_that_the_model_has(bounds, most):
    def build(b, x, code, past):
        b.require(past.shape[0] + N <= 16, "out of positions")
        return code, b.concat([past, x], 0)

    model = compiled(widen_states(stateful(build, tensor(Symbol("p", 0, 15), 2)), bounds))
    assert model._manifest.sizes[-1].high == most
    call(model, most)
    with pytest.raises(anyshape.InputError, match=r"got 16, but the model takes at most 15|would leave 16"):
        call(copy.copy(model), 1)


@pytest.mark.parametrize("state", [tensor(P + 1, 2), tensor(Symbol("p", 1), 2), tensor(P, Q)])
def test_the_verifier_refuses_a_state_that_cannot_start_empty(state):
    with pytest.raises(AssertionError, match="invariant 6"):
        verify(stateful(lambda b, x, code, past: [code, past], state), "building")
