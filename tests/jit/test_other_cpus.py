import platform
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="names x86 CPUs")
@pytest.mark.parametrize("target", [AVX2, {"NUMBA_CPU_NAME": "generic"}], ids=["avx2", "sse2"])
def test_without_avx512(python, target):
    chosen = "test_arithmetic or (test_float32_matches and (kernl or traced))"
    files = TESTS / "jit/test_arithmetic.py", TESTS / "rules/test_oracles.py"
    assert "passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files, **target)
