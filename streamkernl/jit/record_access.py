"""Teaches Numba to read and write a record's fields, each of which is some 64-bit words of its header."""

import hashlib
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

from numba import types
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)

from streamkernl.jit.aliases import Builder, Context, LlvmType, NumbaType, Signature, Value
from streamkernl.jit.internals import (
    AttributeTemplate,
)
from streamkernl.jit.pack import PackType
from streamkernl.jit.primitives import I1, I64, Meaning, on_gpu, primitive, tag_memory
from streamkernl.jit.records import ARRAYS, Structure
from streamkernl.jit.storage import WIDTH
from streamkernl.jit.views import ViewParts, ViewType, cast
from streamkernl.jit.warp import emit_barrier, emit_rank

HEADER = I64.as_pointer()


class RecordType(types.Type):
    """A pointer to the header of a record with this structure."""

    code_name: str

    def __init__(self, structure: Structure) -> None:
        self.structure, self.record = structure, structure.record
        inner = ",".join(str(record_type(child).code_name) for _, child in structure.children)
        # Two classes of one name must not share compiled code, and Numba tells types apart by name.
        # A user's class may be defined again, as in a notebook. Ours keep one name, for the cache on disk.
        copy = "" if self.record.__module__.startswith("streamkernl.") else f"@{id(self.record)}:"
        self.code_name = f"{self.record.__module__}.{self.record.__qualname__}{copy}{structure.bits}({inner})"
        super().__init__(f"{self.record.__name__}#{hashlib.sha256(self.code_name.encode()).hexdigest()[:12]}")

    @property
    def key(self) -> tuple[str, type]:
        return self.name, self.record

    def field_type(self, name: str) -> NumbaType:
        field, real = self.record.FIELDS[name], PackType(self.structure.bits)
        if field.kind in ARRAYS:
            return ViewType(types.int64 if field.kind == "indices" else real, field.ndim, field.kind == "panels")
        if field.kind in ("int", "real"):
            return types.int64 if field.kind == "int" else real
        child = record_type(dict(self.structure.children)[name])
        return child if field.kind == "record" else RecordListType(child)


class RecordListType(types.Type):
    """A list of records. It points at two words of a header: the address of an array of pointers, and its length."""

    def __init__(self, item: RecordType) -> None:
        self.item = item
        super().__init__(f"list({item})")


record_type = cache(RecordType)
for _kind in (RecordType, RecordListType):
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, HEADER))


@unbox(RecordType)
def _from_address(kind: RecordType, address: Value, call: Any) -> NativeValue:
    return NativeValue(call.builder.inttoptr(call.pyapi.long_as_longlong(address), HEADER))


def _word(builder: Builder, header: Value, index: Value | int, llvm_type: LlvmType) -> Value:
    """A pointer to one word of a header."""
    index = I64(index) if isinstance(index, int) else index
    return builder.bitcast(builder.gep(header, [index], inbounds=True), llvm_type.as_pointer())


def _load_fixed(builder: Builder, header: Value, index: Value | int, llvm_type: LlvmType = I64) -> Value:
    """Load a word that kernels never change, which lets LLVM move the load out of loops."""
    value = builder.load(_word(builder, header, index, llvm_type))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _load_record(builder: Builder, header: Value, index: Value | int, kind: RecordType) -> Value:
    pointer = _load_fixed(builder, header, index, HEADER)
    # Told that the header is safe to read, LLVM can move a load out of a loop even if it stands in a branch.
    for promise, size in (("dereferenceable", 8 * max(kind.record.WORDS, 1)), ("align", 8)):
        pointer.set_metadata(promise, builder.module.add_metadata([I64(size)]))
    return pointer


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, kind: RecordType, name: str) -> NumbaType | None:
        if name in kind.record.FIELDS:
            return kind.field_type(name)
        return types.boolean if isinstance(getattr(kind.record, name, None), bool) else None


@lower_getattr_generic(RecordType)
def _read(context: Context, builder: Builder, kind: RecordType, header: Value, name: str) -> Value:
    if name not in kind.record.FIELDS:  # a bool on the class is a constant, so branches on it compile away
        return I1(getattr(kind.record, name))
    field, result = kind.record.FIELDS[name], kind.field_type(name)
    if field.kind == "record":
        return _load_record(builder, header, field.word, result)
    if field.kind == "list":
        return _word(builder, header, field.word, I64)
    if field.kind in ARRAYS:
        data = _load_fixed(builder, header, field.word, context.get_value_type(result.scalar).as_pointer())
        words = [_load_fixed(builder, header, field.word + k) for k in range(1, 2 * field.ndim)]
        strides = [*words[field.ndim :], I64(WIDTH if result.panelled else 1)]
        return ViewParts(data, words[: field.ndim], strides).joined(builder)
    scalar = context.get_value_type(result)
    if field.fixed:
        return _load_fixed(builder, header, field.word, scalar)
    return tag_memory(builder.load(_word(builder, header, field.word, scalar)), f"field {name}")


@lower_setattr_generic(RecordType)
def _write(context: Context, builder: Builder, sig: Signature, values: Sequence[Value], name: str) -> None:
    (kind, source), (header, value) = sig.args, values
    field = kind.record.FIELDS[name]
    if field.fixed or field.kind not in ("int", "real"):
        raise TypeError(f"a kernel cannot assign to {kind.record.__name__}.{name}")
    value = cast(context, builder, source, kind.field_type(name), value)
    gpu = on_gpu(context)  # there one thread writes, between barriers, so that all threads see the same value
    if gpu:
        emit_barrier(builder)
    with builder.if_then(builder.icmp_signed("==", emit_rank(builder), I64(0)) if gpu else I1(1)):
        tag_memory(builder.store(value, _word(builder, header, field.word, value.type)), f"field {name}")
    if gpu:
        emit_barrier(builder)


@primitive(operator.getitem, (RecordListType, types.Integer))
def _item(gpu: bool, kind: NumbaType, index: NumbaType) -> Meaning:
    def emit(context: Context, builder: Builder, words: Value, at: Value) -> Value:
        return _load_record(builder, _load_fixed(builder, words, 0, HEADER), at, kind.item)

    return (kind.item, emit) if isinstance(kind, RecordListType) else None


@primitive(len, (RecordListType,))
def _count(gpu: bool, kind: NumbaType) -> Meaning:
    if isinstance(kind, RecordListType):
        return types.int64, lambda context, builder, words: _load_fixed(builder, words, 1)
    return None
