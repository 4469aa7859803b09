"""A warp: the 32 GPU threads that share the work of one stream. On the CPU, one thread does it all.

Kernels never mention threads. Each `lanes` or `each` loop and each write to a record's scalar begins and ends
with a barrier, and outside those loops every thread computes the same values.
"""

import threading
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from streamkernl.jit.aliases import Builder, Value
from streamkernl.jit.primitives import I32, I64, call_llvm

WARP_SIZE = 32
WHOLE_WARP = I32(-1)  # a mask with a bit for each thread


class Warp(threading.local):
    """Stands in for a warp in uncompiled kernels. It has one thread, unless the CUDA simulator sets its fields."""

    rank, size = 0, 1
    barrier: Callable[[], Any] = staticmethod(lambda: None)
    gather: Callable[[Any], list[Any]] = staticmethod(lambda value: [value])


warp = Warp()


def emit_rank(builder: Builder) -> Value:
    """This thread's index in its warp."""
    return builder.zext(call_llvm(builder, "llvm.nvvm.read.ptx.sreg.tid.x", I32), I64)


def emit_barrier(builder: Builder) -> None:
    call_llvm(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), WHOLE_WARP)


def emit_vote(builder: Builder, condition: Value) -> Value:
    """Whether `condition` holds in any thread of the warp."""
    mode_any, reply = I32(1), ir.LiteralStructType([I32, ir.IntType(1)])
    return builder.extract_value(call_llvm(builder, "llvm.nvvm.vote.sync", reply, WHOLE_WARP, mode_any, condition), 1)


def emit_exchange(builder: Builder, value: Value, distance: int) -> Value:
    """`value` from the thread whose rank is ours XOR `distance`. A float64 travels as two halves."""
    if value.type == ir.DoubleType():
        bits = builder.bitcast(value, I64)
        halves = (builder.trunc(builder.lshr(bits, I64(shift)), I32) for shift in (0, 32))
        low, high = (builder.zext(emit_exchange(builder, half, distance), I64) for half in halves)
        return builder.bitcast(builder.or_(low, builder.shl(high, I64(32))), value.type)
    butterfly, reply = I32(3), ir.LiteralStructType([I32, ir.IntType(1)])
    arguments = WHOLE_WARP, butterfly, builder.bitcast(value, I32), I32(distance), I32(WARP_SIZE - 1)
    answer = call_llvm(builder, "llvm.nvvm.shfl.sync.i32", reply, *arguments)
    return builder.bitcast(builder.extract_value(answer, 0), value.type)
