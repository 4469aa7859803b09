"""Gives a Python function or operator a compiled meaning, as LLVM instructions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin

from streamkernl.jit.aliases import Emit
from streamkernl.jit.internals import (
    AbstractTemplate,
    get_or_insert_function,
    infer_global,
    signature,
)

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
Meaning = tuple[Any, Emit] | None  # the result's type and its code, or None if the arguments do not fit


class Primitive(AbstractTemplate):
    """Numba's typing rule for one of our primitives."""

    prefer_literal = False
    define: Callable[..., Meaning]

    def generic(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        meaning = None if keywords else type(self).define(on_gpu(self.context), *args)
        return meaning and signature(meaning[0], *args)


def primitive(function: Any, *patterns: tuple[Any, ...]) -> Callable[[Callable[..., Meaning]], Any]:
    """Decorate `define(gpu, *types)`. An operator needs `patterns`, to leave its other uses alone."""

    def register(define: Callable[..., Meaning]) -> Any:
        def lower(context: Any, builder: Any, sig: Any, values: Any) -> Any:
            meaning = define(on_gpu(context), *sig.args)
            assert meaning is not None
            result = meaning[1](context, builder, *values)
            return context.get_dummy_value() if result is None else result

        rule = type("Primitive", (Primitive,), {"key": function, "define": define, "__module__": __name__})
        infer_global(function, types.Function(rule))
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *pattern)(lower)
        return define

    return register


def compiled_only(name: str, result: Any, emit: Emit) -> Any:
    """A primitive that has no meaning in Python, and one type of result."""

    def function(*arguments: Any) -> Any:
        raise TypeError(f"{name} exists only in compiled code")

    primitive(function)(lambda gpu, *kinds: (result, emit))
    return function


def on_gpu(context: Any) -> bool:
    return "cuda" in type(context).__module__


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, kind, name), values)


def vector_of(element: Any, width: int) -> Any:
    return element if width == 1 else ir.VectorType(element, width)


def constant(kind: Any, value: float) -> Any:
    if isinstance(kind, ir.VectorType):
        return ir.Constant(kind, [kind.element(value)] * kind.count)
    return kind(value)


def shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), order))


def splat(builder: Any, value: Any, width: int) -> Any:
    if width == 1:
        return value
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, width), None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, width), None))


def tag_memory(instruction: Any, kind: str) -> Any:
    """Promise that memory of different kinds never overlaps, so that loops keep their scalars in registers."""
    module = instruction.parent.module
    node = module.add_metadata([kind, module.add_metadata(["streamkernl"]), I64(0)])
    instruction.set_metadata("tbaa", module.add_metadata([node, node, I64(0)]))
    return instruction
