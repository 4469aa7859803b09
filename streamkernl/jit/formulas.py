"""From a formula of symbols to its derivatives, and to a kernel that computes them."""

import hashlib
import math
import traceback
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from streamkernl.jit import functions
from streamkernl.jit.compiler import kernel
from streamkernl.jit.symbols import ARITHMETIC, CONDITIONS, FormulaError, Symbol, Value, choose, is_constant

# The derivative of y = f(x), given x and y.
_DERIVATIVES: dict[str, Callable[[Any, Any], Any]] = {
    "tanh": lambda x, y: 1 - y * y,
    "sigmoid": lambda x, y: y * (1 - y),
    "exp": lambda x, y: y,
    "log": lambda x, y: 1 / x,
    "sqrt": lambda x, y: 0.5 / y,
    "sin": lambda x, y: np.cos(x),
    "cos": lambda x, y: -np.sin(x),
}


def trace(method: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's method on symbols. What goes wrong is reported with its line, and without our own frames."""
    try:
        result, again = method(*arguments), method(*arguments)
    except (TypeError, AttributeError, IndexError, ValueError, ZeroDivisionError) as error:
        file = getattr(getattr(method, "__code__", None), "co_filename", None)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f", at line {lines[-1]}" if lines else ""
        cause = "give one value at a time to NumPy's functions" if "Symbol" in str(error) else error
        raise FormulaError(f"{method.__qualname__} cannot be compiled{place}: {cause}") from None
    if repr(result) != repr(again):  # equal formulas are one object, which has one `repr`
        raise FormulaError(f"{method.__qualname__} gives another formula on each call; give random numbers as inputs")
    return result


def nodes_of(values: Iterable[Value]) -> list[Symbol]:
    """Every node that these values depend on, each after its own arguments."""
    ordered: dict[int, Symbol] = {}
    stack = [(value, False) for value in values if isinstance(value, Symbol)][::-1]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            ordered[id(node)] = node
        elif id(node) not in ordered:
            stack += [(node, True), *((arg, False) for arg in reversed(node.args) if isinstance(arg, Symbol))]
    return list(ordered.values())


def derivative(value: Value, by: Symbol, fixed: Collection[Value] = ()) -> Value:
    """The partial derivative by any node, with the nodes in `fixed` held constant. It is 0.0 if there is no path."""
    found: dict[int, Any] = {**dict.fromkeys(map(id, fixed), 0.0), id(by): 1.0}
    for node in nodes_of([value]):
        if id(node) not in found:
            found[id(node)] = _chain_rule(node, [found.get(id(arg), 0.0) for arg in node.args])
    return found.get(id(value), 0.0)


def _chain_rule(node: Any, changes: list[Any]) -> Any:
    if all(is_constant(change, 0) for change in changes) or node.op in CONDITIONS:
        return 0.0
    match node.op, node.args, changes:
        case "+" | "-", _, [da, db]:
            return ARITHMETIC[node.op](da, db)
        case "*", [a, b], [da, db]:
            return da * b + a * db
        case "/", [_, b], [da, db]:
            return (da - node * db) / b
        case "where", [condition, _, _], [_, da, db]:
            return choose(condition, da, db)
        case "with_derivative", [_, _, given], [_, dx, _]:
            return given * dx
    return _DERIVATIVES[node.op](node.args[0], node) * changes[0]


class Formula(NamedTuple):
    """`function(*inputs, constants)` is a kernel, and returns a tuple of values for each group of outputs.

    Numbers other than 0 and 1 are read from `constants`. So a cell or a loss with other settings shares the code.
    """

    function: Callable[..., Any]
    constants: tuple[float, ...]


def as_kernel(inputs: Sequence[str], outputs: Sequence[Sequence[Value]]) -> Formula:
    constants: dict[float, int] = {}

    def number(value: float) -> str:
        if value in (0, 1, -1):
            return repr(value)
        return f"constants[{constants.setdefault(value if value == value else math.nan, len(constants))}]"

    return Formula(_define(_source([*inputs, "constants"], outputs, number)), tuple(constants))


def as_method(arguments: Sequence[str], outputs: Sequence[Value]) -> Callable[..., Any]:
    """A record's method that returns `outputs`. Its numbers are written into its code."""
    return _define(_source(["self", *arguments], [outputs], repr) + "[0]")


def _source(parameters: Sequence[str], outputs: Sequence[Sequence[Value]], number: Callable[[float], str]) -> str:
    names: dict[int, str] = {}

    def text(value: Any) -> str:
        return names[id(value)] if isinstance(value, Symbol) else number(value)

    lines = []
    for node in nodes_of(value for group in outputs for value in group):
        lines.append(f"    v{len(names)} = {_expression(node, text)}")
        names[id(node)] = f"v{len(names)}"
    results = ", ".join("(" + "".join(f"{text(value)}, " for value in group) + ")" for group in outputs)
    return "\n".join([f"def formula({', '.join(parameters)}):", *lines, f"    return ({results},)"])


def _expression(node: Symbol, text: Callable[[Any], str]) -> str:
    if node.op == "name":
        return node.args[0]
    if node.op == "with_derivative":
        return text(node.args[0])
    if node.op in ARITHMETIC or node.op in CONDITIONS:
        return f" {node.op} ".join(map(text, node.args))
    return f"{node.op}({', '.join(map(text, node.args))})"


@cache
def _define(source: str) -> Callable[..., Any]:
    """The source is made only of our own names and of numbers. Its hash names it in the compile cache."""
    namespace: dict[str, Any] = {"__name__": __name__, "inf": math.inf, "nan": math.nan}
    namespace |= {op: getattr(functions, op) for op in (*_DERIVATIVES, "where")}
    exec(compile(source, "<formula>", "exec"), namespace)
    function = namespace["formula"]
    function.__qualname__ = f"formula_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    return kernel(function)
