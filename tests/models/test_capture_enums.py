"""Members of an enum of ints, and other instances of subclasses of numbers, stay what they are."""

import collections
import enum

import numpy as np
import pytest
import torch

from models.evaluated import check, rows, traced


class Phase(enum.IntEnum):
    QUIET = 2
    SPEECH = 5
    NOISE = 7

    def gain(self, x):
        return x * self.value if self is Phase.SPEECH else -x


class Seen(enum.IntFlag):
    SHORT = 1
    LONG = 2


class Wrapping(enum.IntEnum):
    LOW = 0
    HIGH = 1

    def __add__(self, other):
        return (int(self) + other) % 2


class Hertz(float):
    def kilo(self):
        return self / 1000


class Name(str):
    pass


def phase_of(x):
    return Phase.SPEECH if x.sum() > 0 else Phase.NOISE if len(x) == 77 else Phase.QUIET


def member_after_a_join(x):
    phase = phase_of(x)
    match phase:
        case Phase.NOISE:
            x = x + 1
    kinds = [type(phase) is Phase, isinstance(phase, Phase), isinstance(phase, int), type(phase + 0) is int]
    others = [phase is Phase.NOISE, phase is not phase_of(-x), hasattr(phase, "name"), phase in Phase, f"{phase!r}"]
    return phase.gain(x), phase.name, {Phase.QUIET: 1}.get(phase, 0), float(np.float32(0.1) * phase), kinds, others


class Box:
    def each(self, given, x, make):
        yield given is Phase.NOISE
        yield self.held[0] is Phase.NOISE
        yield phase_of(x + 1) is Phase.SPEECH
        yield make() is Phase.SPEECH


def member_in_native_code(x):
    box = Box()
    box.held = [phase_of(-x)]
    return list(box.each(phase_of(x), x, lambda: phase_of(x - 1)))


def members_in_a_loop(x):
    phase, total, labels = Phase.QUIET, x[0] * 0, []
    for row in x:
        total = total + row * (2 if phase is Phase.SPEECH else phase.value)
        phase = Phase.SPEECH if row.sum() > 0 else Phase.QUIET
        labels.append(phase)
    return total, torch.tensor(labels), labels[0].name


def flag_after_a_join(x):
    seen = Seen.SHORT | Seen.LONG if len(x) == 77 else Seen.SHORT
    return Seen.LONG in seen, int(~seen), len(x) + seen


def member_with_an_operator(x):
    return x * ((Wrapping.HIGH if len(x) == 77 else Wrapping.LOW) + 1)


def subclasses_after_a_join(x):
    rate = Hertz(1000) if len(x) == 77 else Hertz(2000)
    name = Name("a") if x.sum() > 0 else Name("bb")
    return x * rate.kilo() * len(name), len(x) * rate


CALLS = [sign * x.abs() for x in rows(5, 77, 1, 77, 2) for sign in (1, -1)] + rows(9, 77, 30)


@pytest.mark.parametrize(
    "function",
    [
        member_after_a_join,
        member_in_native_code,
        members_in_a_loop,
        flag_after_a_join,
        member_with_an_operator,
        subclasses_after_a_join,
    ],
)
def test_acts_as_in_eager(function):
    check(function, CALLS, ["n 3"])


class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.phase, self.seen, self.votes = Phase.QUIET, Seen.SHORT, collections.deque(maxlen=6)

    def was_noise(self):
        yield self.phase is Phase.NOISE

    def forward(self, x):
        before = self.phase.name, self.phase is Phase.SPEECH, next(self.was_noise()), Seen.LONG in self.seen
        self.phase = phase_of(x)
        self.votes.append(self.phase)
        if len(x) == 77:
            self.seen |= Seen.LONG
        return before, sum(self.votes), self.votes[0] is Phase.SPEECH


def test_members_as_state():
    check(Detector(), CALLS, ["n 3"])


def test_a_returned_member_is_its_value():
    compiled = traced(lambda x: (phase_of(x), Phase.NOISE, Seen.LONG, Hertz(3)), (torch.ones(5),), ["n"])
    assert compiled(-torch.ones(4)) == (2, 7, 2, 3.0)
