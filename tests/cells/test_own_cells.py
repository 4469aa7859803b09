"""A cell gives only its new state, and every rule gets the right derivatives from that."""

import copy
import math
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streamkernl as sk
from streamkernl.cells.jacobian import jacobians_of
from streamkernl.jit import clamp, sigmoid, spike, surrogate, tanh, where
from tests.catalog import every_rule, flat, rows

X, Y = rows(24)
EXAMPLE = Path(__file__).parents[2] / "examples/spiking_neuron.py"
UNARY = {
    "tanh": tanh,
    "sigmoid": sigmoid,
    "sin": np.sin,
    "cos": np.cos,
    "square": lambda x: x**2,
    "bell": lambda x: np.exp(-x * x),
    "root": lambda x: np.sqrt(1 + x * x),
    "log": lambda x: np.log(1.5 + np.tanh(x)),
    "power": lambda x: (1 + x * x) ** -0.7,
    "softplus": lambda x: np.logaddexp(0, x),
    "log cosh": lambda x: np.log(np.cosh(x)),
    "log sigmoid": lambda x: np.log(1 / (np.exp(-x) + 1)),
    "clamp": lambda x: clamp(x, -0.37, 0.81),
    "abs": lambda x: abs(x + 0.123),
}
BINARY = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / (2 + b * b),
    "max": lambda a, b: np.maximum(a, b + 0.0123),
    "where": lambda a, b: np.where((a > 0.0123) & ~(b > 5), a * b, 0.0123 * b),
}
LEAVES = st.sampled_from([("net", 0), ("net", 1), ("net", 2), ("state", 0), ("state", 1), ("state", 2), ("new", 0)])
formulas = st.recursive(
    LEAVES | st.sampled_from([0.0, 0.5, -0.9, 1.0]),
    lambda inner: (
        st.tuples(st.sampled_from(list(UNARY)), inner) | st.tuples(st.sampled_from(list(BINARY)), inner, inner)
    ),
    max_leaves=5,
)


@dataclass(frozen=True)
class Drawn(sk.Cell):
    """Each variable is bounded, and those that come first may read the new value of the one after."""

    formulas: tuple = ()
    is_recurrent: bool = True

    variables = property(lambda self: ("h", "u", "v")[: len(self.formulas)])
    gates = property(
        lambda self: (
            sk.Gate("both", sees_state=self.is_recurrent),
            sk.Gate("input", sees_state=False),
            sk.UnitParameter("own", 0.3),
        )
    )

    def step(self, net, state):
        def value(node):
            if isinstance(node, float):
                return node
            name, *parts = node
            if name in ("net", "state", "new"):
                return {"net": net, "state": state * 3, "new": [*new, net[0]]}[name][parts[0]]
            return (UNARY | BINARY)[name](*map(value, parts))

        new, state = [], list(state)
        for formula in reversed(self.formulas):
            new.insert(0, tanh(value(formula) + 0.5 * (new[0] if new else net[1])))
        return new


@dataclass(frozen=True)
class Spiral(sk.Cell):
    turn: float = 0.3

    variables = ("h", "v")
    gates = (sk.Gate("drive"),)

    def step(self, net, state):
        return 0.9 * state[0] - self.turn * state[1] + np.tanh(net[0]), self.turn * state[0] + 0.9 * state[1]


@dataclass(frozen=True)
class Delayed(sk.Cell):
    """Its gate reaches the output only a tick later, and it has no recurrent weights."""

    variables = ("h", "v")
    gates = (sk.Gate("drive", sees_state=False),)

    def step(self, net, state):
        return tanh(state[1]), 0.3 * state[1] + net[0]


def make(cell, rule=None, **settings):
    return sk.OnlineLearner(cell, 3, 2, rule=rule, **{"dtype": "float64", **settings})


def assert_matches_finite_differences(learner, found):
    weights, rng = learner.weights, np.random.default_rng(0)
    for name, array in weights.items():
        direction, totals = rng.normal(size=array.shape) * ((array != 0) | ("bias" in name)), []
        for step in (1e-7, -1e-7):
            moved = copy.deepcopy(learner)
            moved.set_weights({name: array + step * direction})
            totals.append(np.nansum(moved.evaluate(X, Y).losses))
        assert_allclose((totals[0] - totals[1]) / 2e-7, (found[name] * direction).sum(), rtol=1e-4, atol=1e-6)


