"""Reads a row straight from an array, a list, a tuple or a number, in an entry point that holds the GIL.

Checking and converting a row in Python costs more than a small network's whole tick. This uses Python's stable
C interface, and the offsets that `internals` has checked. Any other kind of row is left for Python to convert.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from streamkernl.jit.aliases import Builder, Context, NumbaType, Value
from streamkernl.jit.compiler import kernel, subroutine
from streamkernl.jit.internals import (
    ARRAY_DATA,
    ARRAY_DTYPE,
    ARRAY_NDIM,
    ARRAY_SHAPE,
    ARRAY_STRIDES,
    OBJECT_TYPE,
)
from streamkernl.jit.primitives import I64, call_llvm, compiled_only
from streamkernl.jit.records import Indices, Record, Size, Vector

POINTER = ir.IntType(8).as_pointer()


class BorrowedType(types.Type):
    """The address of a Python object. The caller keeps it alive, so no reference is counted."""


BORROWED = BorrowedType("borrowed")
register_model(BorrowedType)(lambda manager, kind: models.PrimitiveModel(manager, kind, I64))
unbox(BorrowedType)(lambda kind, given, call: NativeValue(call.builder.ptrtoint(given, I64)))


class ObjectIds(Record):
    """The `id` of None and of each type that `read_row` knows. They differ between runs, so cannot be compiled in."""

    none: Size
    array: Size
    float32: Size
    float64: Size
    list: Size
    tuple: Size
    numbers: Indices


OBJECT_IDS = ObjectIds(
    "float64",
    none=id(None),
    array=id(np.ndarray),
    float32=id(np.dtype("float32")),
    float64=id(np.dtype("float64")),
    list=id(list),
    tuple=id(tuple),
    numbers=np.array([id(kind) for kind in (float, int, np.float32, np.float64, np.int64, np.int32, np.uint8, bool)]),
)


def _reader(kind: NumbaType) -> Callable[..., Any]:
    """A primitive that reads a number of this type at an address."""

    def emit(context: Context, builder: Builder, address: Value) -> Value:
        return builder.load(builder.inttoptr(address, context.get_value_type(kind).as_pointer()), align=1)

    return compiled_only(f"reading {kind}", kind, emit)


def _c_function(name: str, result: NumbaType, returns_object: bool = False) -> Callable[..., Any]:
    """A primitive that calls a function of Python's C interface, with objects as their addresses."""

    def emit(context: Context, builder: Builder, target: Value, *others: Value) -> Value:
        llvm_type = POINTER if returns_object else context.get_value_type(result)
        value = call_llvm(builder, name, llvm_type, builder.inttoptr(target, POINTER), *others)
        return builder.ptrtoint(value, I64) if returns_object else value

    return compiled_only(name, result, emit)


identity = compiled_only("identity", types.int64, lambda context, builder, value: value)  # like Python's `id`
word_at, int_at, single_at, double_at = map(_reader, (types.int64, types.int32, types.float32, types.float64))
as_float, length = _c_function("PyFloat_AsDouble", types.float64), _c_function("PyObject_Size", types.int64)
list_item, tuple_item = (_c_function(f"Py{kind}_GetItem", types.int64, True) for kind in ("List", "Tuple"))


def _emit_failed(context: Context, builder: Builder) -> Value:
    python = context.get_python_api(builder)
    raised = python.c_api_error()
    python.err_clear()
    return raised


failed = compiled_only("failed", types.boolean, _emit_failed)  # whether the last call raised; it clears the error


@kernel
def _read_number(ids: ObjectIds, given: int, row: Vector, k: int) -> bool:
    if given == ids.none:
        row[k] = math.nan
        return True
    for index in range(len(ids.numbers)):
        if word_at(given + OBJECT_TYPE) == ids.numbers[index]:
            value = as_float(given)
            row[k] = value
            return not (value == -1 and failed())  # a Python integer can be too large for a float
    return False


@subroutine
def read_row(ids: ObjectIds, given: int, row: Vector) -> bool:
    """Fill `row` from the object at address `given`, with NaN for None. Returns False for another type or length."""
    kind, width = word_at(given + OBJECT_TYPE), len(row)
    if kind == ids.array:
        dtype = word_at(given + ARRAY_DTYPE)
        if int_at(given + ARRAY_NDIM) != 1 or word_at(word_at(given + ARRAY_SHAPE)) != width:
            return False
        if dtype != ids.float32 and dtype != ids.float64:
            return False
        data, stride = word_at(given + ARRAY_DATA), word_at(word_at(given + ARRAY_STRIDES))
        for k in range(width):
            row[k] = single_at(data + k * stride) if dtype == ids.float32 else double_at(data + k * stride)
        return True
    if kind == ids.list or kind == ids.tuple:
        fits = length(given) == width
        for k in range(width):
            fits = fits and _read_number(ids, list_item(given, k) if kind == ids.list else tuple_item(given, k), row, k)
        return fits
    if given == ids.none:
        for k in range(width):
            row[k] = math.nan
        return True
    return width == 1 and _read_number(ids, given, row, 0)
