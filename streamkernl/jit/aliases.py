"""Names for the objects that code generation passes around.

Numba first infers a `NumbaType` for each variable of a function. It then lowers the function: a `Builder` appends
LLVM instructions, each of which gives a `Value` of some `LlvmType`. In this package, to emit is to append them.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types

Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value
LlvmType: TypeAlias = ir.Type
NumbaType: TypeAlias = types.Type
Emit: TypeAlias = Callable[..., Value | None]  # takes (context, builder, *values)

# These are `Any` because the CPU and the GPU each have their own classes for them, none of which is public.
Context: TypeAlias = Any  # knows how one device represents and converts each `NumbaType`
Signature: TypeAlias = Any  # the types of a call's `args`, and its `return_type`
Compiled: TypeAlias = Any  # a compiled function, with its code and its signature
