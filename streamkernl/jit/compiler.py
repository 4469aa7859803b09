"""Marks functions as kernels, and sets the policy by which Numba compiles them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder, Flags, compile_extra
from numba.core.registry import cpu_target

from streamkernl.jit.primitives import Meaning, primitive

Function = TypeVar("Function", bound=Callable[..., Any])
# Reference counts and division checks would cost more than a small kernel's arithmetic.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_rewrites": True}


class _Part(JITCodeLibrary):
    """A kernel's code, left raw for its entry point to link.

    Numba would optimise it, and make machine code, again at each level of calls: most of a cold start.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def add_llvm_module(self, module: Any) -> None:
        self._optimize_functions(module)
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True


class _Whole(_Part):
    """An entry point: all its parts, optimised once."""

    def finalize(self) -> None:
        module, parts = self._final_module, list(dict.fromkeys(self._linking_libraries))
        for part in parts:
            parts += [inner for inner in dict.fromkeys(part._linking_libraries) if inner not in parts]
        exported = {function.name for function in module.functions if not function.is_declaration}
        for part in parts:
            module.link_in(part._final_module if isinstance(part, _Part) else part._get_module_for_linking(), True)
        for function in module.functions:
            if not function.is_declaration and function.name not in exported:
                function.linkage = "internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        # The lanes are explicit, so these passes would only cost time.
        tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        passes = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(module, passes)
        self._finalize_final_module()


class _PartCompiler(CompilerBase):
    library = _Part

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return [DefaultPassBuilder.define_nopython_pipeline(state)]


class EntryCompiler(_PartCompiler):
    library = _Whole


_routines: dict[str, _Part] = {}


def define_once(
    context: Any, builder: Any, name: str, parameters: list[Any], write: Callable[..., None], inline: bool
) -> Any:
    """A routine whose code `write(builder, arguments)` emits, the first time that it is asked for."""
    kind = ir.FunctionType(ir.VoidType(), parameters)
    if name not in _routines:
        library = _Part(context.codegen(), name)
        routine = ir.Function(library.create_ir_module(name), kind, name)
        routine.attributes.add("alwaysinline" if inline else "noinline")
        inner = ir.IRBuilder(routine.append_basic_block())
        write(inner, list(routine.args))
        inner.ret_void()
        library.add_ir_module(routine.module)
        _routines[name] = library
    context.add_linking_libs([_routines[name]])
    return cgutils.get_or_insert_function(builder.module, kind, name)


def _compile_for_cpu(body: Callable[..., Any], kinds: tuple[Any, ...], inline: bool) -> Any:
    flags = Flags()
    cpu_target.options.parse_as_flags(flags, {**OPTIONS, "nopython": True, "forceinline": inline})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compile_extra(*contexts, body, kinds, None, flags, {}, pipeline_class=_PartCompiler)


COMPILERS = {False: _compile_for_cpu}  # by whether they are for a GPU; `streamkernl.parallel.cuda` adds the other


@functools.cache
def call_to(body: Callable[..., Any], gpu: bool, kinds: tuple[Any, ...], inline: bool = True) -> Meaning:
    """Compile a Python function for these types, and give the meaning of a call to it."""
    part = COMPILERS[gpu](body, kinds, inline)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        context.add_linking_libs([part.library])
        return context.call_internal_no_propagate(builder, part.fndesc, part.signature, values)[1]

    return part.signature.return_type, emit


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
