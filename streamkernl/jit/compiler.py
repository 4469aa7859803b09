"""Decorators that let compiled code call a Python function, on the CPU and on a GPU."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir

from streamkernl.jit.aliases import Builder, Context, LlvmType, NumbaType, Value
from streamkernl.jit.internals import (
    KernelLibrary,
    compile_kernel,
    emit_kernel_call,
    get_or_insert_function,
    new_routine,
)
from streamkernl.jit.primitives import Meaning, primitive

Function = TypeVar("Function", bound=Callable[..., Any])
_routines: dict[str, KernelLibrary] = {}


def define_once(
    context: Context,
    builder: Builder,
    name: str,
    parameters: list[LlvmType],
    write: Callable[[Builder, list[Value]], None],
    inline: bool,
) -> ir.Function:
    """Declare an LLVM function for the caller. `write(builder, arguments)` emits its body, once for each name."""
    function_type = ir.FunctionType(ir.VoidType(), parameters)

    def write_routine(module: ir.Module) -> None:
        routine = ir.Function(module, function_type, name)
        routine.attributes.add("alwaysinline" if inline else "noinline")
        inner = ir.IRBuilder(routine.append_basic_block())
        write(inner, list(routine.args))
        inner.ret_void()

    if name not in _routines:
        _routines[name] = new_routine(context, name, write_routine)
    context.add_linking_libs([_routines[name]])
    return get_or_insert_function(builder.module, function_type, name)


# The key is whether to compile for a GPU. Importing `streamkernl.parallel.cuda` adds the compiler for True.
COMPILERS = {False: compile_kernel}


@functools.cache
def call_to(body: Callable[..., Any], gpu: bool, kinds: tuple[NumbaType, ...], inline: bool = True) -> Meaning:
    """Compile a Python function for these types. Returns the type of its result, and what emits a call to it."""
    compiled = COMPILERS[gpu](body, kinds, inline)
    return compiled.signature.return_type, functools.partial(emit_kernel_call, compiled)


def kernel(function: Function) -> Function:
    """Let compiled code call this function, inlined. Python can still call it. It must not raise."""
    primitive(function)(lambda gpu, *kinds: call_to(function, gpu, kinds))
    return function


def subroutine(function: Function) -> Function:
    """Like `kernel`, but not inlined: for a function that is too large to copy into each of its callers."""
    primitive(function)(lambda gpu, *kinds: call_to(function, gpu, kinds, False))
    return function


def hook(declaration: Function) -> Function:
    """A kernel that calls the method of the same name on its first argument, a record, as chosen at compile time."""
    name = declaration.__name__

    @functools.wraps(declaration)
    def dispatch(record: object, *arguments: Any) -> Any:
        return getattr(record, name)(*arguments)

    primitive(dispatch)(lambda gpu, *kinds: call_to(getattr(kinds[0].record, name), gpu, kinds))
    return dispatch  # type: ignore[return-value]


def by_device(on_cpu: Callable[..., Any], on_gpu: Callable[..., Any]) -> Callable[[Function], Function]:
    """A kernel with one body for the CPU and another for a GPU. The decorated body runs only when uncompiled."""

    def register(function: Function) -> Function:
        primitive(function)(lambda gpu, *kinds: call_to(on_gpu if gpu else on_cpu, gpu, kinds))
        return function

    return register
