"""Each rule on sizes, checked by brute force against Python's integers."""

import itertools
import random

import pytest
from size_trees import NAMES, VARIABLES, defined, random_size

from lamina.support import sizes
from lamina.support.sizes.facts import Condition, Facts, at_most, equal
from lamina.support.sizes.layouts import linearize
from lamina.support.sizes.text import IR, SizeReader, SizeSyntaxError

A, B, INDEX = map(sizes.variable, VARIABLES)


@pytest.mark.parametrize("seed", range(4))
def test_construction_keeps_the_value_for_all_integers(seed):
    rng = random.Random(seed)
    for _ in range(300):
        size, function = random_size(rng)
        points = [[rng.randint(-13, 13) for _ in NAMES] for _ in range(25)]
        for values, expected in defined(function, points):
            assert sizes.evaluate(size, values) == expected, (size, values)


@pytest.mark.parametrize("seed", range(4))
def test_what_facts_conclude_is_true(seed):
    rng = random.Random(seed)
    choices = [at_most(1, A), at_most(B, 5), equal(A % 4, 0), at_most(A, B), equal(B, A + 2)]
    proofs = 0
    for _ in range(300):
        assumed = rng.sample(choices, rng.randint(0, 2))
        facts = Facts.of(assumed).within(VARIABLES[2], A)
        points = [
            (a, b, i)
            for a, b in itertools.product(range(9), repeat=2)
            for i in range(a)
            if all(each.holds({"a": a, "b": b}) for each in assumed)
        ]
        size, function = random_size(rng)
        simple, multiple = facts.simplify(size), facts.multiple(size)
        proved, refuted = facts.proves(Condition(size)), facts.refutes(Condition(size))
        proofs += proved or refuted
        for values, expected in defined(function, rng.sample(points, min(len(points), 30))):
            assert sizes.evaluate(simple, values) == expected, (size, simple, assumed, values)
            assert not (refuted if expected >= 0 else proved), (size, assumed, values)
            assert expected % (multiple or 2**62) == 0, (size, assumed, values)
    assert proofs > 100


def test_text_reads_back():
    rng = random.Random(0)
    odd = {
        x: sizes.variable(x.renamed(y))
        for x, y in zip(VARIABLES, ("min", 'batch "size" é'), strict=False)
    }
    for _ in range(500):
        size = sizes.substitute(random_size(rng)[0], rng.choice([{}, odd]))
        assert SizeReader(sizes.format_size(size, IR)).size() == size
        assert SizeReader(Condition(size).format(IR)).condition() == Condition(size)


@pytest.mark.parametrize("name", ["n", "n$", "a$0", "#n", "$", "#", "é$", "a #b", "min"])
def test_a_variable_keeps_its_kind_in_text_whatever_its_name(name):
    kinds = [make(name, signed=x) for make in (sizes.symbol, sizes.index) for x in (False, True)]
    texts = [sizes.format_size(sizes.variable(each), IR) for each in kinds]
    assert [sizes.as_variable(SizeReader(text).size()) for text in texts] == kinds


def test_only_a_signed_variable_may_be_negative():
    plain, signed = sizes.symbol("cost$"), sizes.symbol("cost", signed=True)
    assert Facts().proves(Condition(sizes.variable(plain)))
    assert not Facts().proves(Condition(sizes.variable(signed)))


@pytest.mark.parametrize("text", ["", "a +", "(a", "min a", "2 * * 3"])
def test_bad_text_is_refused(text):
    with pytest.raises(SizeSyntaxError):
        SizeReader(text).size()


def test_a_split_index_is_put_back_together():
    facts = Facts().within(VARIABLES[2], 16)
    assert facts.simplify((16 * A + INDEX) // 16) == A
    assert facts.simplify((16 * A + INDEX) % 16) == INDEX
    assert linearize((A // B, A % B), (B, 1)) == A


def test_three_fused_axes_are_walked_in_order_by_the_lanes():
    facts, position = Facts().within(VARIABLES[2], 16), 16 * A + INDEX
    indices = position // 48 // B, position // 48 % B, position % 48
    assert linearize(map(facts.simplify, indices), (48 * B, 48, 1)) == position


def test_the_length_after_strided_layers_is_one_division():
    length = height = sizes.variable(sizes.symbol("H"))
    for _ in range(5):
        length = (length + 1) // 2
    assert length == (height + 31) // 32
    uneven = ((height - 5) // 3 + 2) // 4
    assert [sizes.evaluate(uneven, {"H": n}) for n in range(40)] == [
        ((n - 5) // 3 + 2) // 4 for n in range(40)
    ]
