"""Checkpoints of every released format open, and go on as they did when they were written."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamkernl as sk
from streamkernl.checkpoint import FORMAT
from tests.checkpoints.samples import SERIES, feed, make_all

HERE = Path(__file__).parent
every_file = pytest.mark.parametrize("path", sorted(HERE.glob("*/*.npz")), ids=lambda p: f"{p.parent.name}-{p.stem}")


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_each_earlier_format_has_its_files(version):
    assert {path.stem for path in HERE.glob(f"format{version}/*.npz")} == set(make_all())


@every_file
def test_it_goes_on_as_it_did(path):
    with np.load(path.parent.with_suffix(".npz")) as expected:
        assert_allclose(feed(sk.load(path), SERIES[37:]), expected[path.stem], rtol=5e-3, atol=5e-3)


@every_file
def test_it_opens_as_the_first_thing_that_a_process_does(python, path):
    assert "streamkernl" in python("-c", f"import streamkernl; print(type(streamkernl.load({str(path)!r})))")