@settings(max_examples=200)
@given(st.lists(formulas, min_size=1, max_size=3), st.integers(0, 99))
def test_the_jacobians_of_any_formula_match_finite_differences(drawn, seed):
    cell, n = Drawn(1, tuple(drawn)), len(drawn)
    point, (function, constants) = np.random.default_rng(seed).normal(size=3 + n), jacobians_of(cell).dense_formula
    new, by_net, own, cross, output = map(np.array, function(point[:3], point[3:], (1.0,), np.array(constants)))
    found = np.hstack([by_net.reshape(n, 3), np.diag(own) + cross.reshape(n, n)])
    found[0] += output[1:] @ found[1:]
    moved = [[cell.step(*np.split(point + h * axis, [3])) for axis in np.eye(3 + n)] for h in (1e-6, -1e-6)]
    assert_allclose(new, cell.step(point[:3], point[3:]), atol=1e-12)
    assert_allclose(found, np.subtract(*moved).T / 2e-6, atol=1e-6)


@settings(max_examples=12)
@given(st.lists(formulas, min_size=1, max_size=3))
def test_compiled_rules_are_exact_on_any_formula_where_they_should_be(drawn):
    learner = make(Drawn(3, tuple(drawn)), sk.RTRL())
    exact = sk.gradient(learner, X, Y, exact=True)
    assert_matches_finite_differences(learner, exact)
    assert_allclose(flat(sk.gradient(learner, X, Y)), flat(exact), atol=1e-9)
    for rule in (sk.TracedBPTT(5), sk.EProp()):  # traces are exact where no unit feeds another
        local = make(Drawn(3, tuple(drawn), is_recurrent=False), rule)
        assert_allclose(flat(sk.gradient(local, X, Y)), flat(sk.gradient(local, X, Y, exact=True)), atol=1e-9)


@pytest.mark.parametrize("cell", [Spiral(17), [sk.LSTM(3), Spiral(4), sk.GRU(2)]], ids=["alone", "stack"])
def test_a_rotation_gets_its_exact_gradient(cell):
    learner = make(cell, sk.RTRL())
    assert_matches_finite_differences(learner, sk.gradient(learner, X, Y))
    assert_matches_finite_differences(learner, sk.gradient(learner, X, Y, exact=True))


@pytest.mark.parametrize("rule", [sk.TracedBPTT(3), sk.EProp()], ids=repr)
def test_a_batch_of_a_coupled_cell_is_exact_without_recurrent_weights(rule):
    learner, batch = make(Spiral(5), rule), (X.reshape(3, 8, 3), np.ones((3, 2)))
    learner.set_weights({"layer0.recurrent": np.zeros((5, 5))})
    assert_allclose(flat(sk.gradient(learner, *batch)), flat(sk.gradient(learner, *batch, exact=True)), atol=1e-10)


def test_uoro_is_unbiased_on_a_coupled_cell():
    learner, batch = make(Spiral(2), sk.UORO()), (np.tile(X[:5], (4000, 1, 1)), np.ones((4000, 2)))
    assert sk.gradient_cosine(learner, *batch) > 0.995


@pytest.mark.learning
@every_rule
def test_every_rule_learns_through_a_variable_that_is_read_a_tick_later(rule):
    inputs = rows(20_000)[0]
    learner = make(Delayed(2), rule)
    losses = learner.run(inputs, np.tanh(np.roll(inputs[:, :1], 1, axis=0)) * [1, -1]).losses
    assert losses[-1000:].mean() < 0.2  # a constant guess has 0.39
    assert_array_equal(copy.deepcopy(learner).run(X, Y).losses, learner.run(X, Y).losses)


def test_an_lstm_keeps_one_trace_a_weight_and_a_rotation_does_not():
    assert [jacobians_of(cell).is_coupled for cell in (sk.LSTM(1), sk.GRU(1), Spiral(1))] == [False, False, True]


