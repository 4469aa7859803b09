"""Copies a record, and all that it points to, to and from one block of bytes that a GPU can hold."""

import ctypes
from typing import TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

from streamkernl.jit import Panels, Record
from streamkernl.jit.records import ARRAYS
from streamkernl.jit.storage import WIDTH, address_of

AnyRecord = TypeVar("AnyRecord", bound=Record)
PACK_BYTES = 8 * WIDTH  # sizes are rounded up to this, to hold the padding of an array's last row


class DeviceBuffer:
    """Knows where each array of `root` goes in the block, and which words are pointers that must be rewritten."""

    def __init__(self, root: Record) -> None:
        self.root, self.size = root, 0
        self._offsets: dict[int, int] = {}  # from an address in CPU memory to an offset in the block
        self._regions: list[tuple[int, int, int]] = []  # address, offset, bytes
        pointers: list[tuple[int, int]] = []  # for each pointer: its word in the block, and its value on the CPU
        records = [root]
        self._place(root.header)
        for record in records:
            start = self._offsets[record.address] // 8
            for name, field in record.FIELDS.items():
                if field.kind in ("int", "real"):
                    continue
                value = getattr(record, name)
                pointers.append((start + field.word, int(record.header[field.word])))
                if field.kind in ARRAYS:
                    self._place(value.memory if field.kind == "panels" else value)
                elif field.kind == "list":
                    self._place(record.tables[name])
                    table = self._offsets[address_of(record.tables[name])] // 8
                    pointers += [(table + k, child.address) for k, child in enumerate(value)]
            records += [child for _, child in record.children() if self._place(child.header)]
        self._words, self._cpu_addresses = np.array(pointers).T
        self._targets = np.array([self._offsets[address] for _, address in pointers])

    def _place(self, array: np.ndarray) -> bool:
        """Make room for an array, and return whether it was new."""
        address = address_of(array)
        if address in self._offsets:
            return False
        size = byte_bounds(array)[1] - address if array.size else 0
        self._offsets[address] = self.size
        self._regions.append((address, self.size, size))
        self.size += -(-size // PACK_BYTES) * PACK_BYTES
        return True

    def to_bytes(self, base: int) -> np.ndarray:
        """The block, with its pointers set for a copy at address `base`. The root's header comes first."""
        block = np.zeros(self.size, np.uint8)
        start = address_of(block)
        for address, offset, size in self._regions:
            ctypes.memmove(start + offset, address, size)
        block.view(np.int64)[self._words] = base + self._targets
        return block

    def load_bytes(self, block: np.ndarray) -> None:
        """Copy a block back into the records that it was made from."""
        block = block.copy()
        block.view(np.int64)[self._words] = self._cpu_addresses
        start = address_of(block)
        for address, offset, size in self._regions:
            ctypes.memmove(address, start + offset, size)


def view_at(address: int, like: AnyRecord) -> AnyRecord:
    """For the CUDA simulator: the record whose header is at `address`, found by following pointers as a GPU would."""
    record = object.__new__(type(like))
    header = _memory(address, like.header)
    record.__dict__.update(like.__dict__, header=header, address=address)
    for name, field in like.FIELDS.items():
        pointer, model = int(header[field.word]), getattr(like, name)
        if field.kind == "record":
            record.__dict__[name] = view_at(pointer, model)
        elif field.kind == "list":
            table = _memory(pointer, like.tables[name])
            record.__dict__[name] = [view_at(int(item), child) for item, child in zip(table, model, strict=True)]
        elif field.kind == "panels":
            record.__dict__[name] = Panels(_memory(pointer, model.memory), model.shape[1])
        elif field.kind in ARRAYS:
            record.__dict__[name] = _memory(pointer, model)
    return record


def _memory(address: int, like: np.ndarray) -> np.ndarray:
    if not like.size:
        return np.empty(like.shape, like.dtype)
    size = sum((length - 1) * stride for length, stride in zip(like.shape, like.strides, strict=True))
    buffer = (ctypes.c_char * (size + like.dtype.itemsize)).from_address(address)
    return np.ndarray(like.shape, like.dtype, memoryview(buffer), strides=like.strides)
