"""All that the package assumes about the insides of Numba, llvmlite, NumPy and Python.

Any release of those may change these details, and a wrong guess about memory would crash the process. So no other
file touches them, and `check_assumptions` runs on import. Those of numba-cuda are in `parallel/cuda/target.py`.
"""

import ctypes
import inspect
import pickle
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir

from streamkernl.jit.aliases import Builder, Compiled, Context, NumbaType, Value

VERSIONS = (
    f"Numba {numba.__version__}, llvmlite {llvmlite.__version__}, NumPy {np.__version__} "
    f"and Python {platform.python_version()}"
)


def _unsupported(cause: object) -> ImportError:
    return ImportError(f"StreamKeRNL cannot run with {VERSIONS}: {cause}")


try:
    from numba.core.cgutils import (
        _StructProxy,
        alloca_once_value,
        for_range,
        for_range_slice,
        get_or_insert_function,
        make_anonymous_struct,
        pack_array,
        unpack_tuple,
    )
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import CompilerBase, CompileResult, DefaultPassBuilder, Flags, compile_extra
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.funcdesc import FunctionDescriptor
    from numba.core.imputils import RefType, iternext_impl
    from numba.core.pythonapi import PythonAPI
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys
    from numba.core.serialize import dumps
    from numba.core.typeconv import Conversion
    from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global, signature
except ImportError as error:
    raise _unsupported(error) from None

# What other files take from Numba unchanged.
__all__ = [
    "AbstractTemplate", "AttributeTemplate", "Conversion", "RefType", "alloca_once_value", "for_range",
    "for_range_slice", "get_or_insert_function", "global_compiler_lock", "infer_global", "iternext_impl",
    "make_anonymous_struct", "pack_array", "signature", "unpack_tuple",
]  # fmt: skip

# Reference counts and checks for division by zero would cost more than a small kernel's arithmetic.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_rewrites": True}

POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
# Offsets in bytes from an object's `id`. Every object starts with a header that ends in its type. An array's fields
# follow the header, in the order of NumPy's `PyArrayObject_fields`.
OBJECT_TYPE, ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_DTYPE = (
    object.__basicsize__ + 8 * word for word in (-1, 0, 1, 2, 3, 5)
)
_word_at = ctypes.c_ssize_t.from_address


def data_address(array: np.ndarray) -> int:
    """`array.ctypes.data`, but several times as fast, which matters to a short `run`."""
    return _word_at(id(array) + ARRAY_DATA).value


class KernelLibrary(JITCodeLibrary):
    """Holds a kernel's LLVM code, unoptimised, for an entry point to link.

    Numba would optimise it and make machine code again at each level of calls, which takes most of a cold start.
    """

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self._optimize_functions(module)
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True


