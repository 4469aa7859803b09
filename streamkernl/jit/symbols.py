"""Symbolic numbers. Running a cell's or a loss's Python once on them records its formula, as tracing does in JAX."""

import math
import numbers
import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import numpy as np

Value: TypeAlias = "Symbol | float"
CONDITIONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
LARGEST_WHOLE_POWER = 64
_symbols: "weakref.WeakValueDictionary[tuple[object, ...], Symbol]" = weakref.WeakValueDictionary()


class FormulaError(TypeError):
    """A cell, a loss or an optimizer does something that cannot be compiled."""


class Symbol:
    """A node of a formula. Equal nodes are one object, so that what they share is computed once."""

    op: str  # "name" for an input, an operator, or the name of a function in `streamkernl.jit`
    args: tuple[Any, ...]

    def __new__(cls, op: str, *args: Any) -> "Symbol":
        node = super().__new__(cls)
        node.op, node.args = op, args
        return _symbols.setdefault((op, *(id(arg) if isinstance(arg, Symbol) else repr(arg) for arg in args)), node)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **keywords: Any) -> Value:
        return _call_numpy(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", given, keywords)

    def __array_function__(self, function: Any, kinds: Any, given: tuple[Any, ...], keywords: Any) -> Value:
        return _call_numpy(function.__name__, given, keywords)

    def __bool__(self) -> NoReturn:
        raise FormulaError(
            "if, and, or, max and min cannot choose for each unit; use np.where, &, |, np.maximum or np.minimum"
        )

    def __float__(self) -> NoReturn:
        raise FormulaError("a unit's value is not one plain number, so use NumPy's functions and not those of `math`")

    __int__ = __index__ = __float__

    def __hash__(self) -> int:
        return id(self)


def inputs(name: str, count: int) -> tuple[Symbol, ...]:
    return tuple(Symbol("name", f"{name}[{index}]") for index in range(count))


def as_value(given: Any) -> Value:
    if isinstance(given, np.ndarray) and not given.ndim:
        given = given.item()
    if isinstance(given, Symbol):
        return given
    if isinstance(given, numbers.Real | np.bool_):
        return float(given)
    raise FormulaError(f"a formula is for one unit, so it works on single numbers and not on {given!r:.60}")


def is_constant(value: Value, constant: float) -> bool:
    return isinstance(value, float) and value == constant


def arithmetic(op: str, left: Any, right: Any) -> Value:
    """Zeros and ones are folded away, which is how a derivative is known to be zero."""
    a, b = as_value(left), as_value(right)
    if isinstance(a, float) and isinstance(b, float):
        return float(ARITHMETIC[op](a, b))
    if (op in "*/" and is_constant(a, 0)) or (op == "*" and is_constant(b, 0)):
        return 0.0
    if is_constant(b, 0 if op in "+-" else 1):
        return a
    if op in "+*" and is_constant(a, 0 if op == "+" else 1):
        return b
    return Symbol(op, a, b)


def compare(op: str, left: Any, right: Any) -> Value:
    """1 where the comparison holds, and 0 elsewhere."""
    a, b = as_value(left), as_value(right)
    if isinstance(a, float) and isinstance(b, float):
        return float(CONDITIONS[op](a, b))
    return Symbol("where", Symbol(op, a, b), 1.0, 0.0)


def choose(condition: Any, chosen: Any, otherwise: Any) -> Value:
    test, a, b = as_value(condition), as_value(chosen), as_value(otherwise)
    if isinstance(test, float):
        return a if test else b
    if a is b or (isinstance(b, float) and is_constant(a, b)):
        return a
    if test.op == "where" and is_constant(test.args[1], 1) and is_constant(test.args[2], 0):
        test = test.args[0]
    return Symbol("where", test if test.op in CONDITIONS else Symbol("!=", test, 0.0), a, b)


def _log(x: Any) -> Value:
    """The compiled logarithm gives nonsense outside its domain, where NaN is an error that shows."""
    stable = _log_of_exponentials(x)
    return choose(x > 0, Symbol("log", x), choose(x == 0, -math.inf, math.nan)) if stable is None else stable


def _log_of_exponentials(x: Value) -> Any:
    """The logarithm of sums and products of exponentials, such as cosh, in a form that cannot overflow; else None."""
    if isinstance(x, float):
        return math.log(x) if x > 0 else None
    if x.op not in ("+", "*", "/"):
        return x.args[0] if x.op == "exp" else None
    a = _log_of_exponentials(x.args[0])
    b = None if a is None else _log_of_exponentials(x.args[1])
    if b is None:
        return None
    if x.op != "+":
        return a + b if x.op == "*" else a - b
    if isinstance(a, float) or isinstance(b, float):
        return np.logaddexp(a, b) if isinstance(a, float) else np.logaddexp(b, a)
    half = (a - b) / 2  # in this form, the derivative of log(cosh(x)) keeps its precision for tiny x
    return (a + b) / 2 + with_derivative(_softplus(2 * half) - half, half, np.tanh(half))


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, float):
        return np.exp(math.log(base) * exponent)
    if isinstance(exponent, float) and exponent.is_integer() and abs(exponent) <= LARGEST_WHOLE_POWER:
        product = math.prod([base] * int(abs(exponent)), start=1.0)
        return product if exponent >= 0 else 1 / product
    return np.sqrt(base) if is_constant(exponent, 0.5) else choose(base == 0, 0.0, np.exp(exponent * np.log(base)))


