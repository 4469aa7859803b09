"""One file knows the insides of Numba, and a wrong assumption there stops the import with its cause."""

import ast
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

import streamkernl
from streamkernl.jit import internals

PACKAGE = Path(streamkernl.__file__).parent
PUBLIC = {"numba", "numba.config", "numba.njit", "numba.types", "llvmlite.ir"}
CUDA_TARGET = "parallel/cuda/target.py"


def nodes(folder):
    """Each node of the syntax of each file but `jit/internals.py`, with the file's name."""
    for path in set(folder.rglob("*.py")) - {Path(internals.__file__)}:
        yield from ((path.relative_to(PACKAGE).as_posix(), node) for node in ast.walk(ast.parse(path.read_bytes())))


def imported(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [f"{node.module}.{alias.name}" for alias in node.names] if isinstance(node, ast.ImportFrom) else []


def is_attribute_of(node, owner):
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == owner


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_other_file_imports_the_insides_of_numba():
    def allowed(file, name):
        public = name in PUBLIC or name.startswith("numba.extending.")
        return public or (file == CUDA_TARGET and name.startswith("numba.cuda"))

    used = {(file, name) for file, node in nodes(PACKAGE) for name in imported(node)}
    used |= {(file, ast.unparse(node)) for file, node in nodes(PACKAGE) if is_attribute_of(node, "numba")}
    of_numba = {(file, name) for file, name in used if name.split(".")[0] in ("numba", "llvmlite")}
    assert of_numba and not {(file, name) for file, name in of_numba if not allowed(file, name)}


def test_no_other_file_of_jit_uses_a_private_attribute_of_another_object():
    found = {
        (file, node.attr)
        for file, node in nodes(PACKAGE / "jit")
        if isinstance(node, ast.Attribute) and is_private(node.attr) and not is_attribute_of(node, "self")
    }
    assert not found


def test_no_file_imports_a_private_name_of_jit():
    names = {name for _, node in nodes(PACKAGE) for name in imported(node) if name.startswith("streamkernl.jit.")}
    assert names and not {name for name in names if is_private(name.split(".")[-1])}


def assert_refused(cause):
    with pytest.raises(ImportError, match=cause) as caught:
        internals.check_assumptions()
    message = str(caught.value)
    assert f"Numba {numba.__version__}" in message and f"NumPy {np.__version__}" in message and len(message) < 240


@pytest.mark.parametrize("shift", [-8, 8])
@pytest.mark.parametrize(
    "offset", ["OBJECT_TYPE", "ARRAY_DATA", "ARRAY_NDIM", "ARRAY_SHAPE", "ARRAY_STRIDES", "ARRAY_DTYPE"]
)
def test_a_moved_field_is_named(monkeypatch, offset, shift):
    monkeypatch.setattr(internals, offset, getattr(internals, offset) + shift)
    assert_refused("'s ".join(offset.lower().split("_")))


def test_short_pointers_are_refused(monkeypatch):
    monkeypatch.setattr(internals, "POINTER_BYTES", 4)
    assert_refused("needs 64-bit pointers, and these have 32 bits")


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (CompileResult, "_rebuild"),
        (CPUCodeLibrary, "_optimize_functions"),
        (cpu_target.target_context.codegen(), "_tm"),
        (type(cpu_target.target_context), "codegen"),
    ],
    ids=["called", "overridden", "of an instance", "needed by the check"],
)
def test_a_missing_attribute_is_named(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    assert_refused(name)


def test_a_changed_signature_is_named(monkeypatch):
    monkeypatch.setattr(CompileResult, "_reduce", lambda self, protocol: None)
    assert_refused("CompileResult._reduce takes other arguments")


def test_a_dropped_keyword_is_named(monkeypatch):
    monkeypatch.setattr(internals, "compile_extra", lambda *arguments: None)
    assert_refused("compile_extra takes other arguments")


@pytest.mark.parametrize("lost", ["DefaultPassBuilder", "CompileResult._reduce"])
def test_the_import_itself_fails(python, lost):
    program = f"import numba; del numba.core.compiler.{lost}; import streamkernl.jit"
    last_line = python("-c", program, wait=False).communicate()[1].splitlines()[-1]
    assert last_line.startswith("ImportError: StreamKeRNL cannot run with Numba") and lost in last_line
    assert f"Python {sys.version.split()[0]}" in last_line