class _EntryLibrary(KernelLibrary):
    """Links an entry point with every kernel that it reaches, and optimises them together, once."""

    def finalize(self) -> None:
        module, callees = self._final_module, list(dict.fromkeys(self._linking_libraries))
        for callee in callees:
            callees += [inner for inner in dict.fromkeys(callee._linking_libraries) if inner not in callees]
        exported = {function.name for function in module.functions if not function.is_declaration}
        for callee in callees:
            code = callee._final_module if isinstance(callee, KernelLibrary) else callee._get_module_for_linking()
            module.link_in(code, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.name not in exported:
                function.linkage = "internal"  # so that LLVM can drop it once it is inlined
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        # Kernels are vectorised already, by `lanes`, so these passes would only cost time.
        tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        passes = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(module, passes)
        self._finalize_final_module()


class _KernelCompiler(CompilerBase):
    """Numba's usual pipeline, writing into one of the libraries above."""

    library = KernelLibrary

    def define_pipelines(self) -> list[object]:
        state = self.state
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return [DefaultPassBuilder.define_nopython_pipeline(state)]


class _EntryCompiler(_KernelCompiler):
    library = _EntryLibrary


def compile_kernel(body: Callable[..., Any], kinds: tuple[NumbaType, ...], inline: bool) -> Compiled:
    """Compile for the CPU as far as LLVM code, which only other compiled code can call."""
    flags = Flags()
    cpu_target.options.parse_as_flags(flags, {**OPTIONS, "nopython": True, "forceinline": inline})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compile_extra(*contexts, body, kinds, None, flags, {}, pipeline_class=_KernelCompiler)


def emit_kernel_call(kernel: Compiled, context: Context, builder: Builder, *values: Value) -> Value:
    """Kernels cannot raise, so the call does not test for an error."""
    context.add_linking_libs([kernel.library])
    return context.call_internal_no_propagate(builder, kernel.fndesc, kernel.signature, values)[1]


def new_routine(context: Context, name: str, write: Callable[[ir.Module], None]) -> KernelLibrary:
    """A library of the LLVM code that `write` puts into an empty module."""
    library = KernelLibrary(context.codegen(), name)
    module = library.create_ir_module(name)
    write(module)
    library.add_ir_module(module)
    return library


def compile_entry(function: Callable[..., int], kinds: tuple[NumbaType, ...], nogil: bool) -> Compiled:
    """Compile a function that returns an integer to machine code, which Python can call."""
    decorator = numba.njit(numba.int64(*kinds), **OPTIONS, nogil=nogil, pipeline_class=_EntryCompiler)
    return decorator(function).overloads[kinds]


def ways_to_call(compiled: Compiled) -> tuple[Callable[..., int], int]:
    """An entry point as a Python function, and the address at which it takes C's calling convention."""
    return compiled.entry_point, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


def serialise(compiled: Compiled) -> bytes:
    return dumps(compiled._reduce())


def deserialise(payload: bytes) -> Compiled:
    context = cpu_target.target_context
    rtsys.initialize(context)
    return CompileResult._rebuild(context, *pickle.loads(payload))


def cpu_description() -> tuple[str, str, str]:
    """The target triple, name and features of the CPU that Numba compiles for. NUMBA_CPU_* variables change them."""
    return tuple(cpu_target.target_context.codegen().magic_tuple())


def make_struct(context: Context, builder: Builder, kind: NumbaType, **members: Value) -> Value:
    struct = context.make_helper(builder, kind)
    for name, value in members.items():
        setattr(struct, name, value)
    return struct._getvalue()


def check_assumptions() -> None:
    """Raise an ImportError that names the first assumption that is wrong here. It compiles nothing."""
    if POINTER_BYTES != 8:
        raise _unsupported(f"it needs 64-bit pointers, and these have {8 * POINTER_BYTES} bits")
    try:
        cause = next(_wrong_offsets(), None) or next(_changes_in_numba(), None)
    except (AttributeError, TypeError) as error:  # from making the objects that are to be inspected
        cause = str(error)
    if cause:
        raise _unsupported(cause)


def _wrong_offsets() -> Iterator[str]:
    array = np.empty((7, 11), np.float32)[1::2, 1::2]  # no two of its ndim, lengths and strides are equal

    def word(offset: int) -> int:
        return _word_at(id(array) + offset).value

    def axes(offset: int) -> tuple[int, ...] | None:
        address = word(offset)
        could_be_pointer = address >= 2**16 and address % 8 == 0  # following anything else would crash
        return tuple(_word_at(address + 8 * axis).value for axis in range(array.ndim)) if could_be_pointer else None

    if word(OBJECT_TYPE) != id(np.ndarray):
        yield "an object's type is not where it is expected in memory"
    for field, found, expected in (
        ("data", word(ARRAY_DATA), array.ctypes.data),
        ("ndim", ctypes.c_int32.from_address(id(array) + ARRAY_NDIM).value, array.ndim),
        ("dtype", word(ARRAY_DTYPE), id(array.dtype)),
        ("shape", axes(ARRAY_SHAPE), array.shape),
        ("strides", axes(ARRAY_STRIDES), array.strides),
    ):
        if found != expected:
            yield f"an array's {field} field is not where it is expected in memory"


def _changes_in_numba() -> Iterator[str]:
    context = cpu_target.target_context
    codegen = context.codegen()
    library = JITCodeLibrary(codegen, "check")

    # Python would let us set or override a name that Numba no longer reads, so those are listed too.
    for owner, names in (
        (library, "_codegen _final_module _finalized _linking_libraries"),
        (codegen, "_data_layout _tm"),
        (Flags, "no_compile no_cpython_wrapper no_cfunc_wrapper"),
        (cpu_target.options, " ".join([*OPTIONS, "forceinline"])),
        (CompileResult, "entry_point fndesc library signature"),
        (FunctionDescriptor, "llvm_cfunc_wrapper_name"),
        (Conversion, "safe"),
        (RefType, "UNTRACKED"),
    ):
        yield from (f"{_name(owner, name)} is missing" for name in names.split() if not hasattr(owner, name))

    # For each method, the number of arguments that it is called with. That counts `self` if the owner is a class.
    for owner, methods in (
        (library, {"_optimize_functions": 1, "_get_module_for_linking": 0, "_finalize_final_module": 0}),
        (library, {"add_llvm_module": 1, "finalize": 0, "enable_object_caching": 0}),
        (library, {"create_ir_module": 1, "add_ir_module": 1, "get_pointer_to_function": 1}),
        (codegen, {"magic_tuple": 0}),
        (context, {"add_linking_libs": 1, "call_internal_no_propagate": 4, "cast": 4, "make_helper": 3}),
        (context, {"get_dummy_value": 0, "get_python_api": 1, "get_value_type": 1}),
        (_StructProxy, {"_getvalue": 1}),
        (CompilerBase, {"define_pipelines": 1}),
        (DefaultPassBuilder, {"define_nopython_pipeline": 1}),
        (cpu_target.options, {"parse_as_flags": 2}),
        (CompileResult, {"_reduce": 1, "_rebuild": 10}),
        (PythonAPI, {"c_api_error": 1, "err_clear": 1, "long_as_longlong": 2}),
        (rtsys, {"initialize": 1}),
        (llvm, {"create_pass_builder": 2, "create_pipeline_tuning_options": 1}),
    ):
        for name, count in methods.items():
            if not hasattr(owner, name):
                yield f"{_name(owner, name)} is missing"
            elif not _accepts(getattr(owner, name), count):
                yield f"{_name(owner, name)} takes other arguments than expected"
    if not _accepts(compile_extra, 7, ["pipeline_class"]):
        yield "compile_extra takes other arguments than expected"


def _accepts(function: Callable[..., Any], count: int, keywords: Sequence[str] = ()) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _name(owner: object, attribute: str) -> str:
    return f"{getattr(owner, '__name__', type(owner).__name__)}.{attribute}"


check_assumptions()
