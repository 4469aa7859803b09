"""Primitives: Python functions and operators that compile to LLVM instructions of our choosing."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin

from streamkernl.jit.aliases import Builder, Context, Emit, LlvmType, NumbaType, Signature, Value
from streamkernl.jit.internals import (
    AbstractTemplate,
    get_or_insert_function,
    infer_global,
    signature,
)

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
# What a call compiles to: the type of its result and what emits its code, or None if the arguments do not fit.
Meaning = tuple[NumbaType, Emit] | None
Define = Callable[..., Meaning]  # takes (gpu, *types of the arguments)
Pattern = tuple[NumbaType | type, ...]  # for each argument, a Numba type or a class of them


class Primitive(AbstractTemplate):
    """Numba's typing rule for one of our primitives."""

    prefer_literal = False
    define: Define

    def generic(self, args: tuple[NumbaType, ...], keywords: dict[str, NumbaType]) -> Signature | None:
        meaning = None if keywords else type(self).define(on_gpu(self.context), *args)
        return meaning and signature(meaning[0], *args)


def primitive(function: Callable[..., Any], *patterns: Pattern) -> Callable[[Define], Define]:
    """Decorate `define(gpu, *types)`, which says what a call to `function` compiles to.

    An operator or a built-in needs `patterns` of the types that it applies to, so that Numba keeps its other uses.
    """

    def register(define: Define) -> Define:
        def lower(context: Context, builder: Builder, sig: Signature, values: Sequence[Value]) -> Value:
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


def compiled_only(name: str, result: NumbaType, emit: Emit) -> Callable[..., Any]:
    """A primitive that Python cannot call, and whose result always has the same type."""

    def function(*arguments: object) -> NoReturn:
        raise TypeError(f"{name} exists only in compiled code")

    primitive(function)(lambda gpu, *kinds: (result, emit))
    return function


def on_gpu(context: Context) -> bool:
    return "cuda" in type(context).__module__


def call_llvm(builder: Builder, name: str, result: LlvmType, *values: Value) -> Value:
    """Call an LLVM intrinsic or a C function by its name."""
    function_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, function_type, name), values)


def vector_of(element: LlvmType, width: int) -> LlvmType:
    return element if width == 1 else ir.VectorType(element, width)


def constant(llvm_type: LlvmType, value: float) -> Value:
    if isinstance(llvm_type, ir.VectorType):
        return ir.Constant(llvm_type, [llvm_type.element(value)] * llvm_type.count)
    return llvm_type(value)


def shuffle(builder: Builder, first: Value, second: Value, order: Iterable[int]) -> Value:
    """A vector of the lanes that `order` picks from the two vectors laid end to end."""
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), order))


def splat(builder: Builder, value: Value, width: int) -> Value:
    """Broadcast a scalar to `width` lanes."""
    if width == 1:
        return value
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, width), None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, width), None))


def tag_memory(instruction: Value, tag: str) -> Value:
    """Promise LLVM that loads and stores with different tags never overlap, so loops can keep scalars in registers."""
    module = instruction.parent.module
    node = module.add_metadata([tag, module.add_metadata(["streamkernl"]), I64(0)])
    instruction.set_metadata("tbaa", module.add_metadata([node, node, I64(0)]))
    return instruction
