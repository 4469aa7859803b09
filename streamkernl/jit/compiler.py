"""Marks functions as kernels, and sets the policy by which Numba compiles them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir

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
    context: Any, builder: Any, name: str, parameters: list[Any], write: Callable[..., None], inline: bool
) -> Any:
    """A routine whose code `write(builder, arguments)` emits, the first time that it is asked for."""
    kind = ir.FunctionType(ir.VoidType(), parameters)

    def write_routine(module: ir.Module) -> None:
        routine = ir.Function(module, kind, name)
        routine.attributes.add("alwaysinline" if inline else "noinline")
        inner = ir.IRBuilder(routine.append_basic_block())
        write(inner, list(routine.args))
        inner.ret_void()

    if name not in _routines:
        _routines[name] = new_routine(context, name, write_routine)
    context.add_linking_libs([_routines[name]])
    return get_or_insert_function(builder.module, kind, name)


COMPILERS = {False: compile_kernel}  # by whether they are for a GPU; `streamkernl.parallel.cuda` adds the other


@functools.cache
def call_to(body: Callable[..., Any], gpu: bool, kinds: tuple[Any, ...], inline: bool = True) -> Meaning:
    """Compile a Python function for these types, and give the meaning of a call to it."""
    compiled = COMPILERS[gpu](body, kinds, inline)
    return compiled.signature.return_type, functools.partial(emit_kernel_call, compiled)


def kernel(function: Function) -> Function:
    """Let compiled code call this function, inlined. Python can still call it. It must not raise."""
    primitive(function)(lambda gpu, *kinds: call_to(function, gpu, kinds))
    return function


def subroutine(function: Function) -> Function:
    """A kernel that is too large to copy into each of its callers."""
    primitive(function)(lambda gpu, *kinds: call_to(function, gpu, kinds, False))
    return function


def hook(declaration: Function) -> Function:
    """A kernel whose body is the method of the same name on its first argument, which is a record."""
    name = declaration.__name__

    @functools.wraps(declaration)
    def dispatch(record: Any, *arguments: Any) -> Any:
        return getattr(record, name)(*arguments)

    primitive(dispatch)(lambda gpu, *kinds: call_to(getattr(kinds[0].record, name), gpu, kinds))
    return dispatch  # type: ignore[return-value]


def by_device(on_cpu: Callable[..., Any], on_gpu: Callable[..., Any]) -> Callable[[Function], Function]:
    """A kernel that each device does in its own way. The decorated body is for Python alone."""

    def register(function: Function) -> Function:
        primitive(function)(lambda gpu, *kinds: call_to(on_gpu if gpu else on_cpu, gpu, kinds))
        return function

    return register