def test_other_settings_share_the_compiled_code():
    slow, fast = (jacobians_of(Spiral(4, turn)).dense_formula for turn in (0.1, 0.2))
    assert slow.function is fast.function and slow.constants != fast.constants


def test_a_layer_stores_only_the_weights_that_it_has():
    assert sk.OnlineLearner(Delayed(16_000), 5, 1, rule=sk.TBPTT(1)).nbytes < 4_000_000


def test_a_formula_that_is_undefined_at_rest_does_not_poison_the_padding():
    @dataclass(frozen=True)
    class Scaled(sk.Cell):
        gates = (sk.Gate("drive"), sk.UnitParameter("width", 2.0))

        def step(self, net, state):
            return np.tanh(net[0] / net[1]) + np.log(net[1])

    learner = make(Scaled(3), sk.TBPTT(24))
    assert_matches_finite_differences(learner, sk.gradient(learner, X, Y))


def test_a_surrogate_stands_in_for_the_derivative_alone():
    @dataclass(frozen=True)
    class Threshold(sk.Cell):
        gates = (sk.Gate("a"), sk.Gate("b"))

        def step(self, net, state):
            return spike(net[0]) + surrogate(where(net[1] > 0, 2.0, 0.0), net[1], 0.25)

    function, constants = jacobians_of(Threshold(1)).diagonal_formula
    state, by_net, *_ = function((0.5, 3.0), (0.0,), (1.0,), constants)
    assert_allclose([*state, *by_net], [3, 0.15, 0.25])


def test_each_unit_may_start_its_parameter_at_its_own_value():
    class Graded(Spiral):
        gates = (sk.Gate("drive"), sk.UnitParameter("level", np.arange(3)))

    assert_array_equal(make(Graded(3)).weights["layer0.bias"], [0, 0, 0, 0, 1, 2])


def test_a_setting_that_a_checkpoint_would_lose_is_refused():
    class LikeTorch(Spiral):
        def __init__(self, units, leak=0.5):
            super().__init__(units)
            self.leak = leak

    class Undecorated(Spiral):
        leak: float = 0.5

    for kind in (LikeTorch, Undecorated):
        with pytest.raises(TypeError, match=r"@dataclass.* leak as a field"):
            kind(3, leak=0.9)


def test_tuples_among_the_settings_load_as_tuples(tmp_path):
    cell = Drawn(2, (("tanh", ("net", 0)),))
    make(cell).save(tmp_path / "learner")
    assert sk.load(tmp_path / "learner").settings.cells == (cell,)


@pytest.mark.learning
def test_the_spiking_example_is_short_and_learns():
    assert len(EXAMPLE.read_text().splitlines()) < 40
    assert runpy.run_path(str(EXAMPLE))["train"]() < 0.5


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, net, state: net[0] if net[0] > 0 else 0, r"at line \d+: if, .* np.where"),
        (lambda self, net, state: max(net[0], 0), "np.maximum"),
        (lambda self, net, state: math.tanh(net[0]), "not those of `math`"),
        (lambda self, net, state: np.arctan2(net[0], 1), "np.arctan2 cannot be compiled"),
        (lambda self, net, state: net[0] * np.ones(3), "single numbers"),
        (lambda self, net, state: net[1], "index out of range"),
        (lambda self, net, state: (net[0], net[0]), r"each of \('h',\), but returned 2"),
        (lambda self, net, state: None, "returned 0"),
        (lambda self, net, state: np.tanh(net), "one value at a time"),
        (lambda self, net, state: net[0] + np.random.default_rng().normal(), "another formula on each call"),
        (lambda self, net, state: np.where(net[0] > 0, 1.0, 0.0), "no derivative; use .*spike"),
        (staticmethod(lambda net, state: ((net[0],), (1.0,), (0.0,), (1.0,))), "Remove its derivatives"),
    ],
)
def test_a_formula_that_cannot_be_compiled_gets_a_short_message(step, message):
    cell = type("Faulty", (sk.Cell,), {"gates": (sk.Gate("drive"),), "step": step})(3)
    with pytest.raises(TypeError, match=message) as caught:
        make(cell)
    assert len(str(caught.value)) < 240 and "\n" not in str(caught.value)
