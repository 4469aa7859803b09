"""The features of the CPU that Numba compiles for, and its handling of denormal numbers."""

import platform
from functools import cache

from llvmlite import ir
from numba import types

from streamkernl.jit.aliases import Builder, Context, NumbaType, Value
from streamkernl.jit.internals import (
    alloca_once_value,
    cpu_description,
)
from streamkernl.jit.primitives import I32, I64, Meaning, call_llvm, primitive

X86 = platform.machine().lower() in ("x86_64", "amd64")
FLUSH_TO_ZERO = 0x8040  # the bits of x86's control register, MXCSR, that treat denormal results and operands as zero


@cache
def has(feature: str) -> bool:
    return f"+{feature}" in cpu_description()[2].split(",")


def register_bytes() -> int:
    """The size of all vector registers together."""
    if has("avx512f"):
        return 32 * 64
    return 16 * 16 if X86 and not has("avx") else 512


def flush_denormals() -> int:
    """Treat denormals, the floats nearest to zero, as zero. Decaying traces make many, and x86 is slow on them.

    Returns the caller's mode, which `restore_denormals` must put back.
    """
    return 0


def restore_denormals(mode: int) -> None:
    """Undo `flush_denormals`."""


def _control_register(builder: Builder, instruction: str, value: Value) -> Value:
    """`stmxcsr` reads the register, and `ldmxcsr` sets it to `value`. Both work through memory."""
    slot = alloca_once_value(builder, value)
    call_llvm(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), slot)
    return builder.load(slot)


def _keeps_denormals(builder: Builder, mode: Value) -> Value:
    """Whether flushing is off. Setting the register is slow, so it is skipped if flushing is on already."""
    return builder.icmp_unsigned("!=", builder.and_(mode, I32(FLUSH_TO_ZERO)), I32(FLUSH_TO_ZERO))


@primitive(flush_denormals)
def _flush(gpu: bool) -> Meaning:
    def emit(context: Context, builder: Builder) -> Value:
        if gpu or not X86:
            return I64(0)
        mode = _control_register(builder, "stmxcsr", I32(0))
        with builder.if_then(_keeps_denormals(builder, mode)):
            _control_register(builder, "ldmxcsr", builder.or_(mode, I32(FLUSH_TO_ZERO)))
        return builder.zext(mode, I64)

    return types.int64, emit


@primitive(restore_denormals)
def _restore(gpu: bool, _: NumbaType) -> Meaning:
    def emit(context: Context, builder: Builder, mode: Value) -> None:
        if X86 and not gpu:
            with builder.if_then(_keeps_denormals(builder, builder.trunc(mode, I32))):
                _control_register(builder, "ldmxcsr", builder.trunc(mode, I32))

    return types.none, emit
