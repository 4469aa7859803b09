"""Imports point one way, and the core needs no optional package."""

import re
from pathlib import Path

import streamkernl
from streamkernl.jit.cache import UNCOMPILED

PACKAGE = Path(streamkernl.__file__).parent
ORDER = """
atomic settings limits pickles io jit checkpoint cells losses optimizers network rules engine learner
tasks models parallel river continual plots cluster cli __main__
""".split()  # noqa: SIM905


def test_imports_point_one_way():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        imported = set(re.findall(r"(?:from|import) streamkernl(?:\.| import )([a-z]\w+)", path.read_text("utf-8")))
        assert part == "__init__" or imported <= set(ORDER[: ORDER.index(part) + 1]), path


def test_what_the_compile_cache_ignores_cannot_reach_a_kernel():
    ignored = {name.removesuffix(".py") for name in UNCOMPILED}
    for path in PACKAGE.rglob("*.py"):
        imported = set(re.findall(r"(?:from|import) streamkernl(?:\.| import )([a-z]\w+)", path.read_text("utf-8")))
        is_ignored = path.relative_to(PACKAGE).parts[0] in UNCOMPILED
        assert not imported & ({"jit"} if is_ignored else ignored - {"io"}), path


def test_the_core_imports_no_optional_package(python):
    program = """
import sys, streamkernl as sk
[getattr(sk, name) for name in sk.__all__ if name[0].isupper()]
sk.Fleet([sk.OnlineLearner(sk.LSTM(2), 1, 1)]).step([1.0], [1.0])
print(*{"jax", "torch", "river", "dask", "pandas", "matplotlib", "numba.cuda"} & set(sys.modules), end="")
"""
    assert python("-c", program) == ""
