"""Compiles a user's `direction` as a cell's `step` is compiled: by running it once on symbols."""

from collections.abc import Callable
from functools import cache
from typing import Any

from streamkernl.jit.formulas import as_method, nodes_of, trace
from streamkernl.jit.symbols import FormulaError, Symbol, as_value

ARGUMENTS = ("gradient", "first", "second")


def with_traced_direction(kind: Any) -> type:
    """The subclass whose `direction` is a kernel, and which keeps the moments that anything reads."""
    state: Any = object.__new__(kind)
    scalars = (name for name, field in kind.FIELDS.items() if field.kind in ("int", "real"))
    vars(state).update({name: Symbol("name", f"self.{name}") for name in scalars})
    gradient, first, second = (Symbol("name", name) for name in ARGUMENTS)
    returned = trace(state.direction, gradient, first, second)
    if not isinstance(returned, tuple) or len(returned) != len(ARGUMENTS):
        raise FormulaError(f"{kind.__name__}.direction must return the direction and the new first and second moments")
    step, *moments = map(as_value, returned)
    changed = [new for new, old in zip(moments, (first, second), strict=True) if new is not old]
    read = {id(node) for node in nodes_of([step, *changed])}
    return _subclass(kind, as_method(ARGUMENTS, [step, *moments]), id(first) in read, id(second) in read)


@cache
def _subclass(kind: type, direction: Callable[..., Any], first: bool, second: bool) -> type:
    members = {"direction": direction, "keeps_first_moment": first, "keeps_second_moment": second}
    return type(kind.__name__, (kind,), {"__module__": kind.__module__, **members})