def _softplus(x: Any) -> Value:
    """log(1 + exp(x)), written so that it cannot overflow. Its two kinks at 0 cancel, so its derivative is given."""
    return with_derivative(np.maximum(x, 0) + Symbol("log", 1 + np.exp(-abs(x))), x, Symbol("sigmoid", x))


def with_derivative(value: Any, x: Any, derivative: Any) -> Value:
    """`value`, with `derivative` taken for its derivative by `x`."""
    return Symbol("with_derivative", *map(as_value, (value, x, derivative)))


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: (lambda x, name=name: Symbol(name, x)) for name in ("tanh", "exp", "sqrt", "sin", "cos")},
    "add": lambda a, b: arithmetic("+", a, b),
    "subtract": lambda a, b: arithmetic("-", a, b),
    "multiply": lambda a, b: arithmetic("*", a, b),
    "divide": lambda a, b: arithmetic("/", a, b),
    "negative": lambda x: x * -1,
    "positive": lambda x: x,
    "power": _power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "absolute": lambda x: choose(x < 0, -x, x),
    "sign": lambda x: (x > 0) - (x < 0),
    "heaviside": lambda x, at_zero: choose(x == 0, at_zero, x > 0),
    "maximum": lambda a, b: choose(a <= b, b, a),
    "minimum": lambda a, b: choose(a >= b, b, a),
    "clip": _clip,
    "where": choose,
    "log": _log,
    "log1p": lambda x: _log(1 + x),
    "expm1": lambda x: np.exp(x) - 1,
    "logaddexp": lambda a, b: a + _softplus(b - a),
    "expit": lambda x: Symbol("sigmoid", x),
    "sinh": lambda x: (np.exp(x) - np.exp(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "less": lambda a, b: compare("<", a, b),
    "less_equal": lambda a, b: compare("<=", a, b),
    "greater": lambda a, b: compare("<", b, a),
    "greater_equal": lambda a, b: compare("<=", b, a),
    "equal": lambda a, b: compare("==", a, b),
    "not_equal": lambda a, b: compare("!=", a, b),
    "logical_and": lambda a, b: choose(a, b != 0, 0.0),
    "logical_or": lambda a, b: choose(a, 1.0, b != 0),
    "logical_not": lambda x: x == 0,
}
_FUNCTIONS |= {"bitwise_and": _FUNCTIONS["logical_and"], "bitwise_or": _FUNCTIONS["logical_or"]}  # NumPy's & and |


def _call_numpy(name: str, given: tuple[Any, ...], keywords: dict[str, Any]) -> Value:
    if name not in _FUNCTIONS or keywords:
        raise FormulaError(f"np.{name} cannot be compiled{' with keywords' * bool(keywords)}")
    return as_value(_FUNCTIONS[name](*map(as_value, given)))


def _define_operator(method: str, name: str) -> None:
    setattr(Symbol, f"__{method}__", lambda self, *other: _call_numpy(name, (self, *other), {}))
    setattr(Symbol, f"__r{method}__", lambda self, other: _call_numpy(name, (other, self), {}))


_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "neg": "negative",
    "pos": "positive", "abs": "absolute", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "eq": "equal", "ne": "not_equal", "and": "logical_and", "or": "logical_or", "invert": "logical_not",
}  # fmt: skip
for _method, _name in _OPERATORS.items():
    _define_operator(_method, _name)
