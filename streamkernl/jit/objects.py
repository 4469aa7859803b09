"""Reads the usual kinds of row straight from their Python objects, in an entry point that holds the GIL.

Checking and converting a row in Python costs more than a small network's whole tick. This uses Python's stable
C interface, and the fields of an array that NumPy's own headers read inline. Anything else is left to Python.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, register_model, unbox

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
from streamkernl.jit.records import Indices, Record, Size

POINTER = ir.IntType(8).as_pointer()


class BorrowedType(types.Type):
    """A Python object that the caller keeps alive."""


BORROWED = BorrowedType("borrowed")
register_model(BorrowedType)(lambda manager, kind: models.PrimitiveModel(manager, kind, I64))
unbox(BorrowedType)(lambda kind, given, call: NativeValue(call.builder.ptrtoint(given, I64)))


class ObjectIds(Record):
    """Where this process keeps the objects that rows are recognised by."""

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


def _reader(kind: Any) -> Any:
    def emit(context: Any, builder: Any, address: Any) -> Any:
        return builder.load(builder.inttoptr(address, context.get_value_type(kind).as_pointer()), align=1)

    return compiled_only(f"reading {kind}", kind, emit)


def _c_function(name: str, result: Any, returns_object: bool = False) -> Any:
    def emit(context: Any, builder: Any, target: Any, *others: Any) -> Any:
        kind = POINTER if returns_object else context.get_value_type(result)
        value = call_llvm(builder, name, kind, builder.inttoptr(target, POINTER), *others)
        return builder.ptrtoint(value, I64) if returns_object else value

    return compiled_only(name, result, emit)


identity = compiled_only("identity", types.int64, lambda context, builder, value: value)
word_at, int_at, single_at, double_at = map(_reader, (types.int64, types.int32, types.float32, types.float64))
as_float, length = _c_function("PyFloat_AsDouble", types.float64), _c_function("PyObject_Size", types.int64)
list_item, tuple_item = (_c_function(f"Py{kind}_GetItem", types.int64, True) for kind in ("List", "Tuple"))


def _emit_failed(context: Any, builder: Any) -> Any:
    python = context.get_python_api(builder)
    raised = python.c_api_error()
    python.err_clear()
    return raised


failed = compiled_only("failed", types.boolean, _emit_failed)  # whether the last call raised; it clears the error


@kernel
def _read_number(known: ObjectIds, given: int, row: Any, k: int) -> Any:
    if given == known.none:
        row[k] = math.nan
        return True
    for index in range(len(known.numbers)):
        if word_at(given + OBJECT_TYPE) == known.numbers[index]:
            value = as_float(given)
            row[k] = value
            return not (value == -1 and failed())  # an integer can be too large
    return False


@subroutine
def read_row(known: ObjectIds, given: int, row: Any) -> Any:
    """Fill `row` from the object at this address, with NaN for None. Returns whether the object fitted."""
    kind, width = word_at(given + OBJECT_TYPE), len(row)
    if kind == known.array:
        dtype = word_at(given + ARRAY_DTYPE)
        if int_at(given + ARRAY_NDIM) != 1 or word_at(word_at(given + ARRAY_SHAPE)) != width:
            return False
        if dtype != known.float32 and dtype != known.float64:
            return False
        data, stride = word_at(given + ARRAY_DATA), word_at(word_at(given + ARRAY_STRIDES))
        for k in range(width):
            row[k] = single_at(data + k * stride) if dtype == known.float32 else double_at(data + k * stride)
        return True
    if kind == known.list or kind == known.tuple:
        fits = length(given) == width
        for k in range(width):
            fits = fits and _read_number(
                known, list_item(given, k) if kind == known.list else tuple_item(given, k), row, k
            )
        return fits
    if given == known.none:
        for k in range(width):
            row[k] = math.nan
        return True
    return width == 1 and _read_number(known, given, row, 0)
