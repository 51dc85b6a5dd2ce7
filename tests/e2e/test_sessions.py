"""`state=` and sessions, beside feeding the state back by hand."""

import numpy as np
import pytest
from graphs import assert_same
from stateful import CASES, IN_PLACE, STATE, ByHand, P, stateful

import lamina as lm
from lamina.runtime.program import signature_of


@pytest.mark.parametrize("name", CASES)
def test_random_histories_match_feeding_the_state_back(name):
    update, spec = CASES[name]
    source, random = stateful(update, spec), np.random.default_rng(len(name))
    program, plain = lm.compile(source, state=STATE, threads=2), lm.compile(source, threads=2)
    assert signature_of(program).state.pairs[0].in_place == (name in IN_PLACE)
    axis = spec.shape.index(P) if P in spec.shape else None

    def empty(batch):
        return np.zeros([batch, *(x if isinstance(x, int) else 0 for x in spec.shape[1:])], "f")

    pairs = [(program.session(), ByHand(plain, empty(2)))]
    for turn in range(150):
        session, hand = pairs[random.integers(len(pairs))]
        (state,), action = hand.state, random.integers(12) if turn else 0
        x = random.standard_normal((len(state), random.integers(1, 5), 4), np.float32)
        at = random.integers(0, 5, len(state))
        if action < 7:
            assert_same(session(x, at, 1), *hand(x, at, 1))
        elif action == 7:
            with pytest.raises(lm.InputError, match="out of range"):
                session(x, at, 9)
        elif action == 8 and axis:
            session.truncate(length := random.integers(state.shape[axis] + 1))
            hand.state = (state.take(range(length), axis),)
        elif action == 9:
            other = session.copy() if turn % 2 else program.session(x3=state)
            pairs[1:] = [(other, ByHand(plain, state))]
        elif action == 10 and turn % 3 == 0:
            session.reset()
            hand.state = (empty(batch := random.integers(1, 4)),)
            inputs = np.ones((batch, 2, 4), "f"), np.zeros(batch, int), 0
            assert_same(session(*inputs), *hand(*inputs))
        else:
            for actual, expected in zip(
                program(x, at, 2, state), plain(x, at, 2, state), strict=True
            ):
                assert_same(actual, expected)
        assert_same(session.state["x3"], hand.state[0], f"turn {turn}")
