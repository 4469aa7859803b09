"""Entry points into compiled code, and their cache on disk.

Numba's own cache misses edits to a callee in another file, and its index can be crossed by two processes.
Here each entry point is one file, written whole and then renamed, under a hash of all that shapes its code.
"""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import platformdirs
from llvmlite import ir
from numba import types

from streamkernl.jit.internals import (
    OPTIONS,
    VERSIONS,
    compile_entry,
    cpu_description,
    deserialise,
    global_compiler_lock,
    serialise,
    ways_to_call,
)
from streamkernl.jit.objects import BORROWED
from streamkernl.jit.primitives import I64, compiled_only
from streamkernl.jit.record_access import record_type
from streamkernl.jit.records import Record, Structure

PACKAGE = Path(__file__).resolve().parents[1]
MOST_FILES = 512
# Parts of the package that hold no kernels and lend them nothing, so that an edit there recompiles nothing.
UNCOMPILED = ("__main__.py", "cli", "cluster.py", "continual", "io", "plots", "river", "tasks")
_FILES = sorted(path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] not in UNCOMPILED)
# Read now, beside the imports: a later edit must not lend its hash to the code in memory.
SOURCES = hashlib.sha256(b"\0".join(path.read_bytes() for path in _FILES)).hexdigest()
PLAIN = {int: types.int64, object: BORROWED}


class Entry(NamedTuple):
    call: Callable[..., int]  # takes each record as its address, checks nothing, and releases the GIL
    address: int  # for `call`, from other compiled code
    result: Any  # keeps the machine code alive


def entry(function: Callable[..., int], *arguments: Record | type, variant: Any = None) -> Entry:
    """Compile or load `function`, for records built like these and for integers where `int` is given.

    Where `object` is given it takes any Python object, for `jit.objects` to read, and then keeps the GIL.
    `variant` is the function that a closure was made from. Only code of this package is kept on disk.
    """
    structures = tuple(argument.structure if isinstance(argument, Record) else argument for argument in arguments)
    key = function.__code__, structures, variant
    if key not in _loaded:
        with global_compiler_lock:
            if key not in _loaded:
                _loaded[key] = _make(function, structures, variant)
    return _loaded[key]


_loaded: dict[Any, Entry] = {}


def _make(function: Any, structures: tuple[Any, ...], variant: Any) -> Entry:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("StreamKeRNL runs only as compiled code, so it cannot work with NUMBA_DISABLE_JIT set")
    kinds = tuple(PLAIN.get(structure) or record_type(structure) for structure in structures)
    owners = [function, *filter(None, [variant]), *_classes(structures)]
    ours = all(owner.__module__.startswith(f"{PACKAGE.name}.") for owner in owners)
    path = _path(owners, kinds) if ours else None
    result = _read(path) if path else None
    if result is None:
        # Symbols of equal name would be taken for one another when several entry points are loaded.
        renamed = type(function)(function.__code__, function.__globals__, closure=function.__closure__)
        renamed.__qualname__ = f"{function.__name__}_{path.stem if path else len(_loaded)}"
        result = compile_entry(renamed, kinds, nogil=object not in structures)
        if path:
            _write(path, result)
    return Entry(*ways_to_call(result), result)


def _classes(structures: Any) -> list[type]:
    return [
        found
        for structure in structures
        if isinstance(structure, Structure)
        for found in (structure.record, *_classes(child for _, child in structure.children))
    ]


def folder() -> Path:
    chosen = numba.config.CACHE_DIR
    return Path(chosen) / PACKAGE.name if chosen else platformdirs.user_cache_path(PACKAGE.name, False)


def _path(owners: list[Any], kinds: tuple[Any, ...]) -> Path:
    facts = (
        [f"{owner.__module__}.{owner.__qualname__}" for owner in owners],
        [kind.name for kind in kinds],
        (SOURCES, OPTIONS, cpu_description()),
        (VERSIONS, sys.version),
    )
    return folder() / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.code"


def _read(path: Path) -> Any:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:32], stored[32:]
    if checksum != hashlib.sha256(path.name.encode() + payload).digest():
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return deserialise(payload)


def _write(path: Path, result: Any) -> None:
    payload = serialise(result)
    with contextlib.suppress(OSError):  # with nowhere to write, the code just stays in memory
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".code", delete=False) as file:
            file.write(hashlib.sha256(path.name.encode() + payload).digest() + payload)
        os.replace(file.name, path)
        for stale in sorted(path.parent.glob("*.code"), key=os.path.getmtime)[:-MOST_FILES]:
            stale.unlink()


def emit_call(context: Any, builder: Any, address: Any, *values: Any) -> Any:
    routine = ir.FunctionType(I64, [value.type for value in values])
    return builder.call(builder.inttoptr(address, routine.as_pointer()), values)


call = compiled_only("call", types.int64, emit_call)  # (entry.address, *arguments); a record may be its address
